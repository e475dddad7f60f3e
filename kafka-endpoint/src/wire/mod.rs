//! The types of Kafka's protocol, in the versions that have no tagged fields.

mod code;
mod decode;
mod encode;

pub(crate) use code::{Code, Refusal};
pub(crate) use decode::{Decode, Decoder};
pub(crate) use encode::{Encode, Encoder};

/// Why a connection is closed with no answer, as a broker does where the protocol has no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Dismissal(pub(crate) &'static str);

/// A field that messages have from some version on.
pub(crate) struct Since<const VERSION: i16, T>(pub(crate) T);

pub(crate) fn since<const VERSION: i16>(value: impl Encode) -> impl Encode {
    Since::<VERSION, _>(value)
}

/// Entries for some partitions of some topics, as most requests have them.
pub(crate) type ByTopic<'a, T> = Vec<(&'a str, Vec<T>)>;
