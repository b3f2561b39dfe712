//! Printing. A trace comes from a stranger, so its text never reaches a terminal unescaped.

use std::fmt::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

/// Text with escapes in place of all that a terminal would act on or hide.
pub(super) fn escaped(text: &str) -> String {
    let mut out = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}

/// JSON in printable ASCII. `serde_json` alone lets C1 controls and bidi marks through.
pub(super) fn json(value: &Value) -> String {
    let mut out = String::new();
    for unit in value.to_string().encode_utf16() {
        match unit {
            0x20..0x7f => out.push(char::from(unit as u8)),
            _ => _ = write!(out, "\\u{unit:04x}"),
        }
    }
    out
}

/// A name cut to a length that is worth keeping in memory.
pub(super) fn short(name: &str) -> &str {
    name.char_indices().nth(500).map_or(name, |(end, _)| &name[..end])
}

/// "1 call", "2 calls".
pub(super) fn count(number: u64, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { plural })
}

/// A bar on stderr, if that is a terminal. It vanishes when dropped.
pub(super) fn progress(label: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}% {elapsed} {msg}");
    ProgressBar::new(total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}
