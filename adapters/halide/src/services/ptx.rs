//! A pipeline's PTX, and the arguments of its launches.
//!
//! PTX doesn't tell a buffer from a 64-bit scalar, so a kernel's parameters are taken from its
//! first launch. The plugin checks them against the entry.

use super::module::{Kernel, Module};
use crate::abi::arguments::{self, Argument, Arguments, Scalars};
use crate::abi::error::{Result, bail};
use maar_plugin_abi::{
    MAAR_FORMAT_PTX, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MaarParameter,
};

pub(crate) fn parse(source: &[u8]) -> Result<Module> {
    let source = source.split(|&byte| byte == 0).next().unwrap_or_default();
    let Ok(text) = std::str::from_utf8(source) else { bail!("a pipeline's PTX is not text") };
    let program = maar_kernels::ptx::Program::new(text);
    let kernel = |name: &str| Kernel {
        entry: name.as_bytes().into(),
        name: name.to_owned(),
        program: 0,
        first_binding: 0,
        buffers: 0,
        scalars: Vec::new(),
        assertions: Vec::new(),
        constants: Vec::new(),
    };
    Ok(Module::new(
        MAAR_FORMAT_PTX,
        vec![source.to_vec()],
        program.entry_names().map(kernel).collect(),
    ))
}

/// Packs the scalars one after the other.
// In a function of its own, its loops keep to registers.
#[inline(never)]
pub(super) fn gather(given: Arguments, scalars: &mut Scalars) {
    let bytes = |argument| if let Argument::Scalar(value) = argument { value.len() } else { 0 };
    let (block, mut offset) = (arguments::zeros(scalars, given.iter().map(bytes).sum()), 0);
    for argument in given.iter() {
        if let Argument::Scalar(value) = argument {
            arguments::put(value, block, offset);
            offset += value.len();
        }
    }
}

pub(super) fn parameters(given: Arguments) -> Vec<MaarParameter> {
    let (mut buffers, mut offset) = (0, 0);
    let parameter = |argument| {
        let (kind, next, step, bytes) = match argument {
            Argument::Buffer(_) => (MAAR_PARAMETER_BUFFER, &mut buffers, 1, 0),
            Argument::Scalar(value) => {
                (MAAR_PARAMETER_SCALAR, &mut offset, value.len() as u32, value.len() as u32)
            }
        };
        MaarParameter { kind, location: std::mem::replace(next, *next + step), bytes }
    };
    given.iter().map(parameter).collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn entries_are_found_and_the_terminator_is_dropped() {
        let text = "// .entry no(\n.visible .entry b(\n.param .u64 p)\n{}\n.entry a ()\n{}\n";
        let module = parse(&[text.as_bytes(), b"\0\0"].concat()).unwrap();
        let names: Vec<_> = module.kernels.iter().map(|kernel| kernel.name.as_str()).collect();
        assert_eq!((names, &module.programs[0][..]), (vec!["a", "b"], text.as_bytes()));
        assert!(parse(&[0xff]).is_err());
    }
}
