//! What the adapter needs of Linux's dynamic loader.

use libc::{RTLD_GLOBAL, RTLD_LAZY, RTLD_NOLOAD, dl_phdr_info};
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;

pub(crate) type Address = NonNull<c_void>;

/// A loaded shared library or program, which is never unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Library(*mut c_void);

// SAFETY: the loader's handles work from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// The program and all libraries whose symbols are global.
    pub(crate) const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    fn open(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` no code runs.
        let handle = unsafe { libc::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD | flags) };
        (!handle.is_null()).then_some(Self(handle))
    }

    /// The library of this name, if the process has loaded it.
    pub(crate) fn loaded(name: &CStr) -> Option<Self> {
        Self::open(name, 0)
    }

    pub(crate) fn containing(address: *const c_void) -> Option<Self> {
        Self::open(object_at(address)?.path, 0)
    }

    /// The library, other than Maar's, that defines a symbol, even if its symbols are not global.
    pub(crate) fn defining(name: &CStr) -> Option<Self> {
        Self::find(name, |_| true)
    }

    /// The program or library with its own version of a function of Halide's runtime. One that
    /// defines `stock` too just holds that runtime.
    pub(crate) fn overriding(name: &CStr, stock: &CStr) -> Option<Self> {
        let has = |library: Self, name| library.foreign_symbol(name).is_some();
        let global = (has(Self::GLOBAL, name) && !has(Self::GLOBAL, stock)).then_some(Self::GLOBAL);
        global.or_else(|| Self::find(name, |library| !has(library, stock)))
    }

    fn find(name: &CStr, wanted: impl Fn(Self) -> bool) -> Option<Self> {
        let mut paths = Vec::<CString>::new();
        // SAFETY: the loader gives each object a name.
        each_object(|object| paths.push(unsafe { CStr::from_ptr(object.dlpi_name) }.into()));
        paths.iter().find_map(|path| {
            let library = Self::open(path, 0)?;
            let address = library.foreign_symbol(name).filter(|_| wanted(library));
            let found = address.and_then(|address| Self::containing(address.as_ptr()));
            // SAFETY: it gives back the reference taken above.
            unsafe { libc::dlclose(library.0) };
            found
        })
    }

    pub(crate) fn symbol(self, name: &CStr) -> Option<Address> {
        // SAFETY: the handle is never closed.
        NonNull::new(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }

    /// As `symbol`, unless the definition that it finds is Maar's own.
    pub(crate) fn foreign_symbol(self, name: &CStr) -> Option<Address> {
        self.symbol(name).filter(|&address| !is_in_maar(address))
    }
}

/// Takes an address for a function.
///
/// # Safety
/// `F` is a pointer to a function of the right type.
pub(crate) unsafe fn function<F: Copy>(address: Address) -> F {
    const { assert!(size_of::<F>() == size_of::<Address>()) };
    // SAFETY: the caller names the function's type, which has the size of an address.
    unsafe { std::mem::transmute_copy(&address) }
}

/// The loaded object that holds an address.
struct LoadedObject {
    base: *mut c_void,
    path: &'static CStr,
}

fn object_at(address: *const c_void) -> Option<LoadedObject> {
    // SAFETY: `dladdr` takes any address. Callers pass those of objects that stay loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| LoadedObject { base: info.dli_fbase, path: CStr::from_ptr(info.dli_fname) })
    }
}

fn maar() -> Option<LoadedObject> {
    object_at(maar as *const c_void)
}

fn is_in_maar(address: Address) -> bool {
    object_at(address.as_ptr()).map(|place| place.base) == maar().map(|place| place.base)
}

/// Lets Maar's symbols win in the libraries that are loaded from now on.
pub(crate) fn make_maar_global() -> bool {
    maar().and_then(|place| Library::open(place.path, RTLD_GLOBAL)).is_some()
}

fn each_object(mut visit: impl FnMut(&dl_phdr_info)) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info);
    unsafe extern "C" fn forward(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes its own record, and the pointer from below.
        unsafe { (*visit.cast::<Visit>())(&*object) };
        0
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) };
}

/// Points each loaded object's imports of a function at `replacement`, and counts them.
///
/// # Safety
/// `replacement` can stand in for the function.
pub(crate) unsafe fn redirect(name: &CStr, replacement: *const c_void) -> usize {
    let mut redirected = 0;
    each_object(|object| {
        // SAFETY: the loader has mapped these tables and keeps them while it lists objects.
        unsafe {
            let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            let base = object.dlpi_addr as usize;
            let segment = |kind| {
                let found = segments.iter().find(|segment| segment.p_type == kind)?;
                let start = base + found.p_vaddr as usize;
                Some(start..start + found.p_memsz as usize)
            };
            let Some(dynamic) = segment(libc::PT_DYNAMIC) else { return };
            for slot in imports(base, dynamic.start as *const [usize; 2], name) {
                let read_only = segment(libc::PT_GNU_RELRO).unwrap_or_default();
                redirected += usize::from(overwrite(slot, replacement, read_only));
            }
        }
    });
    redirected
}

/// The addresses of an object's relocations against a symbol.
///
/// # Safety
/// `dynamic` is the dynamic section of the 64-bit object that is loaded at `base`.
unsafe fn imports(base: usize, dynamic: *const [usize; 2], name: &CStr) -> Vec<usize> {
    const DT_STRTAB: usize = 5;
    const DT_SYMTAB: usize = 6;
    /// `DT_JMPREL` with `DT_PLTRELSZ`, and `DT_RELA` with `DT_RELASZ`.
    const RELOCATIONS: [(usize, usize); 2] = [(23, 2), (7, 8)];
    // SAFETY: the caller passes a loaded object's dynamic section, which ends at a tag of 0.
    unsafe {
        let entries = || (0..).map(|i| *dynamic.add(i)).take_while(|entry| entry[0] != 0);
        let value = |tag| entries().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        // glibc turns these offsets into addresses where it can write to the section.
        let table = |tag| value(tag).map(|at| if at < base { base + at } else { at });
        let (Some(strings), Some(symbols)) = (table(DT_STRTAB), table(DT_SYMTAB)) else {
            return Vec::new();
        };
        let mut slots = Vec::new();
        for (start, size) in RELOCATIONS {
            let (Some(start), Some(size)) = (table(start), value(size)) else { continue };
            let count = size / size_of::<[usize; 3]>();
            for &[offset, info, _] in std::slice::from_raw_parts(start as *const [usize; 3], count)
            {
                let symbol = &*(symbols as *const libc::Elf64_Sym).add(info >> 32);
                let text = (strings + symbol.st_name as usize) as *const _;
                if info >> 32 != 0 && libc::strcmp(text, name.as_ptr()) == 0 {
                    slots.push(base + offset);
                }
            }
        }
        slots
    }
}

/// # Safety
/// `slot` is an import of a loaded object, whose `PT_GNU_RELRO` segment is `read_only`.
unsafe fn overwrite(slot: usize, value: *const c_void, read_only: std::ops::Range<usize>) -> bool {
    // SAFETY: the caller passes an import. An aligned word is stored whole, so others see old or new.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = |address: usize| address & !(page_bytes - 1);
        let protect = |access| libc::mprotect(page(slot) as *mut c_void, page_bytes, access) == 0;
        let protected = (page(read_only.start)..page(read_only.end)).contains(&slot);
        if protected && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        (slot as *mut *const c_void).write_volatile(value);
        !protected || protect(libc::PROT_READ)
    }
}
