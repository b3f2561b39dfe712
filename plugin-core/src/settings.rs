//! Settings from the host, and from the environment where the host gave none.

use crate::{Error, Result};
use maar_kernels::instrument::Checks;
use maar_plugin_abi::settings::{self, BadValue, Kind, Parser};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// What `disable` and `enable` may list. All plugins accept all of them, since one environment
/// serves every plugin of a process.
const FAST_PATHS: &[&str] = &[
    "addresses",
    "coherent_readback",
    "copy_kernel",
    "cpu_tuning",
    "float_atomics",
    "graphs",
    "handover",
    "host_import",
    "int64",
    "mapped_memory",
    "narrow_types",
    "parallel_compile",
    "pipeline_cache",
    "push_descriptors",
    "reuse",
    "shared_layout",
    "subgroups",
    "timeline",
    "transfer_queue",
    "vulkan12",
];

/// Keys and their values.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// These settings, overridden by `pairs`.
    pub(crate) fn with(&self, pairs: Vec<(String, String)>) -> Self {
        let mut all = self.0.clone();
        all.extend(pairs);
        Self(all)
    }

    fn value<T>(&self, key: &str, kind: Kind, parser: Parser<T>) -> Result<Option<T>> {
        debug_assert_eq!(settings::kind(key), Some(kind), "{key}");
        let from_environment = || {
            let sealed = self.given("deterministic").and_then(truth) == Some(true);
            std::env::var_os(settings::variable(key)).filter(|_| !sealed)
        };
        let value = self.given(key).map(Into::into).or_else(from_environment);
        settings::parse(key, value, parser).map_err(|bad| Error::InvalidArgument(bad.to_string()))
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.value(key, Kind::Text, settings::text).ok()?
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        self.value(key, Kind::Path, settings::path)
    }

    /// A value from the host alone, for what makes no sense in the environment.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// A yes or no, by default no.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.value(key, Kind::Flag, settings::flag)? == Some(true))
    }

    /// A whole number, which for bytes may have a unit. 0 counts as none.
    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        let number = match settings::kind(key) {
            Some(Kind::Bytes) => self.value(key, Kind::Bytes, settings::bytes),
            _ => self.value(key, Kind::Number, settings::number),
        };
        Ok(number?.filter(|&number| number != 0))
    }

    /// The items of a list, separated by commas, colons, semicolons or spaces.
    pub fn list(&self, key: &str) -> Vec<String> {
        let value = self.value(key, Kind::List, settings::text).ok().flatten().unwrap_or_default();
        let items = value.split([',', ':', ';', ' ']).filter(|item| !item.is_empty());
        items.map(str::to_owned).collect()
    }

    /// What `check` asks for beside bounds, if it asks for anything.
    pub fn checks(&self) -> Result<Option<Checks>> {
        let (mut checks, mut any) = (Checks::default(), false);
        for item in self.list("check") {
            match (truth(&item), item.to_lowercase().as_str()) {
                (Some(false), _) => continue,
                (Some(true), _) | (_, "all") => checks = Checks { unwritten: true, races: true },
                (_, "bounds") => {}
                (_, "unwritten") => checks.unwritten = true,
                (_, "races") => checks.races = true,
                _ => {
                    return Err(invalid("check", &item, "all, or any of bounds, unwritten, races"));
                }
            }
            any = true;
        }
        Ok(any.then_some(checks))
    }

    /// Refuses an unknown name in the list `key`, which is `disable` or `enable`.
    pub(crate) fn check_paths(&self, key: &str) -> Result<()> {
        let known = |item: &String| FAST_PATHS.iter().any(|path| path.eq_ignore_ascii_case(item));
        match self.list(key).iter().find(|item| !known(item)) {
            Some(item) => Err(invalid(key, item, &format!("any of {}", FAST_PATHS.join(", ")))),
            None => Ok(()),
        }
    }

    /// Whether the list `key`, which is `disable` or `enable`, names a fast path.
    pub fn names_path(&self, key: &str, path: &str) -> Result<bool> {
        self.check_paths(key)?;
        Ok(self.list(key).iter().any(|item| item.eq_ignore_ascii_case(path)))
    }

    /// Whether a fast path may be used where the device has it.
    pub fn allows(&self, path: &str) -> Result<bool> {
        Ok(!self.names_path("disable", path)?)
    }
}

fn truth(value: &str) -> Option<bool> {
    settings::flag(value.as_ref()).ok()
}

fn invalid(key: &str, value: &str, choices: &str) -> Error {
    Error::InvalidArgument(BadValue::new(key, value, choices).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(key: &str, value: &str) -> Settings {
        Settings::default().with(vec![(key.into(), value.into())])
    }

    #[test]
    fn the_manual_has_every_setting_and_fast_path() {
        let manual =
            [include_str!("../../docs/settings.md"), include_str!("../../docs/cuda.md")].concat();
        for key in settings::ALL.iter().map(|each| &each.0).chain(FAST_PATHS) {
            assert!(
                [format!("`{key}`"), format!("`{key}="), settings::variable(key)]
                    .iter()
                    .any(|name| manual.contains(name)),
                "{key}"
            );
        }
    }

    #[test]
    fn spaces_and_case_do_not_matter() {
        assert!(one("zero_fill", " Yes ").flag("zero_fill").unwrap());
        assert!(!one("disable", " Reuse, TIMELINE").allows("timeline").unwrap());
        assert_eq!(one("slab_min", " 12\n").number("slab_min").unwrap(), Some(12));
    }

    #[test]
    fn a_senseless_value_is_named_with_the_choices() {
        let message = one("disable", "timelines").allows("reuse").unwrap_err().to_string();
        assert!(message.contains("\"timelines\"") && message.contains("addresses"), "{message}");
        let message = one("pool_limit", "lots").number("pool_limit").unwrap_err().to_string();
        assert!(message.contains("MAAR_POOL_LIMIT") && message.contains("lots"), "{message}");
    }
}
