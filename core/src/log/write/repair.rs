//! Dropping what is damaged, and keeping every sound batch around it.

use super::config::LogConfig;
use super::log::Log;
use super::resync::resync;
use super::rewrite::Rewrite;
use super::staging::{lacks_indexes, rebuild_indexes};
use crate::batch::Codecs;
use crate::linking;
use crate::log::error::{Damage, Fault, LogError};
use crate::log::format::{Check, Checkpoint, Scanner, Segment, check_records};
use crate::log::read::{lost_start, verify_segment};
use crate::log::storage::{FileKind, Storage, file_size, sealed_segments, segments_from};

/// One thing that [`repair`] mended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Loss {
    /// What was wrong. An index is rebuilt, at no loss.
    pub damage: Damage,
    /// How many bytes were moved from the segment to its [`FileKind::Damaged`] file.
    pub bytes: u64,
    /// The offset at which sound records go on, if any do.
    pub resumes_at: Option<u64>,
}

/// Makes a damaged log sound again. Sound batches keep their offsets, so each loss leaves a gap.
///
/// No [`Log`] may be open on `storage`. `buffer` and `codecs` are as for
/// [`View::verify`](crate::log::View::verify).
pub fn repair<S: Storage>(
    storage: &S,
    config: LogConfig,
    buffer: &mut [u8],
    codecs: &mut dyn Codecs,
    report: &mut dyn FnMut(Loss),
) -> Result<(), LogError> {
    linking::LOG_METADATA.set();
    let mut checkpoint = Checkpoint::load(storage)?;
    resync(storage, &checkpoint, buffer)?;
    let Checkpoint { gapless_from, start_offset, synced_offset, .. } = checkpoint;
    let first = storage.segment_at_or_after(0).unwrap_or(0);
    if let Some(damage) = lost_start(start_offset, first) {
        report(Loss { damage, bytes: 0, resumes_at: Some(first) });
    }
    if let Some(damage) = checkpoint.lost_segment(storage)? {
        report(Loss { damage, bytes: 0, resumes_at: None });
        if storage.segment_at_or_after(0).is_none() {
            Segment::create(storage, synced_offset)?;
        }
        allow_gaps(storage, &mut checkpoint)?;
    }
    let last = storage.segment_at_or_before(u64::MAX).ok_or(LogError::NoSuchLog)?;
    let last_size = file_size(storage, FileKind::Log.of(last))?;
    let mut has_lost_tail = checkpoint.synced_size(last) > Some(last_size);

    // A compaction that was cut short leaves segments that overlap, which is no damage.
    for base in sealed_segments(storage, last) {
        if lacks_indexes(storage, base)? {
            match rebuild_indexes(storage, base, config.index_interval, buffer) {
                Ok(()) | Err(LogError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    for base in segments_from(storage, storage.segment_at_or_before(start_offset).unwrap_or(0)) {
        let next = storage.segment_at_or_after(base + 1);
        let mut scanner = Scanner::open(storage, base, gapless_from, buffer)?;
        let (_, [batches, indexes @ ..]) =
            verify_segment(storage, &mut scanner, next, gapless_from, codecs)?;
        if let Some(damage) = batches {
            allow_gaps(storage, &mut checkpoint)?;
            salvage(storage, &mut scanner, next, next.unwrap_or(synced_offset), codecs, report)?;
            // A cut inside the last segment's last batch has just been reported.
            has_lost_tail &= base < last || damage.fault != Fault::Cut;
        } else if indexes == [None; 2] {
            continue;
        } else {
            for damage in indexes.into_iter().flatten() {
                report(Loss { damage, bytes: 0, resumes_at: Some(damage.offset) });
            }
        }
        rebuild_indexes(storage, base, config.index_interval, buffer)?;
    }

    let mut log = Log::open(storage, config, buffer)?;
    if has_lost_tail {
        let Segment { base, size, next_offset, .. } = log.active;
        let damage = Damage::new(FileKind::Log.of(base), size, next_offset, Fault::Missing);
        report(Loss { damage: damage.until(synced_offset), bytes: 0, resumes_at: None });
    }
    log.delete_before(first)?;
    log.close()
}

/// Saves a checkpoint by which no gap is damage, and the last segment is still to be recovered.
fn allow_gaps(storage: &dyn Storage, checkpoint: &mut Checkpoint) -> Result<(), LogError> {
    let last = storage.segment_at_or_before(u64::MAX).ok_or(LogError::NoSuchLog)?;
    let recovering = Segment::empty(last);
    if checkpoint.gapless_from == u64::MAX && checkpoint.open && checkpoint.synced == recovering {
        return Ok(());
    }
    segments_from(storage, checkpoint.synced.base).try_for_each(|it| Segment::sync(storage, it))?;
    storage.sync_directory()?;
    checkpoint.gapless_from = u64::MAX;
    checkpoint.synced = recovering;
    checkpoint.open = true;
    Ok(checkpoint.save(storage)?)
}

/// Rewrites the segment without its bad stretches. It once reached `end_offset`.
fn salvage(
    storage: &dyn Storage,
    scanner: &mut Scanner<'_>,
    next_segment: Option<u64>,
    end_offset: u64,
    codecs: &mut dyn Codecs,
    report: &mut dyn FnMut(Loss),
) -> Result<(), LogError> {
    let base = scanner.segment;
    let mut check_batch = |bytes: &[u8]| check_records(bytes, codecs);
    let mut check = Check::Whole(&mut check_batch);
    let mut kept = Rewrite::begin(storage, FileKind::Scratch.of(base))?;
    let mut dropped = Rewrite::resume(storage, FileKind::Damaged.of(base))?;
    let mut sound_from = 0;
    loop {
        let damage = match scanner.next(&mut check) {
            Ok(Some(_)) => continue,
            Ok(None) => break,
            Err(LogError::Damaged(damage)) => damage,
            Err(error) => return Err(error),
        };
        let sound = scanner.find_sound_batch(damage.fault)?;
        let (resume, offset) =
            sound.unwrap_or((scanner.end, next_segment.unwrap_or(damage.offset)));
        kept.append(scanner, sound_from..damage.position)?;
        dropped.append(scanner, damage.position..resume)?;
        let resumes_at = sound.map(|(_, offset)| offset).or(next_segment);
        let damage = damage.until(resumes_at.unwrap_or(end_offset));
        report(Loss { damage, bytes: resume - damage.position, resumes_at });
        sound_from = resume;
        scanner.position = resume;
        scanner.next_offset = offset;
    }
    if let Err(LogError::Damaged(damage @ Damage { fault: Fault::Missing, .. })) =
        scanner.expect(next_segment.unwrap_or(0))
    {
        report(Loss { damage, bytes: 0, resumes_at: next_segment });
    }
    kept.append(scanner, sound_from..scanner.end)?;
    kept.sync()?;
    dropped.sync_or_remove_if_empty()?;
    storage.sync_directory()?;
    storage.rename(FileKind::Scratch.of(base), FileKind::Log.of(base))?;
    Ok(storage.sync_directory()?)
}
