//! The settings of Halide's Vulkan runtime, turned into the plugin's.

use crate::abi::error::{Result, bail};
use crate::abi::loader::{Address, function, overriding};
use crate::abi::types::UserContext;
use crate::services::choice::choices;
use crate::services::settings::{Settings, borrow, environment};
use maar_host::{Properties, Session};
use parking_lot::Mutex;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Only Halide's own runtime defines it.
pub(crate) const RUN: &CStr = c"halide_vulkan_run";

/// The application's own version of one of these functions.
pub(super) fn overridden(name: &CStr) -> Option<Address> {
    overriding(name, RUN)?.symbol(name)
}

/// Text from a `halide_vulkan_set_*` call, or else from the environment.
struct Text {
    variable: &'static str,
    getter: &'static str,
    set: Mutex<Option<&'static CStr>>,
    /// Each value that it has had, since the getter's callers may keep its result.
    values: Mutex<Vec<&'static CStr>>,
}

impl Text {
    fn keep(&self, value: &CStr) -> &'static CStr {
        let mut values = self.values.lock();
        values.iter().copied().find(|&kept| kept == value).unwrap_or_else(|| {
            let kept = Box::leak(value.into());
            values.push(kept);
            kept
        })
    }

    fn get(&self) -> &'static CStr {
        let variable = || CString::new(environment(self.variable)?).ok();
        self.set.lock().unwrap_or_else(|| self.keep(&variable().unwrap_or_default()))
    }

    /// Its value without stray spaces, from the application's getter if there is one.
    fn read(&self, user_context: UserContext) -> String {
        type Getter = unsafe extern "C" fn(UserContext) -> *const c_char;
        let getter = CString::new(self.getter).ok().and_then(|name| overridden(&name));
        // SAFETY: the type is that of HalideRuntimeVulkan.h, and its result is null or a string.
        let text = unsafe {
            match getter.map(|getter| function::<Getter>(getter)(user_context)) {
                Some(text) if text.is_null() => c"",
                Some(text) => CStr::from_ptr(text),
                None => self.get(),
            }
        };
        text.to_string_lossy().trim().to_owned()
    }

    /// Its items, as the plugin wants a list.
    fn list(&self, user_context: UserContext) -> String {
        let text = self.read(user_context);
        let items = text.split([':', ';', ',']).map(str::trim).filter(|item| !item.is_empty());
        items.collect::<Vec<_>>().join(",")
    }
}

