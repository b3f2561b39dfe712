//! TVM's serialized Vulkan and WebGPU modules.
//!
//! Numbers are little-endian, and each string and list begins with a 64-bit count. A WebGPU module
//! is a list of named functions, then a list of named programs. A Vulkan module has the name of
//! its format before them.

use crate::error::{Error, Result};
use std::collections::HashMap;

/// DLPack's `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DataType {
    pub(crate) const INT: u8 = 0;
    pub(crate) const UINT: u8 = 1;
    pub(crate) const FLOAT: u8 = 2;
    pub(crate) const HANDLE: u8 = 3;
}

/// A kernel as a module stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub name: String,
    /// Buffers, then scalars.
    pub arguments: Vec<DataType>,
    /// What each of the integers after the arguments means, such as "blockIdx.x".
    pub launch_tags: Vec<String>,
    /// SPIR-V in a Vulkan module, and WGSL in a WebGPU one.
    pub code: Vec<u8>,
    /// Whether the scalars are in a uniform buffer, not push constants.
    pub uniform: bool,
}

pub(crate) fn read_webgpu(bytes: &[u8]) -> Result<Vec<Stored>> {
    Reader(bytes).kernels()
}

pub(crate) fn read_vulkan(bytes: &[u8]) -> Result<Vec<Stored>> {
    let mut reader = Reader(bytes);
    reader.text()?;
    let mut kernels = reader.kernels()?;
    for kernel in &mut kernels {
        let mut program = Reader(&kernel.code);
        let flags = u32::from_le_bytes(program.array()?);
        let words = program.count()?;
        kernel.code = program.take(words.saturating_mul(4))?.to_vec();
        kernel.uniform = flags & 1 != 0;
    }
    Ok(kernels)
}

pub(crate) fn write_vulkan(kernels: &[Stored]) -> Vec<u8> {
    let mut out = Writer(Vec::new());
    out.string(b"vulkan");
    out.count(kernels.len());
    for kernel in kernels {
        // The key, then the name.
        out.string(kernel.name.as_bytes());
        out.string(kernel.name.as_bytes());
        out.count(kernel.arguments.len());
        for argument in &kernel.arguments {
            out.0.extend([argument.code, argument.bits]);
            out.0.extend(argument.lanes.to_le_bytes());
        }
        out.count(kernel.launch_tags.len());
        kernel.launch_tags.iter().for_each(|tag| out.string(tag.as_bytes()));
        // Extra tags, which only CUDA has.
        out.count(0);
    }
    out.count(kernels.len());
    for kernel in kernels {
        let mut program = Writer(u32::from(kernel.uniform).to_le_bytes().into());
        program.count(kernel.code.len() / 4);
        program.0.extend(&kernel.code);
        out.string(kernel.name.as_bytes());
        out.string(&program.0);
    }
    out.0
}

struct Writer(Vec<u8>);

impl Writer {
    fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    fn string(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.extend(bytes);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0
            .split_off(..count)
            .ok_or_else(|| Error::Damaged(format!("it needs {count} bytes where {left} are left")))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    fn count(&mut self) -> Result<usize> {
        Ok(usize::try_from(u64::from_le_bytes(self.array()?)).unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let count = self.count()?;
        self.take(count)
    }

    fn text(&mut self) -> Result<String> {
        String::from_utf8(self.string()?.into())
            .map_err(|_| Error::Damaged("a name is not UTF-8".into()))
    }

    /// The count is only a claim, so memory grows with the items that are really there.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    fn kernels(&mut self) -> Result<Vec<Stored>> {
        let mut kernels = self.list(Self::function)?;
        let programs = self.list(|reader| Ok((reader.text()?, reader.string()?)))?;
        let mut programs = HashMap::<_, _>::from_iter(programs);
        for kernel in &mut kernels {
            let missing = || Error::Damaged(format!("kernel {:?} has no code", kernel.name));
            kernel.code = programs.remove(&kernel.name).ok_or_else(missing)?.into();
        }
        Ok(kernels)
    }

    fn function(&mut self) -> Result<Stored> {
        // TVM finds both the function and its entry point by the key, and ignores the name.
        let name = self.text()?;
        self.string()?;
        let arguments = self.list(|reader| {
            let [code, bits, low, high] = reader.array()?;
            Ok(DataType { code, bits, lanes: u16::from_le_bytes([low, high]) })
        })?;
        let launch_tags = self.list(Self::text)?;
        self.list(Self::array::<4>)?;
        Ok(Stored { name, arguments, launch_tags, code: Vec::new(), uniform: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels() -> Vec<Stored> {
        let kernel = |name: &str, uniform| Stored {
            name: name.into(),
            arguments: vec![
                DataType { code: DataType::HANDLE, bits: 64, lanes: 1 },
                DataType { code: DataType::FLOAT, bits: 32, lanes: 1 },
            ],
            launch_tags: vec!["threadIdx.x".into(), "blockIdx.y".into()],
            code: (0..12).collect(),
            uniform,
        };
        vec![kernel("first", false), kernel("second", true)]
    }

    #[test]
    fn a_module_reads_back_as_written() {
        assert_eq!(read_vulkan(&write_vulkan(&kernels())).unwrap(), kernels());
    }

    #[test]
    fn the_layout_is_tvms() {
        let one = Stored { name: "k".into(), launch_tags: vec![], ..kernels().remove(1) };
        let count = |n: u64| n.to_le_bytes();
        let key = [&count(1)[..], b"k"].concat();
        let types = [3, 64, 1, 0, 2, 32, 1, 0];
        let function = [&key[..], &key, &count(2), &types, &count(0), &count(0)].concat();
        let program = [&key[..], &count(24), &[1, 0, 0, 0], &count(3), &one.code].concat();
        let module = [&count(6)[..], b"vulkan", &count(1), &function, &count(1), &program].concat();
        assert_eq!(write_vulkan(&[one]), module);
    }

    #[test]
    fn every_truncation_is_an_error() {
        let bytes = write_vulkan(&kernels());
        for length in 0..bytes.len() {
            assert!(matches!(read_vulkan(&bytes[..length]), Err(Error::Damaged(_))), "{length}");
        }
    }

    #[test]
    fn no_flipped_bit_yields_more_than_the_module_holds() {
        let bytes = write_vulkan(&kernels());
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            if let Ok(kernels) = read_vulkan(&damaged) {
                assert!(write_vulkan(&kernels).len() <= bytes.len(), "{bit}");
            }
        }
    }
}
