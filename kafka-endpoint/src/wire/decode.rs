//! Reading a request. Strings and bytes are borrowed, and no length is believed before it is checked.

use super::{Dismissal, Since, Tags, Until};

/// In all arrays of a request together.
const ELEMENTS_MAX: usize = 250_000;

const CUT: Dismissal = Dismissal("the request is malformed");

pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
    pub(crate) version: i16,
    pub(crate) is_flexible: bool,
    elements: usize,
}

pub(crate) trait Decode<'a>: Sized {
    /// Whether tagged fields follow it when it is an element of an array.
    const IS_STRUCTURE: bool = false;

    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal>;
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, version: 0, is_flexible: false, elements: 0 }
    }

    pub(crate) fn get<T: Decode<'a>>(&mut self) -> Result<T, Dismissal> {
        T::decode(self)
    }

    /// How many array elements have been read.
    pub(crate) fn elements(&self) -> usize {
        self.elements
    }

    fn varint(&mut self) -> Result<i32, Dismissal> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = *self.rest.split_off_first().ok_or(CUT)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().or(Err(CUT));
            }
        }
        Err(CUT)
    }

    /// Reads a length that is a `Fixed` in the versions that are not flexible. Null is negative.
    fn length<Fixed: Decode<'a> + Into<i32>>(&mut self) -> Result<i32, Dismissal> {
        if self.is_flexible { Ok(self.varint()? - 1) } else { Ok(self.get::<Fixed>()?.into()) }
    }

    fn element<T: Decode<'a>>(&mut self) -> Result<T, Dismissal> {
        let element = self.get()?;
        if T::IS_STRUCTURE {
            self.get::<Tags>()?;
        }
        Ok(element)
    }

    /// A negative length is null.
    fn take(&mut self, len: i32) -> Result<Option<&'a [u8]>, Dismissal> {
        usize::try_from(len).ok().map(|len| self.rest.split_off(..len).ok_or(CUT)).transpose()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Decode<'_> for $integer {
            fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
                let (bytes, rest) = from.rest.split_first_chunk().ok_or(CUT)?;
                from.rest = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u128);

impl Decode<'_> for Tags {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
        if from.is_flexible {
            for _ in 0..from.varint()? {
                let _tag = from.varint()?;
                let len = from.varint()?;
                from.take(len)?;
            }
        }
        Ok(Self)
    }
}

impl Decode<'_> for bool {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
        Ok(from.get::<i8>()? != 0)
    }
}

impl<'a> Decode<'a> for Option<&'a [u8]> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let len = from.length::<i32>()?;
        from.take(len)
    }
}

impl<'a> Decode<'a> for Option<&'a str> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        // A flexible version could express a longer string, but Kafka allows none.
        let len = i16::try_from(from.length::<i16>()?).or(Err(CUT))?;
        from.take(len.into())?.map(str::from_utf8).transpose().or(Err(CUT))
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<Vec<T>> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let Ok(count) = usize::try_from(from.length::<i32>()?) else { return Ok(None) };
        from.elements += count;
        if from.elements > ELEMENTS_MAX {
            return Err(Dismissal("the request has more than 250,000 entries"));
        }
        (0..count).map(|_| from.element()).collect::<Result<_, _>>().map(Some)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        from.get::<Option<_>>()?.ok_or(CUT)
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        from.get::<Option<_>>()?.ok_or(CUT)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        from.get::<Option<_>>()?.ok_or(CUT)
    }
}

/// Older versions read as the type's default.
impl<'a, const VERSION: i16, T: Decode<'a> + Default> Decode<'a> for Since<VERSION, T> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        Ok(Self(if from.version >= VERSION { from.get()? } else { T::default() }))
    }
}

/// Newer versions read as the type's default.
impl<'a, const VERSION: i16, T: Decode<'a> + Default> Decode<'a> for Until<VERSION, T> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        Ok(Self(if from.version <= VERSION { from.get()? } else { T::default() }))
    }
}

macro_rules! tuples {
    ($(($($field:ident),*))*) => {$(
        impl<'a, $($field: Decode<'a>),*> Decode<'a> for ($($field,)*) {
            const IS_STRUCTURE: bool = true;

            fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
                Ok(($(from.get::<$field>()?,)*))
            }
        }
    )*};
}

tuples!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));
