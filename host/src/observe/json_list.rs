//! A JSON file that ends with a growing list, and is whole wherever a kill stops us.
//!
//! A write can be cut only between pages, so no item lies across two, and items are written over
//! spaces, once the ending has moved past them.

use crate::output::Output;
use maar_os::files::{self, PAGE_BYTES};
use std::fmt::{Arguments, Write};
use std::io;
use std::path::Path;

const ENDING: [u8; 4] = *b"\n]}\n";
const BLANK: [u8; ENDING.len()] = [b' '; ENDING.len()];
const ENDING_BYTES: u64 = ENDING.len() as u64;

pub(super) struct JsonList {
    output: Output,
    /// Where the ending begins.
    written: u64,
    pending: String,
}

impl JsonList {
    /// `beginning` opens an object and a list in it, and holds the first item.
    pub(super) fn create(path: &Path, beginning: &str) -> io::Result<Self> {
        let output = Output::open(path)?;
        output.replace(&[beginning.as_bytes(), &ENDING].concat())?;
        Ok(Self { output, written: beginning.len() as u64, pending: String::new() })
    }

    /// Adds an item of less than a page, and gives how many bytes wait to be written.
    pub(super) fn push(&mut self, item: Arguments) -> usize {
        let start = self.pending.len();
        // Writing to a string can't fail.
        let _ = write!(self.pending, ",\n{item}");
        let room = (PAGE_BYTES - (self.written + start as u64) % PAGE_BYTES) as usize;
        if self.pending.len() - start > room {
            self.pending.insert_str(start, &" ".repeat(room));
        }
        self.pending.len()
    }

    pub(super) fn discard(&mut self) {
        self.pending.clear();
    }

    /// After a failure the file is whole, with the items that it had room for.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let allowed = files::check_size_limit(self.end() + ENDING_BYTES);
        if allowed.is_err() {
            let last_page = files::size_limit().saturating_sub(ENDING_BYTES) / PAGE_BYTES;
            self.pending.truncate((last_page * PAGE_BYTES).saturating_sub(self.written) as usize);
        }
        let end = self.end();
        // Anything shorter is no item.
        let result = if end < self.written + ENDING_BYTES { Ok(()) } else { self.append(end) };
        self.pending.clear();
        if result.is_err() {
            let _ = self.output.file().set_len(self.written + ENDING_BYTES);
            let _ = self.output.write_at(&ENDING, self.written);
        }
        result.and(allowed)
    }

    fn end(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    fn append(&mut self, end: u64) -> io::Result<()> {
        let (output, start, items) = (&self.output, self.written, self.pending.as_bytes());
        if start / PAGE_BYTES == (end + ENDING_BYTES) / PAGE_BYTES {
            output.write_at(&[items, &ENDING].concat(), start)?;
        } else {
            output.write_at(&vec![b' '; items.len()], start + ENDING_BYTES)?;
            // Not every file can be mapped.
            if files::exchange(output.file(), [(start, ENDING), (end, BLANK)]).is_err() {
                output.write_at(&ENDING, end)?;
            }
            output.write_at(items, start)?;
        }
        self.written = end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(path: &Path) -> Vec<String> {
        let mut file: std::collections::HashMap<String, _> =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        file.remove("list").unwrap()
    }

    fn list(path: &Path) -> JsonList {
        JsonList::create(path, r#"{"list":["""#).unwrap()
    }

    #[test]
    fn each_page_holds_whole_items_and_each_flush_leaves_them_all() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut list, mut expected) = (list(file.path()), vec![String::new()]);
        for number in 0..400 {
            expected.push("é".repeat(number * 7 % 300));
            list.push(format_args!("{:?}", expected[number + 1]));
            if number % 29 < 3 {
                list.flush().unwrap();
                assert!(items(file.path()) == expected);
            }
        }
        let pages = std::fs::read(file.path()).unwrap();
        let quotes = |page: &[u8]| page.iter().filter(|&&byte| byte == b'"').count();
        assert!(pages.chunks(PAGE_BYTES as usize).all(|page| quotes(page).is_multiple_of(2)));
    }

    #[test]
    fn a_kill_at_any_moment_leaves_a_whole_file() {
        let item = format!("{:?}", "x".repeat(3000));
        for round in 0..150 {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut list = list(file.path());
            // SAFETY: the child never returns, and glibc keeps its allocator usable there.
            let child = unsafe { libc::fork() };
            assert!(child >= 0);
            if child == 0 {
                for number in 0..2000 {
                    list.push(format_args!("{item}"));
                    if number % (1 + round % 40) == 0 {
                        _ = list.flush();
                    }
                }
                // SAFETY: takes only a number.
                unsafe { libc::_exit(0) };
            }
            while file.as_file().metadata().unwrap().len() < 1000 * (round + 1) {
                std::thread::yield_now();
            }
            // SAFETY: the child is ours, and no status is asked for.
            unsafe {
                libc::kill(child, libc::SIGKILL);
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
            assert!(items(file.path())[1..].iter().all(|item| item.len() == 3000));
        }
    }
}
