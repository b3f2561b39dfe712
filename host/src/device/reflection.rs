//! What a program's code says of its kernels. The host reads it, so it serves with any plugin.

use super::Device;
use crate::abi::*;
use crate::{Error, Kernel, Program, Result};
use maar_kernels::reflection::{Kind, Parameter};
use maar_kernels::{ErrorKind, ptx, spirv, wgsl};

/// A kernel as its code declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// For PTX in the entry's order. Otherwise buffers by location, then scalars, then constants.
    pub parameters: Vec<ParameterInfo>,
    /// The workgroup, if the code and its constants' defaults decide it.
    pub workgroup: Option<[u32; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParameterInfo {
    pub name: String,
    /// What `create_kernel` takes for it.
    pub parameter: MaarParameter,
    /// The type of its numbers, such as "float32", if they have one. In a scalar they then lie side
    /// by side.
    pub element: Option<String>,
}

enum Code {
    Spirv(spirv::Module),
    Ptx(ptx::Program),
}

impl Device {
    fn code(&self, program: Program) -> Result<Code> {
        let state = self.enter()?;
        let source = state.sources.lock().get(&program).map(|s| (s.format, s.code.clone()));
        drop(state);
        let (format, code) = source.ok_or_else(|| {
            Error::new(MAAR_INVALID_HANDLE, format!("program {:#x} doesn't exist", program.0))
        })?;
        match format {
            MAAR_FORMAT_SPIRV => spirv::Module::parse(&code).map(Code::Spirv).map_err(refusal),
            MAAR_FORMAT_WGSL => wgsl::parse(&code).map(Code::Spirv).map_err(refusal),
            MAAR_FORMAT_PTX => Ok(Code::Ptx(ptx::Program::new(
                String::from_utf8_lossy(&code).trim_end_matches('\0'),
            ))),
            _ => Err(Error::new(MAAR_UNSUPPORTED, format!("Maar can't read format {format}"))),
        }
    }

    /// The names of a program's entry points.
    pub fn kernel_names(&self, program: Program) -> Result<Vec<String>> {
        Ok(match self.code(program)? {
            Code::Spirv(module) => module.entry_names().map(str::to_owned).collect(),
            Code::Ptx(program) => program.entry_names().map(str::to_owned).collect(),
        })
    }

    /// Reads an entry point's parameters from its code.
    ///
    /// `buffers` names the uniform blocks and 64-bit integers that are to take buffers. Without it,
    /// those are the ones that PTX uses as addresses.
    pub fn describe_kernel(
        &self,
        program: Program,
        name: &str,
        buffers: Option<&[&str]>,
    ) -> Result<KernelInfo> {
        let reflection = match self.code(program)? {
            Code::Spirv(module) => module.reflect(name, buffers.unwrap_or_default()),
            Code::Ptx(program) => program.reflect(name, buffers),
        };
        let reflection = reflection.map_err(refusal)?;
        let parameters = reflection.parameters.into_iter().map(describe).collect();
        Ok(KernelInfo { parameters, workgroup: reflection.workgroup })
    }

    /// Makes a kernel with the parameters that its code declares. Its constants keep their defaults.
    pub fn find_kernel(&self, program: Program, name: &str) -> Result<Kernel> {
        let all = self.describe_kernel(program, name, None)?.parameters;
        let taken = all.iter().map(|each| each.parameter);
        let taken = Vec::from_iter(taken.filter(|each| each.kind != MAAR_PARAMETER_CONSTANT));
        self.create_kernel(program, name, &taken)
    }
}

fn describe(Parameter { name, kind, location, bytes, number }: Parameter) -> ParameterInfo {
    let kind = match kind {
        Kind::Buffer => MAAR_PARAMETER_BUFFER,
        Kind::Uniform => MAAR_PARAMETER_UNIFORM,
        Kind::Address => MAAR_PARAMETER_ADDRESS,
        Kind::Scalar => MAAR_PARAMETER_SCALAR,
        Kind::Constant => MAAR_PARAMETER_CONSTANT,
    };
    let element = number.map(|number| number.to_string());
    ParameterInfo { name, parameter: MaarParameter { kind, location, bytes }, element }
}

fn refusal(error: maar_kernels::Error) -> Error {
    let status = match error.kind {
        ErrorKind::Invalid => MAAR_INVALID_PROGRAM,
        ErrorKind::Unsupported => MAAR_UNSUPPORTED,
        ErrorKind::Limit => MAAR_LIMIT_EXCEEDED,
    };
    Error::new(status, error.to_string())
}
