//! The bytes that the host keeps of an engine, on disk and in bundles.

use tenon_plugin_api::{Result, error};

use crate::profile::Profile;

/// An engine, and what it was built from.
pub struct Saved<'a> {
    /// The hash of its layers, weights and profile.
    pub digest: &'a [u8],
    pub profile: Profile,
    /// TensorRT-RTX's runtime cache.
    pub kernels: &'a [u8],
    pub plan: &'a [u8],
}

impl<'a> Saved<'a> {
    /// Each part follows its length.
    pub fn to_bytes(&self) -> Vec<u8> {
        let [low, high] =
            [&self.profile.low, &self.profile.high].map(|it| bytemuck::cast_slice(it));
        let mut bytes = Vec::new();
        for part in [self.digest, low, high, self.kernels, self.plan] {
            bytes.extend((part.len() as u64).to_le_bytes());
            bytes.extend_from_slice(part);
        }
        bytes
    }

    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let mut next = || {
            let length = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
            bytes.split_off(..length.try_into().ok()?)
        };
        let mut part = || next().ok_or_else(|| error!("the saved engine is cut short"));
        let numbers =
            |part: &[u8]| part.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
        let (digest, low, high) = (part()?, numbers(part()?), numbers(part()?));
        Ok(Self { digest, profile: Profile { low, high }, kernels: part()?, plan: part()? })
    }
}
