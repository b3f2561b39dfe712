//! The container in which Halide hands over a pipeline's Vulkan kernels.
//!
//! It is 32-bit words: the number of kernels, the size and name of each, and then for each a header
//! and a SPIR-V module that holds that one kernel.

use crate::abi::error::{Result, Within, bail, invalid};
use crate::services::module::{Constant, Kernel, Module, readable_name};
use maar_kernels::halide::repair;
use maar_plugin_abi::MAAR_FORMAT_SPIRV;
use maar_plugin_abi::settings;

/// Far more than any device binds. It keeps a damaged count from becoming an allocation.
const MOST_BUFFERS: u32 = 1 << 16;

pub(crate) fn parse(source: &[u8]) -> Result<Module> {
    let strict_float = settings::read("strict_float", settings::flag)? == Some(true);
    parse_kernels(source, strict_float)
        .map_err(|error| error.within("a pipeline's Vulkan kernels are malformed"))
}

fn parse_kernels(source: &[u8], strict_float: bool) -> Result<Module> {
    let mut reader = Reader(source);
    let mut sizes = Vec::new();
    for _ in 0..reader.word("the kernel count")? {
        sizes.push(reader.word("a kernel's size")?);
        reader.string("a kernel's name")?;
    }
    let (mut programs, mut kernels) = (Vec::new(), Vec::new());
    for size in sizes {
        let (code, kernel) =
            parse_kernel(reader.take(size.into(), "a kernel")?, programs.len(), strict_float)?;
        programs.push(code);
        kernels.push(kernel);
    }
    Ok(Module::new(MAAR_FORMAT_SPIRV, programs, kernels))
}

fn parse_kernel(bytes: &[u8], program: usize, strict_float: bool) -> Result<(Vec<u8>, Kernel)> {
    let mut rest = Reader(bytes);
    let header_words = rest.word("a header's size")?.saturating_sub(1);
    let mut header = Reader(rest.take(u64::from(header_words) * 4, "a header")?);
    let sets = header.word("the descriptor set count")?;
    if sets != 1 {
        bail!("a kernel has {sets} descriptor sets, not 1. Was it compiled by Halide 19 or later?");
    }
    let entry = header.string("an entry's name")?;
    let uniform_buffers = header.word("the uniform buffer count")?;
    let buffers = header.word("the storage buffer count")?;
    if uniform_buffers > 1 || buffers > MOST_BUFFERS {
        bail!("a kernel claims {uniform_buffers} uniform buffers and {buffers} storage buffers");
    }
    for _ in 0..header.word("the constant count")? {
        header.string("a constant's name")?;
        header.take(8, "a constant")?;
    }
    let mut constants = shared_arrays(&mut header)?;

    let name = readable_name(&String::from_utf8_lossy(entry));
    let repaired = repair(rest.0, &name, strict_float)
        .map_err(|error| invalid(format_args!("{name:?}: {error}")))?;
    if let Some(ids) = repaired.workgroup_ids {
        constants.extend((0..3).map(|axis| (ids[axis], Constant::Threads { axis })));
    }
    let kernel = Kernel {
        entry: entry.into(),
        name,
        program,
        first_binding: uniform_buffers,
        buffers: buffers as usize,
        scalars: repaired.scalars,
        assertions: repaired.assertions,
        constants,
    };
    Ok((repaired.code, kernel))
}

/// The constants that give the lengths of dynamic shared arrays.
fn shared_arrays(header: &mut Reader) -> Result<Vec<(u32, Constant)>> {
    let (mut static_bytes, mut dynamic) = (0u32, Vec::new());
    for _ in 0..header.word("the shared array count")? {
        header.string("a shared array's name")?;
        let id = header.word("a shared array's constant")?;
        let element_bytes = header.word("a shared array's element size")?;
        let length = header.word("a shared array's length")?;
        match (id, element_bytes.try_into()) {
            (_, Err(_)) => bail!("a shared array has elements of 0 bytes"),
            (0, _) => {
                static_bytes = static_bytes.saturating_add(element_bytes.saturating_mul(length))
            }
            (_, Ok(element_bytes)) => dynamic.push((id, element_bytes)),
        }
    }
    // A launch gives only the total, so with several dynamic arrays each gets room for all of it.
    let length = |(id, element_bytes)| (id, Constant::SharedLength { static_bytes, element_bytes });
    Ok(dynamic.into_iter().map(length).collect())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: u64, what: &str) -> Result<&'a [u8]> {
        let split = usize::try_from(bytes).ok().and_then(|at| self.0.split_at_checked(at));
        let Some((taken, rest)) = split else {
            bail!("{what} needs {bytes} bytes, and {} are left", self.0.len());
        };
        self.0 = rest;
        Ok(taken)
    }

    fn word(&mut self, what: &str) -> Result<u32> {
        let bytes = self.take(4, what)?;
        Ok(u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
    }

    fn string(&mut self, what: &str) -> Result<&'a [u8]> {
        let words = self.word(what)?;
        let padded = self.take(u64::from(words) * 4, what)?;
        match padded.iter().position(|&byte| byte == 0) {
            Some(end) => Ok(&padded[..end]),
            None => bail!("{what} has no terminator"),
        }
    }
}
