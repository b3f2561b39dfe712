//! Time by kernel and by copy.

use super::kernel_times::{KernelTimes, Shape};
use crate::abi::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// Where the time went. Displaying it gives a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// The device's time, by the kernel's name.
    pub kernels: BTreeMap<String, ProfileRow>,
    /// The device's time, by "upload", "download", "copy" and "fill".
    pub copies: BTreeMap<String, ProfileRow>,
    /// The time of host threads, in submits, waits and the copies that they made themselves.
    pub host: BTreeMap<String, ProfileRow>,
    /// As `kernels`, with a row for each of those that share a name.
    #[serde(default)]
    distinct: BTreeMap<String, KernelTimes>,
    /// How many launches were made. Those that have yet to finish are in no row.
    #[serde(default)]
    pub(super) launches: u64,
}

/// The sums of one kind of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProfileRow {
    pub count: u64,
    pub nanoseconds: u64,
    pub bytes: u64,
}

fn add(rows: &mut BTreeMap<String, ProfileRow>, name: &str, more: ProfileRow) {
    let Some(row) = rows.get_mut(name) else {
        rows.insert(name.into(), more);
        return;
    };
    row.count = row.count.saturating_add(more.count);
    row.nanoseconds = row.nanoseconds.saturating_add(more.nanoseconds);
    row.bytes = row.bytes.saturating_add(more.bytes);
}

impl Profile {
    /// Adds another process's figures.
    pub fn merge(&mut self, other: &Self) {
        let ours = [&mut self.kernels, &mut self.copies, &mut self.host];
        for (ours, theirs) in ours.into_iter().zip([&other.kernels, &other.copies, &other.host]) {
            theirs.iter().for_each(|(name, &row)| add(ours, name, row));
        }
        self.launches = self.launches.saturating_add(other.launches);
        other.distinct.iter().for_each(|(key, times)| self.add_kernel(key.clone(), times));
    }

    fn add_kernel(&mut self, key: String, times: &KernelTimes) {
        self.distinct
            .entry(key)
            .and_modify(|row| row.merge(times))
            .or_insert_with(|| times.clone());
    }

    pub(super) fn add(&mut self, span: &MaarSpan, name: &str, identity: u64) {
        if span.kind == MAAR_SPAN_KERNEL {
            self.add_kernel(format!("{identity:x} {name}"), &KernelTimes::of(span, name));
        }
        let rows = match span.kind {
            MAAR_SPAN_KERNEL => &mut self.kernels,
            MAAR_SPAN_COPY => &mut self.copies,
            MAAR_SPAN_SUBMIT | MAAR_SPAN_WAIT | MAAR_SPAN_HOST_COPY => &mut self.host,
            _ => return,
        };
        let nanoseconds = span.end_ns.saturating_sub(span.begin_ns);
        add(rows, name, ProfileRow { count: 1, nanoseconds, bytes: span.bytes });
    }
}

const NOTHING_TIMED: &str = "\
No GPU work was timed. The likely causes:
  - The program compiles for no GPU. `maar devices` gives the target for HL_JIT_TARGET.
  - Its schedule puts no stage on the GPU.
  - It runs on its own runtime, as a static libHalide or a runtime built with vulkan or cuda does.
  - It was killed as soon as it began its work.";

const UNTIMED: &str = "The likely causes:
  - The program ended first, and exit waits only some seconds. Sync the device before the end.
  - The device was lost, or its plugin has no timestamps.";

/// Longer names lose their middle, since they tend to differ at the ends.
const LONGEST_NAME: usize = 44;

fn shown(name: &str) -> String {
    let letters = Vec::from_iter(name.escape_debug());
    match letters.len().checked_sub(LONGEST_NAME / 2 - 1).filter(|_| letters.len() > LONGEST_NAME) {
        Some(tail) => {
            letters[..LONGEST_NAME / 2].iter().chain(&['…']).chain(&letters[tail..]).collect()
        }
        None => letters.into_iter().collect(),
    }
}

