//! Checks a library before `dlopen`, which crashes on a truncated one and calls one of another
//! architecture missing.

use object::elf::{self, FileHeader64, Machine, ProgramHeader64, SectionHeader64};
use object::{LittleEndian as LE, Pod};

/// With the names that `std::env::consts::ARCH` uses.
const MACHINES: &[(Machine, &str)] = &[
    (elf::EM_386, "x86"),
    (elf::EM_PPC64, "powerpc64"),
    (elf::EM_S390, "s390x"),
    (elf::EM_ARM, "arm"),
    (elf::EM_X86_64, "x86_64"),
    (elf::EM_AARCH64, "aarch64"),
    (elf::EM_RISCV, "riscv64"),
    (elf::EM_LOONGARCH, "loongarch64"),
];

/// `object`'s own readers wouldn't say how much is missing.
struct Contents<'a>(&'a [u8]);

impl Contents<'_> {
    fn range(&self, offset: u64, bytes: u64) -> Result<&[u8], String> {
        let (end, length) = (offset.saturating_add(bytes), self.0.len());
        self.0.get(offset as usize..end as usize).ok_or_else(|| {
            format!("it is truncated: it has {length} bytes, and needs at least {end}")
        })
    }

    /// Linkers size the file first and fill it in later, so its length alone proves nothing.
    fn written(&self, offset: u64, bytes: u64) -> Result<&[u8], String> {
        let range = self.range(offset, bytes)?;
        if range.iter().all(|&byte| byte == 0) {
            return Err("it is only partly written".into());
        }
        Ok(range)
    }

    fn table<T: Pod>(&self, offset: u64, count: u16) -> Result<&[T], String> {
        let bytes = self.written(offset, u64::from(count) * size_of::<T>() as u64)?;
        object::pod::slice_from_all_bytes(bytes).map_err(|()| "its headers are misaligned".into())
    }
}

/// Says why these bytes can't be loaded into this process.
pub(crate) fn check(bytes: &[u8]) -> Result<(), String> {
    let contents = Contents(bytes);
    if bytes.is_empty() {
        return Err("it is empty".into());
    }
    if !elf::ELFMAG.starts_with(&bytes[..bytes.len().min(4)]) {
        return Err("it is not a shared library (it has no ELF header)".into());
    }
    let header: &FileHeader64<LE> = &contents.table(0, 1)?[0];

    let (ours, machine) = (std::env::consts::ARCH, header.e_machine.get(LE));
    let theirs = match MACHINES.iter().find(|known| known.0 == machine) {
        _ if header.e_ident.data != elf::ELFDATA2LSB => "a big-endian machine".into(),
        Some(&(_, name)) if header.e_ident.class != elf::ELFCLASS64 => format!("32-bit {name}"),
        Some(&(_, name)) => name.into(),
        None => format!("ELF machine {}", machine.0),
    };
    if theirs != ours {
        return Err(format!("it has the wrong architecture: {theirs}, and this process is {ours}"));
    }
    if header.e_type.get(LE) != elf::ET_DYN {
        return Err("it is an ELF file, but not a shared library".into());
    }

    // The first section's header is all zeros.
    if let count @ 2.. = u64::from(header.e_shnum.get(LE)) {
        let each = size_of::<SectionHeader64<LE>>() as u64;
        contents.written(header.e_shoff.get(LE).saturating_add((count - 1) * each), each)?;
    }
    let segments: &[ProgramHeader64<LE>] =
        contents.table(header.e_phoff.get(LE), header.e_phnum.get(LE))?;
    for segment in segments {
        let (offset, length) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
        match segment.p_type.get(LE) {
            elf::PT_DYNAMIC => contents.written(offset, length)?,
            _ => contents.range(offset, length)?,
        };
    }
    Ok(())
}
