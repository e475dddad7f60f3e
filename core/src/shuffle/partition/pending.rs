//! The resumable write of a record of any size.

use core::{fmt, mem};

use super::{Backing, ResultPartition, fits};
use crate::shuffle::event::CUSTOM;
use crate::shuffle::framing::Header;
use crate::shuffle::state::Lane;
use crate::shuffle::{EVENT_SIZE_MAX, EmitError};

/// How far one record has been written. The record may be larger than the whole pool.
///
/// Once part of it has been written, dropping this before the rest fails the record's channel.
///
/// ```
/// # use penstock_core::*;
/// /// Returns whether all of `record` is written. If not, read or poll, and call again.
/// fn resume(
///     partition: &mut ResultPartition,
///     pending: &mut PendingRecord,
///     record: &[u8],
/// ) -> Result<bool, EmitError> {
///     match partition.try_write(pending, &record[pending.written()..]) {
///         Err(EmitError::Full { .. }) => Ok(false),
///         other => other.map(|()| true),
///     }
/// }
/// ```
pub struct PendingRecord {
    subpartition: usize,
    len: usize,
    written: usize,
    progress: Progress,
    is_event: bool,
}

enum Progress {
    NotBegun,
    /// The header is in this lane of this partition.
    Begun(Backing, usize),
    Complete,
}

impl PendingRecord {
    /// A record of `len` bytes for `subpartition`, of which nothing is written yet.
    pub const fn new(subpartition: usize, len: usize) -> Self {
        Self { subpartition, len, written: 0, progress: Progress::NotBegun, is_event: false }
    }

    /// The same for an [`Event::Custom`](crate::Event::Custom), which goes to that subpartition alone
    /// and may so be larger than a segment.
    pub const fn custom_event(subpartition: usize, len: usize) -> Self {
        Self { subpartition, len, written: 0, progress: Progress::NotBegun, is_event: true }
    }

    /// The subpartition that the record goes to.
    pub const fn subpartition(&self) -> usize {
        self.subpartition
    }

    /// The length of the whole record.
    pub const fn record_len(&self) -> usize {
        self.len
    }

    /// How many of the record's bytes have been written.
    pub const fn written(&self) -> usize {
        self.written
    }
}

impl ResultPartition {
    /// Writes the next `bytes` of `record`: all that remain, or only some.
    ///
    /// On [`EmitError::Full`], [`PendingRecord::written`] says where to resume. Other
    /// subpartitions can be written to meanwhile. A record that fits a segment, and is given in
    /// one piece, is written wholly or not at all.
    ///
    /// # Panics
    ///
    /// If `bytes` runs past the record's end, or `record` was begun on another partition.
    pub fn try_write(&mut self, record: &mut PendingRecord, bytes: &[u8]) -> Result<(), EmitError> {
        assert!(bytes.len() <= record.len - record.written, "more bytes than the record has left");
        let index = self.lane_index(record.subpartition)?;
        match &record.progress {
            Progress::Complete => return Ok(()),
            Progress::NotBegun
                if !record.is_event
                    && bytes.len() == record.len
                    && record.len <= self.segment_size =>
            {
                self.try_emit_to(index, bytes)?;
                (record.written, record.progress) = (record.len, Progress::Complete);
                return Ok(());
            }
            Progress::NotBegun => {
                self.begin(index, record.len, record.is_event)?;
                record.progress = Progress::Begun(self.backing.clone(), index);
            }
            Progress::Begun(Backing { exchange, serial, .. }, _) => assert!(
                exchange.is(&self.backing.exchange) && *serial == self.backing.serial,
                "the record was begun on another partition"
            ),
        }
        self.append(index, bytes, &mut record.written)?;
        if record.written == record.len {
            record.progress = Progress::Complete;
            let lane = &mut self.lanes[index];
            if let Lane::MidRecord(Some(mut builder)) = mem::take(lane) {
                if !record.is_event {
                    builder.spare().count_record();
                }
                *lane = Lane::Open(builder);
            }
            self.record_ended(index, false);
        }
        Ok(())
    }

    fn begin(&mut self, index: usize, len: usize, is_event: bool) -> Result<(), EmitError> {
        match is_event {
            true if len > EVENT_SIZE_MAX => {
                return Err(EmitError::TooLarge { len, limit: EVENT_SIZE_MAX });
            }
            true => {}
            false => self.check_within_limit(len)?,
        }
        let length = if is_event { Header::event_length(CUSTOM, len) } else { len };
        loop {
            let lane = &mut self.lanes[index];
            if let Some(builder) = lane.between_records()
                && fits(builder, self.alignment, if len <= self.segment_size { len } else { 0 })
            {
                let mut spare = builder.spare();
                let header = Header::at(spare.position(), self.alignment, length);
                if let Some(room) = spare.bytes_mut().get_mut(..header.size()) {
                    header.write(length, room);
                    spare.publish(header.size());
                    *lane = Lane::MidRecord(lane.take_builder());
                    return Ok(());
                }
            }
            self.renew(index, len)?;
        }
    }

    fn append(
        &mut self,
        index: usize,
        mut bytes: &[u8],
        written: &mut usize,
    ) -> Result<(), EmitError> {
        let (backing, lane) = (&self.backing, &mut self.lanes[index]);
        loop {
            if let Lane::MidRecord(Some(builder)) = lane {
                let mut spare = builder.spare();
                let (now, later) = bytes.split_at(bytes.len().min(spare.bytes().len()));
                spare.bytes_mut()[..now.len()].copy_from_slice(now);
                spare.publish(now.len());
                *written += now.len();
                bytes = later;
            }
            if bytes.is_empty() {
                return Ok(());
            }
            backing.exchange.with(|state| state.renew_lane(backing.slot, index, lane, 0))?;
        }
    }
}

impl Drop for PendingRecord {
    fn drop(&mut self) {
        if let Progress::Begun(Backing { exchange, slot, serial, .. }, lane) = &self.progress {
            exchange.with(|state| state.abandon_record(*slot, *serial, *lane));
        }
    }
}

impl fmt::Debug for PendingRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingRecord")
            .field("subpartition", &self.subpartition)
            .field("len", &self.len)
            .field("written", &self.written)
            .finish_non_exhaustive()
    }
}
