//! The Vulkan loader and instance.

use crate::gpu::{Callbacks, driver_error};
use ash::vk::{self, Handle};
use maar_plugin_core::abi::MaarLentDevice;
use maar_plugin_core::{Error, Loan, Result, Settings, Share, Terms, rlimit};
use std::ffi::{CStr, CString};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// About what lavapipe's threads and a first slab take. With less, it may crash.
const MEBIBYTES_TO_START: u64 = 96;

/// The term of an instance that can name objects.
const NAMES: &str = "names of objects";

const HOW_TO_GET_A_DRIVER: &str = "Install your GPU's Vulkan driver, or Mesa's (on Debian: apt \
     install libvulkan1 mesa-vulkan-drivers), and check VK_DRIVER_FILES if it is set.";

pub(crate) struct Instance {
    pub(crate) raw: ash::Instance,
    pub(crate) find_entry: vk::PFN_vkGetInstanceProcAddr,
    /// The newest Vulkan that its devices may use.
    pub(crate) version: u32,
    /// Whether objects can be named for RenderDoc and Nsight.
    pub(crate) debug_names: bool,
    /// Extensions that the user asked for and that are not the instance's.
    pub(crate) device_extensions: Vec<CString>,
    /// What it was made with.
    pub(crate) terms: Vec<String>,
    listed: AtomicBool,
    /// Absent for the application's instance.
    owned: Option<(Callbacks, Share)>,
}

impl Instance {
    pub(crate) fn create(settings: &Settings) -> Result<Self> {
        rlimit::share_heaps_if_tight();
        let entry = load(settings)?;
        // SAFETY: these only list what the loader has.
        let (version, known_layers) = unsafe {
            (entry.try_enumerate_instance_version(), entry.enumerate_instance_layer_properties())
        };
        let version = version.ok().flatten().unwrap_or(vk::API_VERSION_1_0).min(newest(settings)?);
        if version < vk::API_VERSION_1_1 {
            return Err(no_driver("the loader is older than Vulkan 1.1"));
        }
        let known_layers = known_layers.unwrap_or_default();
        let known_layers: Vec<_> =
            known_layers.iter().filter_map(|l| l.layer_name_as_c_str().ok()).collect();
        let layers = settings.list("vulkan_layers");
        let layers = layers.iter().map(|name| {
            find(name, &known_layers).ok_or_else(|| missing("layer", name, &known_layers))
        });
        let layers = layers.collect::<Result<Vec<_>>>()?;

        let sources = std::iter::once(None).chain(layers.iter().copied().map(Some));
        // SAFETY: as above.
        let listed = sources
            .flat_map(|layer| unsafe { entry.enumerate_instance_extension_properties(layer) });
        let listed: Vec<_> = listed.flatten().collect();
        let known: Vec<_> =
            listed.iter().filter_map(|e| e.extension_name_as_c_str().ok()).collect();
        // Naming an object makes the loader (1.3.239) walk the list of all devices, which can crash
        // while another thread destroys one. So names are given only when a tool will read them.
        let debug_names = is_watched(settings)? && known.contains(&ash::ext::debug_utils::NAME);
        let portability = known.contains(&ash::khr::portability_enumeration::NAME);
        let mut extensions = Vec::new();
        extensions.extend(debug_names.then_some(ash::ext::debug_utils::NAME));
        extensions.extend(portability.then_some(ash::khr::portability_enumeration::NAME));
        let mut device_extensions = Vec::new();
        for name in settings.list("vulkan_extensions") {
            match find(&name, &known) {
                Some(found) if extensions.contains(&found) => {}
                Some(found) => extensions.push(found),
                None => device_extensions.extend(CString::new(name)),
            }
        }

        let application = vk::ApplicationInfo::default().engine_name(c"Maar").api_version(version);
        let (layers, extensions) = (pointers(&layers), pointers(&extensions));
        let mut info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_layer_names(&layers)
            .enabled_extension_names(&extensions);
        if portability {
            info.flags = vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
        }
        let (callbacks, mut terms) = (Callbacks::from_settings(settings)?, Self::terms(settings)?);
        terms.extend(debug_names.then(|| NAMES.into()));
        // SAFETY: the layers and extensions are among those listed.
        let raw = in_turn(|| unsafe { entry.create_instance(&info, callbacks.get()) }).map_err(
            |result| match result {
                vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED => {
                    no_driver(&format!("vkCreateInstance gave {result:?}"))
                }
                _ => driver_error("vkCreateInstance", result),
            },
        )?;
        let find_entry = entry.static_fn().get_instance_proc_addr;
        let (listed, owned) = (false.into(), Some((callbacks, Share::default())));
        Ok(Self { raw, find_entry, version, debug_names, device_extensions, terms, listed, owned })
    }

    /// # Safety
    /// `handle` is an instance of Vulkan 1.1 or newer, and outlives the result.
    pub(crate) unsafe fn borrow(handle: u64, settings: &Settings) -> Result<Self> {
        let entry = load(settings)?;
        // SAFETY: the caller's promise.
        let raw = unsafe { ash::Instance::load(entry.static_fn(), vk::Instance::from_raw(handle)) };
        Ok(Self {
            raw,
            find_entry: entry.static_fn().get_instance_proc_addr,
            version: newest(settings)?,
            debug_names: false,
            device_extensions: Vec::new(),
            terms: Vec::new(),
            listed: false.into(),
            owned: None,
        })
    }

