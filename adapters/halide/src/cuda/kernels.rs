//! A pipeline's PTX, and its launches.
//!
//! PTX doesn't tell a buffer from a 64-bit scalar, so a kernel's parameters are taken from its
//! first launch. The plugin checks them against the entry.

use super::{Loans, order};
use crate::abi::HalideBuffer;
use crate::api::Memory;
use crate::devices::{Open, Which};
use crate::error::{Result, Within, bail};
use crate::front::Call;
use crate::launch::copy_scalar;
use crate::module::{Kernel, Module};
use maar_host::{Binding, Launch};
use maar_plugin_abi::{
    MAAR_FORMAT_PTX, MAAR_PARAMETER_BUFFER, MAAR_PARAMETER_SCALAR, MaarParameter,
};
use smallvec::SmallVec;
use std::ffi::c_void;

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
///
/// # Safety
/// The three arrays end at the first size of 0, and each argument points to a buffer or to a scalar
/// of its size.
#[inline]
pub(crate) unsafe fn launch(
    call: &Call,
    name: &str,
    first_call: bool,
    shape: Launch,
    (sizes, values, is_buffer): (*const usize, *const *const c_void, *const i8),
    load: impl FnOnce(&Open, &dyn Fn() -> Vec<MaarParameter>) -> Result<maar_host::Kernel>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let arguments = || unsafe {
        let all = (0..).take_while(|&i| *sizes.add(i) != 0);
        all.map(|i| (*sizes.add(i), *values.add(i), *is_buffer.add(i) != 0))
    };
    let within = |error: maar_host::Error| error.within(format_args!("kernel {name:?}"));
    let (mut memories, mut scalars) =
        (SmallVec::<[Memory; 16]>::new(), SmallVec::<[u8; 512]>::new());
    scalars.resize(arguments().filter(|argument| !argument.2).map(|scalar| scalar.0).sum(), 0);
    let mut rest = &mut scalars[..];
    for (bytes, value, is_buffer) in arguments() {
        if is_buffer {
            // SAFETY: the caller's promise.
            memories.push(call.memory(unsafe { &*value.cast::<HalideBuffer>() }).map_err(within)?);
        } else {
            // SAFETY: the caller's promise.
            unsafe { copy_scalar(value, bytes, rest) };
            rest = &mut rest[bytes..];
        }
    }
    let parameters = || {
        let (mut buffers, mut offset) = (0, 0);
        let parameter = |(bytes, _, is_buffer)| {
            let (kind, next, step, bytes) = match is_buffer {
                true => (MAAR_PARAMETER_BUFFER, &mut buffers, 1, 0),
                false => (MAAR_PARAMETER_SCALAR, &mut offset, bytes as u32, bytes as u32),
            };
            MaarParameter { kind, location: std::mem::replace(next, *next + step), bytes }
        };
        arguments().map(parameter).collect()
    };

    if memories.iter().any(|memory| memory.wrapped) {
        order::note_sharing("it passed a pointer of its own");
    }
    let which =
        memories.iter().find(|memory| !memory.wrapped).map_or(Which::Current, Memory::which);
    super::enter(call, which, order::may_hold_back(first_call), |open| {
        let kernel = load(open, &parameters)?;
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
