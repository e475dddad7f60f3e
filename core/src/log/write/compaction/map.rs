//! A map from keys to offsets, in memory of a fixed size.

use core::ops::Range;

use siphasher::sip128::SipHasher13;
use zerocopy::native_endian::{U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::batch::{BatchError, Record, Records};
use crate::memory::prefetch_for_writing;

/// A chip has neither a cache nor the stack for more.
const READ_AHEAD: usize = if cfg!(feature = "std") { 16 } else { 1 };

/// A key is known only by this, so two keys with one digest would cost a record. With 128 bits and a
/// seed, that neither happens by chance nor can be arranged.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digest(u128);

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

    /// Also starts to fetch the key's slot from memory.
    #[inline]
    pub(super) fn digest(&self, key: &[u8]) -> Digest {
        let digest = Digest(self.hasher.hash(key).as_u128());
        prefetch_for_writing(self.memory[self.home_of(digest)].as_bytes(), 0);
        digest
    }

    /// Returns false if the key is new and the map is full.
    #[inline]
    pub(super) fn insert(&mut self, digest: Digest, offset: u64) -> bool {
        let slot = &mut self.memory[self.find(digest)];
        if slot.next_offset == 0 {
            if self.room == 0 {
                return false;
            }
            self.room -= 1;
            slot.digest.set(digest.0);
        }
        slot.next_offset.set(offset + 1);
        true
    }

    /// Adds the keys of those records that are among `offsets`. Returns the offset of the first for which
    /// there is no room.
    pub(super) fn insert_all(
        &mut self,
        mut records: Records<'_>,
        offsets: Range<u64>,
    ) -> Result<Option<u64>, BatchError> {
        loop {
            let read = self.read_ahead(&mut records)?;
            if read.is_empty() {
                return Ok(None);
            }
            for &(Record { offset, .. }, digest) in &read {
                if let Some(digest) = digest.filter(|_| offsets.contains(&offset))
                    && !self.insert(digest, offset)
                {
                    return Ok(Some(offset));
                }
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, digest: Digest) -> Option<u64> {
        self.memory[self.find(digest)].next_offset.get().checked_sub(1)
    }

    /// Reads the next few records, and digests their keys. Nearly every slot of a large map is a cache
    /// miss, and this way the processor waits for several at once.
    #[inline]
    pub(super) fn read_ahead<'r>(
        &self,
        records: &mut Records<'r>,
    ) -> Result<heapless::Vec<(Record<'r>, Option<Digest>), READ_AHEAD>, BatchError> {
        let mut read = heapless::Vec::new();
        for record in records.take(READ_AHEAD) {
            let record = record?;
            read.extend([(record, record.key.map(|key| self.digest(key)))]);
        }
        Ok(read)
    }

    #[inline]
    fn home_of(&self, digest: Digest) -> usize {
        (((digest.0 >> 64) * self.slots as u128) >> 64) as usize
    }

    /// The slot that has the digest, or else the free one in which it belongs.
    #[inline]
    fn find(&self, digest: Digest) -> usize {
        let mut at = self.home_of(digest);
        while self.memory[at].next_offset != 0 && self.memory[at].digest != digest.0 {
            at = if at + 1 == self.slots { 0 } else { at + 1 };
        }
        at
    }
}
