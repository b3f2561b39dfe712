//! What a kernel takes, and the checking and packing of what a launch gives it.

use crate::error::{Error, Result};
use crate::ffi::Any;
use crate::format::{DataType, Function};
use maar_kernels::tvm::SLOT_BYTES;
use smallvec::SmallVec;

/// A launch with no more buffers than this, and no more scalars, makes no heap allocation.
pub(crate) const INLINE_ARGUMENTS: usize = 64;
/// CUDA's limit along x, to which TVM's generators hold their indices.
const MAX_SIZE: i64 = i32::MAX as i64;

/// What one of the integers after the arguments gives.
#[derive(Clone, Copy)]
enum Size {
    Grid(usize),
    Workgroup(usize),
    SharedBytes,
}

pub(crate) struct Signature {
    pub name: String,
    /// Buffers and scalars, in the kernel's order.
    pub arguments: Vec<DataType>,
    sizes: Vec<Size>,
}

#[derive(Default)]
pub(crate) struct Arguments {
    pub pointers: SmallVec<[u64; INLINE_ARGUMENTS]>,
    /// Each scalar lies in the first bytes of its slot.
    pub slots: SmallVec<[[u8; SLOT_BYTES]; INLINE_ARGUMENTS]>,
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
}

impl Signature {
    pub(crate) fn new(function: Function) -> Result<Self> {
        let Function { name, arguments, launch_tags } = function;
        let passes = |argument: &&DataType| match (argument.code, argument.bits, argument.lanes) {
            (DataType::INT | DataType::UINT | DataType::BOOL, 1 | 8 | 16 | 32 | 64, 1) => true,
            (code, bits, lanes) => {
                code == DataType::HANDLE || code == DataType::FLOAT && bits >= 32 && lanes == 1
            }
        };
        if let Some(argument) = arguments.iter().find(|argument| !passes(argument)) {
            let problem = "only integers, float32 and float64 can be passed";
            return Err(Error::of_kernel(
                &name,
                format_args!("has a scalar of {argument:?}; {problem}"),
            ));
        }
        let mut sizes = Vec::new();
        for tag in &launch_tags {
            let axis = |level| {
                ["x", "y", "z"].iter().position(|axis| tag.split_once('.') == Some((level, axis)))
            };
            sizes.extend(match (tag.as_str(), axis("blockIdx"), axis("threadIdx")) {
                (_, Some(axis), _) => Some(Size::Grid(axis)),
                (_, _, Some(axis)) => Some(Size::Workgroup(axis)),
                ("tirx.use_dyn_shared_memory" | "tir.use_dyn_shared_memory", ..) => {
                    Some(Size::SharedBytes)
                }
                // It only lets a kernel start early, and has no integer.
                ("tirx.use_programtic_dependent_launch", ..) => None,
                _ => {
                    return Err(Error::of_kernel(
                        &name,
                        format_args!("needs {tag}, which Maar lacks"),
                    ));
                }
            });
        }
        Ok(Self { name, arguments, sizes })
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = &DataType> {
        self.arguments.iter().filter(|argument| argument.code != DataType::HANDLE)
    }

    /// Fills `packed`, and gives false for a launch over no workgroups, whose buffers may be null.
    #[inline]
    pub(crate) fn pack(&self, given: &[Any], packed: &mut Arguments) -> Result<bool> {
        let expected = self.arguments.len() + self.sizes.len();
        if given.len() != expected {
            return Err(self.error(format_args!(
                "takes {expected} arguments, its launch sizes included, not {}",
                given.len()
            )));
        }
        let (values, sizes) = given.split_at(self.arguments.len());
        (packed.grid, packed.workgroup) = ([1; 3], [1; 3]);
        for (value, &size) in sizes.iter().zip(&self.sizes) {
            let number = match (size, value.kind, value.bits as i64) {
                (Size::SharedBytes, Any::INT, 0) => 0,
                (Size::Grid(_) | Size::Workgroup(_), Any::INT, ..=0) => return Ok(false),
                (_, Any::INT, number @ 1..=MAX_SIZE) => number as u32,
                (_, Any::INT, number) => {
                    return Err(self.error(format_args!("can't have a launch size of {number}")));
                }
                _ => return Err(self.error(format_args!("needs integers for its launch sizes"))),
            };
            match size {
                Size::Grid(axis) => packed.grid[axis] = number,
                Size::Workgroup(axis) => packed.workgroup[axis] = number,
                Size::SharedBytes => packed.shared_bytes = number,
            }
        }
        for (index, (value, ty)) in values.iter().zip(&self.arguments).enumerate() {
            match (ty.code, value.kind) {
                (DataType::HANDLE, Any::POINTER) => packed.pointers.push(value.bits),
                (DataType::HANDLE, _) => {
                    return Err(
                        self.error(format_args!("needs a data pointer as argument {index}"))
                    );
                }
                _ => packed.slots.push(self.scalar(*ty, value)?.to_le_bytes()),
            }
        }
        Ok(true)
    }

    #[inline]
    fn scalar(&self, ty: DataType, value: &Any) -> Result<u64> {
        let float = match value.kind {
            Any::FLOAT => f64::from_bits(value.bits),
            _ => value.bits as i64 as f64,
        };
        match (ty.code, ty.bits, value.kind) {
            (DataType::FLOAT, 32, Any::FLOAT | Any::INT) => Ok((float as f32).to_bits().into()),
            (DataType::FLOAT, _, Any::FLOAT | Any::INT) => Ok(float.to_bits()),
            (DataType::INT, 32, Any::INT) => self.in_32_bits(value.bits),
            (DataType::INT | DataType::UINT | DataType::BOOL, _, Any::INT | Any::BOOL) => {
                Ok(value.bits)
            }
            _ => Err(self.error(format_args!("was given a scalar of another type than its own"))),
        }
    }

    /// A kernel may hold an `int64` so, and a value that doesn't fit must not be cut short.
    #[inline]
    pub(crate) fn in_32_bits(&self, bits: u64) -> Result<u64> {
        let value = bits as i64;
        let fits = i32::try_from(value).map(|_| bits);
        fits.map_err(|_| self.error(format_args!("holds {value} in 32 bits, where it doesn't fit")))
    }

    pub(crate) fn error(&self, problem: std::fmt::Arguments) -> Error {
        Error::of_kernel(&self.name, problem)
    }
}
