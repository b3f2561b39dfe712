//! The words of the record, and what its findings mean.
//!
//! First comes a finding of each [`Kind`], then the place and spacing of the workgroups' shadows, then
//! a [`Window`] for each buffer. The bitmaps and shadows may lie anywhere after that.

use std::ops::Range;

/// In the order in which they are told, since one may cause the later ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bounds,
    Barrier,
    Unwritten,
    Race,
    /// As `Unwritten`, and the value went where it may never be used.
    Passed,
}

pub(super) const KINDS: [Kind; 5] =
    [Kind::Bounds, Kind::Barrier, Kind::Unwritten, Kind::Race, Kind::Passed];
/// A [`Site`], two details, the workgroup's three coordinates, and the thread's index.
pub(super) const WORDS_OF_ONE: usize = 7;
pub const FINDING_WORDS: usize = KINDS.len() * WORDS_OF_ONE;
pub(super) const SHADOWS: usize = FINDING_WORDS;
pub(super) const WINDOWS: usize = SHADOWS + 2;
pub(super) const WINDOW_WORDS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Reads = 1,
    Writes,
    Updates,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// The details are the byte and, if the site is flat, the index.
    Buffer,
    /// For these the details are the index, and the array's length or the other thread.
    Shared,
    Local,
    Table,
}

/// An access in the code.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub verb: Verb,
    pub target: Target,
    /// Its byte is its one index times its size.
    pub flat: bool,
    pub bytes: u32,
    pub argument: u32,
}

impl Site {
    /// Never 0.
    pub(super) fn word(self) -> u32 {
        let Self { verb, target, flat, bytes, argument } = self;
        verb as u32
            | (target as u32) << 2
            | u32::from(flat) << 4
            | bytes.min(255) << 8
            | argument << 16
    }

    fn of(word: u32) -> Self {
        use {Target::*, Verb::*};
        Self {
            verb: [Reads, Reads, Writes, Updates][word as usize & 3],
            target: [Buffer, Shared, Local, Table][word as usize >> 2 & 3],
            flat: word >> 4 & 1 == 1,
            bytes: (word >> 8 & 255).max(1),
            argument: word >> 16,
        }
    }
}

/// A buffer argument, in bytes from the start of its descriptor.
#[derive(Clone)]
pub struct Window {
    pub name: Option<String>,
    pub bytes: Range<u32>,
    pub origin: u32,
    /// The bit of the record that says whether byte 0 was written. With none, all bytes were,
    /// and all must stay so.
    pub first_bit: Option<u64>,
}

pub struct Finding {
    /// What the kernel did, to follow its name.
    pub text: String,
    /// The buffer argument that it read where nothing had written, if that is what it did.
    pub unwritten: Option<usize>,
    /// If not, the kernel only left parts of its outputs as good as unwritten.
    pub is_fault: bool,
}

/// What a record is about.
pub struct Launch {
    pub windows: Vec<Window>,
    pub workgroup: [u32; 3],
    /// Where this dispatch starts in its launch's grid.
    pub first_group: [u32; 3],
    pub is_ptx: bool,
}

impl Launch {
    pub fn header_words(buffers: usize) -> usize {
        WINDOWS + WINDOW_WORDS * buffers
    }

    /// Shadows start at the word `shadows`, for each `spacing`-th workgroup, or for none if that is 0.
    pub fn header(&self, shadows: u32, spacing: u32) -> impl Iterator<Item = u32> {
        let window = |Window { bytes, first_bit, .. }: &Window| {
            let bit = first_bit.unwrap_or(0);
            [bytes.start, bytes.end, (bit / 32) as u32, (bit % 32) as u32]
        };
        let findings = std::iter::repeat_n(0, FINDING_WORDS);
        findings.chain([shadows, spacing]).chain(self.windows.iter().flat_map(window))
    }

    pub fn first_finding(&self, findings: &[u32]) -> Option<Finding> {
        let mut all = KINDS.iter().zip(findings.as_chunks::<WORDS_OF_ONE>().0);
        let (&kind, &[site, first, second, x, y, z, thread]) = all.find(|each| each.1[0] != 0)?;
        let site = Site::of(site);
        let verb = ["reads", "writes", "updates"][site.verb as usize - 1];
        let what = match (kind, site.target) {
            (Kind::Barrier, _) => {
                format!(
                    "has a barrier that only some threads reach. This one passed {first} in all"
                )
            }
            (_, Target::Buffer) => format!("{verb} {}", self.in_buffer(kind, site, first, second)?),
            _ => format!("{verb} {}", self.in_array(kind, site, first as i32, second)),
        };
        let group = [0, 1, 2].map(|axis| self.first_group[axis].wrapping_add([x, y, z][axis]));
        Some(Finding {
            text: format!("{what} (workgroup {group:?}, thread {:?})", self.coordinates(thread)),
            unwritten: matches!(kind, Kind::Unwritten | Kind::Passed)
                .then_some(site.argument as usize),
            is_fault: kind != Kind::Passed,
        })
    }

    fn coordinates(&self, thread: u32) -> [u32; 3] {
        let [width, height, _] = self.workgroup.map(|size| size.max(1));
        [thread % width, thread / width % height, thread / width / height]
    }

    fn in_buffer(&self, kind: Kind, site: Site, byte: u32, index: u32) -> Option<String> {
        let (Window { name, bytes, origin, .. }, size) =
            (self.windows.get(site.argument as usize)?, site.bytes);
        // Only a flat site can tell a far index from one whose bytes wrapped around.
        let byte = match index.checked_mul(size) {
            None if site.flat => i64::from(index as i32) * i64::from(size),
            _ if byte < bytes.end => byte.into(),
            _ => (byte as i32).into(),
        };
        let element = |byte: i64| (byte - i64::from(*origin)).div_euclid(size.into());
        let name = name.as_ref().map_or(String::new(), |name| format!(" ({name:?})"));
        let place = format!("index {} of buffer argument {}{name}", element(byte), site.argument);
        let (least, end) =
            (element(i64::from(bytes.start) + i64::from(size) - 1), element(bytes.end.into()));
        Some(match kind {
            Kind::Bounds if least >= end => format!("{place}, which has no room for {size} bytes"),
            Kind::Bounds => {
                format!(
                    "{place}, whose indices are {least} to {} in steps of {size} bytes",
                    end - 1
                )
            }
            _ => format!("{place}, in steps of {size} bytes, where nothing has written"),
        })
    }

    /// PTX has no arrays, so there it counts bytes.
    fn in_array(&self, kind: Kind, site: Site, index: i32, other: u32) -> String {
        let names = [
            ["a shared array", "a local array", "a table"],
            ["shared memory", "local memory", "its tables"],
        ];
        let name = names[usize::from(self.is_ptx)][site.target as usize - 1];
        let (unit, size) = if self.is_ptx { ("byte", i64::from(site.bytes)) } else { ("index", 1) };
        let place = format!("{unit} {} of {name}", i64::from(index) * size);
        match kind {
            Kind::Bounds => format!("{place}, which has only {}", i64::from(other) * size),
            _ => format!(
                "{place} in a race with thread {:?}: no barrier parts them, and one of the two writes",
                self.coordinates(other)
            ),
        }
    }
}
