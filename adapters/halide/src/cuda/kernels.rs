//! A pipeline's PTX, and its launches.
//!
//! PTX doesn't tell a buffer from a 64-bit scalar, so a kernel's parameters are taken from its
//! first launch. The plugin checks them against the entry.

use super::{Loans, order};
use crate::api::Memory;
use crate::arguments::{self, Argument, Arguments, Scalars};
use crate::devices::{Open, Which};
use crate::error::{Result, Within, bail};
use crate::front::Call;
use crate::module::{Kernel, Module};
use maar_host::{Binding, Launch};
use maar_plugin_abi::{
    MAAR_FORMAT_PTX, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MaarParameter,
};
use smallvec::SmallVec;

pub(super) fn parse(source: &[u8]) -> Result<Module> {
    let source = source.split(|&byte| byte == 0).next().unwrap_or_default();
    let Ok(text) = std::str::from_utf8(source) else { bail!("a pipeline's PTX is not text") };
    let names = text.lines().filter_map(|line| {
        let line = line.trim_start();
        let rest = line.strip_prefix(".visible").unwrap_or(line).trim_start();
        rest.strip_prefix(".entry")?.split(['(', '{', ' ', '\t']).find(|word| !word.is_empty())
    });
    let kernel = |name: &str| Kernel {
        entry: name.as_bytes().into(),
        name: name.to_owned(),
        program: 0,
        first_binding: 0,
        buffers: 0,
        scalars: Vec::new(),
        constants: Vec::new(),
    };
    Ok(Module::new(MAAR_FORMAT_PTX, vec![source.to_vec()], names.map(kernel).collect()))
}

/// Launches a kernel. `shape` has all but its kernel and its arguments, and `load` gives the kernel
/// on a device.
#[inline]
pub(crate) fn launch(
    call: &Call,
    name: &str,
    first_call: bool,
    shape: Launch,
    given: Arguments,
    load: impl FnOnce(&Open, &dyn Fn() -> Vec<MaarParameter>) -> Result<maar_host::Kernel>,
) -> Result<()> {
    let within = |error: maar_host::Error| error.within(format_args!("kernel {name:?}"));
    let (mut memories, mut scalars) = (Memories::new(), Scalars::new());
    gather(call, given, &mut memories, &mut scalars).map_err(within)?;
    if memories.iter().any(|memory| memory.wrapped) {
        order::note_sharing("it passed a pointer of its own");
    }
    let which =
        memories.iter().find(|memory| !memory.wrapped).map_or(Which::Current, Memory::which);
    super::enter(call, which, order::may_hold_back(first_call), |open| {
        let kernel = load(open, &|| parameters(given))?;
        Loans::during(open, |loans| {
            let mut bindings = SmallVec::<[Binding; 16]>::new();
            for memory in &memories {
                let buffer = loans.buffer(memory).map_err(within)?;
                bindings.push(Binding { buffer, origin: memory.origin });
            }
            open.device.run(&Launch { kernel, bindings: &bindings, scalars: &scalars, ..shape })
        })
    })
}

type Memories = SmallVec<[Memory; 16]>;

// In a function of its own, its loops keep to registers.
#[inline(never)]
fn gather(call: &Call, given: Arguments, all: &mut Memories, scalars: &mut Scalars) -> Result<()> {
    let bytes = |argument| if let Argument::Scalar(value) = argument { value.len() } else { 0 };
    let (block, mut offset) = (arguments::zeros(scalars, given.iter().map(bytes).sum()), 0);
    for argument in given.iter() {
        match argument {
            Argument::Buffer(buffer) => all.push(call.memory(buffer)?),
            Argument::Scalar(value) => arguments::put(value, block, offset),
        }
        offset += bytes(argument);
    }
    Ok(())
}

fn parameters(given: Arguments) -> Vec<MaarParameter> {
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
