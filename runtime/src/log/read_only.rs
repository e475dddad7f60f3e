//! A log as its readers see it, whether its writer is in this process, in another, or gone.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;
use std::{fmt, mem};

use penstock_core::batch::{BatchHeader, NO_TIMESTAMP};
use penstock_core::log::{Storage, View};

use super::acknowledged::Acknowledged;
use super::files::Directory;
use super::transactions::Tracker;
use super::{
    Damage, Error, Extent, FetchPlan, FetchRequest, FileKind, FileRange, LogError, Origin,
    ReadOptions, Reader, StandardCodecs, Start, Verified, ticker,
};
use crate::io::{Waiters, block_on, lock};

/// How often to look again when another process may have moved a file at the wrong moment.
const TRIES: usize = 5;

/// The reading side of a log. Nothing that it does changes a file. Clones share it.
#[derive(Clone)]
pub struct ReadOnlyLog(Arc<Shared>);

struct Shared {
    directory: Arc<Directory>,
    /// Whether a writer in this process keeps the extent up to date.
    published: bool,
    state: Mutex<State>,
    acknowledged: Acknowledged,
    tracker: Mutex<Tracker>,
}

struct State {
    extent: Extent,
    truncating: bool,
    waiters: Waiters,
    /// The size and time of the last segment when the extent was discovered.
    stamp: Option<(u64, SystemTime)>,
}

/// One segment of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The offset that it is named by. Its first record may be later.
    pub base_offset: u64,
    /// The size of its file of batches.
    pub bytes: u64,
}

fn discover(directory: &Directory, mut relist: bool) -> Result<Extent, LogError> {
    let mut tries = 1..TRIES;
    loop {
        if relist {
            directory.refresh(true)?;
        }
        match Extent::discover(directory, &mut [0; 16 << 10]) {
            Err(LogError::Storage(_)) if tries.next().is_some() => relist = true,
            discovered => return discovered,
        }
    }
}

/// Whether the range's file still has its name, which it loses when it is compacted or deleted.
fn is_linked(range: &FileRange) -> bool {
    let status = range.file().descriptor().map(rustix::fs::fstat);
    status.is_some_and(|status| status.is_ok_and(|status| status.st_nlink > 0))
}

fn has_only_grown(before: &Extent, now: &Extent) -> bool {
    (before.start_offset(), before.end().epoch) == (now.start_offset(), now.end().epoch)
}

