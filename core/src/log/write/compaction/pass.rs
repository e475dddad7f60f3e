//! The passes of one compaction. They read the log, and write only files that it does not use yet.

use core::fmt;
use core::ops::Range;

use super::config::CompactionConfig;
use super::filter::{Filter, Verdict};
use super::input::{Input, Interrupt};
use super::map::OffsetMap;
use super::output::Output;
use super::survey::Survey;
use crate::batch::Codecs;
use crate::log::error::LogError;
use crate::log::format::Position;
use crate::log::read::{Extent, View};
use crate::log::storage::{File, FileKind, Storage, open_existing};
use crate::log::write::staging;

/// Headers are read through this much of a buffer: a page holds many small batches, and costs little
/// more to read than the header of a large one.
const SURVEY_WINDOW: usize = 4096;

/// The most offsets that one segment's index can describe.
const SEGMENT_OFFSETS_MAX: u64 = 1 << 31;

/// What a compaction has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Compacted {
    /// Below this offset, each key now has one record at most. It falls short of the log's end by the
    /// last segment, by those within the least lag, and by all that follows an open transaction.
    pub end_offset: u64,
    /// How many records it has dropped.
    pub records_removed: u64,
    /// How many times it has filled the map of keys.
    pub passes: u32,
}

/// What the log was like when the compaction began.
pub(super) struct Plan {
    pub(super) extent: Extent,
    pub(super) config: CompactionConfig,
    pub(super) now: i64,
    /// The offsets that no pass has seen, and that are old enough.
    pub(super) dirty: Range<u64>,
    pub(super) segment_bytes: u64,
    pub(super) index_interval: u32,
    pub(super) seed: u64,
}

/// A compaction that is under way.
#[doc(hidden)]
pub struct Compaction<'m> {
    plan: Plan,
    survey: Survey<'m>,
    keys: OffsetMap<'m>,
    /// For the batch that is read, for what is left of it, and for what waits to be written.
    buffers: [&'m mut [u8]; 3],
    stage: Stage,
    outcome: Compacted,
}

#[derive(Clone, Copy)]
enum Stage {
    Mapping,
    Cleaning(Pass),
    Done,
}

#[derive(Clone, Copy)]
struct Pass {
    /// The map covers the records below this offset.
    end_offset: u64,
    /// Whether the memory ran out before the work did.
    needs_another: bool,
    next_segment: u64,
}

/// A step of a compaction, which the log has yet to take in.
#[doc(hidden)]
#[derive(Debug)]
#[must_use = "the log must install it before the compaction runs on"]
pub struct Cleaned {
    /// The log's end when the compaction began.
    pub(super) basis: Position,
    /// The offsets of the staged segment, if there is one. It replaces every segment among them.
    pub(super) offsets: Option<Range<u64>>,
    pub(super) bytes: u64,
    pub(super) replaced_bytes: u64,
    /// How far the log is clean, if this step ends a pass.
    pub(super) clean_below: Option<u64>,
    /// Freeing a large file is slow, and happens with its last handle. This keeps that out of
    /// installing, during which nothing is appended.
    _replaced: Option<File>,
}

/// Neighbouring segments that become one.
struct Group {
    offsets: Range<u64>,
    bytes: u64,
    segments: usize,
}

impl<'m> Compaction<'m> {
    pub(super) fn new(
        plan: Plan,
        map: &'m mut [u8],
        buffer: &'m mut [u8],
    ) -> Result<Self, LogError> {
        if map.len() < CompactionConfig::MAP_BYTES_MIN {
            return Err(LogError::invalid("compaction's map needs at least 4 KiB"));
        }
        let seeds = [plan.seed, plan.now.cast_unsigned()];
        let (survey, keys) = map.split_at_mut(map.len() / 8);
        let (input, rest) = buffer.split_at_mut(buffer.len() / 4);
        // A delete horizon can add nine bytes to a record of seven.
        let (output, remainder) = rest.split_at_mut(input.len() / 2);
        Ok(Self {
            outcome: Compacted { end_offset: plan.dirty.start, ..Compacted::default() },
            plan,
            survey: Survey::new(survey, seeds),
            keys: OffsetMap::new(keys, seeds),
            buffers: [input, remainder, output],
            stage: Stage::Mapping,
        })
    }

