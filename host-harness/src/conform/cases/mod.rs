//! The cases, a module for each topic, and what they share.

mod arguments;
mod compilers;
mod copies;
mod devices;
mod handover;
mod kernels;
mod memory;
mod module;
mod native;
mod observing;
mod ordering;
mod programs;
mod takeover;
mod threads;

use maar_host::abi::{MAAR_FOREVER, MAAR_FORMAT_PTX, MAAR_FORMAT_SPIRV, MaarBuffer, Region};

use super::api::{Device, Launch};
use super::outcome::{Outcome, Stop, same};

/// A seeded generator (SplitMix64), so that every run makes the same calls.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }
}

/// Random bytes. They repeat with a prime period, which is quick and hides no misplaced block.
fn pattern(bytes: usize, seed: u64) -> Vec<u8> {
    const PERIOD: usize = 4093;
    let mut random = Random(seed);
    let mut block: Vec<u8> =
        (0..bytes.min(PERIOD).div_ceil(8)).flat_map(|_| random.next().to_le_bytes()).collect();
    block.truncate(PERIOD);
    let mut all = block.repeat(bytes.div_ceil(PERIOD));
    all.truncate(bytes);
    all
}

fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn to_words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect()
}

fn row(source_offset: usize, target_offset: usize, bytes: usize) -> Region {
    Region::contiguous(source_offset as u64, target_offset as u64, bytes as u64)
}

impl Launch {
    /// This launch of `AXPY`, with arguments.
    fn axpy(
        &self,
        bindings: [(MaarBuffer, u64); 3],
        count: u32,
        factor: u32,
        stride: i32,
    ) -> Launch {
        Launch {
            bindings: bindings.into(),
            scalars: to_bytes(&[count, factor, stride as u32]),
            grid: [count.div_ceil(64).max(1), 1, 1],
            ..self.clone()
        }
    }
}

impl Device {
    fn upload(self, bytes: &[u8]) -> Outcome<MaarBuffer> {
        let buffer = self.allocate(bytes.len() as u64, 0)?;
        self.write(bytes, buffer, &row(0, 0, bytes.len()))?;
        Ok(buffer)
    }

    /// Checks the bytes at the start of a buffer.
    fn holds(self, buffer: MaarBuffer, expected: &[u8], what: &str) -> Outcome {
        let mut found = vec![0xcd; expected.len()];
        self.read(buffer, &mut found, &row(0, 0, expected.len()))?;
        same(&found, expected, what)
    }

    /// Checks what a kernel wrote. The null device runs none, so there it only waits.
    fn computed(self, buffer: MaarBuffer, expected: &[u8], what: &str) -> Outcome {
        if self.runs_kernels()? { self.holds(buffer, expected, what) } else { self.sync() }
    }

    fn runs_kernels(self) -> Outcome<bool> {
        Ok(self.list("api")? != ["null"])
    }

    fn sync(self) -> Outcome {
        self.wait(self.flush()?, MAAR_FOREVER)
    }

    /// The items of a property; none if the device lacks it.
    fn list(self, key: &str) -> Outcome<Vec<String>> {
        let value = self.properties()?.remove(key).unwrap_or_default();
        Ok(value.split(',').filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }

    fn numbers(self, key: &str) -> Outcome<Vec<u64>> {
        let items = self.list(key)?;
        let numbers: Vec<u64> = items.iter().filter_map(|item| item.parse().ok()).collect();
        check!(!items.is_empty() && numbers.len() == items.len(), "{key} is {items:?}, no number");
        Ok(numbers)
    }

    /// The formats that the device takes, of those that the suite has kernels in.
    fn formats(self) -> Outcome<Vec<u32>> {
        let names = self.list("formats")?;
        let known = [("spirv", MAAR_FORMAT_SPIRV), ("ptx", MAAR_FORMAT_PTX)].into_iter();
        Ok(known
            .filter(|each| names.iter().any(|name| name == each.0))
            .map(|each| each.1)
            .collect())
    }

    fn each_format(self, work: impl FnMut(u32) -> Outcome) -> Outcome {
        let formats = self.formats()?;
        if formats.is_empty() {
            return Err(Stop::Unsupported("the device takes neither SPIR-V nor PTX".into()));
        }
        formats.into_iter().try_for_each(work)
    }

    fn spirv(self) -> Outcome<u32> {
        let spirv = self.formats()?.into_iter().find(|&format| format == MAAR_FORMAT_SPIRV);
        spirv.ok_or_else(|| Stop::Unsupported("the device takes no SPIR-V".into()))
    }
}

/// Runs `work` on several threads at once, each with its number.
fn in_parallel(threads: usize, work: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let (start, work) = (&std::sync::Barrier::new(threads), &work);
    std::thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let running: Vec<_> = (0..threads).map(spawn).collect();
        let panicked = |_| Err(Stop::Failed("a thread panicked".into()));
        running.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(panicked))
    })
}
