//! How a step ends.

use maar_host::Properties;
use maar_host::abi::MAAR_DEVICE_LOST;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) enum Finding {
    Described {
        plugin: String,
        device: Properties,
    },
    Passed,
    Measured(String),
    Unsupported(String),
    /// The driver does something harmful that its API allows, or that it is known for.
    Warning(String),
    Failed(String),
    /// It failed by a hang, or by losing the device.
    Stalled(String),
}

impl Finding {
    pub(super) fn is_failure(&self) -> bool {
        matches!(self, Finding::Failed(_) | Finding::Stalled(_))
    }
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<maar_host::Error>().map(|error| error.status) {
            Some(MAAR_DEVICE_LOST) => Finding::Stalled(format!("{error:#}")),
            _ => Finding::Failed(format!("{error:#}")),
        }
    }
}
