//! The program and its libraries, as the dynamic loader has mapped them.

use crate::memory::page_bytes;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, ProgramType, Rela64, Sym64};
use object::read::elf::NoteIterator;
use rustix::mm::{MprotectFlags, mprotect};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

/// It stays mapped while it is borrowed.
pub(crate) struct Image<'a> {
    pub(crate) path: &'a CStr,
    base: usize,
    segments: &'a [ProgramHeader64<LE>],
}

/// `visit` runs under the loader's lock, so it must load nothing.
pub(crate) fn each(mut visit: impl FnMut(&Image)) {
    type Visit<'a> = &'a mut dyn FnMut(&Image);
    unsafe extern "C" fn forward(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its record of a mapped object, and the pointer from below.
        unsafe {
            let info = &*info;
            (*visit.cast::<Visit>())(&Image {
                path: CStr::from_ptr(info.dlpi_name),
                base: info.dlpi_addr as usize,
                segments: std::slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into()),
            });
        }
        0
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) };
}

impl Image<'_> {
    /// The addresses and the alignment of each segment of a kind.
    fn segments(&self, kind: ProgramType) -> impl Iterator<Item = (Range<usize>, u64)> {
        let of_kind = self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind);
        of_kind.map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr.get(LE) as usize);
            (start..start + segment.p_memsz.get(LE) as usize, segment.p_align.get(LE))
        })
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        self.segments(elf::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    pub(crate) fn build_id(&self) -> Option<&[u8]> {
        self.segments(elf::PT_NOTE).find_map(|(range, alignment)| {
            // SAFETY: notes lie in a loaded segment.
            let bytes =
                unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, alignment, bytes).ok()?;
            let mut notes = notes.map_while(Result::ok).filter(|it| it.name() == elf::ELF_NOTE_GNU);
            Some(notes.find(|note| note.n_type(LE) == elf::NT_GNU_BUILD_ID)?.desc())
        })
    }

    /// The words in which the loader puts a function's address. On x86-64 and aarch64, each kind of
    /// relocation that can name a function fills one: `JUMP_SLOT`, `GLOB_DAT` and the absolute kind.
    fn imports(&self, name: &CStr) -> Vec<usize> {
        let Some((dynamic, _)) = self.segments(elf::PT_DYNAMIC).next() else { return Vec::new() };
        let count = dynamic.len() / size_of::<Dyn64<LE>>();
        // SAFETY: the dynamic section lies in a loaded segment.
        let entries =
            unsafe { std::slice::from_raw_parts(dynamic.start as *const Dyn64<LE>, count) };
        let value = |tag| {
            let mut entries =
                entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
            Some(entries.find(|entry| entry.d_tag.get(LE) == tag)?.d_val.get(LE) as usize)
        };
        // glibc turns these offsets into addresses where it can write to the section.
        let table = |tag| value(tag).map(|at| if at < self.base { self.base + at } else { at });
        let (Some(strings), Some(symbols)) = (table(elf::DT_STRTAB), table(elf::DT_SYMTAB)) else {
            return Vec::new();
        };
        let is_wanted = |relocation: &&Rela64<LE>| {
            let index = relocation.r_sym(LE, false) as usize;
            // SAFETY: a relocation names an entry of the symbol table, and that a terminated string.
            index != 0
                && unsafe {
                    let symbol = &*(symbols as *const Sym64<LE>).add(index);
                    let text = (strings + symbol.st_name.get(LE) as usize) as *const c_char;
                    libc::strcmp(text, name.as_ptr()) == 0
                }
        };
        let mut slots = Vec::new();
        for (start, size) in [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)] {
            let (Some(start), Some(size)) = (table(start), value(size)) else { continue };
            let count = size / size_of::<Rela64<LE>>();
            // SAFETY: the loader has read this table where it is.
            let all = unsafe { std::slice::from_raw_parts(start as *const Rela64<LE>, count) };
            let wanted = all.iter().filter(is_wanted);
            slots.extend(wanted.map(|relocation| self.base + relocation.r_offset.get(LE) as usize));
        }
        slots
    }

    /// Points the imports of a function at `replacement`, and counts them.
    ///
    /// # Safety
    /// `replacement` can stand in for the function.
    pub(crate) unsafe fn redirect(&self, name: &CStr, replacement: *const c_void) -> usize {
        let page = |address: usize| address - address % page_bytes();
        let (read_only, _) = self.segments(elf::PT_GNU_RELRO).next().unwrap_or_default();
        let read_only = page(read_only.start)..page(read_only.end);
        let overwrite = |&slot: &usize| {
            let protect = |access| {
                // SAFETY: the page stays readable, and the loader has finished writing to it.
                !read_only.contains(&slot)
                    || unsafe { mprotect(page(slot) as *mut _, page_bytes(), access) }.is_ok()
            };
            if !protect(MprotectFlags::READ | MprotectFlags::WRITE) {
                return false;
            }
            // SAFETY: the slot is an aligned word, so its readers see the old function or the new.
            let slot = unsafe { AtomicPtr::from_ptr(slot as *mut *mut c_void) };
            slot.store(replacement.cast_mut(), Ordering::Release);
            protect(MprotectFlags::READ)
        };
        self.imports(name).into_iter().filter(overwrite).count()
    }
}
