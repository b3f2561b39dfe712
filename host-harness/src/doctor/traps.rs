//! What makes right programs give wrong results, or run slowly, on some drivers.

use anyhow::Result;
use maar_host::{Device, Properties};

use super::examination::examine;
use super::finding::Finding;
use super::kernels::{LOOPS, MERGED_BITS, NANS, SUBNORMALS, Source};
use super::routes::USUAL;

/// A kernel whose wrong values show a trap.
pub(super) struct Probe {
    pub source: Source,
    warning: &'static str,
}

pub(super) static PROBES: [Probe; 4] = [
    Probe {
        source: LOOPS,
        warning: "The driver silently ends long loops, as lavapipe 22 does near 65,536 turns. Split \
                  a long reduction among threads or launches.",
    },
    Probe {
        source: MERGED_BITS,
        warning: "The driver miscompiles a choice between a word and its bits merged with another's, \
                  as lavapipe 22 does with AVX-512. There, set GALLIUM_OVERRIDE_CPU_CAPS=avx.",
    },
    Probe {
        source: NANS,
        warning: "In SPIR-V, NaNs, infinities or division by zero don't follow IEEE 754 here, \
                  which Vulkan allows.",
    },
    Probe {
        source: SUBNORMALS,
        warning: "Floats below 1.2e-38 count as zero here, which Vulkan allows, so results that \
                  small differ from the CPU's.",
    },
];

impl Probe {
    pub(super) fn run(&self, device: &Device) -> Result<Finding> {
        if !device.properties()?.list("formats").any(|format| format == "spirv") {
            return Ok(Finding::Unsupported("the device takes no spirv".into()));
        }
        Ok(match examine(device, USUAL, &self.source)? {
            Finding::Failed(values) => Finding::Warning(format!("{} ({values})", self.warning)),
            other => other,
        })
    }
}

/// Those that a device's description gives away.
pub(super) fn known(device: &Properties) -> Vec<&'static str> {
    let is = |key, value| device.get(key) == Some(value);
    let is_mesa_22 = device.get("driver_info").is_some_and(|info| info.starts_with("Mesa 22."));
    let traps = [
        (is("api", "null"), "This device runs no kernels, so none was checked."),
        (
            is("type", "cpu"),
            "This device is the CPU. If you have a GPU, install its Vulkan driver, or choose it \
             with --device.",
        ),
        (
            is("driver_name", "llvmpipe") && is_mesa_22,
            "Lavapipe 22 miscompiles some kernels with 64-bit integers. Use a newer Mesa.",
        ),
        (
            is("api", "vulkan") && !device.has_feature("fused_multiply_add"),
            "The driver is not known to fuse fma, so translated PTX emulates it, which is slow.",
        ),
    ];
    traps.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
