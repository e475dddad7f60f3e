//! The types of Kafka's protocol.
//!
//! From some version on, each request is *flexible*: its lengths are varints, and each structure
//! ends in tagged fields. A handler serves both forms with one body, because a [`Decoder`] and an
//! [`Encoder`] know which form they are in:
//!
//! - A tuple that is an element of an array is a structure, and its tagged fields are handled with
//!   it. A structure of one field is `(T,)`. Any other tuple is only a sequence of fields.
//! - [`Encoder::array`] ends each element as a structure, and [`Encoder::finish`] the response.
//! - A loop that cannot use these, because it awaits, writes a [`Count`] and then [`Tags`] itself.
//! - A named structure that is an element of an array sets [`Decode::IS_STRUCTURE`].
//!
//! A UUID is a `u128`.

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

/// A field that messages have up to and including some version.
pub(crate) struct Until<const VERSION: i16, T>(pub(crate) T);

pub(crate) fn until<const VERSION: i16>(value: impl Encode) -> impl Encode {
    Until::<VERSION, _>(value)
}

/// The tagged fields that end a structure in a flexible version. They are all optional, so those
/// of a request are skipped, and a response has none.
pub(crate) struct Tags;

/// The length of an array whose elements follow.
pub(crate) struct Count(pub(crate) usize);

/// Entries for some partitions of some topics, as most requests have them.
pub(crate) type ByTopic<'a, T> = Vec<(&'a str, Vec<T>)>;
