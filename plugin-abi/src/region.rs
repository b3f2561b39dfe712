//! The geometry of a strided copy.

use crate::{MaarDimension, MaarRegion};
use smallvec::SmallVec;
use std::ops::Range;

/// A [`MaarRegion`] that owns its dimensions.
///
/// Check an untrusted region with [`Region::fits_numbers`] before calling any other method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    pub source_offset: i64,
    pub target_offset: i64,
    pub row_bytes: u64,
    pub dimensions: SmallVec<[MaarDimension; 3]>,
}

/// No offset or size may pass this, which leaves room to add any two.
const LARGEST: u64 = 1 << 60;

impl Region {
    /// One row.
    pub fn contiguous(source_offset: u64, target_offset: u64, bytes: u64) -> Self {
        let signed = |offset: u64| i64::try_from(offset).unwrap_or(i64::MAX);
        Self {
            source_offset: signed(source_offset),
            target_offset: signed(target_offset),
            row_bytes: bytes,
            dimensions: SmallVec::new(),
        }
    }

    /// The C form, which borrows the dimensions.
    pub fn as_raw(&self) -> MaarRegion {
        MaarRegion {
            size: size_of::<MaarRegion>(),
            source_offset: self.source_offset,
            target_offset: self.target_offset,
            row_bytes: self.row_bytes,
            dimensions: self.dimensions.as_ptr(),
            dimension_count: self.dimensions.len(),
        }
    }

    /// Whether it moves nothing.
    pub fn is_empty(&self) -> bool {
        self.row_bytes == 0 || self.dimensions.iter().any(|d| d.extent == 0)
    }

    /// Whether its sizes and offsets are small enough to compute with.
    pub fn fits_numbers(&self) -> bool {
        let start = self.source_offset.unsigned_abs().max(self.target_offset.unsigned_abs());
        let (mut bytes, mut reach) = (self.row_bytes, start.saturating_add(self.row_bytes));
        for d in &self.dimensions {
            let stride = d.source_stride.unsigned_abs().max(d.target_stride.unsigned_abs());
            bytes = bytes.saturating_mul(d.extent);
            reach = reach.saturating_add(stride.saturating_mul(d.extent.saturating_sub(1)));
        }
        self.is_empty() || bytes.max(reach) <= LARGEST
    }

    /// Whether every row starts and ends at a multiple of 4 bytes, on both sides.
    #[doc(hidden)]
    pub fn is_word_aligned(&self) -> bool {
        let strides = self.dimensions.iter().flat_map(|d| [d.source_stride, d.target_stride]);
        let rest = [self.source_offset, self.target_offset, self.row_bytes as i64];
        strides.chain(rest).all(|number| number % 4 == 0)
    }

    /// How many rows it moves.
    #[doc(hidden)]
    pub fn row_count(&self) -> u64 {
        if self.is_empty() { 0 } else { self.dimensions.iter().map(|d| d.extent).product() }
    }

    /// How many bytes it moves.
    pub fn bytes(&self) -> u64 {
        self.row_count() * self.row_bytes
    }

    /// From the lowest byte that it reads to past the highest. Empty for an empty region.
    pub fn source_span(&self) -> Range<i64> {
        self.span(self.source_offset, |d| d.source_stride)
    }

    /// From the lowest byte that it writes to past the highest. Empty for an empty region.
    pub fn target_span(&self) -> Range<i64> {
        self.span(self.target_offset, |d| d.target_stride)
    }

    fn span(&self, offset: i64, stride: impl Fn(&MaarDimension) -> i64) -> Range<i64> {
        if self.is_empty() {
            return 0..0;
        }
        let mut span = offset..offset + self.row_bytes as i64;
        for d in &self.dimensions {
            let reach = stride(d) * (d.extent - 1) as i64;
            span.start += reach.min(0);
            span.end += reach.max(0);
        }
        span
    }