impl ReadOnlyLog {
    /// Opens a partition's directory. A broker or another writer may be at work in it.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let path = directory.as_ref();
        let directory = Directory::open(path, false).map_err(Error::io(path))?;
        let extent =
            discover(&directory, false).map_err(|error| Error::of(path.display(), error))?;
        Ok(Self::new(Arc::new(directory), extent, false))
    }

    pub(crate) fn new(directory: Arc<Directory>, extent: Extent, published: bool) -> Self {
        let state = State { extent, truncating: false, waiters: Waiters::default(), stamp: None };
        Self(Arc::new(Shared {
            directory,
            published,
            state: Mutex::new(state),
            acknowledged: Acknowledged::default(),
            tracker: Mutex::default(),
        }))
    }

    /// The log's directory.
    pub fn path(&self) -> &Path {
        self.0.directory.path()
    }

    /// The log's bounds at this moment.
    pub fn extent(&self) -> Result<Extent, Error> {
        self.refresh(false).map_err(|error| self.explain(error))
    }

    /// A reader of the log's records.
    pub fn reader(&self, options: ReadOptions) -> Reader {
        Reader::new(Origin::Local(self.clone()), options)
    }

    /// The offset and the timestamp of the first record whose timestamp is at least `timestamp`.
    pub fn find_time(&self, timestamp: i64) -> Result<Option<(u64, i64)>, Error> {
        let mut reader = self.reader(ReadOptions::new().start(Start::Time(timestamp)).max_bytes(0));
        Ok(reader.next_record()?.map(|record| (record.offset, record.timestamp)))
    }

    /// The offset and the timestamp of the first record that has the greatest timestamp.
    #[doc(hidden)]
    pub fn find_latest(&self) -> Result<Option<(u64, i64)>, Error> {
        let latest = self.with_view(|view| {
            view.segments().try_fold(NO_TIMESTAMP, |it, base| Ok(it.max(view.max_timestamp(base)?)))
        })?;
        if let Some(found) = self.find_time(latest)? {
            return Ok(Some(found));
        }
        // That time was of a marker, or of a record that has been deleted or compacted away.
        let mut latest = NO_TIMESTAMP;
        let start = self.shown().start_offset();
        for segment in self.segments()? {
            self.scan(segment.base_offset, |_, header| {
                if header.count() > 0 && !header.is_control() && header.base_offset() >= start {
                    latest = latest.max(header.max_timestamp());
                }
                true
            })?;
        }
        // The log may start inside a batch, whose remaining records may be later still.
        let mut found = self.find_time(latest)?;
        while let Some((_, time)) = found
            && let Some(later) = self.find_time(time.saturating_add(1))?.filter(|it| it.1 > time)
        {
            found = Some(later);
        }
        Ok(found)
    }

    /// Works out which bytes answer `request`, for a server of the caller's own.
    pub fn plan(&self, request: &FetchRequest) -> Result<FetchPlan, Error> {
        block_on(|cx| self.poll_plan(cx, request)).map_err(|error| self.explain(error))
    }

    /// As [`plan`](Self::plan), but `Pending` during a truncation. If the plan
    /// [may grow](FetchPlan::may_grow), the waker is woken when it is worth making again.
    pub fn poll_plan(
        &self,
        cx: &mut Context<'_>,
        request: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        match self.0.published {
            true => self.plan_published(cx.waker(), request),
            false => Poll::Ready(self.plan_discovered(cx.waker(), request)),
        }
    }

    /// The segments, oldest first.
    pub fn segments(&self) -> Result<Vec<SegmentInfo>, Error> {
        self.with_view(|view| {
            let info = |base_offset| {
                let file = self.0.directory.open(FileKind::Log.of(base_offset))?;
                Ok(SegmentInfo { base_offset, bytes: file.map_or(Ok(0), |file| file.size())? })
            };
            view.segments().map(info).collect()
        })
    }

    /// Gives `visit` the position and the header of each batch in a segment, while it returns true.
    pub fn scan(
        &self,
        segment: u64,
        visit: impl FnMut(u64, &BatchHeader) -> bool,
    ) -> Result<(), Error> {
        let extent = self.shown();
        View::new(&*self.0.directory, &extent)
            .scan(segment, visit)
            .map_err(|error| self.explain(error))
    }

    /// Checks every CRC, record and index entry, and returns the first fault of each file.
    pub fn verify(&self) -> Result<(Verified, Vec<Damage>), Error> {
        let mut buffer = super::batch_buffer();
        let mut codecs = StandardCodecs::default();
        self.check(|view, report| view.verify(&mut buffer, &mut codecs, report))
    }

    /// Each place where a segment has been removed or cut short. Unlike [`verify`](Self::verify), it
    /// reads only the last few batch headers of each segment.
    ///
    /// ```
    /// # use penstock::{batch::*, log::*};
    /// # let directory = tempfile::tempdir()?;
    /// let log = Log::builder(Durability::EachAppend).segment_bytes(1).open(&directory)?;
    /// log.append(&[NewRecord::new(b"21.5"), NewRecord::new(b"21.7")])?;
    /// log.append(&[NewRecord::new(b"21.6")])?;
    /// log.close()?;
    ///
    /// std::fs::remove_file(directory.path().join("00000000000000000000.log"))?;
    /// let missing = ReadOnlyLog::open(&directory)?.find_missing()?;
    /// assert_eq!(missing[0].missing_offsets(), Some(0..2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn find_missing(&self) -> Result<Vec<Damage>, Error> {
        let ((), damage) = self.check(|view, report| view.find_missing(report))?;
        Ok(damage)
    }

    /// Shows readers how far the log reaches now, or that it is being truncated.
    pub(crate) fn show(&self, extent: &Extent, truncating: bool) {
        let mut state = lock(&self.0.state);
        state.extent = *extent;
        state.truncating = truncating;
    }

    pub(crate) fn acknowledgements(&self) -> &Acknowledged {
        &self.0.acknowledged
    }

    pub(super) fn tracker(&self) -> &Mutex<Tracker> {
        &self.0.tracker
    }

    /// The base offset of the first segment after `offset`, or `u64::MAX`.
    pub(super) fn next_segment(&self, offset: u64) -> u64 {
        self.0.directory.segment_at_or_after(offset + 1).unwrap_or(u64::MAX)
    }

    pub(crate) fn shown(&self) -> Extent {
        lock(&self.0.state).extent
    }

    /// Waking runs the readers' code, so the caller must hold no lock.
    pub(crate) fn wake_readers(&self) {
        let waiters = mem::take(&mut lock(&self.0.state).waiters);
        waiters.wake();
    }

    pub(crate) fn explain(&self, error: impl Into<LogError>) -> Error {
        Error::of(self.path().display(), error)
    }

    /// Runs a check of the whole log, and collects the damage that it reports.
    fn check<T>(
        &self,
        mut check: impl FnMut(View<'_>, &mut dyn FnMut(Damage)) -> Result<T, LogError>,
    ) -> Result<(T, Vec<Damage>), Error> {
        let mut tries = 1..TRIES;
        loop {
            let before = self.extent()?;
            let replacements = self.0.directory.replacements();
            let mut damage = Vec::new();
            let outcome = self.with_view(|view| {
                damage.clear();
                check(view, &mut |found| damage.push(found))
            })?;
            // Records that are removed during the check would pass for damage.
            let truncating = lock(&self.0.state).truncating;
            let is_disturbed = truncating
                || !has_only_grown(&before, &self.extent()?)
                || self.0.directory.replacements() != replacements;
            if damage.is_empty() || !is_disturbed || tries.next().is_none() {
                return Ok((outcome, damage));
            }
        }
    }

    fn with_view<T>(
        &self,
        mut work: impl FnMut(View<'_>) -> Result<T, LogError>,
    ) -> Result<T, Error> {
        let mut tries = 0..TRIES;
        loop {
            let extent = self.refresh(tries.start > 0);
            match extent.and_then(|extent| work(View::new(&*self.0.directory, &extent))) {
                Err(LogError::Storage(_)) if tries.next().is_some() => {}
                result => return result.map_err(|error| self.explain(error)),
            }
        }
    }

    /// Plans without a lock, and again if records were removed or files replaced meanwhile.
    fn plan_published(
        &self,
        waker: &Waker,
        request: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        let directory = &*self.0.directory;
        let mut planned: Option<(Extent, Result<FetchPlan, LogError>)> = None;
        let mut replacements = 0;
        loop {
            let mut state = lock(&self.0.state);
            let extent = state.extent;
            if state.truncating {
                state.waiters.add(waker);
                return Poll::Pending;
            }
            if let Some((basis, plan)) = planned
                && has_only_grown(&basis, &extent)
                && directory.replacements() == replacements
            {
                let may_grow = plan.as_ref().is_ok_and(|plan| plan.may_grow);
                if may_grow && basis == extent {
                    state.waiters.add(waker);
                } else if may_grow {
                    drop(state);
                    waker.wake_by_ref();
                }
                return Poll::Ready(plan);
            }
            drop(state);
            replacements = directory.replacements();
            planned = Some((extent, View::new(directory, &extent).plan(request)));
        }
    }

    fn plan_discovered(
        &self,
        waker: &Waker,
        request: &FetchRequest,
    ) -> Result<FetchPlan, LogError> {
        let directory = &*self.0.directory;
        // A reader that is behind needs no news of the end, and listing a large log is slow.
        if let Start::Resume(_) = request.start {
            let extent = self.shown();
            if let Ok(plan) = View::new(directory, &extent).plan(request)
                && !plan.may_grow
                && plan.range.as_ref().is_some_and(is_linked)
                && extent.needs_discovery(directory) == Ok(false)
            {
                return Ok(plan);
            }
        }
        let plan = |extent: Extent| {
            let plan = View::new(directory, &extent).plan(request);
            match extent.is_outdated(directory)? {
                true => Err(super::StorageError::new("the log keeps being truncated").into()),
                false => plan,
            }
        };
        let mut planned = self.refresh(false).and_then(plan);
        for _ in 1..TRIES {
            if let Err(LogError::Storage(_) | LogError::Damaged(_)) = planned {
                planned = self.refresh(true).and_then(plan);
            }
        }
        if planned.as_ref().is_ok_and(|plan| plan.may_grow) {
            ticker::wake_soon(waker);
        }
        planned
    }

    fn refresh(&self, force: bool) -> Result<Extent, LogError> {
        let directory = &*self.0.directory;
        let mut state = lock(&self.0.state);
        if self.0.published {
            return Ok(state.extent);
        }
        // If anything below fails, the next call must not take the old extent for current.
        let known = state.stamp.take();
        let relisted = directory.refresh(force)?;
        let stamp = directory.stamp()?;
        let is_unchanged = !relisted
            && stamp.is_some()
            && stamp == known
            && state.extent.has_bytes_after_end(directory) == Ok(false);
        if !is_unchanged || state.extent.needs_discovery(directory)? {
            let mut extent = discover(directory, false)?;
            // Files that were opened before a truncation must not be read as if they came after it.
            let mut epoch = state.extent.end().epoch;
            while extent.end().epoch != epoch {
                epoch = extent.end().epoch;
                extent = discover(directory, true)?;
            }
            state.extent = extent;
        }
        state.stamp = stamp;
        Ok(state.extent)
    }
}

impl fmt::Debug for ReadOnlyLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadOnlyLog").field("path", &self.path()).finish_non_exhaustive()
    }
}
