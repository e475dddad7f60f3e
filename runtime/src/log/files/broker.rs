//! The files that only a Kafka broker needs, as far as they bear on the log.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock_core::batch::in_flight_checksum as crc32c;
use penstock_core::log::FileName;

use super::listing::Listing;
use super::unless_missing;
use crate::log::transactions::Aborted;

/// An entry has a version, a producer id, and then the first, the last and the last stable offset.
const ABORTED_TRANSACTION_SIZE: usize = 34;
const LAST_OFFSET_AT: usize = 18;

/// Where a compacted segment is, between the removal of those it replaces and its own renaming.
pub(super) fn swap_path(directory: &Path, name: FileName) -> PathBuf {
    directory.join(format!("{name}.swap"))
}

fn path_of(directory: &Path, offset: u64, suffix: &str) -> PathBuf {
    directory.join(format!("{offset:020}.{suffix}"))
}

/// The file in which a broker notes the first offsets of all its partitions.
pub(super) fn start_offsets_path(directory: &Path) -> PathBuf {
    directory.with_file_name("log-start-offset-checkpoint")
}

/// The offset below which the broker has been told to delete records, or 0.
pub(super) fn start_offset(directory: &Path) -> u64 {
    let find = || {
        let (topic, partition) = directory.file_name()?.to_str()?.rsplit_once('-')?;
        let lines = fs::read_to_string(start_offsets_path(directory)).ok()?;
        let prefix = format!("{topic} {partition} ");
        lines.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    };
    find().unwrap_or(0)
}

/// The latest leader epoch that a broker has begun in the log, or 0.
pub(super) fn leader_epoch(directory: &Path) -> io::Result<i32> {
    let text = unless_missing(fs::read_to_string(directory.join("leader-epoch-checkpoint")))?;
    // After a version and a count, each line has an epoch and the offset at which it began.
    let epoch_of = |line: &str| line.split_once(' ')?.0.parse().ok();
    Ok(text.unwrap_or_default().lines().filter_map(epoch_of).max().unwrap_or(0))
}

/// Removes the files that a broker keeps beside a segment. Its producer snapshot stays, because
/// that may be all that shows that a broker has had the log.
pub(super) fn remove_companions(directory: &Path, log: FileName) -> io::Result<()> {
    let companions = [swap_path(directory, log), path_of(directory, log.segment, "txnindex")];
    companions.iter().try_for_each(|path| unless_missing(fs::remove_file(path)).map(drop))
}

/// Removes the broker's notes on offsets that are cut off. A broker would otherwise apply them to
/// whatever records get the same offsets next.
pub(super) fn forget(directory: &Path, listing: &mut Listing, end: u64) -> io::Result<()> {
    for offset in listing.snapshots.split_off(&(end + 1)) {
        unless_missing(fs::remove_file(path_of(directory, offset, "snapshot")))?;
    }
    let Some(&segment) = listing.segments.last() else { return Ok(()) };
    let path = path_of(directory, segment, "txnindex");
    let Some(index) = unless_missing(fs::read(&path))? else { return Ok(()) };
    let entries = index.as_chunks::<ABORTED_TRANSACTION_SIZE>().0;
    let kept =
        entries.partition_point(|entry| entry[LAST_OFFSET_AT..][..8] < end.to_be_bytes()[..]);
    let file = fs::File::options().write(true).open(path)?;
    file.set_len((kept * ABORTED_TRANSACTION_SIZE) as u64)?;
    file.sync_data()
}

pub(super) fn transaction_index(directory: &Path, segment: u64) -> io::Result<Vec<Aborted>> {
    let bytes = unless_missing(fs::read(path_of(directory, segment, "txnindex")))?;
    let read = |entry: &[u8; ABORTED_TRANSACTION_SIZE]| {
        let field = |at: usize| u64::from_be_bytes(entry[2..].as_chunks().0[at]);
        Aborted {
            producer: field(0).cast_signed(),
            first_offset: field(1),
            marker_offset: field(2),
            stable_offset: field(3),
        }
    };
    Ok(bytes.unwrap_or_default().as_chunks().0.iter().map(read).collect())
}

pub(super) fn write_transaction_index(
    directory: &Path,
    segment: u64,
    aborted: &[Aborted],
) -> io::Result<()> {
    let bytes: Vec<u8> = aborted.iter().flat_map(index_entry).collect();
    write_whole(&path_of(directory, segment, "txnindex"), &bytes)
}

fn index_entry(aborted: &Aborted) -> impl Iterator<Item = u8> {
    let Aborted { producer, first_offset, marker_offset, stable_offset } = *aborted;
    let fields = [producer.cast_unsigned(), first_offset, marker_offset, stable_offset];
    let version = 0i16.to_be_bytes();
    version.into_iter().chain(fields.into_iter().flat_map(u64::to_be_bytes))
}

/// A broker that was shut down cleanly takes a log without any snapshot to have no producers. This
/// writes an empty one for offset 0, which says nothing and makes the broker read the batches.
pub(super) fn ask_to_scan(directory: &Path, listing: &mut Listing) -> io::Result<()> {
    if listing.snapshots.is_empty() {
        let version = 1i16.to_be_bytes();
        let count = 0i32.to_be_bytes();
        let snapshot = [&version[..], &crc32c(&count).to_be_bytes(), &count].concat();
        write_whole(&path_of(directory, 0, "snapshot"), &snapshot)?;
        listing.snapshots.insert(0);
    }
    Ok(())
}

/// A crash leaves the old contents or the new.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let unfinished = path.with_file_name("penstock.unfinished");
    let mut file = fs::File::create(&unfinished)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(unfinished, path)
}
