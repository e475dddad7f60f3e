//! Reading a request. Strings and bytes are borrowed, and no length is believed before it is checked.

use super::{Dismissal, Since};

/// In all arrays of a request together.
const ELEMENTS_MAX: usize = 250_000;

const CUT: Dismissal = Dismissal("the request is malformed");

pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
    pub(crate) version: i16,
    elements: usize,
}

pub(crate) trait Decode<'a>: Sized {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal>;
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, version: 0, elements: 0 }
    }

    pub(crate) fn get<T: Decode<'a>>(&mut self) -> Result<T, Dismissal> {
        T::decode(self)
    }

    /// How many array elements have been read.
    pub(crate) fn elements(&self) -> usize {
        self.elements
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

integers!(i8, i16, i32, i64);

impl Decode<'_> for bool {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
        Ok(from.get::<i8>()? != 0)
    }
}

impl<'a> Decode<'a> for Option<&'a [u8]> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let len = from.get()?;
        from.take(len)
    }
}

impl<'a> Decode<'a> for Option<&'a str> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let len: i16 = from.get()?;
        from.take(len.into())?.map(str::from_utf8).transpose().or(Err(CUT))
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<Vec<T>> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let Ok(count) = usize::try_from(from.get::<i32>()?) else { return Ok(None) };
        from.elements += count;
        if from.elements > ELEMENTS_MAX {
            return Err(Dismissal("the request has more than 250,000 entries"));
        }
        (0..count).map(|_| from.get()).collect::<Result<_, _>>().map(Some)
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

macro_rules! tuples {
    ($(($($field:ident),*))*) => {$(
        impl<'a, $($field: Decode<'a>),*> Decode<'a> for ($($field,)*) {
            fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
                Ok(($(from.get::<$field>()?,)*))
            }
        }
    )*};
}

tuples!((A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));
