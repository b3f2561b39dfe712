//! The internals of libHalide's JIT that Maar calls.

use super::error::{Error, Result};
use super::loader::{Address, Library, function};
use super::runtime::Runtime;
use super::types::UserContext;
use maar_plugin_abi::MAAR_UNSUPPORTED;
use parking_lot::Mutex;
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

const VERSIONS: RangeInclusive<u32> = 19..=22;
pub(crate) const GET: &CStr =
    c"_ZN6Halide8Internal16JITSharedRuntime3getEPN4llvm6ModuleERKNS_6TargetEb";

pub(crate) type Symbols = Vec<(&'static str, *const c_void)>;

/// A `JITModule`, which is a pointer to its contents.
type JitModule = *mut c_void;

/// A `std::vector<JITModule>`. Rust and C++ both return it through a hidden pointer.
#[repr(C)]
pub(crate) struct Modules {
    pub begin: *mut JitModule,
    pub end: *mut JitModule,
    pub capacity: *mut JitModule,
}

/// A `const std::string` of libstdc++.
#[repr(C)]
struct CppString<'a>(*const u8, usize, [usize; 2], PhantomData<&'a [u8]>);

impl<'a> CppString<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self(text.as_ptr(), text.len(), [text.len(), 0], PhantomData)
    }
}

/// Room for a `Target`: five 32-bit fields, then a bit for each feature.
type Target = [u64; 32];
const TARGET_FIELD_WORDS: usize = 3;

/// Room for a `JITUserContext`: a pointer, then the handlers.
type Handlers = [usize; 64];

type Get = unsafe extern "C-unwind" fn(*mut c_void, *const c_void, bool) -> Modules;

/// The internals of a libHalide that Maar knows.
pub(crate) struct Halide {
    add_symbol: unsafe extern "C" fn(*mut JitModule, &CppString, &*const c_void),
    find_symbol: unsafe extern "C" fn(*const JitModule, &CppString) -> Option<Address>,
    feature_from_name: unsafe extern "C" fn(&CppString) -> c_int,
    set_feature: unsafe extern "C" fn(&mut Target, c_int, bool),
    populate_handlers: unsafe extern "C" fn(&mut Handlers, *const usize),
    /// The handler that collects a pipeline's errors, to throw them when it returns.
    collect_error: usize,
}

pub(crate) struct Found {
    pub get: Get,
    pub halide: Result<Halide>,
}

static FOUND: OnceLock<Found> = OnceLock::new();
static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

pub(crate) fn find() -> Option<&'static Found> {
    if FOUND.get().is_none() {
        let library = Library::defining(GET, |_| true)?;
        // SAFETY: the name spells out the signature.
        let get = unsafe { function(library.symbol(GET)?) };
        let _ = FOUND.set(Found { get, halide: Halide::new(library) });
    }
    FOUND.get()
}

pub(crate) fn is_present() -> bool {
    find().is_some()
}

/// The JIT's latest main runtime that was asked for one of Maar's APIs.
#[inline]
pub(crate) fn runtime() -> Option<&'static Runtime> {
    // SAFETY: it is null or leaked.
    unsafe { RUNTIME.load(Acquire).as_ref() }
}

impl Halide {
    fn new(library: Library) -> Result<Self> {
        let (oldest, newest) = (VERSIONS.start(), VERSIONS.end());
        let refuse = |what: String| {
            let message = format!("Maar serves the JIT of Halide {oldest} to {newest}; {what}");
            Error::new(MAAR_UNSUPPORTED, message)
        };
        match version(library) {
            Some(version) if VERSIONS.contains(&version) => {}
            Some(version) => return Err(refuse(format!("this is Halide {version}"))),
            None => return Err(refuse("this libHalide doesn't tell its version".into())),
        }
        let symbol = |name: &CStr| {
            library.symbol(name).ok_or_else(|| refuse(format!("this libHalide lacks {name:?}")))
        };
        // SAFETY: the names spell out the parameters, and the results are as in those versions.
        unsafe {
            Ok(Self {
                add_symbol: function(symbol(c"_ZN6Halide8Internal9JITModule21add_symbol_for_exportERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKNS1_6SymbolE")?),
                find_symbol: function(symbol(c"_ZNK6Halide8Internal9JITModule19find_symbol_by_nameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")?),
                feature_from_name: function(symbol(c"_ZN6Halide6Target17feature_from_nameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")?),
                set_feature: function(symbol(c"_ZN6Halide6Target11set_featureENS0_7FeatureEb")?),
                populate_handlers: function(symbol(c"_ZN6Halide8Internal16JITSharedRuntime21populate_jit_handlersEPNS_14JITUserContextERKNS_11JITHandlersE")?),
                collect_error: symbol(c"_ZN6Halide8Internal14JITErrorBuffer7handlerEPNS_14JITUserContextEPKc")?.addr().get(),
            })
        }
    }

