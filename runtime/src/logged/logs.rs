//! The logs of one partition, which its appender, its consumers' acknowledgements and its owner share.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use penstock_core::batch::Batch;
use penstock_core::logged::{Control, LoggedSubpartition, start_within};

use super::detached::detach;
use super::{LoggedOptions, remains};
use crate::io::{Waiters, lock};
use crate::log::{
    self, Directory, Error, FetchPlan, FetchRequest, LogError, Position, ReadOnlyLog, Start,
    StorageError, WriterLock,
};
use crate::{Cause, Detail, Event};

/// This many outcomes of acknowledgements are kept, until the fetches that made them ask again.
const OUTCOMES_KEPT: usize = 16;

pub(crate) struct Logs {
    pub(super) each: Vec<Subpartition>,
    budget: u64,
    waits: bool,
    state: Mutex<State>,
    changed: Condvar,
    /// Wakes the task that calls [`release_next`](Self::release_next). It runs none of the user's code,
    /// so it may be woken under a lock.
    pub(super) releaser: OnceLock<Waker>,
    lock: Mutex<Option<WriterLock>>,
}

pub(super) struct Subpartition {
    writer: Mutex<LoggedSubpartition<Arc<Directory>>>,
    pub(super) read_only: ReadOnlyLog,
    /// The offset of the log's end marker. It is a copy of the writer's, whose lock is held through
    /// syncs.
    end: Mutex<Option<u64>>,
    outcomes: Mutex<VecDeque<(Position, Result<(), LogError>)>>,
}

#[derive(Default)]
struct State {
    bytes: u64,
    /// The newest barrier that each log has.
    checkpoints: Vec<Option<u64>>,
    unacknowledged: usize,
    releases: VecDeque<(usize, Position)>,
    awaiting_release: Waiters,
    has_ended: bool,
    /// Whether every log has its end, durably. Until then, no consumer is shown any.
    is_finished: bool,
    awaiting_finish: Waiters,
    failure: Option<Cause>,
    /// Why the writer failed, if that reason could not be appended to the logs.
    unlogged_reason: Option<Detail>,
    /// The appender's waker, which is woken when the partition is closed.
    appender: Option<Waker>,
    /// The releasing task syncs for callers that cannot block. These three fields count its syncs.
    syncs_wanted: u64,
    syncs_begun: u64,
    syncs_done: u64,
    sync_failure: Option<Cause>,
    /// The newest barrier that such a sync has made durable in every log.
    committed: Option<u64>,
    /// Those who wait for any change but an append.
    waiters: Waiters,
}

impl State {
    /// The newest barrier that every log has.
    fn logged_barrier(&self) -> Option<u64> {
        self.checkpoints.iter().copied().min().flatten()
    }

    /// Whether the logs have that barrier. It is `Pending` while they may yet get it.
    fn poll_barrier(&self, checkpoint: u64) -> Poll<Result<(), Cause>> {
        match self.failure {
            _ if self.logged_barrier() >= Some(checkpoint) => Poll::Ready(Ok(())),
            Some(cause) => Poll::Ready(Err(cause)),
            None if self.has_ended => {
                let why = Detail::new("it finished without that barrier");
                Poll::Ready(Err(Cause::ProducerFailed(why)))
            }
            None => Poll::Pending,
        }
    }
}

