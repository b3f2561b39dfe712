//! TVM's serialized Vulkan and CUDA modules.
//!
//! Numbers are little-endian, and each string and list begins with a 64-bit count. A module is the
//! name of its format and a list of named functions. For Vulkan a list of named programs follows,
//! and for CUDA the code of all.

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
    pub(crate) const BOOL: u8 = 6;
}

/// Added to a kernel's name, it names the program for devices with 32-bit types alone. TVM's own runtime
/// looks only for those of its functions.
const PLAIN: &str = ".plain";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Function {
    pub name: String,
    pub arguments: Vec<DataType>,
    /// What each of the integers after the arguments means, such as "blockIdx.x".
    pub launch_tags: Vec<String>,
}

/// A kernel of a Vulkan module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shader {
    pub function: Function,
    pub code: Vec<u8>,
    pub plain_code: Option<Vec<u8>>,
    /// Whether the scalars are in a uniform buffer, not push constants.
    pub uniform: bool,
}

pub(crate) fn read_vulkan(bytes: &[u8]) -> Result<Vec<Shader>> {
    Reader(bytes).shaders().map_err(|cause| Error::Damaged { api: "Vulkan", cause })
}

/// Gives the name of the format, the functions and the code.
pub(crate) fn read_cuda(bytes: &[u8]) -> Result<(String, Vec<Function>, &[u8])> {
    let mut reader = Reader(bytes);
    let mut parts = || Ok((reader.text()?, reader.list(Reader::function)?, reader.string()?));
    parts().map_err(|cause| Error::Damaged { api: "CUDA", cause })
}

pub(crate) fn write_vulkan(shaders: &[Shader]) -> Vec<u8> {
    let mut out = Writer(Vec::new());
    out.string(b"vulkan");
    out.count(shaders.len());
    let mut programs = Vec::new();
    for Shader { function, code, plain_code, uniform } in shaders {
        // The key, then the name.
        out.string(function.name.as_bytes());
        out.string(function.name.as_bytes());
        out.count(function.arguments.len());
        for argument in &function.arguments {
            out.0.extend([argument.code, argument.bits]);
            out.0.extend(argument.lanes.to_le_bytes());
        }
        out.count(function.launch_tags.len());
        function.launch_tags.iter().for_each(|tag| out.string(tag.as_bytes()));
        // Extra tags, which only CUDA has.
        out.count(0);
        programs.push((function.name.clone(), code, uniform));
        programs
            .extend(plain_code.iter().map(|code| (function.name.clone() + PLAIN, code, uniform)));
    }
    out.count(programs.len());
    for (name, code, &uniform) in programs {
        let mut program = Writer(u32::from(uniform).to_le_bytes().into());
        program.count(code.len() / 4);
        program.0.extend(code);
        out.string(name.as_bytes());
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

/// The error says what is wrong.
type Read<T> = Result<T, String>;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Read<&'a [u8]> {
        let left = self.0.len();
        self.0
            .split_off(..count)
            .ok_or_else(|| format!("it needs {count} bytes where {left} are left"))
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    fn count(&mut self) -> Read<usize> {
        Ok(usize::try_from(u64::from_le_bytes(self.array()?)).unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Read<&'a [u8]> {
        let count = self.count()?;
        self.take(count)
    }

    fn text(&mut self) -> Read<String> {
        String::from_utf8(self.string()?.into()).map_err(|_| "a name is not UTF-8".into())
    }

    /// The count is only a claim, so memory grows with the items that are really there.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    fn shaders(&mut self) -> Read<Vec<Shader>> {
        self.text()?;
        let functions = self.list(Self::function)?;
        let programs =
            self.list(|reader| Ok((reader.text()?, Reader(reader.string()?).program()?)))?;
        let mut programs = HashMap::<_, _>::from_iter(programs);
        let shader = |function: Function| {
            let missing = || format!("kernel {:?} has no code", function.name);
            let (code, uniform) = programs.remove(&function.name).ok_or_else(missing)?;
            let plain_code = programs.remove(&(function.name.clone() + PLAIN)).map(|each| each.0);
            Ok(Shader { function, code, plain_code, uniform })
        };
        functions.into_iter().map(shader).collect()
    }

    fn program(&mut self) -> Read<(Vec<u8>, bool)> {
        let (flags, words) = (u32::from_le_bytes(self.array()?), self.count()?);
        Ok((self.take(words.saturating_mul(4))?.to_vec(), flags & 1 != 0))
    }

    fn function(&mut self) -> Read<Function> {
        // TVM finds both the function and its entry point by the key, and ignores the name.
        let name = self.text()?;
        self.string()?;
        let arguments = self.list(|reader| {
            let [code, bits, low, high] = reader.array()?;
            Ok(DataType { code, bits, lanes: u16::from_le_bytes([low, high]) })
        })?;
        let launch_tags = self.list(Self::text)?;
        if self.list(Self::array::<4>)?.iter().any(|tag| tag != &[0; 4]) {
            return Err(format!("kernel {name:?} takes a tensor map, which Maar can't pass"));
        }
        Ok(Function { name, arguments, launch_tags })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels() -> Vec<Shader> {
        let kernel = |name: &str, uniform: bool| Shader {
            function: Function {
                name: name.into(),
                arguments: vec![
                    DataType { code: DataType::HANDLE, bits: 64, lanes: 1 },
                    DataType { code: DataType::FLOAT, bits: 32, lanes: 1 },
                ],
                launch_tags: vec!["threadIdx.x".into(), "blockIdx.y".into()],
            },
            code: (0..12).collect(),
            plain_code: (!uniform).then(|| (0..8).collect()),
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
        let mut one = kernels().remove(1);
        (one.function.name, one.function.launch_tags) = ("k".into(), vec![]);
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
            assert!(
                matches!(read_vulkan(&bytes[..length]), Err(Error::Damaged { .. })),
                "{length}"
            );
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
