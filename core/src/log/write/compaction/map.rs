//! A map from keys to offsets, in memory of a fixed size.

use siphasher::sip128::SipHasher13;
use zerocopy::native_endian::{U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A key is known only by its digest, so two keys with one digest would cost a record. With 128 bits
/// and a seed, that neither happens by chance nor can be arranged.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Slot {
    digest: U128,
    /// One more than the offset, and 0 in a free slot.
    next_offset: U64,
}

pub(super) struct OffsetMap<'m> {
    memory: &'m mut [Slot],
    /// How many slots at the start of the memory are in use.
    slots: usize,
    /// How many more keys may be added.
    room: usize,
    hasher: SipHasher13,
}

/// Views as much of `memory` as possible as entries of a table.
pub(super) fn entries_in<T: FromBytes + IntoBytes + KnownLayout + Unaligned>(
    memory: &mut [u8],
) -> &mut [T] {
    <[T]>::mut_from_prefix(memory).map_or(&mut [], |(entries, _)| entries)
}

impl<'m> OffsetMap<'m> {
    /// The map must be [cleared](Self::clear) before it is used.
    pub(super) fn new(memory: &'m mut [u8], seeds: [u64; 2]) -> Self {
        let hasher = SipHasher13::new_with_keys(seeds[0], seeds[1]);
        Self { memory: entries_in(memory), slots: 0, room: 0, hasher }
    }

    /// Empties the map. It touches no more of its memory than `keys_max` keys need.
    pub(super) fn clear(&mut self, keys_max: u64) {
        let wanted = keys_max.saturating_mul(2).saturating_add(2);
        self.slots = wanted.min(self.memory.len() as u64) as usize;
        self.memory[..self.slots].zero();
        // A search ends at a free slot, and gets slow when those are few.
        self.room = self.slots - self.slots.div_ceil(5);
    }

    /// Returns false if the key is new and the map is full.
    #[inline]
    pub(super) fn insert(&mut self, key: &[u8], offset: u64) -> bool {
        let digest = self.hasher.hash(key).as_u128();
        let slot = &mut self.memory[self.find(digest)];
        if slot.next_offset == 0 {
            if self.room == 0 {
                return false;
            }
            self.room -= 1;
            slot.digest.set(digest);
        }
        slot.next_offset.set(offset + 1);
        true
    }

    #[inline]
    pub(super) fn get(&self, key: &[u8]) -> Option<u64> {
        let digest = self.hasher.hash(key).as_u128();
        self.memory[self.find(digest)].next_offset.get().checked_sub(1)
    }

    /// The slot that has the digest, or else the free one in which it belongs.
    #[inline]
    fn find(&self, digest: u128) -> usize {
        let mut at = (((digest >> 64) * self.slots as u128) >> 64) as usize;
        while self.memory[at].next_offset != 0 && self.memory[at].digest != digest {
            at = if at + 1 == self.slots { 0 } else { at + 1 };
        }
        at
    }
}