/// The first column is flush left. One with nothing under its heading is left out.
fn table(headings: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut lines = vec![String::new(); rows.len() + 1];
    for (column, &heading) in headings.iter().enumerate() {
        let cells = || rows.iter().map(|row| row[column].as_str());
        let Some(width) = cells().map(|cell| cell.chars().count()).max().filter(|&width| width > 0)
        else {
            continue;
        };
        let width = width.max(heading.chars().count());
        for (line, cell) in lines.iter_mut().zip([heading].into_iter().chain(cells())) {
            *line +=
                &if column == 0 { format!("{cell:width$}") } else { format!("  {cell:>width$}") };
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn only_if(wanted: bool, text: impl ToString) -> String {
    if wanted { text.to_string() } else { String::new() }
}

impl Profile {
    fn share(&self, ns: u64) -> String {
        let all: f64 = self
            .kernels
            .values()
            .chain(self.copies.values())
            .map(|row| row.nanoseconds as f64)
            .sum();
        format!("{:.1}", 100.0 * ns as f64 / all.max(1.0))
    }

    fn kernel_table(&self) -> String {
        let mut rows = Vec::from_iter(self.distinct.values());
        rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
        let mut uses = BTreeMap::<String, u32>::new();
        let cells = |row: &&KernelTimes| {
            let (name, microseconds) = (shown(&row.name), |ns: f64| format!("{:.2}", ns / 1e3));
            let number = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            let Shape { grid, workgroup, shared_bytes, registers, spill_bytes } = row.shape;
            let triple = |[x, y, z]: [u32; 3]| only_if(x > 0, format_args!("{x}x{y}x{z}"));
            vec![
                name + &only_if(number > 1, format_args!(" #{number}")),
                row.count().to_string(),
                format!("{:.3}", row.total_ns as f64 / 1e6),
                microseconds(row.total_ns as f64 / row.count() as f64),
                self.share(row.total_ns),
                microseconds(row.median_ns() as f64),
                microseconds(row.least_ns as f64),
                only_if(row.varies, "*") + &triple(grid),
                triple(workgroup),
                only_if(grid[0] > 0, shared_bytes),
                only_if(registers > 0, registers),
                only_if(registers > 0, spill_bytes),
            ]
        };
        #[rustfmt::skip]
        let headings = [
            "kernel", "count", "total ms", "mean µs", "% of GPU", "median µs", "min µs", "grid",
            "workgroup", "shared B", "registers", "spill B",
        ];
        let note = "* Its launches differ in shape, and this is the longest one's.\n";
        table(&headings, rows.iter().map(cells).collect())
            + &only_if(rows.iter().any(|row| row.varies), note)
    }

    fn other_table(
        &self,
        title: &str,
        rows: &BTreeMap<String, ProfileRow>,
        on_device: bool,
    ) -> String {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.nanoseconds));
        let cells = |(name, &ProfileRow { count, nanoseconds, bytes }): (&String, &ProfileRow)| {
            let ns = nanoseconds as f64;
            vec![
                shown(name),
                count.to_string(),
                format!("{:.3}", ns / 1e6),
                format!("{:.2}", ns / 1e3 / count as f64),
                only_if(on_device, self.share(nanoseconds)),
                only_if(bytes > 0, format_args!("{:.3}", bytes as f64 / 1e6)),
                only_if(bytes > 0, format_args!("{:.2}", bytes as f64 / ns.max(1.0))),
            ]
        };
        let headings = [title, "count", "total ms", "mean µs", "% of GPU", "MB", "GB/s"];
        table(&headings, rows.into_iter().map(cells).collect())
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let launches = self.launches;
        let untimed =
            self.kernels.values().fold(launches, |all, row| all.saturating_sub(row.count));
        let mut parts = vec![
            only_if(
                launches == 0 && self.kernels.is_empty() && self.copies.is_empty(),
                format_args!("{NOTHING_TIMED}\n"),
            ),
            self.kernel_table(),
            self.other_table("copy on the GPU", &self.copies, true),
            self.other_table("on the host", &self.host, false),
            only_if(
                untimed > 0,
                format_args!("Launches that were not timed: {untimed} of {launches}. {UNTIMED}\n"),
            ),
        ];
        parts.retain(|part| !part.trim().is_empty());
        f.write_str(&parts.join("\n"))
    }
}
