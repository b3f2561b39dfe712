//! Launches of kernels that check themselves, and what has been written between them.
//!
//! Such a launch gets a record, runs, and is waited for, so that its own call tells what it found.

use super::launch::Part;
use super::{Device, State};
use crate::abi::{MaarBuffer, Region};
use crate::kernels::Launch;
use crate::memory::{Buffer, Written};
use crate::{Backend, Error, Result};
use maar_kernels::instrument::{self, FINDING_WORDS, Window};
use std::ops::Range;

/// With more workgroups than have shadows in this, an even sample of them is checked for races.
const MOST_SHADOW_WORDS: u64 = 4 << 20;

/// A record on its way to the device.
struct Record {
    about: instrument::Launch,
    kernel: String,
    /// All but the shadows, which follow as zeros.
    words: Vec<u32>,
    /// The same, as they were before the launch.
    sent: Vec<u32>,
    /// Where the bitmap of each buffer that may be written is.
    bitmaps: Vec<(MaarBuffer, Range<usize>)>,
}

impl<B: Backend> Device<B> {
    #[cold]
    pub(super) fn run_checked(
        &self,
        launch: &Launch,
        part: Option<Part>,
        workgroup: [u32; 3],
        shadow_words: u32,
    ) -> Result<()> {
        let first_group = part.map_or([0; 3], |part| part.first_group);
        let mut record = self.record(&mut *self.lock()?, launch, workgroup, first_group)?;
        let groups = launch.grid.iter().map(|&count| u128::from(count)).product::<u128>();
        let (shadows, spacing) =
            match (u32::try_from(groups), MOST_SHADOW_WORDS.checked_div(shadow_words.into())) {
                (Ok(groups), Some(most)) => {
                    let spacing = groups.div_ceil(most.max(1) as u32);
                    (u64::from(groups.div_ceil(spacing)) * u64::from(shadow_words), spacing)
                }
                _ => (0, 0),
            };
        let header = Vec::from_iter(record.about.header(record.words.len() as u32, spacing));
        record.words[..header.len()].copy_from_slice(&header);

        let bytes = size_of_val(&record.words[..]) as u64;
        let buffer = self.allocate(bytes + 4 * shadows, crate::abi::MAAR_BUFFER_ZEROED)?;
        let outcome = (|| {
            let whole = Region::contiguous(0, 0, bytes);
            // SAFETY: the region is that of the words.
            unsafe { self.write(record.words.as_ptr().cast(), buffer, &whole) }?;
            self.run_part(launch, part, Some(buffer))?;
            let end =
                record.bitmaps.iter().map(|bitmap| bitmap.1.end).fold(FINDING_WORDS, usize::max);
            // SAFETY: the region lies within the words.
            unsafe {
                self.read(
                    buffer,
                    record.words.as_mut_ptr().cast(),
                    &Region::contiguous(0, 0, 4 * end as u64),
                )
            }
        })();
        self.free(buffer)?;
        outcome?;
        self.state.lock().conclude(launch, &record)
    }

    fn record(
        &self,
        state: &mut State<B>,
        launch: &Launch,
        workgroup: [u32; 3],
        first_group: [u32; 3],
    ) -> Result<Record> {
        let signature = std::sync::Arc::clone(state.kernels.signature(launch.kernel)?);
        let mut words = vec![0; instrument::Launch::header_words(launch.bindings.len())];
        let (mut windows, mut bitmaps, mut placed) =
            (Vec::new(), Vec::new(), Vec::<(usize, Range<usize>)>::new());
        for (binding, parameter) in launch.bindings.iter().zip(&signature.buffers) {
            let buffer @ Buffer { allocation: index, place } =
                *state.memory.buffers.get(binding.buffer)?;
            let mut uses = signature.interface.iter().flat_map(|interface| &interface.buffers);
            // The checks don't see what such a pointer reaches.
            if uses.any(|used| used.binding == parameter.binding && used.writes && !used.any_origin)
            {
                state
                    .memory
                    .note_written(buffer, &Region::contiguous(0, place.start, place.bytes()));
            }
            let start = place.start & !(self.description().binding_alignment - 1);
            let allocation = &state.memory.allocations[index];
            let matters = |written: &&Written| {
                !allocation.shared && (parameter.writes || !written.is_complete())
            };
            let first_bit = allocation.written.as_deref().filter(matters).map(|written| {
                let known = placed.iter().find(|each| each.0 == index).map(|each| each.1.clone());
                let range = known.unwrap_or_else(|| {
                    words.extend(&written.words);
                    placed.push((index, words.len() - written.words.len()..words.len()));
                    words.len() - written.words.len()..words.len()
                });
                bitmaps.extend(parameter.writes.then(|| (binding.buffer, range.clone())));
                32 * range.start as u64 + start - allocation.start()
            });
            let [low, high, origin] = [place.start, place.end, place.start + binding.origin]
                .map(|at| (at - start) as u32);
            let name =
                signature.interface.as_ref().and_then(|all| all.buffer_name(parameter.binding));
            windows.push(Window {
                name: name.map(str::to_owned),
                bytes: low..high,
                origin,
                first_bit,
            });
        }
        let about =
            instrument::Launch { windows, workgroup, first_group, is_ptx: signature.ptx.is_some() };
        Ok(Record { about, kernel: signature.name.clone(), sent: words.clone(), words, bitmaps })
    }
}

impl<B: Backend> State<B> {
    fn written(&mut self, buffer: MaarBuffer) -> Option<&mut Written> {
        self.memory.allocations[self.memory.buffers.get(buffer).ok()?.allocation]
            .written
            .as_deref_mut()
    }

    /// Takes in a record that has come back.
    fn conclude(&mut self, launch: &Launch, record: &Record) -> Result<()> {
        for (buffer, range) in &record.bitmaps {
            let changes = record.words[range.clone()].iter().zip(&record.sent[range.clone()]);
            // Other threads may have written other parts meanwhile.
            for (word, (new, old)) in
                self.written(*buffer).into_iter().flat_map(|w| &mut w.words).zip(changes)
            {
                *word = *word & !(new ^ old) | new & (new ^ old);
            }
        }
        let Some(finding) = record.about.first_finding(&record.words[..FINDING_WORDS]) else {
            return Ok(());
        };
        let source = finding
            .unwritten
            .and_then(|argument| self.written(launch.bindings.get(argument)?.buffer));
        let (is_empty, cause) =
            source.map_or((false, None), |source| (source.is_empty(), source.cause.clone()));
        let own = format!("kernel {:?} {}", record.kernel, finding.text);
        if finding.is_fault || is_empty {
            let earlier = cause.map(|cause| format!(". It may count as unwritten because {cause}"));
            return Err(Error::KernelFault(own + &earlier.unwrap_or_default()));
        }
        for (buffer, _) in &record.bitmaps {
            self.written(*buffer)
                .into_iter()
                .for_each(|target| target.cause = cause.clone().or(Some(own.clone())));
        }
        Ok(())
    }
}
