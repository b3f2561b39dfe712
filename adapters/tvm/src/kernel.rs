//! A kernel of a TVM module, and the packing of its launches.

use crate::devices::{self, fill_once};
use crate::error::{Error, Result};
use crate::ffi::Any;
use crate::format::{DataType, Stored};
use maar_host::abi::{self, MaarParameter};
use maar_host::{Binding, Buffer, Device, Launch, Program};
use smallvec::SmallVec;
use std::sync::OnceLock;

/// Each scalar has a slot of this size, and lies in its first bytes.
const SLOT_BYTES: usize = 8;

/// A launch with no more buffers than this, and no more scalars, makes no heap allocation.
const INLINE_ARGUMENTS: usize = 64;

#[derive(Clone, Copy)]
enum Scalar {
    /// WGSL has no wider index, so a value that doesn't fit is an error, not cut short.
    Int32,
    Integer,
    Float32,
    Float64,
}

pub(crate) struct Kernel {
    name: String,
    code: Vec<u8>,
    buffers: usize,
    scalars: Vec<Scalar>,
    /// For each integer after the scalars, the axis of the grid that it sizes. The others repeat
    /// what the code already says.
    axes: Vec<Option<usize>>,
    /// For each device. Empty until the first launch, so that compiling needs no driver.
    loaded: OnceLock<Box<[OnceLock<Loaded>]>>,
}

struct Loaded {
    device: &'static Device,
    program: Program,
    kernel: maar_host::Kernel,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A destructor has nobody to tell.
        _ = self.device.destroy_program(self.program);
    }
}

impl Kernel {
    pub(crate) fn new(stored: Stored) -> Result<Self> {
        let Stored { name, arguments, launch_tags, code, uniform: _ } = stored;
        let buffers = arguments.iter().take_while(|a| a.code == DataType::HANDLE).count();
        let scalar = |argument: &DataType| match (argument.code, argument.bits, argument.lanes) {
            (DataType::INT, 32, 1) => Ok(Scalar::Int32),
            (DataType::INT | DataType::UINT, 8 | 16 | 32 | 64, 1) => Ok(Scalar::Integer),
            (DataType::FLOAT, 32, 1) => Ok(Scalar::Float32),
            (DataType::FLOAT, 64, 1) => Ok(Scalar::Float64),
            _ => Err(Error::Kernel {
                kernel: name.clone(),
                problem: format!(
                    "has a scalar of {argument:?}; only integers, float32 and float64 can be passed"
                ),
            }),
        };
        let scalars = arguments[buffers..].iter().map(scalar).collect::<Result<_>>()?;
        // These two switch on a feature of CUDA, and have no integer.
        let flags = ["tirx.use_programtic_dependent_launch", "tirx.use_cooperative_launch"];
        let axes = launch_tags
            .iter()
            .filter(|tag| !flags.contains(&tag.as_str()))
            .map(|tag| ["blockIdx.x", "blockIdx.y", "blockIdx.z"].iter().position(|a| a == tag))
            .collect();
        Ok(Self { name, code, buffers, scalars, axes, loaded: OnceLock::new() })
    }

    /// Launches it on this thread's active device.
    #[inline]
    pub(crate) fn launch(&self, arguments: &[Any]) -> Result<()> {
        let expected = self.buffers + self.scalars.len() + self.axes.len();
        if arguments.len() != expected {
            return Err(self.error(format_args!(
                "takes {expected} arguments, its launch sizes included, not {}",
                arguments.len()
            )));
        }
        let (buffers, rest) = arguments.split_at(self.buffers);
        let (values, sizes) = rest.split_at(self.scalars.len());

        let mut grid = [1; 3];
        for (size, axis) in sizes.iter().zip(&self.axes) {
            match (axis, size.kind, size.bits as i64) {
                (None, ..) => {}
                // A loop over no workgroups, whose buffers may be null.
                (Some(_), Any::INT, ..=0) => return Ok(()),
                (Some(axis), Any::INT, size @ ..=0xffff_ffff) => grid[*axis] = size as u32,
                (Some(_), Any::INT, size) => {
                    return Err(self.error(format_args!("can't have {size} workgroups on an axis")));
                }
                _ => return Err(self.error(format_args!("needs integers for its launch sizes"))),
            }
        }
        let mut bindings = SmallVec::<[Binding; INLINE_ARGUMENTS]>::new();
        for (index, buffer) in buffers.iter().enumerate() {
            if buffer.kind != Any::POINTER {
                return Err(self.error(format_args!("needs a data pointer as argument {index}")));
            }
            bindings.push(Buffer::from_raw(buffer.bits).into());
        }
        let mut slots = SmallVec::<[[u8; SLOT_BYTES]; INLINE_ARGUMENTS]>::new();
        for (value, &scalar) in values.iter().zip(&self.scalars) {
            slots.push(self.pack(scalar, value)?.to_le_bytes());
        }

        let loaded = self.on(devices::active())?;
        devices::set_sync_needless(false);
        let scalars = slots.as_flattened();
        let launch = Launch { bindings: &bindings, scalars, ..Launch::new(loaded.kernel, grid) };
        Ok(loaded.device.run(&launch)?)
    }

    #[inline]
    fn pack(&self, scalar: Scalar, value: &Any) -> Result<u64> {
        let integer = value.bits as i64;
        let float = match value.kind {
            Any::FLOAT => f64::from_bits(value.bits),
            _ => integer as f64,
        };
        match (scalar, value.kind) {
            (Scalar::Int32, Any::INT) if i32::try_from(integer).is_err() => {
                Err(self.error(format_args!("holds {integer} in 32 bits, where it doesn't fit")))
            }
            (Scalar::Int32 | Scalar::Integer, Any::INT | Any::BOOL) => Ok(value.bits),
            (Scalar::Float32, Any::FLOAT | Any::INT) => Ok((float as f32).to_bits().into()),
            (Scalar::Float64, Any::FLOAT | Any::INT) => Ok(float.to_bits()),
            _ => Err(self.error(format_args!("was given a scalar of another type than its own"))),
        }
    }

    #[inline]
    fn on(&self, index: i32) -> Result<&Loaded> {
        let device = devices::get(index)?;
        let slots = || Ok((0..devices::count()?).map(|_| OnceLock::new()).collect());
        fill_once(&fill_once(&self.loaded, slots)?[index as usize], || self.load(device))
    }

    #[cold]
    fn load(&self, device: &'static Device) -> Result<Loaded> {
        let buffer =
            |location| MaarParameter { kind: abi::MAAR_PARAMETER_BUFFER, location, bytes: 0 };
        let mut parameters: Vec<_> = (0..self.buffers as u32).map(buffer).collect();
        if !self.scalars.is_empty() {
            let bytes = (self.scalars.len() * SLOT_BYTES) as u32;
            parameters.push(MaarParameter { kind: abi::MAAR_PARAMETER_SCALAR, location: 0, bytes });
        }
        let program = device
            .create_program(abi::MAAR_FORMAT_SPIRV, &self.code)
            .map_err(|error| self.error(format_args!("can't be loaded: {error}")))?;
        let kernel = device.create_kernel(program, &self.name, &parameters);
        let kernel = kernel.inspect_err(|_| _ = device.destroy_program(program))?;
        Ok(Loaded { device, program, kernel })
    }

    #[cold]
    fn error(&self, problem: std::fmt::Arguments) -> Error {
        Error::Kernel { kernel: self.name.clone(), problem: problem.to_string() }
    }
}
