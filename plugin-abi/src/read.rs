//! Reading what a C caller passed, for entries written in Rust.

use crate::*;
use std::ffi::{CStr, c_char};
use std::mem::{MaybeUninit, offset_of};

/// An argument that can't be read. The text names it.
#[derive(Debug, PartialEq, Eq)]
pub struct BadArgument(pub String);

/// A struct that begins with its size and may grow.
///
/// # Safety
/// The first field is a `usize`, and all zeros is a valid value.
pub unsafe trait Versioned: Copy {
    /// Where the last field of version 1.0 ends.
    const MINIMUM: usize;
}

macro_rules! versioned {
    ($($name:ty: $last:ident + $bytes:expr;)*) => {$(
        // SAFETY: each holds integers, raw pointers and optional function pointers, `size` first.
        unsafe impl Versioned for $name {
            const MINIMUM: usize = offset_of!($name, $last) + $bytes;
        }
    )*};
}

const WORD: usize = size_of::<usize>();
versioned! {
    MaarModuleDesc: log_level + 4;
    MaarDeviceDesc: index + 4;
    MaarRegion: dimension_count + WORD;
    MaarProgramDesc: format + 4;
    MaarKernelDesc: parameter_count + WORD;
    MaarLaunch: shared_bytes + 4;
    MaarPlugin: wait + WORD;
    MaarNativeDevice: queue_family + 4;
    MaarNativeBuffer: bytes + 8;
    MaarNativeExtension: export_buffer + WORD;
    MaarCommandLogExtension: set_sink + WORD;
    MaarSpan: kind + 4;
    MaarTimestampsExtension: mark_time + WORD;
    MaarReadsExtension: start_read + WORD;
    MaarSharedMemory: fd + 4;
    MaarHandoverExtension: acquire + WORD;
    MaarLentDevice: flags + 4;
    MaarInventory: flags + 4;
    MaarLaunchShape: flags + 4;
    MaarTakeoverExtension: take + WORD;
}

#[cold]
fn bad(what: &str, problem: std::fmt::Arguments) -> BadArgument {
    BadArgument(format!("{what} {problem}"))
}

/// The size that a versioned struct claims, if it is at least that of version 1.0.
///
/// # Safety
/// `pointer` is null, or points to a readable `usize`.
#[inline]
unsafe fn claimed_size<T: Versioned>(pointer: *const T, what: &str) -> Result<usize, BadArgument> {
    if pointer.is_null() {
        return Err(bad(what, format_args!("is null")));
    }
    // SAFETY: the caller's promise.
    let size = unsafe { pointer.cast::<usize>().read() };
    if size < T::MINIMUM {
        let expected = size_of::<T>();
        return Err(bad(what, format_args!("has a size of {size}; set it to {expected}")));
    }
    Ok(size)
}

/// Copies a versioned struct. Fields that its writer didn't know are zero.
///
/// # Safety
/// `pointer` is null, or points to as many readable bytes as its first field says.
#[inline]
pub unsafe fn versioned<T: Versioned>(pointer: *const T, what: &str) -> Result<T, BadArgument> {
    // SAFETY: no more than the claimed size is read, and zeros are valid by `Versioned`.
    unsafe {
        let size = claimed_size(pointer, what)?;
        if size >= size_of::<T>() {
            return Ok(pointer.read());
        }
        let mut value = MaybeUninit::<T>::zeroed();
        value.as_mut_ptr().cast::<u8>().copy_from(pointer.cast(), size);
        Ok(value.assume_init())
    }
}

/// Fills in a caller's versioned struct, as far as the caller knows it.
///
/// # Safety
/// `pointer` is null, or points to as many writable bytes as its first field says.
pub unsafe fn fill_in<T: Versioned>(
    pointer: *mut T,
    value: T,
    what: &str,
) -> Result<(), BadArgument> {
    // SAFETY: no more than the claimed size is written, and the size itself is kept.
    unsafe {
        let size = claimed_size(pointer, what)?.min(size_of::<T>());
        let fields = (&raw const value).cast::<u8>().add(WORD);
        pointer.cast::<u8>().add(WORD).copy_from(fields, size - WORD);
    }
    Ok(())
}

/// An array. It may be null when it is empty.
///
/// # Safety
/// `pointer` is null, or points to `count` elements that stay unchanged for `'a`.
#[inline]
pub unsafe fn slice<'a, T>(
    pointer: *const T,
    count: usize,
    what: &str,
) -> Result<&'a [T], BadArgument> {
    if count == 0 {
        return Ok(&[]);
    }
    if pointer.is_null() || !pointer.is_aligned() || count > isize::MAX as usize / size_of::<T>() {
        return Err(bad(what, format_args!("at {pointer:p} can't hold {count} elements")));
    }
    // SAFETY: checked above, and the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// A string.
///
/// # Safety
/// `pointer` is null, or points to a NUL-terminated string that stays unchanged for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str, BadArgument> {
    if pointer.is_null() {
        return Err(bad(what, format_args!("is null")));
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str().map_err(|_| bad(what, format_args!("is not UTF-8")))
}

/// A place for a result. Ask for it before doing the work, so that a null loses nothing.
///
/// # Safety
/// `pointer` is null, or is writable for `'a`.
#[inline]
pub unsafe fn output<'a, T>(
    pointer: *mut T,
    what: &str,
) -> Result<&'a mut MaybeUninit<T>, BadArgument> {
    // SAFETY: the caller's promise.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }
        .ok_or_else(|| bad(what, format_args!("is null")))
}

/// A list of settings.
///
/// # Safety
/// As for [`slice`], and [`text`] for each key and value.
pub unsafe fn settings(
    pointer: *const MaarSetting,
    count: usize,
) -> Result<Vec<(String, String)>, BadArgument> {
    // SAFETY: the caller's promise.
    unsafe {
        let pair = |setting: &MaarSetting| {
            let key = text(setting.key, "a setting's key")?;
            Ok((key.to_owned(), text(setting.value, "a setting's value")?.to_owned()))
        };
        slice(pointer, count, "the settings")?.iter().map(pair).collect()
    }
}

/// A region.
///
/// # Safety
/// As for [`versioned`], and [`slice`] for its dimensions.
#[inline]
pub unsafe fn region(pointer: *const MaarRegion) -> Result<Region, BadArgument> {
    // SAFETY: the caller's promise.
    unsafe {
        let raw = versioned(pointer, "the region")?;
        Ok(Region {
            source_offset: raw.source_offset,
            target_offset: raw.target_offset,
            row_bytes: raw.row_bytes,
            dimensions: slice(raw.dimensions, raw.dimension_count, "the dimensions")?.into(),
        })
    }
}

/// Writes a message for the caller, cut between characters if it is too long.
///
/// # Safety
/// `error` is null or writable.
pub unsafe fn report(error: *mut MaarError, message: &str) {
    if error.is_null() {
        return;
    }
    let mut length = message.len().min(MAAR_ERROR_CAPACITY - 1);
    while !message.is_char_boundary(length) {
        length -= 1;
    }
    // SAFETY: the text and its terminator fit the capacity.
    unsafe {
        error.cast::<u8>().copy_from(message.as_ptr(), length);
        error.cast::<u8>().add(length).write(0);
    }
}
