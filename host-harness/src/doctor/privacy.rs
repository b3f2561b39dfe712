//! Keeps the owner out of the report, whatever a plugin or a driver says.

use std::path::Path;

const HIDDEN: &str = "…";

/// The properties that are the same for all owners of a GPU and driver, beside the limits.
const PUBLIC: &str = "api api_version compute_capability cooperative_matrices device_id \
    driver_info driver_name driver_version extensions fast_paths features formats memory_bytes name \
    spirv_version subgroup_operations subgroup_size subgroup_sizes type vendor_id";

pub(super) fn is_public(key: &str) -> bool {
    key.starts_with("max_") || PUBLIC.split(' ').any(|public| public == key)
}

pub(super) struct Filter {
    /// The longest first, since one may hold another.
    secrets: Vec<String>,
}

impl Filter {
    pub(super) fn new(plugin: &Path) -> Self {
        let mut secrets = vec![plugin.to_string_lossy().into_owned()];
        let host = maar_os::system::host_name();
        secrets.extend([&host, host.split('.').next().unwrap_or("")].map(Into::into));
        for (name, value) in std::env::vars_os() {
            let value = value.to_string_lossy();
            if name == "HOME" {
                secrets.extend(value.rsplit('/').next().map(Into::into));
            }
            // Messages quote a setting that makes no sense, but a number in them is seldom one.
            let is_setting = name.as_encoded_bytes().starts_with(b"MAAR_")
                && name != "MAAR_DISABLE"
                && name != "MAAR_PLUGIN"
                && value.contains(char::is_alphabetic);
            if is_setting {
                secrets.push(format!("{value:?}"));
            }
            if ["USER", "LOGNAME", "HOSTNAME"].iter().any(|n| name == *n) || value.contains('/') {
                secrets.push(value.into_owned());
            }
        }
        secrets.retain(|secret| secret.contains(char::is_alphanumeric));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    /// The text on one line, less paths, names and UUIDs.
    pub(super) fn apply(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, secret| hide(&text, secret));
        let mut words = Vec::from_iter(text.split_whitespace());
        // A path may hold spaces, so all up to the last slash goes.
        if let Some(first) = words.iter().position(|word| starts_path(word)) {
            let last = words.iter().rposition(|word| word.contains('/')).unwrap_or(first);
            words.splice(first..=last, [HIDDEN]);
        }
        Vec::from_iter(words.iter().map(|&word| if holds_uuid(word) { HIDDEN } else { word }))
            .join(" ")
    }
}

/// Only where it is no part of a longer word.
fn hide(text: &str, secret: &str) -> String {
    let (mut shown, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(secret) {
        let (before, after) = (&text[..at], &text[at + secret.len()..]);
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            shown.extend([&text[done..at], HIDDEN]);
            done = at + secret.len();
        }
    }
    shown + &text[done..]
}

/// Unlike the slash in a GPU's name or a unit, a path's first follows no letter or digit.
fn starts_path(word: &str) -> bool {
    word.match_indices('/').any(|(at, _)| !word[..at].ends_with(char::is_alphanumeric))
}

fn holds_uuid(word: &str) -> bool {
    word.replace('-', "").split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 32)
}
