//! The few threads that all logs and logged edges of a process share.
//!
//! Each log's work is a [`Task`], which runs when it is woken or when its time has come, and costs
//! nothing otherwise. Threads start when tasks wait for one, and end when they have had nothing to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{io, process};

use crate::io::lock;

/// Syncs, retention, and the appends and releases of logged edges.
pub(crate) static UPKEEP: Pool = Pool::new("penstock-log", 8);

/// A compaction takes long and needs much memory, so compactions take turns on a thread of their own.
pub(crate) static COMPACTION: Pool = Pool::new("penstock-compact", 1);

/// How long a thread waits for work before it ends, unless it is the last.
const IDLE_MAX: Duration = Duration::from_secs(5);

/// One run of a task. It must not wait for another task, which may need its thread.
pub(crate) type Work = Box<dyn FnMut(&mut Context<'_>) + Send>;

pub(crate) struct Pool {
    thread_name: &'static str,
    threads_max: usize,
    queue: Mutex<Queue>,
    has_work: Condvar,
    run_has_ended: Condvar,
}

struct Queue {
    /// The process that the threads are in. A child that is forked has none of them.
    process: u32,
    tasks: BTreeMap<u64, Entry>,
    next_id: u64,
    ready: VecDeque<u64>,
    timers: BTreeSet<(Instant, u64)>,
    threads: usize,
    idle: usize,
}

struct Entry {
    phase: Phase,
    /// Whether the task is in `ready`, or is to go there after its run.
    is_woken: bool,
    is_stopping: bool,
    timer: Option<Instant>,
    waker: Waker,
}

enum Phase {
    Waiting(Work),
    Running(ThreadId),
}

/// Work that is run again and again. Dropping this [stops](Self::stop) it.
pub(crate) struct Task(Arc<Handle>);

struct Handle {
    pool: &'static Pool,
    id: u64,
}

impl Pool {
    const fn new(thread_name: &'static str, threads_max: usize) -> Self {
        let queue = Mutex::new(Queue::new());
        Self {
            thread_name,
            threads_max,
            queue,
            has_work: Condvar::new(),
            run_has_ended: Condvar::new(),
        }
    }

    /// The task first runs when it is woken. One thread stays for as long as there is any task, so
    /// only this call can fail for want of one.
    pub(crate) fn add(
        &'static self,
        work: impl FnMut(&mut Context<'_>) + Send + 'static,
    ) -> io::Result<Task> {
        let mut queue = lock(&self.queue);
        if queue.process != process::id() {
            // The tasks are the parent's, and dropping them would close its logs.
            let child = Queue { process: process::id(), next_id: queue.next_id, ..Queue::new() };
            std::mem::forget(std::mem::replace(&mut *queue, child));
        }
        if queue.threads == 0 {
            self.start_thread(&mut queue)?;
        }
        let handle = Arc::new(Handle { pool: self, id: queue.next_id });
        queue.next_id += 1;
        let phase = Phase::Waiting(Box::new(work));
        let waker = handle.clone().into();
        let entry = Entry { phase, is_woken: false, is_stopping: false, timer: None, waker };
        queue.tasks.insert(handle.id, entry);
        Ok(Task(handle))
    }

    fn start_thread(&'static self, queue: &mut Queue) -> io::Result<()> {
        thread::Builder::new().name(self.thread_name.into()).spawn(|| self.serve())?;
        queue.threads += 1;
        queue.idle += 1;
        Ok(())
    }

    /// Starts a thread if a task or a timer would otherwise have to wait for a run to end.
    fn grow_if_busy(&'static self, queue: &mut Queue) {
        let wanted = queue.ready.len().max(usize::from(!queue.timers.is_empty()));
        if queue.idle < wanted && queue.threads < self.threads_max {
            // The threads that there are get to the work in the end.
            let _ = self.start_thread(queue);
        }
    }

    fn serve(&'static self) {
        let mut queue = lock(&self.queue);
        let mut idle_since = Instant::now();
        loop {
            let now = Instant::now();
            queue.fire_timers(now);
            if let Some(id) = queue.ready.pop_front() {
                queue = self.run(queue, id);
                idle_since = Instant::now();
                continue;
            }
            let is_spare = queue.idle > 1;
            if queue.tasks.is_empty() || (is_spare && now >= idle_since + IDLE_MAX) {
                queue.threads -= 1;
                queue.idle -= 1;
                // Another thread takes over the watch on the timers.
                return self.has_work.notify_one();
            }
            let timer = queue.timers.first().map(|&(at, _)| at);
            let until = timer.into_iter().chain(is_spare.then(|| idle_since + IDLE_MAX)).min();
            let wait = until.map_or(Duration::MAX, |until| until - now);
            let waited = self.has_work.wait_timeout(queue, wait);
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn run(
        &'static self,
        mut queue: MutexGuard<'static, Queue>,
        id: u64,
    ) -> MutexGuard<'static, Queue> {
        let Some(entry) = queue.tasks.get_mut(&id).filter(|entry| !entry.is_stopping) else {
            return queue;
        };
        let running = Phase::Running(thread::current().id());
        let Phase::Waiting(mut work) = std::mem::replace(&mut entry.phase, running) else {
            unreachable!("a task is not ready while it runs")
        };
        entry.is_woken = false;
        let waker = entry.waker.clone();
        queue.idle -= 1;
        self.grow_if_busy(&mut queue);
        if !queue.ready.is_empty() || !queue.timers.is_empty() {
            self.has_work.notify_one();
        }
        drop(queue);

        let run = AssertUnwindSafe(|| work(&mut Context::from_waker(&waker)));
        if panic::catch_unwind(run).is_err() {
            // The panic has been reported. Dropping the work fails whatever depends on it.
            work = Box::new(|_| {});
        }

        let mut queue = lock(&self.queue);
        match queue.tasks.get_mut(&id) {
            Some(entry) => {
                entry.phase = Phase::Waiting(work);
                if entry.is_woken {
                    queue.ready.push_back(id);
                }
            }
            None => {
                drop(queue);
                drop(work);
                queue = lock(&self.queue);
            }
        }
        queue.idle += 1;
        self.run_has_ended.notify_all();
        queue
    }
}

impl Queue {
    const fn new() -> Self {
        Self {
            process: 0,
            tasks: BTreeMap::new(),
            next_id: 0,
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            threads: 0,
            idle: 0,
        }
    }

    /// Returns whether the task has become ready.
    fn wake(&mut self, id: u64) -> bool {
        let Some(entry) = self.tasks.get_mut(&id).filter(|entry| !entry.is_woken) else {
            return false;
        };
        entry.is_woken = true;
        let is_waiting = matches!(entry.phase, Phase::Waiting(_));
        if is_waiting {
            self.ready.push_back(id);
        }
        is_waiting
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.pop_first();
            self.tasks.entry(id).and_modify(|entry| entry.timer = None);
            self.wake(id);
        }
    }
}

impl Task {
    pub(crate) fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// Wakes the task at that time. Only the earliest time counts, so each run must ask for the next.
    pub(crate) fn wake_at(&self, time: Instant) {
        let Handle { pool, id } = *self.0;
        let mut queue = lock(&pool.queue);
        let Some(entry) = queue.tasks.get_mut(&id) else { return };
        if entry.timer.is_some_and(|earlier| earlier <= time) {
            return;
        }
        let is_running = matches!(entry.phase, Phase::Running(_));
        if let Some(later) = entry.timer.replace(time) {
            queue.timers.remove(&(later, id));
        }
        queue.timers.insert((time, id));
        if !is_running {
            pool.grow_if_busy(&mut queue);
        }
        if queue.timers.first() == Some(&(time, id)) {
            pool.has_work.notify_one();
        }
    }

    /// Waits for a run that is under way, and returns the work, which the pool runs no more. A waker
    /// may call this from within that very run. Then it returns `None` at once.
    pub(crate) fn stop(&self) -> Option<Work> {
        let Handle { pool, id } = *self.0;
        let runs_elsewhere = |queue: &mut Queue| {
            let phase = queue.tasks.get(&id).map(|entry| &entry.phase);
            matches!(phase, Some(Phase::Running(on)) if *on != thread::current().id())
        };
        let mut queue = lock(&pool.queue);
        while runs_elsewhere(&mut queue) {
            // Without this, a task that keeps waking itself might never be found waiting.
            queue.tasks.entry(id).and_modify(|entry| entry.is_stopping = true);
            queue = pool.run_has_ended.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        let entry = queue.tasks.remove(&id)?;
        if let Some(timer) = entry.timer {
            queue.timers.remove(&(timer, id));
        }
        if queue.tasks.is_empty() {
            pool.has_work.notify_all();
        }
        match entry.phase {
            Phase::Waiting(work) => Some(work),
            Phase::Running(_) => None,
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Wake for Handle {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut queue = lock(&self.pool.queue);
        if queue.wake(self.id) {
            self.pool.grow_if_busy(&mut queue);
            drop(queue);
            self.pool.has_work.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn a_timer_fires_while_another_task_holds_a_thread() {
        static POOL: Pool = Pool::new("test", 2);
        let (release, is_released) = mpsc::channel::<()>();
        let (fire, has_fired) = mpsc::channel();
        let timed = POOL.add(move |_| fire.send(()).unwrap()).unwrap();
        let stuck = POOL.add(move |_| _ = is_released.recv()).unwrap();
        timed.wake_at(Instant::now() + Duration::from_millis(50));
        stuck.waker().wake();
        has_fired.recv_timeout(PATIENCE).unwrap();
        drop(release);
    }

    #[test]
    fn a_task_that_wakes_itself_lets_others_run_and_can_be_stopped() {
        static POOL: Pool = Pool::new("test", 1);
        let busy = POOL.add(|cx| cx.waker().wake_by_ref()).unwrap();
        let (run, has_run) = mpsc::channel();
        let other = POOL.add(move |_| run.send(()).unwrap()).unwrap();
        busy.waker().wake();
        other.waker().wake();
        has_run.recv_timeout(PATIENCE).unwrap();
        assert!(busy.stop().is_some());
    }

    #[test]
    fn a_panic_takes_only_its_own_task() {
        static POOL: Pool = Pool::new("test", 1);
        let (run, has_run) = mpsc::channel();
        let broken = POOL.add(|_| panic!("as the test intends")).unwrap();
        let sound = POOL.add(move |_| run.send(()).unwrap()).unwrap();
        broken.waker().wake();
        sound.waker().wake();
        has_run.recv_timeout(PATIENCE).unwrap();
    }
}