    /// Does the slow work, up to the next step that the log must install. `None` is the end.
    pub fn run(
        &mut self,
        storage: &dyn Storage,
        codecs: &mut dyn Codecs,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<Option<Cleaned>, LogError> {
        let extent = self.plan.extent;
        let view = View::new(storage, &extent);
        let pass = match self.stage {
            Stage::Mapping => self.map(view, codecs, is_interrupted)?,
            Stage::Cleaning(pass) => pass,
            Stage::Done => return Ok(None),
        };
        let cleaned = self.clean_next(view, storage, pass, codecs, is_interrupted);
        // The failure that led here matters more than one to tidy up. Opening the log tries again.
        cleaned.map(Some).inspect_err(|_| _ = staging::discard(storage))
    }

    /// What has been done so far.
    pub fn outcome(&self) -> Compacted {
        self.outcome
    }

    /// Returns the offset below which every transaction's outcome is known.
    fn survey(&mut self, view: View<'_>, is_interrupted: Interrupt<'_>) -> Result<u64, LogError> {
        let extent = &self.plan.extent;
        if let Some(lost) = extent.lost_start() {
            return Err(LogError::Damaged(lost));
        }
        self.survey.begin(extent.end_offset - extent.first_segment);
        let window = self.buffers[0].len().min(SURVEY_WINDOW);
        for segment in view.segments() {
            let mut input =
                Input::open(view, segment, &mut self.buffers[0][..window], is_interrupted)?;
            while let Some(header) = input.next_header()? {
                if !header.is_control() {
                    self.survey.add_batch(&header);
                } else if header.is_transactional() {
                    let marker = input.with_batch(&header, |batch| Ok(batch.marker()))?;
                    self.survey.add_marker(&header, marker, self.plan.now);
                }
            }
        }
        Ok(self.survey.finish())
    }

    /// Begins a pass: fills the map with the keys of the dirty records, as far as it goes.
    fn map(
        &mut self,
        view: View<'_>,
        codecs: &mut dyn Codecs,
        is_interrupted: Interrupt<'_>,
    ) -> Result<Pass, LogError> {
        let start = self.plan.dirty.start;
        let end = self.survey(view, is_interrupted)?.min(self.plan.dirty.end);
        self.keys.clear(end.saturating_sub(start));
        self.outcome.passes += 1;
        let mut full_at = None;
        for segment in view.segments_from(start).take_while(|&base| base < end) {
            let mut input = Input::open(view, segment, self.buffers[0], is_interrupted)?;
            while full_at.is_none()
                && let Some(header) = input.next_header()?
                && (header.base_offset() < end || header.magic() < 2)
            {
                let is_hidden = header.is_control() || self.survey.is_obsolete(&header);
                if is_hidden || header.next_offset() <= start {
                    continue;
                }
                full_at = input.with_batch(&header, |batch| {
                    Ok(self.keys.insert_all(batch.records(codecs)?, start..end)?)
                })?;
            }
            if full_at.is_some() {
                break;
            }
        }
        let end_offset = full_at.unwrap_or(end);
        let ran_out = full_at.is_some() || self.survey.overflow() == Some(end);
        Ok(Pass {
            end_offset,
            needs_another: (ran_out && end_offset > start)
                || self.survey.has_left_markers_below(end_offset),
            next_segment: view.segments().next().unwrap_or(end_offset),
        })
    }

    /// Writes the next group of segments that has anything to lose, or ends the pass.
    fn clean_next(
        &mut self,
        view: View<'_>,
        storage: &dyn Storage,
        mut pass: Pass,
        codecs: &mut dyn Codecs,
        is_interrupted: Interrupt<'_>,
    ) -> Result<Cleaned, LogError> {
        let mut cleaned = Cleaned {
            basis: self.plan.extent.end(),
            offsets: None,
            bytes: 0,
            replaced_bytes: 0,
            clean_below: None,
            _replaced: None,
        };
        while pass.next_segment < pass.end_offset {
            let group = self.group(view, storage, &pass)?;
            let base = group.offsets.start;
            pass.next_segment = group.offsets.end;
            if group.segments > 1 || self.would_change(view, base, &pass, codecs, is_interrupted)? {
                cleaned._replaced = storage.open(FileKind::Log.of(base))?;
                cleaned.bytes = self.clean(view, storage, &group, &pass, codecs, is_interrupted)?;
                cleaned.replaced_bytes = group.bytes;
                cleaned.offsets = Some(group.offsets);
                self.stage = Stage::Cleaning(pass);
                return Ok(cleaned);
            }
        }
        self.plan.dirty.start = self.plan.dirty.start.max(pass.end_offset);
        self.outcome.end_offset = self.plan.dirty.start;
        self.stage = if pass.needs_another { Stage::Mapping } else { Stage::Done };
        cleaned.clean_below = Some(self.plan.dirty.start);
        Ok(cleaned)
    }

    /// Takes segments for as long as all their bytes would fit one, so that their number stays small.
    fn group(&self, view: View<'_>, storage: &dyn Storage, pass: &Pass) -> Result<Group, LogError> {
        let base = pass.next_segment;
        let mut group = Group { offsets: base..base, bytes: 0, segments: 0 };
        while group.offsets.end < pass.end_offset {
            let size = open_existing(storage, FileKind::Log.of(group.offsets.end))?.size()?;
            let end = view.end_of(group.offsets.end);
            let fits =
                group.bytes + size <= self.plan.segment_bytes && end - base <= SEGMENT_OFFSETS_MAX;
            if !fits && group.segments > 0 {
                break;
            }
            group.offsets.end = end;
            group.bytes += size;
            group.segments += 1;
        }
        Ok(group)
    }

    fn would_change(
        &mut self,
        view: View<'_>,
        segment: u64,
        pass: &Pass,
        codecs: &mut dyn Codecs,
        is_interrupted: Interrupt<'_>,
    ) -> Result<bool, LogError> {
        let filter = self.plan.filter(&self.survey, &self.keys, pass);
        let [input, remainder, _] = &mut self.buffers;
        let mut input = Input::open(view, segment, input, is_interrupted)?;
        loop {
            let floor = input.next_offset();
            let Some(header) = input.next_header()? else { return Ok(false) };
            let is_placeholder = header.count() == 0 && header.producer().is_none();
            let is_kept = input.with_batch(&header, |batch| {
                Ok(matches!(filter.judge(batch, floor, remainder, codecs)?.0, Verdict::Keep))
            })?;
            if !is_kept && !is_placeholder {
                return Ok(true);
            }
        }
    }

    /// Stages what is left of the group, and returns its size.
    fn clean(
        &mut self,
        view: View<'_>,
        storage: &dyn Storage,
        group: &Group,
        pass: &Pass,
        codecs: &mut dyn Codecs,
        is_interrupted: Interrupt<'_>,
    ) -> Result<u64, LogError> {
        let filter = self.plan.filter(&self.survey, &self.keys, pass);
        let [input, remainder, output] = &mut self.buffers;
        let Range { start: base, end } = group.offsets;
        let mut output = Output::begin(storage, base, self.plan.index_interval, output)?;
        let mut leader_epoch = 0;
        let mut segment = base;
        while segment < end {
            let mut input = Input::open(view, segment, input, is_interrupted)?;
            loop {
                let floor = input.next_offset();
                let Some(header) = input.next_header()? else { break };
                leader_epoch = header.leader_epoch();
                input.with_batch(&header, |batch| {
                    let (verdict, removed) = filter.judge(batch, floor, remainder, codecs)?;
                    self.outcome.records_removed += u64::from(removed);
                    match verdict {
                        Verdict::Keep => output.append(batch),
                        Verdict::Replace(rest) => output.append(&rest),
                        Verdict::Drop => Ok(()),
                    }
                })?;
            }
            segment = view.end_of(segment);
        }
        // A broker may have left a wider gap before the next segment than a segment can cover.
        output.finish(end.min(base + SEGMENT_OFFSETS_MAX), leader_epoch)
    }
}

impl Plan {
    fn filter<'a, 'm>(
        &'a self,
        survey: &'a Survey<'m>,
        keys: &'a OffsetMap<'m>,
        pass: &Pass,
    ) -> Filter<'a, 'm> {
        Filter {
            config: &self.config,
            now: self.now,
            survey,
            keys,
            start_offset: self.extent.start_offset,
            end_offset: pass.end_offset,
        }
    }
}

impl fmt::Debug for Compaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compaction").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
