//! Checks a library before `dlopen`, which crashes on a truncated one and calls one of another
//! architecture missing.

const HEADER_BYTES: u64 = 64;
const PROGRAM_HEADER_BYTES: u64 = 56;
const SECTION_HEADER_BYTES: u64 = 64;
const SHARED_OBJECT: u64 = 3;
const DYNAMIC_SEGMENT: u64 = 2;

/// ELF's machine numbers, with the names that `std::env::consts::ARCH` uses.
const MACHINES: &[(u64, &str)] = &[
    (3, "x86"),
    (21, "powerpc64"),
    (22, "s390x"),
    (40, "arm"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv64"),
    (258, "loongarch64"),
];

struct Image<'a>(&'a [u8]);

impl Image<'_> {
    fn range(&self, offset: u64, bytes: u64) -> Result<&[u8], String> {
        let (end, length) = (offset.saturating_add(bytes), self.0.len());
        self.0.get(offset as usize..end as usize).ok_or_else(|| {
            format!("it is truncated: it has {length} bytes, and needs at least {end}")
        })
    }

    fn number(&self, offset: u64, bytes: u64) -> Result<u64, String> {
        let digits = self.range(offset, bytes)?.iter().rev();
        Ok(digits.fold(0, |number, &byte| (number << 8) | u64::from(byte)))
    }

    /// Linkers size the file first and fill it in later, so its length alone proves nothing.
    fn require_written(&self, offset: u64, bytes: u64) -> Result<(), String> {
        if self.range(offset, bytes)?.iter().all(|&byte| byte == 0) {
            return Err("it is only partly written".into());
        }
        Ok(())
    }
}

/// Says why these bytes can't be loaded into this process.
pub(crate) fn check(bytes: &[u8]) -> Result<(), String> {
    let image = Image(bytes);
    if bytes.is_empty() {
        return Err("it is empty".into());
    }
    if !b"\x7fELF".starts_with(&bytes[..bytes.len().min(4)]) {
        return Err("it is not a shared library (it has no ELF header)".into());
    }
    image.range(0, HEADER_BYTES)?;

    let (ours, machine) = (std::env::consts::ARCH, image.number(18, 2)?);
    let theirs = match MACHINES.iter().find(|known| known.0 == machine) {
        _ if bytes[5] != 1 => "a big-endian machine".into(),
        Some(&(_, name)) if bytes[4] != 2 => format!("32-bit {name}"),
        Some(&(_, name)) => name.into(),
        None => format!("ELF machine {machine}"),
    };
    if theirs != ours {
        return Err(format!("it has the wrong architecture: {theirs}, and this process is {ours}"));
    }
    if image.number(16, 2)? != SHARED_OBJECT {
        return Err("it is an ELF file, but not a shared library".into());
    }

    let (sections, section_count) = (image.number(40, 8)?, image.number(60, 2)?);
    if section_count > 1 {
        let last = sections.saturating_add((section_count - 1) * SECTION_HEADER_BYTES);
        image.require_written(last, SECTION_HEADER_BYTES)?;
    }
    let (segments, segment_count) = (image.number(32, 8)?, image.number(56, 2)?);
    image.require_written(segments, segment_count * PROGRAM_HEADER_BYTES)?;
    for header in (0..segment_count).map(|index| segments + index * PROGRAM_HEADER_BYTES) {
        let (offset, length) = (image.number(header + 8, 8)?, image.number(header + 32, 8)?);
        image.range(offset, length)?;
        if image.number(header, 4)? == DYNAMIC_SEGMENT {
            image.require_written(offset, length)?;
        }
    }
    Ok(())
}