    /// The same copy with the longest rows and fewest dimensions, in ascending order of their
    /// target strides, all positive.
    #[doc(hidden)]
    pub fn simplified(&self) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let mut out = Self { dimensions: SmallVec::new(), ..*self };
        let mut sorted = SmallVec::<[MaarDimension; 8]>::new();
        for mut d in self.dimensions.iter().copied().filter(|d| d.extent > 1) {
            if d.target_stride <= 0 {
                let last = (d.extent - 1) as i64;
                out.source_offset += d.source_stride * last;
                out.target_offset += d.target_stride * last;
                (d.source_stride, d.target_stride) = (-d.source_stride, -d.target_stride);
            }
            // With a target stride of 0, each index would overwrite the one before.
            if d.target_stride != 0 {
                sorted.push(d);
            }
        }
        sorted.sort_by_key(|d| d.target_stride);
        for d in sorted {
            let follows = |source: i64, target: i64, extent: u64| {
                d.source_stride == source * extent as i64
                    && d.target_stride == target * extent as i64
            };
            match out.dimensions.last_mut() {
                None if follows(1, 1, out.row_bytes) => out.row_bytes *= d.extent,
                Some(inner) if follows(inner.source_stride, inner.target_stride, inner.extent) => {
                    inner.extent *= d.extent;
                }
                _ => out.dimensions.push(d),
            }
        }
        out
    }

    /// The first half of the copy: from its source to dense memory at `offset`, the first
    /// dimension varying fastest.
    #[doc(hidden)]
    pub fn gathering(&self, offset: u64) -> Self {
        let mut out = Self { target_offset: offset as i64, ..self.clone() };
        out.make_dense(|d| &mut d.target_stride);
        out
    }

    /// The second half of the copy: from what [`Region::gathering`] left at `offset` to its target.
    #[doc(hidden)]
    pub fn scattering(&self, offset: u64) -> Self {
        let mut out = Self { source_offset: offset as i64, ..self.clone() };
        out.make_dense(|d| &mut d.source_stride);
        out
    }

    fn make_dense(&mut self, stride: impl Fn(&mut MaarDimension) -> &mut i64) {
        let mut next = self.row_bytes as i64;
        for d in &mut self.dimensions {
            *stride(d) = next;
            next = next.wrapping_mul(d.extent as i64);
        }
    }

    /// Cuts it into pieces of at most `limit` bytes, which follow each other in dense order.
    #[doc(hidden)]
    pub fn pieces(&self, limit: u64) -> impl Iterator<Item = Region> + '_ {
        // Dimensions before `cut` stay whole, `cut` goes in steps, and the rest one by one.
        let (mut whole, mut cut) = (self.row_bytes, 0);
        while let Some(d) =
            self.dimensions.get(cut).filter(|d| whole.saturating_mul(d.extent) <= limit)
        {
            whole *= d.extent;
            cut += 1;
        }
        let long_rows = self.row_bytes > limit;
        let (step, length) = match self.dimensions.get(cut) {
            _ if self.is_empty() => (1, 0),
            _ if long_rows => (limit, self.row_bytes),
            Some(d) => (limit / whole, d.extent),
            None => (1, 1),
        };
        let outer = if long_rows { 0 } else { (cut + 1).min(self.dimensions.len()) };
        self.corners(outer).flat_map(move |(source, target)| {
            (0..length).step_by(step as usize).map(move |at| {
                let mut piece = Region {
                    source_offset: source,
                    target_offset: target,
                    row_bytes: self.row_bytes,
                    dimensions: self.dimensions[..outer].into(),
                };
                let count = step.min(length - at);
                let mut strides = (0, 0);
                if long_rows {
                    (piece.row_bytes, strides) = (count, (1, 1));
                } else if let Some(d) = piece.dimensions.get_mut(cut) {
                    (d.extent, strides) = (count, (d.source_stride, d.target_stride));
                }
                piece.source_offset += strides.0 * at as i64;
                piece.target_offset += strides.1 * at as i64;
                piece
            })
        })
    }

    /// The source and target offset of each row, in dense order.
    #[doc(hidden)]
    pub fn rows(&self) -> impl Iterator<Item = (i64, i64)> + '_ {
        self.corners(0)
    }

    /// The offsets of each index of the dimensions from `first` on.
    fn corners(&self, first: usize) -> impl Iterator<Item = (i64, i64)> + '_ {
        let dimensions = &self.dimensions[first..];
        let count = if self.is_empty() { 0 } else { dimensions.iter().map(|d| d.extent).product() };
        (0..count).map(move |mut index: u64| {
            let mut at = (self.source_offset, self.target_offset);
            for d in dimensions {
                let i = (index % d.extent) as i64;
                at = (at.0 + i * d.source_stride, at.1 + i * d.target_stride);
                index /= d.extent;
            }
            at
        })
    }

    /// Makes the copy on the CPU.
    ///
    /// # Safety
    /// Each row is readable from `source` and writable from `target`, and no other thread writes
    /// them. No source row overlaps a target row.
    pub unsafe fn copy(&self, source: *const u8, target: *mut u8) {
        const ONE: MaarDimension = MaarDimension { extent: 1, source_stride: 0, target_stride: 0 };
        let inner = self.dimensions.first().unwrap_or(&ONE);
        for (from, to) in self.corners(self.dimensions.len().min(1)) {
            let run = |bytes: usize| {
                for i in 0..inner.extent as i64 {
                    let row = source.wrapping_offset((from + i * inner.source_stride) as isize);
                    let place = target.wrapping_offset((to + i * inner.target_stride) as isize);
                    // SAFETY: the caller's promise.
                    unsafe { place.copy_from_nonoverlapping(row, bytes) };
                }
            };
            // A constant size compiles to a move, several times faster than calling memcpy.
            match self.row_bytes {
                1 => run(1),
                2 => run(2),
                3 => run(3),
                4 => run(4),
                8 => run(8),
                bytes => run(bytes as usize),
            }
        }
    }
}
