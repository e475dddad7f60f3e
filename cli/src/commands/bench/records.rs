//! What `penstock bench shuffle` writes, and adding up what it reads.
//!
//! Each record is filler, with its number in the first eight bytes if it has that many.

use std::time::{Duration, Instant};

use anyhow::Result;
use penstock::{Bulk, Column, EmitError, Gate, Keys, Strided, Writer};

/// About how much is written between two looks at the clock.
const BURST_BYTES: usize = 64 << 10;

const NUMBER: usize = size_of::<u64>();

/// What one writer does.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) record_bytes: usize,
    /// Whether each record's number is its key.
    pub(super) is_keyed: bool,
    /// How many records go in each call, unless they are written singly.
    pub(super) bulk: Option<usize>,
    pub(super) duration: Duration,
}

/// What one side counted, and in how long.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub(super) records: u64,
    pub(super) sum: u64,
    pub(super) record_bytes: u64,
    pub(super) time: Duration,
}

pub(super) fn write(mut writer: Writer, work: Work) -> Result<Totals> {
    let len = work.record_bytes;
    let is_numbered = len >= NUMBER;
    let mut record: Vec<u8> = (1..=251).cycle().take(len).collect();
    if is_numbered {
        record[..NUMBER].fill(0);
    }
    let filler_sum = sum(&record);
    let start = Instant::now();
    let records = match work.bulk {
        Some(count) => write_in_bulk(&mut writer, &record, count, work),
        None if work.is_keyed => write_singly(&mut writer, &mut record, work, Writer::emit_keyed),
        None => write_singly(&mut writer, &mut record, work, |writer, _, it| writer.emit(it)),
    }?;
    writer.finish()?.wait()?;
    let numbers_sum = u128::from(records) * u128::from(records.saturating_sub(1)) / 2;
    let numbers_sum = if is_numbered { numbers_sum as u64 } else { 0 };
    let sum = filler_sum.wrapping_mul(records).wrapping_add(numbers_sum);
    Ok(Totals { records, sum, record_bytes: len as u64, time: start.elapsed() })
}

/// Returns how many records it has written.
fn write_singly(
    writer: &mut Writer,
    record: &mut [u8],
    work: Work,
    emit: impl Fn(&mut Writer, u64, &[u8]) -> Result<(), EmitError>,
) -> Result<u64, EmitError> {
    let burst = (BURST_BYTES / record.len().max(NUMBER)).max(1) as u64;
    let start = Instant::now();
    let mut records = 0;
    while start.elapsed() < work.duration {
        for number in records..records + burst {
            set_number(record, number);
            emit(writer, number, record)?;
        }
        records += burst;
    }
    Ok(records)
}

fn write_in_bulk(
    writer: &mut Writer,
    record: &[u8],
    count: usize,
    work: Work,
) -> Result<u64, EmitError> {
    let len = record.len();
    let mut bytes = record.repeat(count);
    let mut keys = vec![0; count];
    // Only offsets can say how many empty records there are.
    let all_empty = vec![0; count + 1];
    let calls = (BURST_BYTES / (count * len.max(NUMBER))).max(1);
    let start = Instant::now();
    let mut records = 0;
    while start.elapsed() < work.duration {
        for _ in 0..calls {
            for (index, record) in bytes.chunks_exact_mut(len.max(1)).enumerate() {
                set_number(record, records + index as u64);
            }
            let mut bulk = Bulk::new(match len {
                0 => Column::with_offsets(&[], &all_empty),
                _ => Column::fixed(&bytes, len),
            });
            if work.is_keyed {
                for (index, key) in keys.iter_mut().enumerate() {
                    *key = records.cast_signed() + index as i64;
                }
                bulk = bulk.by(Keys::I64(&keys));
            }
            writer.emit_bulk(&mut bulk)?;
            records += count as u64;
        }
    }
    Ok(records)
}

#[inline]
fn set_number(record: &mut [u8], number: u64) {
    if let Some(place) = record.first_chunk_mut() {
        *place = number.to_le_bytes();
    }
}

/// Returns the count and the sum.
#[inline(never)]
pub(super) fn read(gate: &mut Gate) -> Result<(u64, u64)> {
    let mut records = 0;
    let mut total = 0_u64;
    while let Some(record) = gate.next_record()? {
        records += 1;
        total = total.wrapping_add(sum(&record));
    }
    Ok((records, total))
}

/// As [`read`], a buffer at a time.
#[inline(never)]
pub(super) fn read_in_bulk(gate: &mut Gate) -> Result<(u64, u64)> {
    let mut count = 0;
    let mut total = 0_u64;
    while let Some(records) = gate.next_records()? {
        count += records.count() as u64;
        total = match records.strided() {
            // An engine knows the width of its columns, and so needs no loop within a value.
            Some(Strided { bytes, size: NUMBER, stride, .. }) => {
                bytes.chunks(stride).map(|it| sum(&it[..NUMBER])).fold(total, u64::wrapping_add)
            }
            _ => records.iter().map(sum).fold(total, u64::wrapping_add),
        };
    }
    Ok((count, total))
}

/// Adds up every byte, eight at a time.
#[inline]
fn sum(record: &[u8]) -> u64 {
    let (words, tail) = record.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    words.chain(tail.iter().map(|&byte| byte.into())).fold(0, u64::wrapping_add)
}
