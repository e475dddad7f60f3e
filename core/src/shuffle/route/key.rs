//! Keys, and the hashes that Flink and Kafka compute from them.

/// Something that records can be routed by.
///
/// Strings and integers of 32 or 64 bits land where Flink and Kafka would put the same Java value.
/// Unsigned ones count as the signed with the same bits. For any other type, hash it yourself and
/// pass a [`KeyHash`].
pub trait Key {
    /// What Java's `hashCode` gives. Key groups are chosen by it.
    fn hash_code(&self) -> i32;

    /// Calls `read` with what Kafka's serializer gives. Kafka's and custom routes see these bytes.
    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R;
}

/// A key that has already been hashed, by any function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct KeyHash(pub u32);

macro_rules! keys {
    ($($type:ty: |$key:ident| $hash_code:expr, $bytes:expr;)*) => {$(
        impl Key for $type {
            #[inline]
            fn hash_code(&self) -> i32 {
                let $key = self;
                $hash_code
            }

            #[inline]
            fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
                let $key = self;
                read($bytes)
            }
        }
    )*};
}

keys! {
    i32: |key| *key, &key.to_be_bytes();
    u32: |key| key.cast_signed(), &key.to_be_bytes();
    i64: |key| key.cast_unsigned().hash_code(), &key.to_be_bytes();
    u64: |key| (key ^ (key >> 32)) as i32, &key.to_be_bytes();
    KeyHash: |key| key.0.cast_signed(), &key.0.to_be_bytes();
    str: |key| polynomial(0, key.encode_utf16().map(i32::from)), key.as_bytes();
    [u8]: |key| polynomial(1, key.iter().map(|byte| byte.cast_signed().into())), key;
}

#[cfg(feature = "std")]
keys! {
    std::string::String: |key| key.as_str().hash_code(), key.as_bytes();
    std::vec::Vec<u8>: |key| key.as_slice().hash_code(), key;
}

impl<const N: usize> Key for [u8; N] {
    fn hash_code(&self) -> i32 {
        self.as_slice().hash_code()
    }

    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        read(self)
    }
}

impl<K: Key + ?Sized> Key for &K {
    #[inline]
    fn hash_code(&self) -> i32 {
        K::hash_code(self)
    }

    #[inline]
    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        K::with_bytes(self, read)
    }
}

#[inline]
fn polynomial(start: i32, units: impl Iterator<Item = i32>) -> i32 {
    units.fold(start, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit))
}

/// The magnitude of the four-byte Murmur3 of `hash_code`, with `i32::MIN` counted as 0.
#[cfg_attr(feature = "std", inline(always))]
#[cfg_attr(not(feature = "std"), inline)]
pub(super) fn spread(hash_code: i32) -> u32 {
    let word = hash_code.cast_unsigned().wrapping_mul(0xcc9e_2d51).rotate_left(15);
    let mut hash = word.wrapping_mul(0x1b87_3593).rotate_left(13);
    hash = hash.wrapping_mul(5).wrapping_add(0xe654_6b64) ^ 4;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    (hash ^ (hash >> 16)).cast_signed().unsigned_abs() & 0x7fff_ffff
}

/// MurmurHash2 with Kafka's seed, less its top bit.
pub(super) fn murmur2(bytes: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash ^= tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = hash.wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}
