//! Telling whether a caller has passed the same bytes as before, without keeping them.

use std::hash::{DefaultHasher, Hash, Hasher};

/// How many bytes are sampled at each end, and how many in between.
const SAMPLED: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// For a call that is repeated for each piece of `bytes`, where reading all of them each time
    /// would take quadratic time. It can miss a small change.
    pub(crate) fn of_sample(context: impl Hash, bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(SAMPLED)];
        let tail = &bytes[bytes.len() - head.len()..];
        let mut hasher = DefaultHasher::new();
        (context, bytes.len(), head, tail).hash(&mut hasher);
        for byte in bytes.iter().step_by(bytes.len() / SAMPLED + 1) {
            byte.hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}
