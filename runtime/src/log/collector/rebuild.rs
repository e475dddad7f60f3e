//! Turning a source's batch into one that a copy can append.

use penstock_core::batch::{Batch, BatchBuilder, BatchError, NewRecord, ProducerStamp};

use crate::log::StandardCodecs;

/// A batch spans at most 2³¹ offsets, so only a gap well below that can become a part of one.
const GAP_MAX: u64 = 1 << 30;

/// Gives `take` the part of `batch` from offset `from` on, and the offset at which that part starts.
/// It ends where `batch` does, which must be after `from`.
///
/// That is the batch itself, unless it has an old format or starts before `from`.
pub(super) fn with_part_from<T>(
    batch: &Batch<'_>,
    from: u64,
    take: impl FnOnce(u64, &Batch<'_>) -> T,
) -> Result<T, BatchError> {
    let header = batch.header();
    if header.magic() == 2 && header.base_offset() >= from {
        return Ok(take(header.base_offset(), batch));
    }
    let mut codecs = StandardCodecs::default();
    let mut builder = BatchBuilder::new(vec![0; header.size().max(1 << 10)]);
    let mut start = from;
    let mut next = from;
    for record in batch.records(&mut codecs)? {
        let record = record?;
        if record.offset < from {
            continue;
        }
        if builder.count() == 0 && record.offset - from > GAP_MAX {
            start = record.offset;
            next = record.offset;
        }
        builder.skip(gap(next, record.offset)?);
        let headers: Vec<_> = record.headers.iter().collect();
        let mut new = NewRecord::default().timestamp(record.timestamp).headers(&headers);
        new.key = record.key;
        new.value = record.value;
        push(&mut builder, &new)?;
        next = record.offset + 1;
    }
    builder.skip(gap(next, header.next_offset())?);

    if let Some(producer) = header.producer() {
        // Sequence numbers count offsets and wrap at 2³¹. A negative one means that there is none.
        let dropped = start.saturating_sub(header.base_offset()) as i32;
        let sequence = match producer.sequence {
            ..0 => producer.sequence,
            first => first.wrapping_add(dropped) & i32::MAX,
        };
        builder.producer(ProducerStamp { sequence, ..producer });
    }
    if header.is_transactional() {
        builder.transactional();
    }
    if header.is_log_append_time() {
        builder.log_append_time(header.max_timestamp());
    }
    Ok(take(start, &builder.finish()?))
}

/// How many offsets lie between two records. The old formats do not ensure that they are in order.
fn gap(next: u64, offset: u64) -> Result<u32, BatchError> {
    let gap = offset.checked_sub(next).and_then(|gap| gap.try_into().ok());
    gap.ok_or(BatchError::Malformed("the offsets of a batch's records are out of order"))
}

fn push(builder: &mut BatchBuilder<Vec<u8>>, record: &NewRecord<'_>) -> Result<(), BatchError> {
    loop {
        match builder.push(record) {
            Err(BatchError::Full { needed }) => builder.buffer_mut().resize(2 * needed, 0),
            pushed => return pushed,
        }
    }
}