impl Logs {
    /// Opens and restores the logs. No record is changed unless every log can be restored.
    pub(super) fn open(names: &[String], options: &LoggedOptions) -> Result<Self, Error> {
        let paths: Vec<_> = names.iter().map(|name| options.directory.join(name)).collect();
        let mut buffer = vec![0; log::SCAN_BYTES];
        // One lock stands for all the logs, since a descriptor for each would be too many. Taking
        // the lock makes the directory, so that must wait until the directory is known not to have
        // been lost.
        let lock = paths[0].exists().then(|| WriterLock::create(&paths[0])).transpose()?;
        remains::check(&paths, options.restore, &mut buffer)?;
        let lock = lock.map_or_else(|| WriterLock::create(&paths[0]), Ok)?;
        let mut opened = Vec::new();
        for path in &paths {
            let segment_bytes = options.segment_bytes(names.len());
            let (directory, log) = log::open_bare(path, segment_bytes, options.syncs, &mut buffer)?;
            let offset = remains::offset_to_keep(log.view(), options.restore);
            opened.push((directory, offset.map_err(|it| Error::of(path.display(), it))?, log));
        }
        if options.syncs {
            remains::sync_entries(&options.directory).map_err(Error::io(&options.directory))?;
        }
        let checkpoints = vec![None; names.len()];
        let mut state = State { checkpoints, is_finished: true, ..State::default() };
        let restore = |(directory, offset, log): (Arc<Directory>, _, _)| {
            let explain = |error: LogError| Error::of(directory.path().display(), error);
            let writer = LoggedSubpartition::new(log, offset, &mut buffer).map_err(explain)?;
            remains::sync_segments(&directory, writer.extent()).map_err(explain)?;
            state.is_finished &= writer.end().is_some();
            state.bytes += writer.bytes();
            state.unacknowledged += usize::from(!writer.is_acknowledged());
            let read_only = ReadOnlyLog::new(directory, *writer.extent(), true);
            Ok(Subpartition {
                end: writer.end().into(),
                writer: writer.into(),
                read_only,
                outcomes: Mutex::default(),
            })
        };
        Ok(Self {
            each: opened.into_iter().map(restore).collect::<Result<_, Error>>()?,
            budget: options.budget,
            waits: options.waits,
            state: state.into(),
            changed: Condvar::new(),
            releaser: OnceLock::new(),
            lock: Some(lock).into(),
        })
    }

    /// It is `Pending` while the batch waits for room in the disk budget.
    pub(super) fn poll_append(
        &self,
        cx: &mut Context<'_>,
        index: usize,
        batch: &Batch<'_>,
    ) -> Poll<Result<(), Cause>> {
        let size = batch.header().size() as u64;
        let mut state = lock(&self.state);
        if state.bytes + size > self.budget {
            if !self.waits || size > self.budget - self.budget / 4 {
                return Poll::Ready(Err(Cause::DiskBudget { bytes: self.budget }));
            }
            state.waiters.add(cx.waker());
            return state.failure.map_or(Poll::Pending, |cause| Poll::Ready(Err(cause)));
        }
        drop(state);
        let appended = self.change(index, |writer| writer.append(batch, log::now()));
        Poll::Ready(appended.map_err(unwritable))
    }

    pub(super) fn append_control(
        &self,
        index: usize,
        control: Control<'_>,
        buffer: &mut [u8],
    ) -> Result<(), Cause> {
        let appended = self.change(index, |it| it.append_control(control, log::now(), buffer));
        if let (Ok(()), Control::Event(Event::Barrier(barrier))) = (appended, control) {
            self.update(|state| state.checkpoints[index] = Some(barrier.checkpoint));
        }
        appended.map_err(unwritable)
    }

    pub(super) fn sync(&self) -> Result<(), Cause> {
        self.each.iter().try_for_each(|it| lock(&it.writer).sync()).map_err(unwritable)
    }

    /// Ends every log. The records of all are durable first, so that even a reader of the files
    /// themselves finds an end only in a partition that is whole.
    pub(super) fn finish(&self) -> Result<(), Cause> {
        self.sync()?;
        let mut buffer = vec![0; Control::BUFFER_SIZE];
        (0..self.each.len())
            .try_for_each(|index| self.append_control(index, Control::End, &mut buffer))
    }

    /// Notes the writer's failure in every log that can take it, whatever becomes of the others.
    pub(super) fn fail(&self, reason: Detail) -> Result<(), Cause> {
        let mut buffer = vec![0; Control::BUFFER_SIZE];
        let append = |index| self.append_control(index, Control::Failed(reason), &mut buffer);
        (0..self.each.len()).map(append).fold(Ok(()), Result::and).and(self.sync())
    }

    pub(super) fn end_offset(&self, index: usize) -> u64 {
        lock(&self.each[index].writer).end_offset()
    }

    pub(super) fn bytes(&self) -> u64 {
        lock(&self.state).bytes
    }

    /// The appender has stopped, with this outcome.
    pub(super) fn settle(&self, outcome: Result<(), Cause>) {
        let waiters = self.update(|state| {
            state.has_ended = true;
            state.is_finished |= outcome.is_ok();
            state.failure = state.failure.or(outcome.err());
            mem::take(&mut state.awaiting_finish)
        });
        waiters.wake();
    }

