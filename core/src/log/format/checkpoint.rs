//! The file that says how far a log is known to be synced. `docs/log.md` gives its layout.
//!
//! It is overwritten in place, in two slots by turns, so that a full disk can still be cleaned up.
//! A third slot is written after each sync and never synced itself: whenever it survives, it is true.

use core::iter;

use zerocopy::little_endian::U64;
use zerocopy::{FromZeros, IntoBytes};

use super::epochs::{Cut, Epochs};
use super::segment::{Indexed, Segment};
use crate::batch::crc32c;
use crate::linking;
use crate::log::error::{Damage, Fault, LogError};
use crate::log::storage::{File, FileKind, FileName, Foreign, Storage, StorageError};

const VERSION: u64 = 1;
const SLOT_BYTES: u64 = 512;
const MARK_SLOT: u64 = 2;

/// The last word is the CRC of the others.
type Slot = [U64; SLOT_BYTES as usize / 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::log) struct Checkpoint {
    /// How many times the checkpoint has been saved.
    sequence: u64,
    pub(in crate::log) epochs: Epochs,
    pub(in crate::log) start_offset: u64,
    /// From this offset on, only Penstock has written, so a gap is damage and not compaction.
    pub(in crate::log) gapless_from: u64,
    /// Whether a writer has the log, or crashed with it.
    pub(in crate::log) open: bool,
    /// One segment as it was when it was synced with its indexes. All earlier segments are synced
    /// too.
    pub(in crate::log) synced: Segment,
    /// How many bytes of that segment's batches are synced, which may be more than `synced` says.
    synced_size: u64,
    /// The offset after the synced batches. It may be too low in a checkpoint of version 0.1, which
    /// did not note it.
    pub(in crate::log) synced_offset: u64,
    /// The greatest that `synced_offset` has been, before any truncation or loss.
    pub(in crate::log) furthest_offset: u64,
    /// Compaction has left one record of each key below this offset. Version 0.1 writes 0.
    pub(in crate::log) compacted_offset: u64,
    /// Whether the log is known to have no transactional batch. Version 0.1 writes false.
    pub(in crate::log) has_no_transactions: bool,
    /// A broker had finished writing the records below this offset. It is not saved.
    pub(in crate::log) foreign_end: u64,
}

impl Checkpoint {
    /// Reads what is known of the log, which is little if it has no checkpoint file.
    #[inline(never)]
    pub(in crate::log) fn load(storage: &dyn Storage) -> Result<Self, LogError> {
        // The segments are looked at first. A writer saves a new first offset before it removes
        // any, so in this order its retention cannot pass for a loss.
        let first = storage.segment_at_or_after(0).unwrap_or(0);
        let last = storage.segment_at_or_before(u64::MAX).unwrap_or(0);
        let mut checkpoint = Self {
            sequence: 0,
            epochs: Epochs::default(),
            start_offset: 0,
            gapless_from: u64::MAX,
            open: false,
            synced: Segment::empty(last),
            synced_size: 0,
            synced_offset: last,
            furthest_offset: 0,
            compacted_offset: 0,
            has_no_transactions: false,
            foreign_end: 0,
        };
        if linking::LOG_METADATA.is_set() {
            if let Some(file) = storage.open(FileName::CHECKPOINT)? {
                checkpoint.read(&file)?;
            }
            checkpoint.allow_for_broker(storage.foreign(), first, last);
        }
        if checkpoint.gapless_from == u64::MAX {
            checkpoint.start_offset = checkpoint.start_offset.max(first);
        }
        Ok(checkpoint)
    }

