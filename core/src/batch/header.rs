//! The front of a batch, which is all that a scan of a log reads.

use zerocopy::{FromBytes, IntoBytes};

use super::checksum::{Checksum, crc32c};
use super::compression::Compression;
use super::error::{BatchError, malformed};
use super::fields::{
    BATCH_SIZE_MAX, CHECKED_FROM, CONTROL, DELETE_HORIZON, Fields, LOG_APPEND_TIME, MAGIC_AT,
    TRANSACTIONAL, UNCOUNTED, legacy_fields, legacy_size_min,
};

/// Who wrote a batch, if that was an idempotent or transactional producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ProducerStamp {
    /// The producer's id.
    pub id: i64,
    /// Raised when the producer is restarted.
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub sequence: i32,
}

/// What a batch says about itself. No CRC has vouched for it unless it came from a
/// [`Batch`](super::Batch).
///
/// A message of magic 0 or 1 counts as a batch of one record at its last offset, even if it is a
/// compressed set of several.
#[derive(Clone, Copy, Debug)]
pub struct BatchHeader(pub(super) Fields);

impl BatchHeader {
    /// The size of a magic 2 header. Older ones are shorter.
    pub const SIZE: usize = size_of::<Fields>();

    /// Reads the header at the start of `bytes`. `None` means that they end before it does.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, BatchError> {
        let (fields, size_min) = match bytes.get(MAGIC_AT) {
            None => return Ok(None),
            Some(2) => (Fields::read_from_prefix(bytes).ok().map(|(fields, _)| fields), Self::SIZE),
            Some(&magic @ (0 | 1)) => (legacy_fields(bytes), legacy_size_min(magic)),
            Some(_) => return Err(malformed("an unknown magic byte")),
        };
        let Some(fields) = fields else { return Ok(None) };
        let base = fields.base_offset.get();
        let delta = fields.last_offset_delta.get();
        if fields.length.get() < (size_min - UNCOUNTED) as i32 {
            return Err(malformed("a length shorter than the header"));
        }
        if base < 0 || delta < 0 || base.checked_add(i64::from(delta) + 1).is_none() {
            return Err(malformed("an impossible offset"));
        }
        if Compression::from_attributes(fields.attributes.get()).is_none() {
            return Err(malformed("an unknown codec"));
        }
        Ok(Some(Self(fields)))
    }

    /// As [`parse`](Self::parse), but the whole batch must be there, and its CRC must match.
    #[inline]
    pub(super) fn parse_checked(bytes: &[u8]) -> Result<Option<Self>, BatchError> {
        let Some(header) = Self::parse(bytes)? else { return Ok(None) };
        if header.size() > BATCH_SIZE_MAX {
            return Err(BatchError::TooLarge);
        }
        let Some(checked) = bytes.get(header.checked_from()..header.size()) else {
            return Ok(None);
        };
        let crc = if header.magic() == 2 {
            crc32c(checked)
        } else {
            let mut checksum = Checksum::for_magic(header.magic());
            checksum.update(checked);
            checksum.finish()
        };
        if crc != header.crc() {
            return Err(BatchError::Crc);
        }
        let offsets = header.next_offset() - header.base_offset();
        if header.0.count.get() < 0 || u64::from(header.count()) > offsets {
            return Err(malformed("more records than offsets"));
        }
        Ok(Some(header))
    }

    /// The size of the whole batch.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.length.get() as usize + UNCOUNTED
    }

    /// The format: 0, 1 or 2.
    pub fn magic(&self) -> u8 {
        self.0.magic
    }

    /// The first offset that the batch covers. Compaction may have removed that record.
    #[inline]
    pub fn base_offset(&self) -> u64 {
        self.0.base_offset.get().cast_unsigned()
    }

    /// The last offset that the batch covers. Compaction may have removed that record.
    #[inline]
    pub fn last_offset(&self) -> u64 {
        self.base_offset() + self.0.last_offset_delta.get() as u64
    }

    /// Where to read on from.
    #[inline]
    pub fn next_offset(&self) -> u64 {
        self.last_offset() + 1
    }

    /// How many records the batch claims to hold.
    pub fn count(&self) -> u32 {
        self.0.count.get().cast_unsigned()
    }

    /// The latest timestamp of any record, in milliseconds, or [`NO_TIMESTAMP`](super::NO_TIMESTAMP).
    pub fn max_timestamp(&self) -> i64 {
        self.0.max_timestamp.get()
    }

    /// How the records are compressed.
    pub fn compression(&self) -> Compression {
        Compression::from_attributes(self.0.attributes.get()).unwrap_or_default()
    }

    /// Whether every record has the time at which the log took the batch.
    pub fn is_log_append_time(&self) -> bool {
        self.has(LOG_APPEND_TIME)
    }

    /// Whether the batch is part of a transaction, which a later control batch ends.
    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL)
    }

    /// Whether the records are for the log's machinery, and hidden from applications.
    pub fn is_control(&self) -> bool {
        self.has(CONTROL)
    }

    /// The time from which compaction may drop the batch's tombstones or its marker, once it has set one.
    pub(crate) fn delete_horizon(&self) -> Option<i64> {
        self.has(DELETE_HORIZON).then_some(self.0.base_timestamp.get())
    }

    /// The producer, if it had an id.
    pub fn producer(&self) -> Option<ProducerStamp> {
        let Fields { producer_id, producer_epoch, base_sequence, .. } = self.0;
        let id = producer_id.get();
        let epoch = producer_epoch.get();
        let sequence = base_sequence.get();
        (id >= 0).then_some(ProducerStamp { id, epoch, sequence })
    }

    /// The epoch of the broker's leadership in which the batch was appended, or -1.
    pub fn leader_epoch(&self) -> i32 {
        self.0.leader_epoch.get()
    }

    /// The CRC that the batch claims.
    pub fn crc(&self) -> u32 {
        self.0.crc.get()
    }

    /// No CRC covers the base offset. This tells a damaged one from a gap that compaction left after
    /// `expected`: the `next` batch fits in as if there were no gap.
    pub(crate) fn overtakes(&self, expected: u64, next: &Self) -> bool {
        let without_gap = expected + (self.next_offset() - self.base_offset());
        (without_gap..self.next_offset()).contains(&next.base_offset())
    }

    /// Where the bytes that the CRC covers begin.
    pub(crate) fn checked_from(&self) -> usize {
        if self.magic() < 2 { MAGIC_AT } else { CHECKED_FROM }
    }

    /// The bytes of a magic 2 header.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn has(&self, attribute: u16) -> bool {
        self.0.attributes.get() & attribute != 0
    }
}
