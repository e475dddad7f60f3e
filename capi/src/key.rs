//! What decides the subpartition of one record.

use std::ffi::c_void;

use penstock::{EmitError, Key, KeyHash, Writer};

use crate::boundary::{bytes, optional};
use crate::error::{Failure, Result};

/// There is no key, and the route alone decides.
pub const PENSTOCK_KEY_NONE: i32 = 0;
/// An int32_t, which goes where Flink and Kafka put a Java Integer.
pub const PENSTOCK_KEY_I32: i32 = 1;
/// An int64_t, which goes where they put a Long.
pub const PENSTOCK_KEY_I64: i32 = 2;
/// UTF-8 text, which goes where they put a String.
pub const PENSTOCK_KEY_STRING: i32 = 3;
/// Any bytes, which go where they put a byte array.
pub const PENSTOCK_KEY_BYTES: i32 = 4;
/// A uint32_t that is the key's hash, by any function.
pub const PENSTOCK_KEY_HASH: i32 = 5;
/// A uint32_t that is the subpartition itself, whatever the route.
pub const PENSTOCK_KEY_SUBPARTITION: i32 = 6;

/// What routes one record. It is not written. Fields that its kind does not use are ignored, and it
/// grows by new kinds.
#[repr(C)]
#[derive(Default)]
pub struct penstock_key {
    /// One of PENSTOCK_KEY_*.
    pub kind: i32,
    /// The value of a key that is a number. It must be within the range of its kind.
    pub number: i64,
    /// The value of a key that is a string or bytes. It needs no zero at its end.
    pub data: *const c_void,
    /// The length of `data`.
    pub len: usize,
}

impl penstock_key {
    #[inline(always)]
    pub(crate) unsafe fn target<'a>(&self) -> Result<Target<'a>> {
        Ok(match self.kind {
            PENSTOCK_KEY_NONE => Target::Route,
            PENSTOCK_KEY_I32 => Target::Key(AnyKey::I32(self.narrow()?)),
            PENSTOCK_KEY_I64 => Target::Key(AnyKey::I64(self.number)),
            PENSTOCK_KEY_STRING => Target::Key(AnyKey::string(bytes(self.data, self.len, "key")?)?),
            PENSTOCK_KEY_BYTES => Target::Key(AnyKey::Bytes(bytes(self.data, self.len, "key")?)),
            PENSTOCK_KEY_HASH => Target::Key(AnyKey::Hash(self.narrow()?)),
            PENSTOCK_KEY_SUBPARTITION => Target::Subpartition(self.narrow()?),
            other => return Err(Failure::unknown("PENSTOCK_KEY_", other)),
        })
    }

    #[inline(always)]
    pub(crate) fn as_i64(&self) -> Option<i64> {
        (self.kind == PENSTOCK_KEY_I64).then_some(self.number)
    }

    /// For the calls that have no use for a subpartition, or for no key.
    pub(crate) unsafe fn key<'a>(&self) -> Result<AnyKey<'a>> {
        match self.target()? {
            Target::Key(key) => Ok(key),
            _ => Err(Failure::invalid(
                "this needs a key that is a number, a string, bytes or a hash",
            )),
        }
    }

    #[inline(always)]
    fn narrow<T: TryFrom<i64>>(&self) -> Result<T> {
        let refuse = |_| Failure::invalid("the key's number is beyond the range of its kind");
        self.number.try_into().map_err(refuse)
    }
}

/// As [`Target::select`]. Only the commonest cases are inlined, to keep the caller's frame small.
#[inline(always)]
pub(crate) unsafe fn select(
    key: *const penstock_key,
    writer: &mut Writer,
    record: &[u8],
) -> Result<usize> {
    match optional(key, "key")? {
        None => Ok(writer.select(record)?),
        Some(key) if key.kind == PENSTOCK_KEY_I64 => Ok(writer.select_keyed(key.number)),
        Some(key) => select_by_any(key, writer, record),
    }
}

#[inline(never)]
unsafe fn select_by_any(key: &penstock_key, writer: &mut Writer, record: &[u8]) -> Result<usize> {
    key.target()?.select(writer, record)
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum AnyKey<'a> {
    I32(i32),
    I64(i64),
    String(&'a str),
    Bytes(&'a [u8]),
    Hash(u32),
}

impl<'a> AnyKey<'a> {
    pub(crate) fn string(bytes: &'a [u8]) -> Result<Self> {
        let refuse = |_| Failure::invalid("a key is not UTF-8; give such keys as bytes");
        str::from_utf8(bytes).map(Self::String).map_err(refuse)
    }
}

impl Key for AnyKey<'_> {
    #[inline(always)]
    fn hash_code(&self) -> i32 {
        match *self {
            Self::I32(key) => key.hash_code(),
            Self::I64(key) => key.hash_code(),
            Self::String(key) => key.hash_code(),
            Self::Bytes(key) => key.hash_code(),
            Self::Hash(hash) => KeyHash(hash).hash_code(),
        }
    }

    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        match *self {
            Self::I32(key) => key.with_bytes(read),
            Self::I64(key) => key.with_bytes(read),
            Self::String(key) => key.with_bytes(read),
            Self::Bytes(key) => key.with_bytes(read),
            Self::Hash(hash) => KeyHash(hash).with_bytes(read),
        }
    }
}

/// How a record finds its subpartition.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Target<'a> {
    Route,
    Key(AnyKey<'a>),
    Subpartition(u32),
}

impl Target<'_> {
    #[inline(always)]
    pub(crate) unsafe fn of(key: *const penstock_key) -> Result<Self> {
        match optional(key, "key")? {
            Some(key) => key.target(),
            None => Ok(Self::Route),
        }
    }

    /// Moves the route on.
    #[inline(always)]
    pub(crate) fn select(self, writer: &mut Writer, record: &[u8]) -> Result<usize> {
        Ok(match self {
            Self::Route => writer.select(record)?,
            Self::Key(key) => writer.select_keyed(key),
            Self::Subpartition(subpartition) => subpartition as usize,
        })
    }

    /// Moves the route on only if the record is written.
    #[inline(always)]
    pub(crate) fn try_emit(
        self,
        writer: &mut Writer,
        record: &[u8],
    ) -> std::result::Result<(), EmitError> {
        match self {
            Self::Route => writer.try_emit(record),
            Self::Key(key) => writer.try_emit_keyed(key, record),
            Self::Subpartition(subpartition) => writer.try_emit_to(subpartition as usize, record),
        }
    }
}
