//! Maar's settings, and the forms of their values. The plugins, the host, the adapters, the
//! command's help and the manual all go by this.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// What a setting's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Number,
    Bytes,
    List,
    Path,
    Text,
}

/// Every key of the plugins, in alphabetical order.
pub const ALL: &[(&str, Kind)] = &[
    ("cache_dir", Kind::Path),
    ("check", Kind::List),
    ("copy_threads", Kind::Number),
    ("cuda_max_registers", Kind::Number),
    ("cuda_private_buffers", Kind::Flag),
    ("debug_names", Kind::Flag),
    ("deterministic", Kind::Flag),
    ("disable", Kind::List),
    ("enable", Kind::List),
    ("fault_call", Kind::Number),
    ("fault_compile", Kind::Number),
    ("fault_every", Kind::Number),
    ("fault_kernel", Kind::Text),
    ("fault_late", Kind::Flag),
    ("fault_lose", Kind::Number),
    ("fault_panic", Kind::Number),
    ("pool_idle_ms", Kind::Number),
    ("pool_limit", Kind::Bytes),
    ("size_multiple", Kind::Bytes),
    ("slab_limit", Kind::Number),
    ("slab_max", Kind::Bytes),
    ("slab_min", Kind::Bytes),
    ("vulkan_allocator", Kind::Text),
    ("vulkan_extensions", Kind::List),
    ("vulkan_layers", Kind::List),
    ("vulkan_loader", Kind::Path),
    ("zero_fill", Kind::Flag),
];

pub fn kind(key: &str) -> Option<Kind> {
    ALL.iter().find(|each| each.0 == key).map(|each| each.1)
}

/// Turns a value into what it means, or says what to use in its place.
pub type Parser<T> = fn(&OsStr) -> Result<T, &'static str>;

/// A value that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadValue(String);

impl BadValue {
    pub fn new(key: &str, value: impl AsRef<OsStr>, choices: &str) -> Self {
        let (value, variable) = (value.as_ref(), variable(key));
        Self(match kind(key) {
            Some(_) => format!("the setting {key} ({variable}) has {value:?}; use {choices}"),
            None => format!("{variable} is {value:?}; use {choices}"),
        })
    }
}

impl std::fmt::Display for BadValue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn variable(key: &str) -> String {
    format!("MAAR_{}", key.to_uppercase())
}

/// Parses a value without the spaces around it. An empty one counts as none.
pub fn parse<T>(
    key: &str,
    value: Option<OsString>,
    parser: Parser<T>,
) -> Result<Option<T>, BadValue> {
    let value = value.as_ref().map(|value| value.as_encoded_bytes().trim_ascii());
    // SAFETY: it was cut only next to ASCII.
    let value = value.map(|value| unsafe { OsStr::from_encoded_bytes_unchecked(value) });
    let parse = |value| parser(value).map_err(|choices| BadValue::new(key, value, choices));
    value.filter(|value| !value.is_empty()).map(parse).transpose()
}

/// Parses a key's variable.
pub fn read<T>(key: &str, parser: Parser<T>) -> Result<Option<T>, BadValue> {
    parse(key, std::env::var_os(variable(key)), parser)
}

pub fn flag(value: &OsStr) -> Result<bool, &'static str> {
    match value.as_encoded_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
        b"1" | b"true" | b"yes" | b"on" => Ok(true),
        b"0" | b"false" | b"no" | b"off" => Ok(false),
        _ => Err("1 or 0"),
    }
}

pub fn number(value: &OsStr) -> Result<u64, &'static str> {
    value.to_string_lossy().parse().map_err(|_| "a whole number")
}

/// Every unit is a power of 1,024.
pub fn bytes(value: &OsStr) -> Result<u64, &'static str> {
    let text = value.to_string_lossy();
    // A bare fraction is more likely meant as a share of the memory.
    let is_fraction = text.contains('.') && text.ends_with(|last: char| !last.is_alphabetic());
    let bytes = parse_size::Config::new().with_binary().parse_size(&*text).ok();
    bytes.filter(|_| !is_fraction).ok_or("a number of bytes, or a size such as 512M or 1.5GiB")
}

/// A first folder of `~` is the home folder, which a shell leaves alone in quotes.
pub fn path(value: &OsStr) -> Result<PathBuf, &'static str> {
    let Ok(rest) = Path::new(value).strip_prefix("~") else { return Ok(value.into()) };
    Ok(std::env::home_dir().ok_or("a path without ~, or set HOME")?.join(rest))
}

pub fn text(value: &OsStr) -> Result<String, &'static str> {
    Ok(value.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let read = |text: &str| parse("pool_limit", Some(text.into()), bytes);
        for text in ["536870912", "512M", " 512m\n", "512 MB", "512MiB", "0.5GiB", "524288k"] {
            assert_eq!(read(text), Ok(Some(512 << 20)), "{text}");
        }
        for text in ["0.5", "1,5G", "-1", "50%", "M", "1X", "99999999999T"] {
            let message = read(text).unwrap_err().to_string();
            assert!(message.contains("MAAR_POOL_LIMIT") && message.contains(text), "{message}");
        }
        assert_eq!(read(" "), Ok(None));
    }

    #[test]
    fn only_a_whole_first_folder_stands_for_home() {
        let read = |text: &str| path(text.as_ref()).unwrap();
        assert_eq!(read("~/a/b"), std::env::home_dir().unwrap().join("a/b"));
        for text in ["~a", "./~", "a/~/b"] {
            assert_eq!(read(text).as_os_str(), text);
        }
    }
}
