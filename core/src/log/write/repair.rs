//! Dropping what is damaged, and keeping every sound batch around it.

use super::recovery::reindex;
use super::truncation::Rewrite;
use super::{Log, LogConfig};
use crate::batch::Codecs;
use crate::log::format::{Check, Checkpoint, Scanner, Segment};
use crate::log::read::verify_segment;
use crate::log::storage::segments_from;
use crate::log::{Damage, Fault, FileKind, LogError, Storage};

/// One thing that [`repair`] mended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    let mut checkpoint = Checkpoint::load(storage)?;
    let last = storage.segment_at_or_before(u64::MAX).ok_or(LogError::NoSuchLog)?;
    let first = storage.segment_at_or_before(checkpoint.start_offset).unwrap_or(0);
    let (gapless_from, lost) = (checkpoint.gapless_from, checkpoint.lost_segment(storage)?);
    let mut allow_gaps = |storage| {
        if core::mem::replace(&mut checkpoint.gapless_from, u64::MAX) != u64::MAX
            || !checkpoint.open
        {
            segments_from(storage, checkpoint.synced.base)
                .try_for_each(|it| Segment::sync(storage, it))?;
            (checkpoint.synced, checkpoint.open) = (Segment::empty(last), true);
            checkpoint.save(storage)?;
        }
        Ok::<_, LogError>(())
    };
    if let Some(damage) = lost {
        allow_gaps(storage)?;
        report(Loss { damage, bytes: 0, resumes_at: None });
    }
    for base in segments_from(storage, first) {
        let next = storage.segment_at_or_after(base + 1);
        let mut scanner = Scanner::open(storage, base, gapless_from, buffer)?;
        let (_, [batches, indexes @ ..]) =
            verify_segment(storage, &mut scanner, next, gapless_from, codecs)?;
        if batches.is_none() && indexes == [None; 2] {
            continue;
        }
        match batches {
            Some(_) => allow_gaps(storage)
                .and_then(|()| salvage(storage, &mut scanner, next, codecs, report))?,
            None => indexes.into_iter().flatten().for_each(|damage| {
                report(Loss { damage, bytes: 0, resumes_at: Some(damage.offset) });
            }),
        }
        reindex(storage, base, config.index_interval, buffer)?.seal(storage)?;
        Segment::sync(storage, base)?;
    }
    let mut log = Log::open(storage, config, buffer)?;
    if log.recovered.missing_bytes > 0 {
        let Segment { base, size, next_offset, .. } = log.active;
        let damage = Damage::new(FileKind::Log.of(base), size, next_offset, Fault::Missing);
        report(Loss { damage, bytes: 0, resumes_at: None });
    }
    log.close()
}

/// Rewrites the segment without its bad stretches.
fn salvage(
    storage: &dyn Storage,
    scanner: &mut Scanner<'_>,
    next_segment: Option<u64>,
    codecs: &mut dyn Codecs,
    report: &mut dyn FnMut(Loss),
) -> Result<(), LogError> {
    let (base, mut check) = (scanner.segment, Check::Records(codecs));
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
        report(Loss { damage, bytes: resume - damage.position, resumes_at });
        (sound_from, scanner.position, scanner.next_offset) = (resume, resume, offset);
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
