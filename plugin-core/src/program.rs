//! Programs and kernels as callers describe them, checked against the device.

#![forbid(unsafe_code)]

use crate::abi::{self, MaarParameter};
use crate::description::format_name;
use crate::{Description, Error, Result};
use maar_kernels::ptx::{self, Argument};
use maar_kernels::spirv::{self, Interface, Module, Passing, address_binding};
use maar_kernels::wgsl;
use std::sync::Arc;

/// More than any device takes, and little enough to fit the upload ring.
const MOST_SCALAR_BYTES: u64 = 32 << 10;
const MOST_PARAMETERS: usize = 4096;
const _: () = assert!(abi::MAAR_SET_STRIDE == spirv::SET_STRIDE);

/// A program's code, checked as far as the core can.
pub enum Code {
    Spirv(Arc<Module>),
    Ptx(Arc<ptx::Program>),
}

impl Code {
    pub(crate) fn new(format: u32, bytes: &[u8], device: &Description) -> Result<Self> {
        if !device.formats.contains(&format) {
            let format = format_name(format).map_or(format!("format {format}"), str::to_owned);
            return Err(Error::Unsupported(format!(
                "{:?} doesn't run {format} programs",
                device.name
            )));
        }
        match format {
            abi::MAAR_FORMAT_SPIRV => return Ok(Self::Spirv(Arc::new(Module::parse(bytes)?))),
            abi::MAAR_FORMAT_WGSL => return Ok(Self::Spirv(Arc::new(wgsl::parse(bytes)?))),
            _ => {}
        }
        let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        match std::str::from_utf8(&bytes[..length]) {
            Ok(text) if length > 0 && !text.contains('\0') => {
                Ok(Self::Ptx(Arc::new(if device.translates_ptx {
                    ptx::Program::checked(text)?
                } else {
                    ptx::Program::new(text)
                })))
            }
            _ => Err(Error::InvalidProgram("malformed PTX: it is empty, or is not text".into())),
        }
    }
}

/// A buffer parameter, with what the kernel does to it.
#[derive(Clone, Copy, Debug)]
pub struct BufferParameter {
    pub binding: u32,
    pub writes: bool,
    /// What its origin must be a multiple of, and what lets it load whole vectors.
    pub(crate) alignment: u32,
    pub vector_alignment: u32,
}

/// What a launch of a kernel must pass.
pub struct Signature {
    pub name: String,
    pub parameters: Vec<MaarParameter>,
    pub buffers: Vec<BufferParameter>,
    pub constant_ids: Vec<u32>,
    pub scalar_bytes: usize,
    /// For SPIR-V.
    pub interface: Option<Interface>,
    pub subgroup_size: Option<u32>,
    /// A launch gives one more buffer, with its grid, for which `parameters` has nothing.
    pub(crate) is_indirect: bool,
    /// For PTX that the device translates.
    pub ptx: Option<ptx::Kernel>,
    /// The one workgroup that its PTX allows.
    workgroup: Option<[u32; 3]>,
}

/// A PTX kernel's parameters, as the kernels' crate takes them.
pub fn ptx_arguments(parameters: &[MaarParameter]) -> Vec<Argument> {
    let argument = |&MaarParameter { kind, location, bytes }| match kind {
        abi::MAAR_PARAMETER_BUFFER => Argument::Buffer,
        _ => Argument::Scalar { offset: location, bytes },
    };
    parameters.iter().map(argument).collect()
}

