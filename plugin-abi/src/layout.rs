//! A fingerprint of the structs' layout, which the loader compares between host and plugin.
//!
//! `abi_stable`'s own checker rejects appended fields, and a C plugin can't offer its type
//! descriptions. So each side reduces them to one number, over the fields of version 1.0 alone.

use crate::*;
use abi_stable::{StableAbi, type_layout::TypeLayout};

/// Each struct of version 1.0, with the number of fields that it had. Never edit this.
const FROZEN: &[(&TypeLayout, usize)] = &[
    (MaarError::LAYOUT, 1),
    (MaarSetting::LAYOUT, 2),
    (MaarModuleDesc::LAYOUT, 6),
    (MaarDeviceDesc::LAYOUT, 4),
    (MaarDimension::LAYOUT, 3),
    (MaarRegion::LAYOUT, 6),
    (MaarProgramDesc::LAYOUT, 4),
    (MaarParameter::LAYOUT, 3),
    (MaarKernelDesc::LAYOUT, 5),
    (MaarBinding::LAYOUT, 2),
    (MaarLaunch::LAYOUT, 11),
    (MaarPlugin::LAYOUT, 32),
    (MaarNativeDevice::LAYOUT, 7),
    (MaarNativeBuffer::LAYOUT, 4),
    (MaarNativeExtension::LAYOUT, 6),
    (MaarCommandLogExtension::LAYOUT, 2),
    (MaarSpan::LAYOUT, 7),
    (MaarTimestampsExtension::LAYOUT, 4),
    (MaarSharedMemory::LAYOUT, 4),
    (MaarHandoverExtension::LAYOUT, 7),
];

/// The fingerprint of the structs as this crate was compiled: [`MAAR_ABI_LAYOUT`], unless a
/// field was moved, renamed or resized.
pub fn layout_fingerprint() -> u64 {
    // FNV-1a, because the value must never change and std's hashers may.
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    let mut feed = |bytes: &[u8]| {
        for &byte in bytes {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    };
    for &(layout, count) in FROZEN {
        for field in layout.get_fields().into_iter().flatten().take(count) {
            feed(field.name().as_bytes());
            feed(&(field.layout().size() as u64).to_le_bytes());
            feed(&(field.layout().alignment() as u64).to_le_bytes());
        }
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_version_1_0() {
        for &(layout, count) in FROZEN {
            let fields = layout.get_fields().unwrap().len();
            if MAAR_ABI_MINOR == 0 {
                assert_eq!(fields, count, "{}", layout.name());
            }
        }
        assert_eq!(layout_fingerprint(), MAAR_ABI_LAYOUT);
    }

    /// A field in the padding would leave `size` as it was, and be read from older callers.
    #[test]
    fn no_later_field_lies_in_the_padding_of_version_1_0() {
        for &(layout, count) in FROZEN {
            let (mut end, mut frozen_bytes) = (0_usize, 0);
            for (index, field) in layout.get_fields().into_iter().flatten().enumerate() {
                let start = end.next_multiple_of(field.layout().alignment());
                end = start + field.layout().size();
                if index < count {
                    frozen_bytes = end.next_multiple_of(layout.alignment());
                } else {
                    let unread = field.name().starts_with("reserved");
                    assert!(start >= frozen_bytes || unread, "{}", field.name());
                }
            }
            assert!(layout.size() >= frozen_bytes, "{}", layout.name());
        }
    }
}
