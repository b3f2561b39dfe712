//! The kernels, each in the languages that can say it. All take the operands and the results.

use maar_host::abi::{MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV, MAAR_FORMAT_WGSL};

use super::expectations::{self, Rows, Thread};
use super::operands;
use super::routes::{Binding, Language, Route};

/// Most drivers get PTX by descriptor, unless a pointer may be one that no argument gave.
const DISGUISE: &str = "setp.eq.u32 %p, %i, -1;
    selp.b64 %operands, 0, %operands, %p;
    selp.b64 %results, 0, %results, %p;";

pub(super) struct Source {
    pub name: &'static str,
    /// A device that lacks one of these features may refuse it.
    pub needs: &'static [&'static str],
    pub operands: fn() -> Vec<u32>,
    pub expect: fn(Thread) -> Rows,
    spirv: Option<&'static [u8]>,
    /// The body, for `frame.ptx`.
    ptx: Option<&'static str>,
    wgsl: Option<&'static str>,
}

macro_rules! source {
    ($name:ident($operands:ident) in $($language:ident),+ $(; needs $($feature:literal),+)?) => {{
        let mut source = Source {
            name: stringify!($name),
            needs: &[$($($feature),+)?],
            operands: operands::$operands,
            expect: expectations::$name,
            spirv: None,
            ptx: None,
            wgsl: None,
        };
        $(source.$language = source!(@$language $name);)+
        source
    }};
    (@spirv $name:ident) => { Some(include_bytes!(concat!(stringify!($name), ".spv"))) };
    (@ptx $name:ident) => { Some(include_str!(concat!(stringify!($name), ".ptx"))) };
    (@wgsl atomics) => { Some(include_str!("atomics.wgsl")) };
    (@wgsl $name:ident) => { Some(include_str!("kernels.wgsl")) };
}

pub(super) static KERNELS: [Source; 13] = [
    source!(integers(integers) in spirv, ptx, wgsl),
    source!(wide(integers) in spirv, ptx; needs "int64"),
    source!(narrow(integers) in spirv, ptx; needs "int8", "int16", "storage8", "storage16"),
    source!(floats(floats) in spirv, ptx, wgsl),
    source!(nans(specials) in ptx),
    source!(halves(integers) in spirv, ptx; needs "float16"),
    source!(doubles(floats) in spirv, ptx; needs "float64"),
    source!(shared_memory(integers) in spirv, ptx, wgsl),
    source!(atomics(integers) in spirv, ptx, wgsl),
    source!(wide_atomics(integers) in ptx; needs "int64_atomics"),
    source!(warps(integers) in ptx),
    source!(subgroups(integers) in spirv; needs "subgroup_arithmetic", "subgroup_ballot", "subgroup_shuffle"),
    source!(guards(integers) in wgsl),
];

pub(super) const LOOPS: Source = source!(loops(integers) in spirv);
pub(super) const MERGED_BITS: Source = source!(merged_bits(integers) in spirv);
pub(super) const NANS: Source = source!(nans(specials) in spirv);
pub(super) const SUBNORMALS: Source = source!(subnormals(integers) in spirv);

impl Source {
    pub(super) fn is_in(&self, language: Language) -> bool {
        match language {
            Language::Spirv => self.spirv.is_some(),
            Language::Ptx => self.ptx.is_some(),
            Language::Wgsl => self.wgsl.is_some(),
        }
    }

    /// The format and the code.
    pub(super) fn program(&self, route: &Route) -> (u32, Vec<u8>) {
        match route.language {
            Language::Spirv => (MAAR_FORMAT_SPIRV, self.spirv.unwrap_or_default().into()),
            Language::Wgsl => (MAAR_FORMAT_WGSL, self.wgsl.unwrap_or_default().into()),
            Language::Ptx => {
                let disguise = if route.binding == Binding::Address { DISGUISE } else { "" };
                let body = self.ptx.unwrap_or_default();
                // CUDA refuses a target above the device's, and only halves need this one.
                let target = if body.contains(".f16") { "sm_53" } else { "sm_50" };
                let text = include_str!("frame.ptx")
                    .replace("$TARGET", target)
                    .replace("$NAME", self.name)
                    .replace("$DISGUISE", disguise)
                    .replace("$BODY", body);
                (MAAR_FORMAT_PTX, text.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use maar_kernels::ptx::{Argument, Program};

    use super::*;
    use crate::doctor::routes::ROUTES;

    #[test]
    fn ptx_needs_addresses_on_that_route_alone() {
        for route in ROUTES.iter().filter(|route| route.language == Language::Ptx) {
            for source in KERNELS.iter().filter(|source| source.is_in(Language::Ptx)) {
                let program = Program::new(str::from_utf8(&source.program(route).1).unwrap());
                let kernel = program.kernel(source.name, &[Argument::Buffer, Argument::Buffer]);
                assert_eq!(kernel.unwrap().needs_addresses, route.binding == Binding::Address);
            }
        }
    }
}
