//! What a TVM target says of the device.

use serde_json::{Map, Value as Json};

use super::ir::Type;
use crate::Result;

/// `VK_SUBGROUP_FEATURE_SHUFFLE_BIT`.
const SHUFFLE: u64 = 0x10;

/// The target's attributes. A type that they don't mention is used, and the device is asked for it
/// when the kernel loads. What only makes a kernel faster is used if they promise it.
pub struct Target(pub Map<String, Json>);

impl Target {
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.0.get(name).and_then(|value| value.as_bool().or(value.as_u64().map(|n| n != 0)))
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.as_u64()
    }

    pub(super) fn require(&self, flag: &str, what: impl std::fmt::Display) -> Result<()> {
        ensure!(
            self.flag(flag) != Some(false),
            Unsupported: "needs {what}, and the target has {flag}=False"
        );
        Ok(())
    }

    /// With every optional type that it leaves open denied, if there is any.
    pub(super) fn plain(&self) -> Option<Self> {
        let mut plain = self.0.clone();
        for ty in ["int64", "int16", "int8", "16bit_buffer", "8bit_buffer", "float16", "float64"] {
            plain.entry(format!("supports_{ty}")).or_insert(false.into());
        }
        (plain != self.0).then_some(Self(plain))
    }

    /// Whether a buffer's elements of that type must be reached through the words that hold them.
    pub(super) fn needs_words(&self, ty: Type) -> bool {
        let (denies, bits) = (|name: String| self.flag(&name) == Some(false), ty.bits);
        // The plugin asks for a narrow integer's arithmetic along with its storage.
        bits < 32
            && (denies(format!("supports_{bits}bit_buffer"))
                || !ty.is_float() && denies(format!("supports_int{bits}")))
    }

    pub(super) fn shuffles(&self) -> bool {
        self.number("supported_subgroup_operations").is_some_and(|bits| bits & SHUFFLE != 0)
    }

    /// The largest product of matrices that the device has and that tiles one of this shape.
    ///
    /// `mattr` lists the device's, as its property `cooperative_matrices` does. With no list the
    /// shape is taken as it is.
    pub(super) fn tile(&self, shape: [u32; 3], factors: Type, sum: Type) -> Result<[u32; 3]> {
        self.require("supports_cooperative_matrix", "cooperative matrices")?;
        let listed = self.0.get("mattr").and_then(Json::as_array).into_iter().flatten();
        let listed: Vec<_> = listed.filter_map(Json::as_str).filter(|s| s.contains(':')).collect();
        let types = format!(":{factors}:{sum}");
        let sizes = |item: &&str| -> Option<[u32; 3]> {
            let sizes = item.strip_suffix(&types)?.split('x').map(|size| size.parse().ok());
            sizes.collect::<Option<Vec<u32>>>()?.try_into().ok()
        };
        let divides = |tile: &[u32; 3]| (0..3).all(|axis| shape[axis].is_multiple_of(tile[axis]));
        let tiles = listed.iter().filter_map(sizes).filter(divides);
        match tiles.max_by_key(|tile| tile.iter().product::<u32>()) {
            Some(tile) => Ok(tile),
            None if listed.is_empty() => Ok(shape),
            None => {
                let ([m, n, k], listed) = (shape, listed.join(", "));
                bail!(Unsupported: "needs cooperative matrices of {m}x{n}x{k}{types}, and the \
                    target has only {listed}")
            }
        }
    }
}
