//! What a plugin says about a device.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A device's counters, by name.
pub type Counters = BTreeMap<String, u64>;

/// A device's description, as keys and values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// A value for each axis, such as that of `max_grid`.
    pub fn triple(&self, key: &str) -> Option<[u64; 3]> {
        let numbers = self.list(key).map(|item| item.parse().ok()).collect::<Option<Vec<_>>>()?;
        numbers.try_into().ok()
    }

    /// The major and minor number of a version such as `1.3.230`. What is missing is 0.
    pub fn version(&self, key: &str) -> (u32, u32) {
        let mut numbers = self.get(key).unwrap_or_default().split('.').map(str::parse);
        let mut next = || numbers.next().and_then(Result::ok).unwrap_or(0);
        (next(), next())
    }

    /// The items of a list. A missing key has none.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).unwrap_or_default().split(',').filter(|item| !item.is_empty())
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        self.list("features").any(|item| item == feature)
    }

    pub fn name(&self) -> &str {
        self.get("name").unwrap_or("unnamed device")
    }

    pub(crate) fn pairs(&self) -> Vec<(String, String)> {
        self.0.clone().into_iter().collect()
    }

    /// All of them, ordered by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl FromIterator<(String, String)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}