    /// A context with the handlers that apply to `user_context`: its own, or else the defaults.
    ///
    /// # Safety
    /// `user_context` is null or a `JITUserContext`.
    #[inline]
    unsafe fn handlers(&self, user_context: UserContext) -> Handlers {
        static NONE: Handlers = [0; 64];
        let mut active: Handlers = [0; 64];
        let own = if user_context.is_null() { NONE.as_ptr() } else { user_context.cast() };
        // SAFETY: the handlers follow the context's first word, and `active` has room for them.
        unsafe { (self.populate_handlers)(&mut active, own.add(1)) };
        active
    }

    /// A copy of a target without some features, and whether it had any.
    ///
    /// # Safety
    /// `target` points to a `Target`.
    pub(crate) unsafe fn strip(&self, target: *const c_void, features: &[&str]) -> (Target, bool) {
        let mut copy = Target::default();
        // SAFETY: the caller passes a `Target`. An unknown name gives the number of features.
        unsafe {
            let feature = |name: &str| (self.feature_from_name)(&CppString::new(name.as_bytes()));
            let words = TARGET_FIELD_WORDS + (feature("?") as usize).div_ceil(64);
            copy.as_mut_ptr().copy_from(target.cast(), words.min(copy.len()));
            let original = copy;
            for name in features {
                (self.set_feature)(&mut copy, feature(name), false);
            }
            (copy, copy != original)
        }
    }

    /// Adds the symbols that a module lacks. With `used`, it becomes the [`runtime`].
    ///
    /// # Safety
    /// `main` points to the main runtime module.
    pub(crate) unsafe fn export(&self, main: *mut JitModule, used: bool, symbols: fn() -> Symbols) {
        /// The contents of the module behind `RUNTIME`.
        static KEPT: Mutex<usize> = Mutex::new(0);
        // No thread gets the module, and reads its exports, until they are complete.
        let mut kept = KEPT.lock();
        // SAFETY: the caller passes the main module. The runtime's code is kept by a reference never
        // given back, since buffers and threads may need it after `release_all`.
        unsafe {
            if *kept == (*main).addr() {
                return;
            }
            let find = |name: &[u8]| (self.find_symbol)(main, &CppString::new(name));
            for (name, address) in symbols() {
                if find(name.as_bytes()).is_none() {
                    (self.add_symbol)(main, &CppString::new(name.as_bytes()), &address);
                }
            }
            if let Some(keep) = find(b"halide_use_jit_module").filter(|_| used) {
                function::<extern "C" fn()>(keep)();
                let runtime = Runtime::new(|name| find(name.to_bytes()));
                RUNTIME.store(Box::leak(Box::new(runtime)), Release);
                *kept = (*main).addr();
            }
        }
    }
}

/// Reads the major version from the copy of HalideRuntime.h inside libHalide.
fn version(library: Library) -> Option<u32> {
    let text = library.symbol(c"halide_internal_runtime_header_HalideRuntime_h")?;
    let length = library.symbol(c"halide_internal_runtime_header_HalideRuntime_h_length")?;
    // SAFETY: libHalide defines them as an array and its length, an `int`.
    let text = unsafe {
        let length = usize::try_from(length.cast::<c_int>().read()).ok()?;
        std::slice::from_raw_parts(text.cast::<u8>().as_ptr(), length)
    };
    let text = String::from_utf8_lossy(text);
    text.split_once("#define HALIDE_VERSION_MAJOR")?.1.split_whitespace().next()?.parse().ok()
}

/// Whether `halide_error` would get a message to the user, and let the process live.
///
/// The default handler aborts. The one that collects errors is read only when a pipeline returns;
/// after that its buffer may even be gone.
///
/// # Safety
/// `user_context` is null or a `JITUserContext`.
pub(crate) unsafe fn delivers_errors(user_context: UserContext, in_pipeline: bool) -> bool {
    let Some(Found { halide: Ok(halide), .. }) = FOUND.get() else { return false };
    // SAFETY: the caller passes null or a `JITUserContext`.
    let active = unsafe { halide.handlers(user_context) };
    let aborts = runtime().and_then(|r| r.default_error).is_none_or(|f| active.contains(&f));
    !aborts && (in_pipeline || !active.contains(&halide.collect_error))
}

/// The application's `custom_cuda_acquire_context`, `custom_cuda_release_context` and
/// `custom_cuda_get_stream`.
///
/// # Safety
/// `user_context` is null or a `JITUserContext`.
#[inline]
pub(crate) unsafe fn cuda_handlers(user_context: UserContext) -> [Option<Address>; 3] {
    /// The context's first word and ten other handlers come before them.
    const FIRST: usize = 11;
    let Some(Found { halide: Ok(halide), .. }) = FOUND.get() else { return [None; 3] };
    // SAFETY: the caller passes null or a `JITUserContext`.
    let active = unsafe { halide.handlers(user_context) };
    [0, 1, 2].map(|index| Address::new(active[FIRST + index] as *mut c_void))
}
