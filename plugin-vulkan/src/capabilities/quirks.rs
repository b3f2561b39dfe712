//! All that Maar decides by a device's vendor, since Vulkan can't be asked.

const AMD: u32 = 0x1002;
const GOOGLE: u32 = 0x1ae0;
const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// Other GPUs than NVIDIA's compute 64-bit addresses in pieces, and index a descriptor for
    /// free. RADV estimates 1.65 to 1.85 times the cost for addresses.
    pub(crate) prefers_descriptors: bool,
    /// RADV keeps an index in 64 bits though only its low word is used, and estimates 1.3 to 1.4
    /// times the cost of translated PTX that computes in words.
    pub(crate) prefers_words: bool,
    /// Intel's driver maps an exportable slab uncached, and AMD's must list it in every submit.
    pub(crate) exports_freely: bool,
    /// Mesa's drivers look for a reset of the GPU in a wait, but not in a poll. The work that the
    /// reset ended then seems complete.
    pub(crate) polls_hide_resets: bool,
    /// `fma` rounds once. Where that is not known it is emulated, which is slow but right.
    pub(crate) fuses: bool,
    /// A minimum or maximum takes -0 for less than 0.
    pub(crate) orders_zeros: bool,
    /// SwiftShader rounds twice on the way from an unsigned word to a float.
    pub(crate) converts_exactly: bool,
    /// A subgroup's accesses to shared memory keep their order, as a warp's do on CUDA.
    pub(crate) orders_warps: bool,
}

/// What the quirks follow from.
pub(super) struct Identity<'a> {
    pub(super) vendor: u32,
    pub(super) driver: &'a str,
    pub(super) is_cpu: bool,
    pub(super) has_shading_rates: bool,
}

impl Quirks {
    pub(super) fn of(device: &Identity) -> Self {
        let is_nvidia = device.vendor == NVIDIA;
        // Mesa has a driver for NVIDIA's GPUs too.
        let is_nvidias_driver = is_nvidia && device.driver != "NVK";
        let is_other_gpu = !is_nvidia && !device.is_cpu;
        Self {
            prefers_descriptors: is_other_gpu,
            prefers_words: device.vendor == AMD,
            exports_freely: !is_other_gpu,
            polls_hide_resets: !is_nvidias_driver && !device.is_cpu,
            fuses: match device.vendor {
                // RADV splits it on the GPUs before those with shading rates.
                AMD => device.driver != "radv" || device.has_shading_rates,
                vendor => [INTEL, NVIDIA].contains(&vendor),
            },
            orders_zeros: is_nvidia,
            converts_exactly: device.vendor != GOOGLE,
            orders_warps: is_nvidias_driver,
        }
    }
}
