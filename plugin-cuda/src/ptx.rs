//! Reads how a PTX entry must be launched.
//!
//! The driver takes a block of arguments on trust, so a wrong list must never reach it.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Where each `.param` lies in a launch's block of arguments.
    pub(crate) parameters: Vec<Range<u64>>,
    /// The one workgroup that its `.reqntid` allows.
    pub(crate) workgroup: Option<[u32; 3]>,
}

/// The entries by name. One whose parameters can't be read is `None`.
pub(crate) fn entries(text: &str) -> HashMap<String, Option<Entry>> {
    let (mut entries, mut tokens) = (HashMap::new(), Tokens(text));
    while tokens.any(|token| token == ".entry") {
        let Some(name) = tokens.next() else { break };
        let head: Vec<_> = tokens.by_ref().take_while(|&token| token != "{").collect();
        // A declaration ends at a semicolon, and must not swallow the entry that follows it.
        if let Some(at) = head.iter().rposition(|&token| token == ".entry") {
            if let [name, head @ ..] = &head[at + 1..] {
                entries.insert((*name).to_owned(), entry(head));
            }
        } else {
            entries.entry(name.to_owned()).or_insert_with(|| entry(&head));
        }
    }
    entries
}

/// `head` is what lies between an entry's name and its body.
fn entry(head: &[&str]) -> Option<Entry> {
    let mut entry = Entry::default();
    if let ["(", rest @ ..] = head {
        let list = &rest[..rest.iter().position(|&token| token == ")")?];
        let declarations = list.split(|&token| token == ",").filter(|tokens| !tokens.is_empty());
        for declaration in declarations {
            let (bytes, alignment) = parameter(declaration)?;
            let end = entry.parameters.last().map_or(0, |last| last.end);
            let start = end.checked_next_multiple_of(alignment)?;
            entry.parameters.push(start..start.checked_add(bytes)?);
        }
    }
    if let Some(at) = head.iter().position(|&token| token == ".reqntid") {
        let numbers = head[at + 1..].iter().filter(|&&token| token != ",");
        let mut numbers = numbers.map_while(|token| u32::try_from(number(token)?).ok());
        entry.workgroup = Some([(); 3].map(|()| numbers.next().unwrap_or(1)));
    }
    Some(entry)
}

/// Its size and its alignment.
fn parameter(tokens: &[&str]) -> Option<(u64, u64)> {
    let lanes = tokens.iter().find_map(|token| token.strip_prefix(".v")?.parse().ok());
    let scalar = tokens.iter().find_map(|token| type_bytes(token))?;
    let element = scalar.checked_mul(lanes.unwrap_or(1))?;
    let mut bytes = element;
    for pair in tokens.windows(2).filter(|pair| pair[0] == "[") {
        bytes = bytes.checked_mul(number(pair[1])?)?;
    }
    // After `.ptr`, an alignment is that of what it points to.
    let mut own = tokens.windows(2).take_while(|pair| pair[0] != ".ptr");
    let stated = own.find(|pair| pair[0] == ".align").map_or(Some(1), |pair| number(pair[1]))?;
    Some((bytes, stated.max(element)))
}

fn type_bytes(token: &str) -> Option<u64> {
    match token.strip_prefix('.')?.strip_prefix(['b', 's', 'u', 'f'])? {
        "8" => Some(1),
        "16" | "f16" => Some(2),
        "32" | "16x2" | "f16x2" => Some(4),
        "64" => Some(8),
        "128" => Some(16),
        _ => None,
    }
}

fn number(token: &str) -> Option<u64> {
    let token = token.trim_end_matches('U');
    match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&token[2..], 16).ok(),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&token[2..], 2).ok(),
        [b'0', ..] => u64::from_str_radix(token, 8).ok(),
        _ => token.parse().ok(),
    }
}

/// Words, directives and single punctuation marks, without comments and strings.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        const SKIPPED: [(&str, &str); 3] = [("//", "\n"), ("/*", "*/"), ("\"", "\"")];
        let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%');
        loop {
            let text = self.0.trim_start();
            let skipped = SKIPPED.iter().find_map(|(open, close)| {
                Some(text.strip_prefix(open)?.split_once(close).unwrap_or_default().1)
            });
            if let Some(rest) = skipped {
                self.0 = rest;
                continue;
            }
            let first = text.chars().next()?;
            let mut length = first.len_utf8();
            if in_word(first) || first == '.' {
                length += text[1..].find(|c| !in_word(c)).unwrap_or(text.len() - 1);
            }
            self.0 = &text[length..];
            return Some(&text[..length]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"
        // .entry commented(.param .u32 a) {
        .file 1 "é/.entry quoted() {"
        .visible .entry later(.param .u32 a);
        .visible .entry mixed(
            .param .u64 .ptr .global .align 16 a, /* .param .u8 no, */ .param .f32 b,
            .param .align 2 .b8 half[2], .param.s16 c, .param .align 4 .b32 table[0x10][2]
        ) .reqntid 8, 4 .minnctapersm 2
        { ret; }
        .entry later(.param .u32 a, .param .u64 .ptr .align 32 b, .param .align 32 .b8 c[1])
        { ret; }
        .entry bare { ret; }
        .entry empty() { ret; }
        .entry texture(.param .texref t) { ret; }
    "#;
    const MIXED: [Range<u64>; 5] = [0..8, 8..12, 12..14, 14..16, 16..144];

    #[test]
    fn each_entry_gives_its_parameters_places() {
        let entries = entries(TEXT);
        let mixed = Entry { parameters: MIXED.into(), workgroup: Some([8, 4, 1]) };
        assert_eq!(entries["mixed"], Some(mixed));
        let later = Entry { parameters: vec![0..4, 8..16, 32..33], workgroup: None };
        assert_eq!(entries["later"], Some(later));
        assert_eq!(entries["bare"], Some(Entry::default()));
        assert_eq!(entries["empty"], Some(Entry::default()));
        assert_eq!(entries["texture"], None);
        assert_eq!(entries.len(), 5);
    }

    #[test]
    fn text_that_is_cut_anywhere_gives_no_wrong_list() {
        for (at, _) in TEXT.char_indices() {
            if let Some(Some(entry)) = entries(&TEXT[..at]).get("mixed") {
                assert!(entry.parameters.is_empty() || entry.parameters == MIXED);
            }
        }
    }
}