impl Signature {
    pub(crate) fn new(
        code: &Code,
        name: &str,
        parameters: &[MaarParameter],
        device: &Description,
    ) -> Result<Self> {
        let invalid = |problem: String| Error::InvalidProgram(format!("kernel {name:?} {problem}"));
        let too_many = |what: String| Error::LimitExceeded(format!("kernel {name:?} has {what}"));
        if parameters.len() > MOST_PARAMETERS {
            return Err(too_many(format!(
                "{} parameters; the limit is {MOST_PARAMETERS}",
                parameters.len()
            )));
        }
        let (is_indirect, parameters) = match parameters {
            [rest @ .., last] if last.kind == abi::MAAR_PARAMETER_GRID => (true, rest),
            all => (false, all),
        };
        if parameters.iter().any(|each| each.kind == abi::MAAR_PARAMETER_GRID) {
            let text = format!("kernel {name:?} can take a grid only as its last parameter");
            return Err(Error::InvalidArgument(text));
        }
        let locations = |kind| {
            Vec::from_iter(
                parameters.iter().filter(|each| each.kind == kind).map(|each| each.location),
            )
        };
        let passing = Passing {
            uniforms: locations(abi::MAAR_PARAMETER_UNIFORM),
            addresses: locations(abi::MAAR_PARAMETER_ADDRESS),
        };
        let interface = match code {
            Code::Spirv(module) => Some(module.interface_with(name, &passing)?),
            Code::Ptx(_) => None,
        };
        let (mut buffers, mut constant_ids, mut scalar_bytes) =
            (Vec::<BufferParameter>::new(), Vec::new(), 0);
        let mut subgroup_size = None;
        for parameter @ &MaarParameter { kind, mut location, bytes } in parameters {
            match (kind, &interface) {
                (abi::MAAR_PARAMETER_BUFFER, None) => {
                    buffers.push(BufferParameter {
                        binding: location,
                        writes: true,
                        alignment: 1,
                        vector_alignment: 1,
                    });
                }
                (_, Some(interface)) if parameter.takes_buffer() => {
                    if kind == abi::MAAR_PARAMETER_ADDRESS {
                        scalar_bytes = scalar_bytes.max(u64::from(location) + 8);
                        location = address_binding(location);
                    }
                    if buffers.iter().any(|buffer| buffer.binding == location) {
                        return Err(invalid(format!("has two parameters for binding {location}")));
                    }
                    let used = interface.buffers.iter().find(|used| used.binding == location);
                    buffers.push(BufferParameter {
                        binding: location,
                        writes: used.is_some_and(|used| used.writes),
                        alignment: used.map_or(1, |used| used.alignment.max(1)),
                        vector_alignment: used.map_or(1, |used| used.vector_alignment.max(1)),
                    });
                }
                (abi::MAAR_PARAMETER_SCALAR, _) => {
                    scalar_bytes = scalar_bytes.max(u64::from(location) + u64::from(bytes));
                }
                (abi::MAAR_PARAMETER_CONSTANT, Some(_)) => constant_ids.push(location),
                (abi::MAAR_PARAMETER_SUBGROUP_SIZE, Some(_)) => {
                    let (device, sizes) = (&device.name, &device.subgroup_sizes);
                    if !sizes.contains(subgroup_size.insert(location)) {
                        return Err(Error::Unsupported(format!(
                            "kernel {name:?} requires subgroups of {location} threads; {device:?} \
                             has those of {sizes:?}"
                        )));
                    }
                }
                _ => {
                    let text = format!("kernel {name:?} can't take a parameter of kind {kind}");
                    return Err(Error::InvalidArgument(text));
                }
            }
        }
        if scalar_bytes > MOST_SCALAR_BYTES {
            return Err(too_many(format!(
                "{scalar_bytes} bytes of scalars; the limit is {MOST_SCALAR_BYTES}"
            )));
        }
        if let Some(interface) = &interface {
            let passed = |binding| buffers.iter().any(|buffer| buffer.binding == binding);
            if let Some(missing) = interface.buffers.iter().find(|used| !passed(used.binding)) {
                let (set, binding) = (
                    missing.binding / abi::MAAR_SET_STRIDE,
                    missing.binding % abi::MAAR_SET_STRIDE,
                );
                let set = if set > 0 { format!(" of set {set}") } else { String::new() };
                return Err(invalid(format!(
                    "uses binding {binding}{set}, which no parameter gives"
                )));
            }
            if u64::from(interface.scalar_bytes) > scalar_bytes {
                let needed = interface.scalar_bytes;
                return Err(invalid(format!(
                    "reads {needed} bytes of scalars; its parameters give {scalar_bytes}"
                )));
            }
            check_features(name, interface, device)?;
        }
        let (mut ptx, mut workgroup) = (None, None);
        if let Code::Ptx(program) = code {
            let arguments = ptx_arguments(parameters);
            workgroup = program.entry(name, &arguments).ok().and_then(|entry| entry.workgroup);
            // A driver that reads PTX itself may know more of it, and then all buffers count as written.
            let kernel = program.kernel(name, &arguments);
            for (buffer, used) in buffers.iter_mut().zip(kernel.iter().flat_map(|k| &k.buffers)) {
                buffer.writes = used.writes;
                if device.translates_ptx {
                    (buffer.alignment, buffer.vector_alignment) =
                        (used.alignment, used.vector_alignment);
                }
            }
            ptx = device.translates_ptx.then_some(kernel).transpose()?;
        }
        let (name, parameters) = (name.to_owned(), parameters.to_vec());
        Ok(Self {
            name,
            parameters,
            buffers,
            constant_ids,
            scalar_bytes: scalar_bytes as usize,
            interface,
            subgroup_size,
            is_indirect,
            ptx,
            workgroup,
        })
    }

