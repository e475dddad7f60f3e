//! Making durable what an earlier writer may have failed to sync.
//!
//! When Linux cannot write a page, it reports that to one sync and then calls the page clean. The
//! bytes stay readable, every later sync succeeds, and the next power cut takes them. The writer that
//! saw the error may have died with it, so whoever opens a log that was not closed suspects all of
//! the bytes that the checkpoint does not vouch for.

use super::rewrite::Rewrite;
use crate::log::error::LogError;
use crate::log::format::{Checkpoint, Scanner};
use crate::log::storage::{FileKind, FileName, Storage, file_size, segments_from};

/// Afterwards, a sync that succeeds covers everything that the log's files show.
#[inline(never)]
pub(super) fn resync(
    storage: &dyn Storage,
    checkpoint: &Checkpoint,
    buffer: &mut [u8],
) -> Result<(), LogError> {
    if !checkpoint.open {
        return Ok(());
    }
    resync_file(storage, FileName::CHECKPOINT, 0, buffer)?;
    // Recovery rewrites the indexes that this checkpoint does not vouch for. A power cut must not
    // bring back an earlier checkpoint, which may vouch for them.
    storage.sync(FileName::CHECKPOINT)?;
    storage.sync_directory()?;
    for base in segments_from(storage, checkpoint.synced.base) {
        // A crash may have left a copy unfinished, which can be as large as the segment.
        storage.remove(FileKind::Scratch.of(base))?;
        for kind in [FileKind::Log, FileKind::OffsetIndex, FileKind::TimeIndex] {
            let name = kind.of(base);
            resync_file(storage, name, checkpoint.synced_size_of(name), buffer)?;
        }
    }
    Ok(())
}

fn resync_file(
    storage: &dyn Storage,
    name: FileName,
    mut position: u64,
    buffer: &mut [u8],
) -> Result<(), LogError> {
    let size = file_size(storage, name)?;
    if size <= position {
        return Ok(());
    }
    storage.sync(name)?;
    let mut file = Scanner::of_bytes(storage, name, buffer)?;
    match storage.is_on_device(name, position)? {
        Some(true) => {}
        // Writing in place is not enough on ext4. Blocks whose first write failed go on reading as
        // zeroes from the disk, whatever is written to their pages afterwards.
        Some(false) => {
            let scratch = FileKind::Scratch.of(name.segment);
            let mut copy = Rewrite::begin(storage, scratch)?;
            copy.append(&mut file, 0..size)?;
            copy.sync()?;
            storage.rename(scratch, name)?;
        }
        None => file.each_piece(position..size, |piece| {
            storage.write(name, position, &[piece])?;
            position += piece.len() as u64;
            Ok(())
        })?,
    }
    Ok(())
}
