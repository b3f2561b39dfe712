//! The parts of Halide's own runtime that Maar calls.

use super::loader::{Address, Library, function};
use super::types::{AllocationPool, CopyCall, InterfaceCall, UserContext};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

/// Any of the functions may be missing, as when a library hides its runtime's symbols.
#[derive(Default)]
pub(crate) struct Runtime {
    pub error: Option<unsafe extern "C-unwind" fn(UserContext, *const c_char)>,
    pub default_error: Option<usize>,
    pub malloc: Option<unsafe extern "C" fn(UserContext, usize) -> *mut u8>,
    pub free: Option<unsafe extern "C" fn(UserContext, *mut u8)>,
    pub get_gpu_device: Option<unsafe extern "C" fn(UserContext) -> c_int>,
    pub can_reuse_allocations: Option<unsafe extern "C" fn(UserContext) -> bool>,
    pub register_pool: Option<unsafe extern "C" fn(*mut AllocationPool)>,
    pub copy_to_device: Option<InterfaceCall>,
    pub buffer_copy: Option<CopyCall>,
    /// It is of Halide 22 or later, as a function shows that earlier ones lack.
    pub is_from_22: bool,
    /// A bit for each interface that has registered its pool.
    pub pools: AtomicU32,
}

impl Runtime {
    /// # Safety
    /// `find` gives the functions of one Halide runtime, which is never unloaded.
    pub(crate) unsafe fn new(find: impl Fn(&CStr) -> Option<Address>) -> Self {
        // SAFETY: the fields have the types of HalideRuntime.h.
        unsafe {
            Self {
                error: find(c"halide_error").map(|f| function(f)),
                default_error: find(c"halide_default_error").map(|f| f.addr().get()),
                malloc: find(c"halide_malloc").map(|f| function(f)),
                free: find(c"halide_free").map(|f| function(f)),
                get_gpu_device: find(c"halide_get_gpu_device").map(|f| function(f)),
                can_reuse_allocations: find(c"halide_can_reuse_device_allocations")
                    .map(|f| function(f)),
                register_pool: find(c"halide_register_device_allocation_pool").map(|f| function(f)),
                copy_to_device: find(c"halide_copy_to_device").map(|f| function(f)),
                buffer_copy: find(c"halide_buffer_copy").map(|f| function(f)),
                is_from_22: find(c"halide_error_streaming_vscale_invalid").is_some(),
                pools: AtomicU32::new(0),
            }
        }
    }
}

// A program exports only the symbols that its libraries refer to. These references are weak,
// because most processes have no such runtime.
std::arch::global_asm!(
    ".pushsection .data.rel.ro.maar_halide_imports, \"aw\"",
    ".balign 8",
    ".globl maar_halide_imports",
    ".hidden maar_halide_imports",
    "maar_halide_imports:",
    ".irp name, error, malloc, free, get_gpu_device, can_reuse_device_allocations, \
     register_device_allocation_pool, copy_to_device, buffer_copy, error_streaming_vscale_invalid",
    ".weak halide_\\name",
    ".quad halide_\\name",
    ".endr",
    ".popsection",
);

unsafe extern "C" {
    static maar_halide_imports: usize;
}

static LINKED: OnceLock<Runtime> = OnceLock::new();

/// The runtime of the process's ahead-of-time code, if it has shown itself.
#[inline]
pub(crate) fn linked() -> Option<&'static Runtime> {
    LINKED.get().or_else(|| find_linked(Library::GLOBAL))
}

/// Notes that ahead-of-time code runs at `address`, which may be in a library with a runtime that
/// is not global.
#[inline]
pub(crate) fn meet_linked(address: *const c_void) {
    if linked().or_else(|| find_linked(Library::containing(address)?)).is_none() {
        LINKED.get_or_init(Runtime::default);
    }
}

#[cold]
fn find_linked(library: Library) -> Option<&'static Runtime> {
    // Keeps the references from being discarded.
    std::hint::black_box(&raw const maar_halide_imports);
    library.symbol(c"halide_error")?;
    // SAFETY: a `Library` is never unloaded.
    let runtime = unsafe { Runtime::new(|name| library.symbol(name)) };
    Some(LINKED.get_or_init(|| runtime))
}