    /// Checks a workgroup and its shared memory against the device.
    pub fn check_workgroup(
        &self,
        size: [u32; 3],
        shared_bytes: u64,
        device: &Description,
    ) -> Result<()> {
        let (name, limits, device) = (&self.name, &device.limits, &device.name);
        let [x, y, z] = size;
        let threads = u128::from(x) * u128::from(y) * u128::from(z);
        if threads == 0 {
            return Err(Error::InvalidArgument(format!(
                "kernel {name:?} has an empty workgroup, {x} x {y} x {z}"
            )));
        }
        if threads > limits.workgroup_threads.into()
            || size.iter().zip(limits.workgroup).any(|(&a, b)| a > b)
        {
            let ([most_x, most_y, most_z], most) = (limits.workgroup, limits.workgroup_threads);
            return Err(Error::LimitExceeded(format!(
                "kernel {name:?} needs a workgroup of {x} x {y} x {z} = {threads} threads; {device:?} \
                 allows {most} threads, within {most_x} x {most_y} x {most_z}. Use a smaller tile."
            )));
        }
        if let Some(required) = self.workgroup.filter(|&required| required != size) {
            return Err(Error::InvalidArgument(format!(
                "kernel {name:?} requires a workgroup of {required:?}; the launch has {size:?}"
            )));
        }
        if shared_bytes > limits.shared_bytes {
            return Err(Error::LimitExceeded(format!(
                "kernel {name:?} needs {shared_bytes} bytes of shared memory; {device:?} allows {}. \
                 Use a smaller tile.",
                limits.shared_bytes
            )));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_grid(&self, grid: [u32; 3], device: &Description) -> Result<()> {
        match (0..3).find(|&axis| grid[axis] > device.limits.grid[axis]) {
            None => Ok(()),
            Some(axis) => Err(Error::LimitExceeded(format!(
                "kernel {:?} needs {} workgroups along {}; {:?} allows {}. Use a larger tile, or \
                 split that dimension.",
                self.name,
                grid[axis],
                ['x', 'y', 'z'][axis],
                device.name,
                device.limits.grid[axis]
            ))),
        }
    }
}

fn check_features(name: &str, interface: &Interface, device: &Description) -> Result<()> {
    if interface.version > device.spirv_version {
        let ((major, minor), (most_major, most_minor)) = (interface.version, device.spirv_version);
        return Err(Error::Unsupported(format!(
            "kernel {name:?} is SPIR-V {major}.{minor}; {:?} runs up to {most_major}.{most_minor}. \
             Compile for a target that `maar devices` suggests.",
            device.name
        )));
    }
    let lacking = interface.features.iter().filter(|feature| !device.features.contains(feature));
    let lacking: Vec<_> = lacking.copied().collect();
    if !lacking.is_empty() {
        return Err(Error::Unsupported(format!(
            "kernel {name:?} needs the feature {}, which {:?} lacks. Compile for a target that \
             `maar devices` suggests.",
            lacking.join(" and "),
            device.name
        )));
    }
    Ok(())
}