    /// Ready when the appender is to stop.
    pub(super) fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<Cause> {
        let mut state = lock(&self.state);
        state.appender = Some(cx.waker().clone());
        state.failure.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn wait_for_barrier(&self, checkpoint: u64) -> Result<(), Cause> {
        let mut state = lock(&self.state);
        loop {
            if let Poll::Ready(outcome) = state.poll_barrier(checkpoint) {
                return outcome;
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub(super) fn poll_commit(
        &self,
        cx: &mut Context<'_>,
        checkpoint: u64,
    ) -> Poll<Result<(), Cause>> {
        let mut state = lock(&self.state);
        if state.committed >= Some(checkpoint) {
            return Poll::Ready(Ok(()));
        }
        state.waiters.add(cx.waker());
        ready!(state.poll_barrier(checkpoint))?;
        if let Some(cause) = state.sync_failure {
            return Poll::Ready(Err(cause));
        }
        // A sync that is under way may have begun too early. Its end is awaited, to see if it has.
        if state.syncs_wanted == state.syncs_done {
            state.syncs_wanted += 1;
            self.wake_releaser();
        }
        Poll::Pending
    }

    /// Asks for a sync that begins after this call, and returns its number.
    pub(super) fn request_sync(&self) -> u64 {
        let mut state = lock(&self.state);
        state.syncs_wanted = state.syncs_begun + 1;
        self.wake_releaser();
        state.syncs_wanted
    }

    pub(super) fn poll_sync(&self, cx: &mut Context<'_>, number: u64) -> Poll<Result<(), Cause>> {
        let mut state = lock(&self.state);
        if state.syncs_done >= number {
            return Poll::Ready(state.sync_failure.map_or(Ok(()), Err));
        }
        state.waiters.add(cx.waker());
        Poll::Pending
    }

    pub(super) fn wait_until_acknowledged(&self) -> Result<(), Cause> {
        let must_wait = |state: &mut State| state.unacknowledged > 0 && state.failure.is_none();
        let state = self.changed.wait_while(lock(&self.state), must_wait);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        state.failure.filter(|_| state.unacknowledged > 0).map_or(Ok(()), Err)
    }

    pub(super) fn poll_acknowledged(&self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        let mut state = lock(&self.state);
        if state.unacknowledged == 0 {
            return Poll::Ready(Ok(()));
        }
        state.waiters.add(cx.waker());
        state.failure.map_or(Poll::Pending, |cause| Poll::Ready(Err(cause)))
    }

    /// Consumers are told `reason` at the end of a log, where they would otherwise wait for ever.
    pub(super) fn fail_fetches(&self, reason: Detail) {
        lock(&self.state).unlogged_reason = Some(reason);
        for log in &self.each {
            log.read_only.wake_readers();
        }
    }

    /// Plans a fetch, once any acknowledgement in it has been dealt with.
    pub(crate) fn poll_plan(
        &self,
        cx: &mut Context<'_>,
        index: usize,
        mut request: FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        let Subpartition { read_only, end, .. } = &self.each[index];
        if let Start::Acknowledge(position) = request.start {
            ready!(self.poll_release(cx, index, position))?;
            request.start = Start::End;
            return read_only.poll_plan(cx, &request);
        }
        let known_end = *lock(end);
        if let Some(end) = known_end {
            request.start = start_within(request.start, end, &read_only.shown())?;
        }
        let mut plan = ready!(read_only.poll_plan(cx, &request))?;
        detach(&mut plan, &request)?;
        // The end has a segment of its own, so only a plan that starts there includes it. It may
        // have been appended since the look above.
        if lock(end).is_some_and(|end| end <= plan.info.position.offset) {
            return self.poll_finished(cx).map_ok(|()| plan);
        }
        // The reason is read after planning, because planning leaves the waker that `fail_fetches`
        // wakes.
        let reason = lock(&self.state).unlogged_reason;
        let is_last =
            || plan.range.is_none() && plan.info.end_offset == read_only.shown().end_offset();
        Poll::Ready(match reason {
            Some(reason) if is_last() => Err(StorageError::new(reason).into()),
            _ => Ok(plan),
        })
    }

    /// Ready when every log has its end, or when that will not happen in this run.
    fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<Result<(), LogError>> {
        let mut state = lock(&self.state);
        match state.failure {
            _ if state.is_finished => Poll::Ready(Ok(())),
            Some(cause) if state.has_ended => {
                let reason = state.unlogged_reason.unwrap_or(Detail::new(cause));
                Poll::Ready(Err(StorageError::new(reason).into()))
            }
            _ => {
                state.awaiting_finish.add(cx.waker());
                Poll::Pending
            }
        }
    }

    /// Asks the releasing task to release what is before `position`, and is ready when it has.
    fn poll_release(
        &self,
        cx: &mut Context<'_>,
        index: usize,
        position: Position,
    ) -> Poll<Result<(), LogError>> {
        let mut state = lock(&self.state);
        let mut outcomes = lock(&self.each[index].outcomes);
        let done = outcomes.iter().position(|(released, _)| *released == position);
        if let Some((_, outcome)) = done.and_then(|at| outcomes.remove(at)) {
            return Poll::Ready(outcome);
        }
        if !state.releases.contains(&(index, position)) {
            state.releases.push_back((index, position));
            self.wake_releaser();
        }
        state.awaiting_release.add(cx.waker());
        Poll::Pending
    }

    /// Syncs if that is wanted, and deals with the next acknowledgement. Returns whether there was one.
    pub(super) fn release_next(&self) -> bool {
        let state = lock(&self.state);
        let next = state.releases.front().copied();
        if state.syncs_wanted > state.syncs_begun {
            self.sync_for_waiters(state);
        } else {
            drop(state);
        }
        let Some((index, position)) = next else { return false };
        let Subpartition { read_only, outcomes, .. } = &self.each[index];
        let (outcome, is_last) = self.change(index, |writer| {
            let before = writer.is_acknowledged();
            let outcome = writer.release(position, log::now(), |it| read_only.show(it, false));
            (outcome, !before && writer.is_acknowledged())
        });
        let mut state = lock(&self.state);
        let mut outcomes = lock(outcomes);
        outcomes.truncate(OUTCOMES_KEPT);
        outcomes.push_front((position, outcome));
        state.releases.pop_front();
        let waiters = mem::take(&mut state.awaiting_release);
        drop((outcomes, state));
        // The consumer is answered before the owner hears, and perhaps closes the node.
        waiters.wake();
        self.update(|state| state.unacknowledged -= usize::from(is_last));
        // A log that has stopped takes no more acknowledgements, so nobody must wait for them.
        if let Err(error @ LogError::Stopped(_)) = outcome {
            self.stop_appender(unwritable(error));
        }
        true
    }

    fn wake_releaser(&self) {
        if let Some(waker) = self.releaser.get() {
            waker.wake_by_ref();
        }
    }

    fn sync_for_waiters(&self, mut state: MutexGuard<'_, State>) {
        state.syncs_begun += 1;
        let barrier = state.logged_barrier();
        drop(state);
        let outcome = self.sync();
        self.update(|state| {
            state.syncs_done += 1;
            state.sync_failure = state.sync_failure.or(outcome.err());
            if state.sync_failure.is_none() {
                state.committed = barrier;
            }
        });
    }

    /// Fails the writer, unless it has finished, and whoever waits for the logs.
    pub(super) fn stop_appender(&self, cause: Cause) {
        let waker = self.update(|state| {
            state.failure.get_or_insert(cause);
            state.appender.take()
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Closes every log, and hands the lock on them to the caller. The appender must have stopped.
    pub(super) fn close(&self) -> (Result<(), Error>, Option<WriterLock>) {
        let close = |it: &Subpartition| {
            lock(&it.writer).close().map_err(|error| it.read_only.explain(error))
        };
        let closed = self.each.iter().map(close).fold(Ok(()), Result::and);
        (closed, self.update(|_| lock(&self.lock).take()))
    }

    fn change<T>(
        &self,
        index: usize,
        work: impl FnOnce(&mut LoggedSubpartition<Arc<Directory>>) -> T,
    ) -> T {
        let Subpartition { writer, read_only, end, .. } = &self.each[index];
        let mut writer = lock(writer);
        let before = writer.bytes();
        let result = work(&mut writer);
        *lock(end) = writer.end();
        read_only.show(writer.extent(), false);
        let mut state = lock(&self.state);
        state.bytes = state.bytes - before + writer.bytes();
        drop((state, writer));
        read_only.wake_readers();
        result
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let waiters = mem::take(&mut state.waiters);
        drop(state);
        self.changed.notify_all();
        waiters.wake();
        result
    }
}

pub(super) fn unwritable(error: impl fmt::Display) -> Cause {
    Cause::LogUnwritable(Detail::new(error))
}
