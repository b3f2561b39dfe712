//! What a device is created with, as terms that another build can compare with its own.

use super::Capabilities;

impl Capabilities {
    pub(crate) fn terms(&self) -> impl Iterator<Item = String> {
        let extensions = self.wanted_extensions().into_iter();
        let extensions = extensions.map(|name| format!("extension {}", name.to_string_lossy()));
        // The derived text names every field, so a feature that is added can't be left out here.
        let fields = format!("{:?}", self.features);
        let features = fields.split([',', '{', '}']).filter_map(|f| f.trim().strip_suffix(": 1"));
        let features = Vec::from_iter(features.map(|name| format!("feature {name}")));
        let (main, transfer) = self.queue_families();
        let transfer = transfer.map(|family| format!("transfer queue {family}"));
        extensions.chain(features).chain([format!("main queue {main}")]).chain(transfer)
    }

    /// Those of the main queue and of the transfer queue, if that has its own.
    pub(crate) fn queue_families(&self) -> (u32, Option<u32>) {
        let transfer = self.transfer_family().filter(|_| self.paths.transfer_queue);
        (self.compute_family().unwrap_or(0), transfer)
    }
}