    /// What `create` makes of these settings, without asking the loader, which is slow.
    fn terms(settings: &Settings) -> Result<Vec<String>> {
        let listed = |key| settings.list(key).into_iter().map(move |name| (key, name));
        let names = listed("vulkan_layers").chain(listed("vulkan_extensions"));
        let mut terms = Vec::from_iter(names.map(|(key, n)| format!("{key} {}", n.to_lowercase())));
        terms.push(format!("up to Vulkan 1.{}", vk::api_version_minor(newest(settings)?)));
        terms.push(format!("loader {:?}", settings.path("vulkan_loader")?.unwrap_or_default()));
        Ok(terms)
    }

    /// Its part of a loan.
    pub(crate) fn lend(&self) -> MaarLentDevice {
        let mut lent = MaarLentDevice { api_version: self.version, ..Default::default() };
        if let Some((callbacks, share)) = &self.owned {
            (lent.instance_allocator, lent.instance_holders) = (callbacks.0, share.lend());
        }
        lent
    }

    /// # Safety
    /// The loan is of a Vulkan plugin's own device, which stays open meanwhile.
    pub(crate) unsafe fn join(loan: &Loan, settings: &Settings) -> Result<Self> {
        loan.terms.require(&Terms::from_iter(Self::terms(settings)?))?;
        let debug_names = is_watched(settings)? && loan.terms.has(NAMES);
        // SAFETY: the giver's share keeps the instance until ours does.
        let (mut this, share) = unsafe {
            (Self::borrow(loan.native.instance, settings)?, Share::join(loan.lent.instance_holders))
        };
        this.owned = Some((Callbacks(loan.lent.instance_allocator), share));
        (this.version, this.debug_names) = (loan.lent.api_version, debug_names);
        Ok(this)
    }

    pub(crate) fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // Mesa starts its threads and opens its cache at the first listing.
        if !self.listed.load(Relaxed) {
            rlimit::require_memory(MEBIBYTES_TO_START, "start")?;
        }
        // SAFETY: the instance is alive.
        let list = || unsafe { self.raw.enumerate_physical_devices() };
        self.listed.store(true, Relaxed);
        match rlimit::without_size_signal(list) {
            Ok(all) if !all.is_empty() => Ok(all),
            Ok(_) | Err(vk::Result::ERROR_INITIALIZATION_FAILED) => {
                Err(no_driver("no driver found a device"))
            }
            Err(result) => Err(driver_error("vkEnumeratePhysicalDevices", result)),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some((callbacks, share)) = &mut self.owned
            && share.end()
        {
            // SAFETY: every device of any build holds the instance, so none is left.
            in_turn(|| unsafe { self.raw.destroy_instance(callbacks.get()) });
        }
    }
}

/// Threads that make and destroy instances and devices at the same time can hang NVIDIA's driver.
pub(crate) fn in_turn<T>(call: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    rlimit::without_size_signal(call)
}

fn is_watched(settings: &Settings) -> Result<bool> {
    let captures = std::env::var_os("ENABLE_VULKAN_RENDERDOC_CAPTURE").is_some();
    Ok(settings.flag("debug_names")? || captures)
}

fn newest(settings: &Settings) -> Result<u32> {
    Ok(if settings.allows("vulkan12")? { vk::API_VERSION_1_3 } else { vk::API_VERSION_1_1 })
}

fn load(settings: &Settings) -> Result<ash::Entry> {
    let path = settings.path("vulkan_loader")?;
    // SAFETY: the library is the system's Vulkan loader, or the one that the user named.
    let entry = unsafe {
        path.as_ref().map_or_else(|| ash::Entry::load(), |path| ash::Entry::load_from(path))
    };
    let entry = entry.map_err(|error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        no_driver(&format!(
            "can't load {}: {cause}",
            path.map_or("the Vulkan loader".into(), |path| path.display().to_string())
        ))
    })?;
    // Drivers leave exit handlers and thread-locals behind, so the loader stays loaded.
    std::mem::forget(entry.clone());
    Ok(entry)
}

pub(crate) fn no_driver(cause: &str) -> Error {
    let advice = rlimit::advice(HOW_TO_GET_A_DRIVER);
    Error::NoDevice(format!("there is no usable Vulkan driver ({cause}). {advice}"))
}

/// The spelling of `name` among `known`, whatever its case.
pub(crate) fn find<'a>(name: &str, known: &[&'a CStr]) -> Option<&'a CStr> {
    known.iter().copied().find(|known| known.to_bytes().eq_ignore_ascii_case(name.as_bytes()))
}

pub(crate) fn missing(kind: &str, name: &str, known: &[&CStr]) -> Error {
    let known: Vec<_> = known.iter().map(|name| name.to_string_lossy()).collect();
    let choices = if known.is_empty() { "none".into() } else { known.join(", ") };
    Error::InvalidArgument(format!(
        "the Vulkan {kind} {name:?} is not available. The choices: {choices}"
    ))
}

pub(crate) fn pointers(names: &[&CStr]) -> Vec<*const std::ffi::c_char> {
    names.iter().map(|name| name.as_ptr()).collect()
}
