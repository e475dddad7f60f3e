//! Why a transport could not do something.

use core::fmt;

use crate::text::Detail;

/// Why a transport could not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{detail}")]
pub struct TransportError {
    detail: Detail,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Kind {
    Passing,
    Permanent,
    /// Bytes were lost or changed, on a line that still carries others.
    Damage,
}

impl TransportError {
    /// A failure that may pass, such as a refused connection. Dialling is retried.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { detail: Detail::new(message), kind: Kind::Passing }
    }

    /// A failure that retrying cannot mend, such as a malformed address.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self { detail: Detail::new(message), kind: Kind::Permanent }
    }

    /// What a node says of a URL that it has no transport for. `remedies` pairs schemes with advice.
    #[doc(hidden)]
    pub fn unknown_scheme(scheme: &str, remedies: &[[&str; 2]]) -> Self {
        match remedies.iter().find(|[missing, _]| *missing == scheme) {
            Some([_, remedy]) => Self::permanent(remedy),
            None => Self::permanent(format_args!("this node has no transport for {scheme}://")),
        }
    }

    /// Whether retrying is pointless.
    pub fn is_permanent(&self) -> bool {
        self.kind == Kind::Permanent
    }

    pub(crate) fn damage() -> Self {
        Self { detail: Detail::new("a frame was damaged on the line"), kind: Kind::Damage }
    }

    pub(crate) fn is_damage(&self) -> bool {
        self.kind == Kind::Damage
    }

    pub(crate) fn detail(&self) -> Detail {
        self.detail
    }
}
