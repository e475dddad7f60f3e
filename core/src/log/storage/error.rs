//! The failure of a storage.

use core::fmt;

use crate::text::Detail;

/// Why a storage could not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{detail}{}", if *full { "; free some space and try again" } else { "" })]
pub struct StorageError {
    detail: Detail,
    full: bool,
}

impl StorageError {
    /// Any failure but a lack of space.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { detail: Detail::new(message), full: false }
    }

    /// A lack of space.
    pub fn full(message: impl fmt::Display) -> Self {
        Self { detail: Detail::new(message), full: true }
    }

    /// Whether it was a lack of space.
    pub fn is_full(&self) -> bool {
        self.full
    }
}
