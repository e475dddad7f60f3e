//! Writing a response: bytes, with ranges of files between them.

use penstock::log::FileRange;
use tokio::sync::OwnedSemaphorePermit;

use super::{Code, Count, Dismissal, Since, Tags, Until};

/// The limit of a response, not counting its records. A small request can ask for the same large
/// answer many times.
const RESPONSE_SIZE_MAX: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Encoder {
    pub(crate) bytes: Vec<u8>,
    /// Each range is sent just before the byte of `bytes` whose index it has.
    pub(crate) ranges: Vec<(usize, FileRange)>,
    /// Counts the files that the ranges hold open, until the response has been sent.
    pub(crate) open_files: Vec<OwnedSemaphorePermit>,
    version: i16,
    pub(crate) is_flexible: bool,
}

pub(crate) trait Encode {
    /// Whether tagged fields follow it when it is an element of an array.
    const IS_STRUCTURE: bool = false;

    fn encode(self, to: &mut Encoder);
}

impl Encoder {
    pub(crate) fn response(correlation_id: i32, version: i16) -> Self {
        let mut this = Self { bytes: Vec::with_capacity(128), version, ..Self::default() };
        this.put((0i32, correlation_id));
        this
    }

    pub(crate) fn bytes_of(value: impl Encode) -> Vec<u8> {
        let mut this = Self::default();
        this.put(value);
        this.bytes
    }

    pub(crate) fn put(&mut self, value: impl Encode) -> &mut Self {
        value.encode(self);
        self
    }

    /// An array of structures, whose fields `put` writes.
    pub(crate) fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        let items = items.into_iter();
        self.put(Count(items.len()));
        for item in items {
            if self.bytes.len() > RESPONSE_SIZE_MAX {
                break;
            }
            put(self, item);
            self.put(Tags);
        }
        self
    }

    /// Each topic's name, and an entry for each of its partitions.
    pub(crate) fn by_topic<'a, T, E: Encode>(
        &mut self,
        topics: impl IntoIterator<Item = (&'a str, Vec<T>), IntoIter: ExactSizeIterator>,
        mut entry: impl FnMut(&'a str, T) -> E,
    ) -> &mut Self {
        self.array(topics, |to, (name, partitions)| {
            to.put(name).array(partitions, |to, partition| _ = to.put(entry(name, partition)));
        })
    }

    pub(crate) fn check_size(&self) -> Result<(), Dismissal> {
        if self.bytes.len() > RESPONSE_SIZE_MAX {
            return Err(Dismissal("the response would exceed 32 MiB"));
        }
        Ok(())
    }

    /// Ends a response, and fills in its size.
    pub(crate) fn finish(mut self) -> Result<Self, Dismissal> {
        self.put(Tags);
        self.check_size()?;
        let records: usize = self.ranges.iter().map(|(_, range)| range.size()).sum();
        let size = (self.bytes.len() - 4 + records) as i32;
        self.bytes[..4].copy_from_slice(&size.to_be_bytes());
        Ok(self)
    }

    /// Writes a length in the flexible form, in which 0 stands for null.
    fn compact_length(&mut self, len: usize) -> &mut Self {
        let mut rest = len + 1;
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
        self
    }

    fn elements<T: Encode>(&mut self, items: impl ExactSizeIterator<Item = T>) {
        self.put(Count(items.len()));
        for item in items {
            if self.bytes.len() > RESPONSE_SIZE_MAX {
                break;
            }
            self.put(item);
            if T::IS_STRUCTURE {
                self.put(Tags);
            }
        }
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Encode for $integer {
            fn encode(self, to: &mut Encoder) {
                to.bytes.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u128);

impl Encode for Tags {
    fn encode(self, to: &mut Encoder) {
        if to.is_flexible {
            to.bytes.push(0);
        }
    }
}

impl Encode for Count {
    fn encode(self, to: &mut Encoder) {
        match to.is_flexible {
            true => to.compact_length(self.0),
            false => to.put(self.0 as i32),
        };
    }
}

impl Encode for bool {
    fn encode(self, to: &mut Encoder) {
        to.put(i8::from(self));
    }
}

impl Encode for Code {
    fn encode(self, to: &mut Encoder) {
        to.put(self as i16);
    }
}

impl Encode for &str {
    fn encode(self, to: &mut Encoder) {
        match to.is_flexible {
            true => to.compact_length(self.len()),
            false => to.put(self.len() as i16),
        };
        to.bytes.extend_from_slice(self.as_bytes());
    }
}

impl Encode for Option<&str> {
    fn encode(self, to: &mut Encoder) {
        match self {
            Some(text) => to.put(text),
            None if to.is_flexible => to.put(0i8),
            None => to.put(-1i16),
        };
    }
}

impl<T: Encode> Encode for Option<Vec<T>> {
    fn encode(self, to: &mut Encoder) {
        match self {
            Some(items) => to.put(items),
            None if to.is_flexible => to.put(0i8),
            None => to.put(-1i32),
        };
    }
}

impl Encode for &[u8] {
    fn encode(self, to: &mut Encoder) {
        to.put(Count(self.len())).bytes.extend_from_slice(self);
    }
}

/// `None` is written as a length of 0, since librdkafka cannot read null here.
impl Encode for Option<FileRange> {
    fn encode(self, to: &mut Encoder) {
        to.put(Count(self.as_ref().map_or(0, FileRange::size)));
        to.ranges.extend(self.map(|range| (to.bytes.len(), range)));
    }
}

impl<T: Encode, const N: usize> Encode for [T; N] {
    fn encode(self, to: &mut Encoder) {
        to.elements(self.into_iter());
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(self, to: &mut Encoder) {
        to.elements(self.into_iter());
    }
}

impl<const VERSION: i16, T: Encode> Encode for Since<VERSION, T> {
    fn encode(self, to: &mut Encoder) {
        if to.version >= VERSION {
            to.put(self.0);
        }
    }
}

impl<const VERSION: i16, T: Encode> Encode for Until<VERSION, T> {
    fn encode(self, to: &mut Encoder) {
        if to.version <= VERSION {
            to.put(self.0);
        }
    }
}

macro_rules! tuples {
    ($(($($field:ident $index:tt),*))*) => {$(
        impl<$($field: Encode),*> Encode for ($($field,)*) {
            const IS_STRUCTURE: bool = true;

            fn encode(self, to: &mut Encoder) {
                $(to.put(self.$index);)*
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
