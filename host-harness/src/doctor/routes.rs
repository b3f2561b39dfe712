//! The ways by which a kernel reaches a device.

use maar_host::Properties;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Spirv,
    Ptx,
    Wgsl,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Binding {
    Address,
    Descriptor,
    /// As the plugin chooses.
    Usual,
}

pub(super) struct Route {
    pub name: &'static str,
    pub language: Language,
    pub binding: Binding,
    /// The fast paths whose absence leads there.
    pub disable: &'static str,
}

const fn route(name: &'static str, language: Language, binding: Binding) -> Route {
    let disable = match binding {
        Binding::Address => "cpu_tuning",
        Binding::Descriptor => "addresses",
        Binding::Usual => "",
    };
    Route { name, language, binding, disable }
}

pub(super) const USUAL: &Route = &route("usual", Language::Spirv, Binding::Usual);
pub(super) const BY_ADDRESS: Route = route("spirv/address", Language::Spirv, Binding::Address);
pub(super) const BY_DESCRIPTOR: Route =
    route("spirv/descriptor", Language::Spirv, Binding::Descriptor);

pub(super) static ROUTES: [Route; 7] = [
    BY_ADDRESS,
    route("ptx/address", Language::Ptx, Binding::Address),
    route("wgsl/address", Language::Wgsl, Binding::Address),
    BY_DESCRIPTOR,
    route("ptx/descriptor", Language::Ptx, Binding::Descriptor),
    route("wgsl/descriptor", Language::Wgsl, Binding::Descriptor),
    Route {
        disable: "addresses,float_atomics,narrow_types,shared_layout,subgroups",
        ..route("ptx/emulated", Language::Ptx, Binding::Descriptor)
    },
];

impl Route {
    /// Why a device that was opened for this route can't take it.
    pub(super) fn obstacle(&self, device: &Properties) -> Option<String> {
        let format = match self.language {
            Language::Spirv => "spirv",
            Language::Ptx => "ptx",
            Language::Wgsl => "wgsl",
        };
        let is_vulkan = device.get("api") == Some("vulkan");
        let has_addresses = device.list("fast_paths").any(|path| path == "addresses");
        Some(match self.binding {
            _ if device.get("api") == Some("null") => "the device runs no kernels".into(),
            Binding::Usual => return None,
            _ if !device.list("formats").any(|each| each == format) => {
                format!("the device takes no {format}")
            }
            Binding::Address if is_vulkan && !has_addresses => "the device has no addresses".into(),
            Binding::Descriptor if !is_vulkan => "the device has no descriptors".into(),
            _ => return None,
        })
    }
}
