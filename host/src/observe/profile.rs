//! Time by kernel and by copy.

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
    }

    pub(super) fn add(&mut self, span: &MaarSpan, name: &str) {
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

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::default() {
            return writeln!(f, "No GPU work was timed.");
        }
        let on_device = self.kernels.values().chain(self.copies.values());
        let device_ns: f64 = on_device.map(|row| row.nanoseconds as f64).sum();
        let tables = [
            ("kernel", &self.kernels, true),
            ("copy on the GPU", &self.copies, true),
            ("on the host", &self.host, false),
        ];
        let escaped = |name: &str| name.escape_debug().to_string();
        let names = tables.iter().flat_map(|table| table.1.keys());
        let width = names.map(|name| escaped(name).len()).fold(tables[1].0.len(), usize::max);

        let filled = tables.into_iter().filter(|table| !table.1.is_empty());
        for (index, (title, rows, on_device)) in filled.enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            let share = if on_device { "% of GPU" } else { "" };
            let volume =
                if rows.values().any(|row| row.bytes > 0) { "         MB     GB/s" } else { "" };
            let heading =
                format!("{title:width$}      count    total ms     mean µs  {share:8}{volume}");
            writeln!(f, "{gap}{}", heading.trim_end())?;

            let mut rows = Vec::from_iter(rows);
            rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.nanoseconds));
            for (name, &ProfileRow { count, nanoseconds, bytes }) in rows {
                let (name, ns, bytes) = (escaped(name), nanoseconds as f64, bytes as f64);
                let (total, mean) = (ns / 1e6, ns / 1e3 / count as f64);
                let share = if on_device {
                    format!("{:.1}", 100.0 * ns / device_ns.max(1.0))
                } else {
                    String::new()
                };
                let mut line =
                    format!("{name:width$} {count:10} {total:11.3} {mean:11.2}  {share:>8}");
                if bytes > 0.0 {
                    line += &format!(" {:10.3} {:8.2}", bytes / 1e6, bytes / ns.max(1.0));
                }
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
}
