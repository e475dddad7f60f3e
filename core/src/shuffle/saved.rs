//! Cutting the bytes that a checkpoint saved of a channel into records, and framing those anew.

use core::ops::Range;

use super::framing::{Content, Decoder, Header};
use crate::linking;
use crate::memory::ALIGNMENT_MAX;

/// One channel's saved bytes, which are read piece by piece: first its gate's, then its writer's.
#[doc(hidden)]
#[derive(Default)]
pub struct SavedStream {
    decoder: Decoder,
}

/// What comes next in a [`SavedStream`].
#[doc(hidden)]
#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Saved {
    /// These bytes of the piece are the next ones of a record.
    Record {
        bytes: Range<usize>,
        is_last: bool,
    },
    CustomEvent,
    Damaged,
}

impl SavedStream {
    /// Reads `piece` from `*at`. `None` means that it is used up. Watermarks and the other events
    /// that a gate merges are passed over, since they describe a channel that will not exist.
    pub fn next(&mut self, piece: &[u8], at: &mut usize) -> Option<Saved> {
        linking::EVENTS.set();
        loop {
            let Ok(found) = self.decoder.next(piece, *at, u32::MAX) else {
                return Some(Saved::Damaged);
            };
            let found = found?;
            *at = found.range.end;
            let is_last = match found.content {
                Content::Record => true,
                Content::Fragment(fragment) if !fragment.is_event => fragment.is_last(),
                Content::Fragment(_) | Content::Custom => return Some(Saved::CustomEvent),
                Content::Merged(_) | Content::Nothing => continue,
            };
            return Some(Saved::Record { bytes: found.range, is_last });
        }
    }

    /// A barrier is written between records, so a stream that is complete ends there.
    pub fn is_between_records(&self) -> bool {
        self.decoder.is_between_records()
    }

    /// What to put at `position` of a stream, before a record of `len` bytes, to align that record.
    pub fn header(position: usize, alignment: usize, len: usize) -> impl AsRef<[u8]> {
        let header = Header::at(position, alignment, len);
        let mut bytes = heapless::Vec::<u8, { 2 * ALIGNMENT_MAX }>::new();
        bytes.resize(header.size(), 0).expect("the padding is less than the alignment");
        header.write(len, &mut bytes);
        bytes
    }
}

impl core::fmt::Debug for SavedStream {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("SavedStream").finish_non_exhaustive()
    }
}
