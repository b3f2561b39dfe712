//! What a program's code says about its buffers: their element types, and which it may write.

use maar_host::abi::*;
use maar_kernels::ptx::{self, Argument};
use maar_kernels::spirv::{self, Number};

use super::compare::Element;

/// Far more buffers than any device lets a kernel take.
pub(super) const MOST_BINDINGS: usize = 4096;
/// Larger code counts as unreadable, because reading it takes many times its size.
pub(super) const LARGEST_CODE: u64 = 2 << 20;
/// So does the code of a program that would take the live ones past this.
pub(super) const ALL_CODE: usize = 64 << 20;

/// What a kernel does with one buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Access {
    pub(super) writes: bool,
    pub(super) element: Option<Element>,
}

pub(super) enum Code {
    Spirv(spirv::Module),
    Ptx(ptx::Program),
    Unreadable,
}

impl Code {
    pub(super) fn read(format: u32, bytes: &[u8]) -> Self {
        let code = match format {
            MAAR_FORMAT_SPIRV => spirv::Module::parse(bytes).ok().map(Self::Spirv),
            MAAR_FORMAT_WGSL => maar_kernels::wgsl::parse(bytes).ok().map(Self::Spirv),
            MAAR_FORMAT_PTX => str::from_utf8(bytes).ok().map(ptx::Program::new).map(Self::Ptx),
            _ => None,
        };
        code.unwrap_or(Self::Unreadable)
    }

    /// One for each buffer parameter. A kernel that can't be read may write them all.
    pub(super) fn accesses(&self, name: &str, parameters: &[MaarParameter]) -> Vec<Access> {
        if let [own @ .., MaarParameter { kind: MAAR_PARAMETER_GRID, .. }] = parameters {
            return [self.own_accesses(name, own), vec![access(false, Some(Number::Unsigned(32)))]]
                .concat();
        }
        self.own_accesses(name, parameters)
    }

    fn own_accesses(&self, name: &str, parameters: &[MaarParameter]) -> Vec<Access> {
        let buffers = parameters.iter().filter(|each| each.takes_buffer());
        let known = match self {
            Self::Spirv(module) => {
                module.interface_with(name, &passing(parameters)).ok().map(|interface| {
                    let access = |parameter: &MaarParameter| {
                        let binding = match parameter.kind {
                            MAAR_PARAMETER_ADDRESS => spirv::address_binding(parameter.location),
                            _ => parameter.location,
                        };
                        let used = interface.buffers.iter().find(|used| used.binding == binding);
                        used.map_or_else(Access::default, |used| access(used.writes, used.element))
                    };
                    buffers.clone().map(access).collect()
                })
            }
            Self::Ptx(program) => {
                let arguments = Vec::from_iter(parameters.iter().map(argument));
                let access =
                    |used: &ptx::BufferUse| access(used.writes, used.float_bits.map(Number::Float));
                let kernel = program.kernel(name, &arguments).ok();
                kernel.map(|kernel| kernel.buffers.iter().map(access).collect())
            }
            Self::Unreadable => None,
        };
        known.unwrap_or_else(|| buffers.map(|_| access(true, None)).collect())
    }
}

fn passing(parameters: &[MaarParameter]) -> spirv::Passing {
    let locations =
        |kind| parameters.iter().filter(|p| p.kind == kind).map(|p| p.location).collect();
    spirv::Passing {
        uniforms: locations(MAAR_PARAMETER_UNIFORM),
        addresses: locations(MAAR_PARAMETER_ADDRESS),
    }
}

fn argument(parameter: &MaarParameter) -> Argument {
    match parameter.kind {
        MAAR_PARAMETER_BUFFER => Argument::Buffer,
        _ => Argument::Scalar { offset: parameter.location, bytes: parameter.bytes },
    }
}

fn access(writes: bool, number: Option<Number>) -> Access {
    let element = number.and_then(|number| match number {
        Number::Unsigned(bits) => Element::named('u', bits),
        Number::Signed(bits) => Element::named('i', bits),
        Number::Float(bits) => Element::named('f', bits),
    });
    Access { writes, element }
}
