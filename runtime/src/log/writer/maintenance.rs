//! When a log's background work is due. A log that nobody appends to has no timer, unless a segment
//! will expire or become due for compaction.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Durability, Shared, now};
use crate::io::lock;
use crate::upkeep::{COMPACTION, Task, UPKEEP};

/// Retention by age is checked at most ten times in that age, within these bounds.
const RETENTION_PAUSE_MIN: Duration = Duration::from_millis(10);
const RETENTION_PAUSE_MAX: Duration = Duration::from_secs(300);

/// The pause before a compaction that has failed, or that an open transaction held up, is tried again.
const COMPACTION_PAUSE: Duration = Duration::from_secs(15);

/// Records' times are those of the wall clock, which may be set while a timer runs.
const WAIT_MAX: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Maintenance {
    state: Mutex<State>,
    /// Whether a timed sync is coming, so that an append need not ask for one.
    sync_is_coming: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Each task is made when there is first such work.
    upkeep: Option<Task>,
    compaction: Option<Task>,
    sync_at: Option<Instant>,
    retention_at: Option<Instant>,
    is_dismissed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Chore {
    Sync,
    Retention,
    Compaction,
}

impl Maintenance {
    /// Has the work done after `delay` at the latest. It fails only if no thread can be started.
    pub(super) fn request(log: &Arc<Shared>, chore: Chore, delay: Duration) -> io::Result<()> {
        let time = Instant::now() + delay.min(WAIT_MAX);
        let state = &mut *lock(&log.maintenance.state);
        if state.is_dismissed {
            return Ok(());
        }
        let (task, pool, work, due): (_, _, fn(&Arc<Shared>), _) = match chore {
            Chore::Sync => (&mut state.upkeep, &UPKEEP, keep_up, Some(&mut state.sync_at)),
            Chore::Retention => {
                (&mut state.upkeep, &UPKEEP, keep_up, Some(&mut state.retention_at))
            }
            Chore::Compaction => (&mut state.compaction, &COMPACTION, compact, None),
        };
        let task = match task {
            Some(task) => task,
            None => {
                let log = log.clone();
                task.insert(pool.add(move |_| work(&log))?)
            }
        };
        if let Some(due) = due {
            *due = Some(due.map_or(time, |earlier| earlier.min(time)));
        }
        task.wake_at(time);
        Ok(())
    }

    /// Asks for whatever the settings call for, when they are new or a segment has got its first batch.
    pub(super) fn review(log: &Arc<Shared>) -> io::Result<()> {
        let settings = log.settings();
        if let Some(age) = settings.config.retention_age {
            Self::request(log, Chore::Retention, retention_pause(age))?;
        }
        if settings.compaction.is_some() {
            Self::request(log, Chore::Compaction, Duration::ZERO)?;
        }
        Ok(())
    }

    /// Asks for a timed sync, unless one is coming. The caller has just appended.
    #[inline]
    pub(super) fn sync_within(log: &Arc<Shared>, interval: Duration) -> io::Result<()> {
        let is_coming = &log.maintenance.sync_is_coming;
        if is_coming.load(Ordering::Relaxed) || is_coming.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        Self::request(log, Chore::Sync, interval)
            .inspect_err(|_| is_coming.store(false, Ordering::Relaxed))
    }

    /// Ends the background work, and waits for any that is under way.
    pub(super) fn dismiss(&self) {
        let mut state = lock(&self.state);
        state.is_dismissed = true;
        let tasks = [state.upkeep.take(), state.compaction.take()];
        drop(state);
        drop(tasks);
    }
}

fn retention_pause(age: Duration) -> Duration {
    (age / 10).clamp(RETENTION_PAUSE_MIN, RETENTION_PAUSE_MAX)
}

/// How long it is until a time in milliseconds since 1970.
fn until(time: i64) -> Duration {
    Duration::from_millis(time.saturating_sub(now()).max(0).cast_unsigned())
}

/// A failed sync stops the log, and retention is tried again, so neither error is lost.
fn keep_up(log: &Arc<Shared>) {
    let started = Instant::now();
    let mut state = lock(&log.maintenance.state);
    let syncs = state.sync_at.take_if(|at| *at <= started).is_some();
    let retains = state.retention_at.take_if(|at| *at <= started).is_some();
    if let Some((task, next)) = state.upkeep.as_ref().zip(state.next_due()) {
        task.wake_at(next);
    }
    drop(state);

    if syncs {
        // An append that still finds this set has taken the writer's lock before the sync does.
        log.maintenance.sync_is_coming.store(false, Ordering::Relaxed);
        let _ = log.sync_to(u64::MAX);
    }
    if retains {
        let _ = log.apply_retention();
        if let Some(age) = log.settings().config.retention_age {
            let expiry = lock(&log.writer).log.next_expiry().unwrap_or(Some(0));
            if let Some(time) = expiry {
                let delay = until(time).max(retention_pause(age));
                // This very task does the work, so no thread has to be started.
                let _ = Maintenance::request(log, Chore::Retention, delay);
            }
        }
    }
}

fn compact(log: &Arc<Shared>) {
    let Some(options) = log.settings().compaction else { return };
    let due = || lock(&log.writer).log.compaction_due(&options.config);
    let next = due().and_then(|time| match time {
        Some(time) if time <= now() => {
            log.compact(options)?;
            Ok(due()?.map(|time| if time <= now() { COMPACTION_PAUSE } else { until(time) }))
        }
        later => Ok(later.map(until)),
    });
    let delay = next.unwrap_or_else(|error| {
        if !log.is_closing() {
            tracing::warn!("cannot compact {:?}: {error}", log.directory.path());
        }
        Some(COMPACTION_PAUSE)
    });
    if let Some(delay) = delay {
        // This very task does the work, so no thread has to be started.
        let _ = Maintenance::request(log, Chore::Compaction, delay);
    }
}

impl State {
    fn next_due(&self) -> Option<Instant> {
        self.sync_at.into_iter().chain(self.retention_at).min()
    }
}

impl Shared {
    /// Makes sure that a log which syncs at an interval has a thread to do so.
    pub(super) fn start_maintenance(self: &Arc<Self>) -> io::Result<()> {
        if let Durability::Every(_) = self.durability {
            Maintenance::request(self, Chore::Sync, Duration::ZERO)?;
        }
        Maintenance::review(self)
    }
}