macro_rules! texts {
    ($($name:ident: $variable:literal, $setter:ident, $getter:ident;)*) => {
        $(
            static $name: Text = Text {
                variable: $variable,
                getter: stringify!($getter),
                set: Mutex::new(None),
                values: Mutex::new(Vec::new()),
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $setter(text: *const c_char) {
                // SAFETY: it is null or a string.
                let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
                *$name.set.lock() = Some($name.keep(text));
            }

            #[unsafe(no_mangle)]
            extern "C" fn $getter(_: UserContext) -> *const c_char {
                $name.get().as_ptr()
            }
        )*

        pub(crate) fn jit_symbols() -> Vec<(&'static str, *const c_void)> {
            macro_rules! symbol {
                ($function:ident) => { (stringify!($function), $function as *const c_void) };
            }
            vec![
                $(symbol!($setter), symbol!($getter),)*
                symbol!(halide_vulkan_set_allocation_callbacks),
                symbol!(halide_vulkan_get_allocation_callbacks),
            ]
        }
    };
}

texts! {
    LAYERS: "HL_VK_LAYERS", halide_vulkan_set_layer_names, halide_vulkan_get_layer_names;
    EXTENSIONS: "HL_VK_EXTENSIONS", halide_vulkan_set_extension_names, halide_vulkan_get_extension_names;
    DEVICE_TYPE: "HL_VK_DEVICE_TYPE", halide_vulkan_set_device_type, halide_vulkan_get_device_type;
    ALLOC_CONFIG: "HL_VK_ALLOC_CONFIG", halide_vulkan_set_alloc_config, halide_vulkan_get_alloc_config;
    BUILD_OPTIONS: "HL_VK_BUILD_OPTIONS", halide_vulkan_set_build_options, halide_vulkan_get_build_options;
}

static CALLBACKS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

#[unsafe(no_mangle)]
extern "C" fn halide_vulkan_set_allocation_callbacks(callbacks: *mut c_void) {
    CALLBACKS.store(callbacks, Release);
}

#[unsafe(no_mangle)]
extern "C" fn halide_vulkan_get_allocation_callbacks(_: UserContext) -> *mut c_void {
    CALLBACKS.load(Acquire)
}

pub(super) fn allocation_callbacks(user_context: UserContext) -> *mut c_void {
    static GETTER: OnceLock<Option<unsafe extern "C" fn(UserContext) -> *mut c_void>> =
        OnceLock::new();
    // SAFETY: the type is that of HalideRuntimeVulkan.h.
    unsafe {
        let find = || overridden(c"halide_vulkan_get_allocation_callbacks").map(|f| function(f));
        GETTER.get_or_init(find).map_or_else(|| CALLBACKS.load(Acquire), |get| get(user_context))
    }
}

pub(super) fn configure(user_context: UserContext, session: &Session) -> Result<Settings> {
    /// The module's settings that have had a value.
    static GIVEN: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let device = alloc_config(&ALLOC_CONFIG.read(user_context))?;
    let callbacks = allocation_callbacks(user_context).addr();
    let mut module = vec![
        ("vulkan_layers", LAYERS.list(user_context)),
        ("vulkan_extensions", EXTENSIONS.list(user_context)),
        ("vulkan_loader", environment("HL_VK_LOADER_LIB").unwrap_or_default()),
        ("vulkan_allocator", if callbacks == 0 { String::new() } else { callbacks.to_string() }),
    ];
    // An empty value takes back an earlier one. Otherwise it would only hide Maar's own variable.
    let mut given = GIVEN.lock();
    module.retain(|(key, value)| !value.is_empty() || given.contains(key));
    *given = module.iter().map(|(key, _)| *key).collect();
    session.configure(&borrow(&module))?;
    Ok(device)
}

fn alloc_config(text: &str) -> Result<Settings> {
    const MIB: u64 = 1 << 20;
    const FIELDS: [(&str, u64); 5] = [
        ("pool_limit", MIB),
        ("slab_min", MIB),
        ("slab_max", MIB),
        ("slab_limit", 1),
        ("size_multiple", 1),
    ];
    let number = |field: &str| match field.trim() {
        "" => Some(0),
        field => field.parse::<u32>().ok().map(u64::from),
    };
    let numbers: Option<Vec<_>> = text.split([':', ';']).map(number).collect();
    let Some(numbers) = numbers.filter(|numbers| numbers.len() <= FIELDS.len()) else {
        bail!(
            "HL_VK_ALLOC_CONFIG is {text:?}; give up to five whole numbers, as in 1024:32:256:0:64: \
             the pool's limit, the smallest block and the largest, in MiB, the most blocks, and \
             the multiple that sizes round up to. 0 means no limit"
        );
    };
    if let [_, smallest, largest, ..] = numbers[..]
        && largest != 0
        && smallest > largest
    {
        bail!(
            "HL_VK_ALLOC_CONFIG is {text:?}: its smallest block, {smallest} MiB, is above its \
             largest, {largest} MiB"
        );
    }
    let given = FIELDS.into_iter().zip(numbers).filter(|&(_, number)| number != 0);
    Ok(given.map(|((key, unit), number)| (key, (number * unit).to_string())).collect())
}

pub(super) fn default_device(user_context: UserContext, devices: &[Properties]) -> Result<usize> {
    let text = DEVICE_TYPE.read(user_context);
    let types: &[&str] = match text.to_lowercase().as_str() {
        "" => return Ok(0),
        "gpu" => &["discrete", "integrated", "virtual"],
        "discrete-gpu" => &["discrete"],
        "integrated-gpu" => &["integrated"],
        "virtual-gpu" => &["virtual"],
        "cpu" => &["cpu"],
        _ => bail!(
            "HL_VK_DEVICE_TYPE is {text:?}; the choices are gpu, discrete-gpu, integrated-gpu, \
             virtual-gpu and cpu"
        ),
    };
    match devices.iter().position(|device| types.contains(&device.get("type").unwrap_or_default()))
    {
        Some(index) => Ok(index),
        None => {
            bail!("HL_VK_DEVICE_TYPE is {text:?}, and there is none such; {}", choices(devices))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_the_allocator_configuration_becomes_a_setting() {
        let settings = alloc_config(" 8 : 1:2 :5: 256").unwrap();
        let want = [
            ("pool_limit", "8388608"),
            ("slab_min", "1048576"),
            ("slab_max", "2097152"),
            ("slab_limit", "5"),
            ("size_multiple", "256"),
        ];
        assert_eq!(borrow(&settings), want);
        assert_eq!(borrow(&alloc_config("0::0:0:64").unwrap()), [("size_multiple", "64")]);
        assert_eq!(alloc_config(""), Ok(Vec::new()));
    }

    #[test]
    fn a_senseless_allocator_configuration_is_quoted() {
        for text in ["lots", "-1", "1:2:3:4:5:6", "0:8:4", "1.5"] {
            assert!(alloc_config(text).unwrap_err().message.contains(text), "{text}");
        }
    }
}
