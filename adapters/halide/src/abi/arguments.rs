//! A launch's arguments as Halide passes them, sorted into buffers and scalars.

use super::types::HalideBuffer;
use smallvec::SmallVec;
use std::ffi::c_void;

/// Launches with no more bytes of scalars than this make no heap allocation.
const INLINE_BYTES: usize = 1024;

pub(crate) type Scalars = SmallVec<[u8; INLINE_BYTES]>;

#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    Buffer(&'a HalideBuffer),
    Scalar(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    sizes: *const usize,
    values: *const *const c_void,
    is_buffer: *const i8,
    call: std::marker::PhantomData<&'a ()>,
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// The three arrays end at the first size of 0, and each value points to a buffer or to a
    /// scalar of its size. All of that outlives `'a`.
    #[inline]
    pub(crate) unsafe fn new(
        sizes: *const usize,
        values: *const *const c_void,
        is_buffer: *const i8,
    ) -> Self {
        Self { sizes, values, is_buffer, call: std::marker::PhantomData }
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Argument<'a>> {
        let mut next = 0;
        // SAFETY: `new` requires arrays that end at a size of 0, with valid values before it.
        std::iter::from_fn(move || unsafe {
            let (i, bytes) = (next, *self.sizes.add(next));
            next += usize::from(bytes != 0);
            (bytes != 0).then(|| match (*self.is_buffer.add(i), *self.values.add(i)) {
                (0, value) => Argument::Scalar(std::slice::from_raw_parts(value.cast(), bytes)),
                (_, value) => Argument::Buffer(&*value.cast()),
            })
        })
    }
}

/// Makes an empty list `bytes` zeros. `resize` would take a step for each.
#[inline]
pub(crate) fn zeros(scalars: &mut Scalars, bytes: usize) -> &mut [u8] {
    static ZEROS: [u8; INLINE_BYTES] = [0; INLINE_BYTES];
    match ZEROS.get(..bytes) {
        Some(zeros) => scalars.extend_from_slice(zeros),
        None => scalars.resize(bytes, 0),
    }
    scalars
}

#[inline]
pub(crate) fn put(value: &[u8], block: &mut [u8], offset: usize) {
    match <[u8; 4]>::try_from(value) {
        // Nearly all scalars have this size, for which a move beats a call of `memcpy`.
        Ok(word) => block[offset..offset + 4].copy_from_slice(&word),
        Err(_) => put_other(value, &mut block[offset..]),
    }
}

/// Out of line, or the compiler would merge both cases into one `memcpy`.
#[inline(never)]
fn put_other(value: &[u8], place: &mut [u8]) {
    place[..value.len()].copy_from_slice(value);
}
