//! Events and endings as control batches.
//!
//! ```text
//! key:   | version: 0 i16 | type: "PS" |
//! value: | code u8 | bytes |
//! ```

use crate::batch::{Batch, BatchBuilder, BatchError, NewRecord};
use crate::shuffle::{EVENT_SIZE_MAX, Event};
use crate::text::Detail;

const KEY: [u8; 4] = [0, 0, b'P', b'S'];

// The codes below this one stand for events.
const END: u8 = 64;
const ACKNOWLEDGED: u8 = 65;
const FAILED: u8 = 66;

/// What a logged edge holds besides records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Control<'a> {
    /// What the writer emitted. A barrier is always aligned.
    Event(Event<'a>),
    /// The writer has finished.
    End,
    /// Follows the end, once the consumer has acknowledged everything.
    Acknowledged,
    /// The writer gave up, for this reason. Restoring the log removes this.
    Failed(Detail),
}

impl<'a> Control<'a> {
    /// Enough memory to build any of them.
    pub const BUFFER_SIZE: usize = 2 * (EVENT_SIZE_MAX + 128);

    /// A buffer of this size can hold the batch of anything but a custom event.
    pub(super) const SMALL: usize = 2 * (Detail::LEN_MAX + 128);

    /// `None` if the batch holds records, or something of a later version.
    pub fn read(batch: &Batch<'a>) -> Option<Self> {
        let header = batch.header();
        let mut records = batch.plain_records().filter(|_| header.is_control())?;
        let record = records.next()?.ok().filter(|record| record.key == Some(&KEY))?;
        Some(match record.value?.split_first()? {
            (&END, _) => Self::End,
            (&ACKNOWLEDGED, _) => Self::Acknowledged,
            (&FAILED, text) => Self::Failed(Detail::new(str::from_utf8(text).ok()?)),
            (&code, bytes) => Self::Event(Event::decode(code, bytes)?),
        })
    }

    /// Builds the batch in `buffer`, and gives it to `take`.
    pub(super) fn write<R>(
        &self,
        now: i64,
        buffer: &mut [u8],
        take: impl FnOnce(&Batch<'_>) -> R,
    ) -> Result<R, BatchError> {
        let build = |code, bytes: &[u8]| {
            let full = BatchError::Full { needed: 2 * (bytes.len() + 128) };
            let (value, rest) = buffer.split_at_mut_checked(1 + bytes.len()).ok_or(full)?;
            value[0] = code;
            value[1..].copy_from_slice(bytes);
            let mut builder = BatchBuilder::new(rest);
            builder.control().push(&NewRecord::new(value).key(&KEY).timestamp(now))?;
            Ok(take(&builder.finish()?))
        };
        match self {
            Self::Event(event) => event.encode(build),
            Self::End => build(END, &[]),
            Self::Acknowledged => build(ACKNOWLEDGED, &[]),
            Self::Failed(reason) => build(FAILED, reason.as_str().as_bytes()),
        }
    }
}