    /// Takes in what a broker may have done to a log whose segments run from `first` to `last`.
    fn allow_for_broker(&mut self, foreign: Foreign, first: u64, last: u64) {
        // A broker that has had the log since may have rewritten any of it.
        if foreign.end_offset > self.gapless_from || (!self.open && self.synced.base < last) {
            self.gapless_from = u64::MAX;
            self.open = false;
            self.synced = Segment::empty(last);
            self.synced_size = 0;
            self.synced_offset = last;
            self.furthest_offset = 0;
            self.compacted_offset = 0;
            self.has_no_transactions = false;
        }
        // A start among records that no broker has seen is of an earlier log with this name.
        if foreign.start_offset <= self.gapless_from {
            self.start_offset = self.start_offset.max(foreign.start_offset);
        }
        // A broker's retention removes segments and tells nobody.
        if foreign.end_offset > 0 && first <= self.gapless_from {
            self.start_offset = self.start_offset.max(first);
        }
        self.foreign_end = foreign.end_offset;
    }

    /// The last synced segment, if it has vanished from the end of the log.
    pub(in crate::log) fn lost_segment(
        &self,
        storage: &dyn Storage,
    ) -> Result<Option<Damage>, StorageError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(None);
        }
        let offset = match storage.segment_at_or_before(u64::MAX) {
            Some(last) if last < self.synced.base => self.synced.base,
            None if self.sequence > 0 => self.start_offset,
            _ => return Ok(None),
        };
        // Another process may have made the segment since the storage listed its files.
        let file = FileKind::Log.of(self.synced.base);
        if storage.open(file)?.is_some() {
            return Ok(None);
        }
        Ok(Some(Damage::new(file, 0, offset, Fault::Missing).until(self.synced_offset)))
    }

    /// How many bytes of a segment are known to have been synced. It is `None` if the segment is
    /// wholly synced.
    pub(in crate::log) fn synced_size(&self, segment: u64) -> Option<u64> {
        (segment >= self.synced.base).then_some(if segment == self.synced.base {
            self.synced_size
        } else {
            0
        })
    }

    /// How much of a file of a segment from `synced` on is known to have been synced.
    pub(in crate::log) fn synced_size_of(&self, name: FileName) -> u64 {
        if name.segment != self.synced.base {
            return 0;
        }
        let index = self.synced.index_sizes().into_iter().find(|(kind, _)| *kind == name.kind);
        index.map_or(self.synced_size, |(_, size)| size)
    }

    pub(in crate::log) fn save(&mut self, storage: &dyn Storage) -> Result<(), StorageError> {
        if linking::LOG_METADATA.is_set() {
            self.make_slots(storage)?;
        }
        self.sequence += 1;
        self.furthest_offset = self.furthest_offset.max(self.synced_offset);
        self.synced_size = self.synced.size;
        self.synced_offset = self.synced.next_offset;
        if linking::LOG_METADATA.is_set() { self.write(storage) } else { Ok(()) }
    }

    /// As [`save`](Self::save), but what has been marked as synced stays so.
    pub(in crate::log) fn save_and_mark(
        &mut self,
        storage: &dyn Storage,
    ) -> Result<(), StorageError> {
        let Self { synced_size, synced_offset, .. } = *self;
        self.save(storage)?;
        self.mark(storage, synced_size, synced_offset)
    }

    /// A file that is new or was cut short gets its missing slots, so that no write leaves a hole.
    #[inline(never)]
    fn make_slots(&self, storage: &dyn Storage) -> Result<(), StorageError> {
        let size = match storage.open(FileName::CHECKPOINT)? {
            Some(file) if self.sequence > 0 => file.size()?,
            _ => {
                storage.create(FileName::CHECKPOINT)?;
                0
            }
        };
        let empty = Slot::new_zeroed();
        for at in size / SLOT_BYTES..=MARK_SLOT {
            storage.write(FileName::CHECKPOINT, at * SLOT_BYTES, &[empty.as_bytes()])?;
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&self, storage: &dyn Storage) -> Result<(), StorageError> {
        let Segment { indexed, .. } = self.synced;
        let words = [
            VERSION,
            self.sequence,
            self.epochs.log,
            self.start_offset,
            self.gapless_from,
            self.open.into(),
            self.synced.base,
            self.synced.size,
            self.synced.next_offset,
            self.synced.last_batch_position,
            self.synced.first_timestamp.cast_unsigned(),
            self.synced.max_timestamp.cast_unsigned(),
            self.synced.offset_of_max_timestamp,
            indexed.offset_entries,
            indexed.time_entries,
            indexed.position,
            indexed.timestamp.cast_unsigned(),
        ];
        let cuts = self.epochs.cuts.into_iter().chain(iter::repeat(Cut::default()));
        let cuts = cuts.take(Epochs::STORED_CUTS).flat_map(|cut| [cut.epoch.into(), cut.offset]);
        let later = [self.furthest_offset, self.compacted_offset, self.has_no_transactions.into()];
        let words = words.into_iter().chain(cuts).chain(later);
        write_slot(storage, self.sequence % 2, words)?;
        storage.sync(FileName::CHECKPOINT)
    }

    /// Notes that `size` bytes of the checkpoint's segment are synced, which end before `offset`.
    pub(in crate::log) fn mark(
        &mut self,
        storage: &dyn Storage,
        size: u64,
        offset: u64,
    ) -> Result<(), StorageError> {
        self.synced_size = size;
        self.synced_offset = offset;
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        write_slot(storage, MARK_SLOT, [self.sequence, size, offset].into_iter())
    }

    /// Takes the later of the two saved states, if either is whole.
    #[inline(never)]
    fn read(&mut self, file: &File) -> Result<(), LogError> {
        // One slot at a time is in memory, for the sake of small stacks.
        let slot = &mut Slot::new_zeroed();
        for at in 0..MARK_SLOT {
            if read_slot(file, at, slot)? && slot[1] >= self.sequence {
                self.decode(slot)?;
            }
        }
        if self.sequence > 0 && read_slot(file, MARK_SLOT, slot)? && slot[0] == self.sequence {
            self.synced_size = slot[1].get();
            self.synced_offset = self.synced_offset.max(slot[2].get());
        }
        Ok(())
    }

    fn decode(&mut self, slot: &Slot) -> Result<(), LogError> {
        let mut words = slot.iter().map(|word| word.get());
        let mut next = || words.next().unwrap_or(0);
        if next() != VERSION {
            return Err(LogError::invalid("the log was written by a later version of Penstock"));
        }
        self.sequence = next();
        self.epochs.log = next();
        self.start_offset = next();
        self.gapless_from = next();
        self.open = next() != 0;
        self.synced = Segment {
            base: next(),
            size: next(),
            next_offset: next(),
            last_batch_position: next(),
            first_timestamp: next().cast_signed(),
            max_timestamp: next().cast_signed(),
            offset_of_max_timestamp: next(),
            indexed: Indexed {
                offset_entries: next(),
                time_entries: next(),
                position: next(),
                timestamp: next().cast_signed(),
            },
        };
        for place in 0..Epochs::STORED_CUTS {
            self.epochs.restore(place, Cut { epoch: next() as u32, offset: next() });
        }
        self.furthest_offset = next();
        self.compacted_offset = next();
        self.has_no_transactions = next() != 0;
        self.synced_size = self.synced.size;
        self.synced_offset = self.synced.next_offset;
        Ok(())
    }
}

fn write_slot(
    storage: &dyn Storage,
    at: u64,
    words: impl Iterator<Item = u64>,
) -> Result<(), StorageError> {
    let mut slot = Slot::new_zeroed();
    let [body @ .., crc] = &mut slot;
    for (place, word) in body.iter_mut().zip(words) {
        place.set(word);
    }
    crc.set(crc32c(body.as_bytes()).into());
    storage.write(FileName::CHECKPOINT, at * SLOT_BYTES, &[slot.as_bytes()])
}

/// Returns whether the slot is whole.
fn read_slot(file: &File, at: u64, slot: &mut Slot) -> Result<bool, StorageError> {
    slot.zero();
    file.read_at(at * SLOT_BYTES, slot.as_mut_bytes())?;
    let [body @ .., crc] = slot;
    Ok(crc.get() == crc32c(body.as_bytes()).into())
}
