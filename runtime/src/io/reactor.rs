//! Passing the I/O lock between the I/O thread and its helpers.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock, TryLockError};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{hint, io, mem};

use super::notifier::Notifier;
use super::parker::{Local, Parker, with_local};
use super::state::IoState;
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::thread::{self, JoinHandle};
use super::sync::{Instant, Mutex, MutexGuard, lock};
use super::waiters::Waiters;

/// How long a waiting thread stays awake. Sleeping and being woken cost about as much.
const SPIN: Duration = Duration::from_micros(50);

/// How long a waiting thread spins before it lets other threads have its core in between.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(5);

/// How often to look at shared memory between two turns. That takes a few microseconds in all.
const LOOKS_PER_TURN: u32 = 128;

/// How long the I/O thread leaves the lock to helpers after it has seen one.
const STANDBY: Duration = Duration::from_millis(1);

/// This limit keeps a flush from doing the I/O of busy threads for ever.
const TURNS_PER_PUSH: usize = 4096;

/// Which threads do a reactor's I/O.
#[derive(Clone, Copy)]
pub(crate) enum Threading {
    /// Only callers' threads do.
    Callers,
    /// An I/O thread does, and callers' threads help it.
    Helped,
    /// Only the I/O thread with this number does.
    Alone(usize),
}

pub(crate) struct Reactor {
    state: Mutex<IoState>,
    queue: Mutex<Queue>,
    notifier: Arc<Notifier>,
    descriptor: OwnedFd,
    has_io_thread: bool,
    io_thread: OnceLock<Arc<Parker>>,
    io_thread_handle: Mutex<Option<JoinHandle<()>>>,
    io_thread_has_lock: AtomicBool,
    /// Whether callers' threads may help. Once this is false it stays so.
    takes_helpers: AtomicBool,
    has_seen_helper: AtomicBool,
    has_connections: AtomicBool,
    /// What [`IoState::is_in_memory`] said after the last turn.
    is_in_memory: AtomicBool,
    is_closing: AtomicBool,
    is_stopped: AtomicBool,
    awaiting_stop: Mutex<Waiters>,
}

/// Who wants the I/O lock. Each joins before its last try, and whoever releases the lock looks here
/// afterwards, so the lock is never left free while a thread waits for it.
struct Queue {
    helpers: VecDeque<Arc<Parker>>,
    is_io_thread_waiting: bool,
    /// Whether a thread that will not wait has left something to send for whoever has the lock.
    has_pending_work: bool,
}

/// The I/O lock, while a thread has it. Dropping this passes it on, even in a panic.
struct IoGuard<'a> {
    state: MutexGuard<'a, IoState>,
    /// This is declared last, so that it is dropped after the lock has been released.
    _hand_over: HandOver<'a>,
}

struct HandOver<'a>(&'a Reactor);

impl Drop for HandOver<'_> {
    fn drop(&mut self) {
        self.0.hand_over();
    }
}

/// One turn of the driver. Dropping this publishes what it changed, even in a panic.
struct Turn<'a> {
    reactor: &'a Reactor,
    state: &'a mut IoState,
    is_complete: bool,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Self { reactor, state, is_complete } = self;
        // A transport that panics leaves the driver in no known state, so the node stops.
        if !*is_complete {
            state.stop();
        }
        publish(&reactor.has_connections, state.has_connections());
        publish(&reactor.is_in_memory, state.is_in_memory());
        if state.is_stopped() {
            reactor.is_stopped.store(true, Ordering::Release);
            let waiters = mem::take(&mut *lock(&reactor.awaiting_stop));
            waiters.wake();
        }
    }
}

/// Every waiting thread reads the flag, so it is written only when it changes.
fn publish(flag: &AtomicBool, value: bool) {
    if flag.load(Ordering::Relaxed) != value {
        flag.store(value, Ordering::Relaxed);
    }
}

impl Reactor {
    pub(crate) fn start(mut state: IoState, threading: Threading) -> io::Result<Arc<Self>> {
        let queue = Queue {
            helpers: VecDeque::with_capacity(64),
            is_io_thread_waiting: false,
            has_pending_work: false,
        };
        let reactor = Arc::new(Self {
            notifier: state.notifier().clone(),
            descriptor: state.external().descriptor()?,
            state: Mutex::new(state),
            queue: Mutex::new(queue),
            has_io_thread: !matches!(threading, Threading::Callers),
            io_thread: OnceLock::new(),
            io_thread_handle: Mutex::new(None),
            io_thread_has_lock: AtomicBool::new(false),
            takes_helpers: AtomicBool::new(!matches!(threading, Threading::Alone(_))),
            has_seen_helper: AtomicBool::new(false),
            has_connections: AtomicBool::new(false),
            is_in_memory: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            awaiting_stop: Mutex::new(Waiters::default()),
        });
        let name = match threading {
            Threading::Callers => return Ok(reactor),
            Threading::Helped => "penstock-io".to_owned(),
            Threading::Alone(number) => format!("penstock-io-{number}"),
        };
        let own = reactor.clone();
        let run = move || with_local(|local| own.run_io_thread(&local.parker));
        *lock(&reactor.io_thread_handle) = Some(thread::Builder::new().name(name).spawn(run)?);
        Ok(reactor)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// A task is waiting on one of the node's handles, and will do no I/O itself. So from now on
    /// the I/O thread does all of it, and never stands by.
    #[inline]
    pub(crate) fn note_waiting_task(&self) {
        if self.has_io_thread && self.takes_helpers.load(Ordering::Relaxed) {
            self.takes_helpers.store(false, Ordering::Relaxed);
            if let Some(io_thread) = self.io_thread.get() {
                io_thread.unpark();
            }
        }
    }

    pub(crate) fn poll(&self, timeout: Duration) {
        with_local(|local| {
            local.parker.end_sleep();
            if let Some(mut guard) = self.try_help() {
                self.turn(&mut guard.state);
            }
            if !local.has_used_wake_up.take() && !local.parker.is_woken() && !timeout.is_zero() {
                self.wait(&local.parker, Instant::now().checked_add(timeout));
            }
            local.parker.reset();
        });
    }

    /// Sends what has just been queued, unless another thread is going to.
    pub(crate) fn push(&self) {
        // Without an I/O thread nobody else reads the socket, and credit may be waiting there.
        let must_read = !self.has_io_thread && self.has_connections.load(Ordering::Relaxed);
        if !self.notifier.is_notified() && !must_read {
            return;
        }
        match self.try_help() {
            Some(mut guard) => self.send_queued(&mut guard.state),
            None if self.has_io_thread => {}
            None => {
                lock(&self.queue).has_pending_work = true;
                // The holder may have left meanwhile. Releasing the lock does the pending work.
                drop(self.try_lock());
            }
        }
    }

    /// Over a socket, full segments wait to share a system call. Over shared memory each goes at
    /// once, while it is in the cache and before its reader falls asleep.
    pub(crate) fn push_if_cheap(&self) {
        if self.is_in_memory.load(Ordering::Relaxed)
            && let Some(mut guard) = self.try_help()
        {
            self.turn(&mut guard.state);
        }
    }

    pub(crate) fn prepare_wait(&self) -> Option<Duration> {
        // Whoever has the lock may release it at any time, and would not tell the caller.
        let Some(mut guard) = self.try_lock() else { return Some(STANDBY) };
        let state = &mut *guard.state;
        if state.external().rearm().is_err() {
            return Some(STANDBY);
        }
        state.external().notifier().reset();
        let has_events = state.wait_for_events(Some(Duration::ZERO));
        if has_events {
            // The poller will not report them again, and another thread may get the lock first.
            self.notifier.notify();
        }
        let external = state.external().notifier();
        let may_sleep = |local: &Local| {
            !local.has_used_wake_up.get() && local.parker.prepare_to_sleep(external)
        };
        if has_events || !self.notifier.prepare_to_sleep() || !with_local(may_sleep) {
            return Some(Duration::ZERO);
        }
        state.deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn begin_closing(&self) {
        if !self.is_closing.swap(true, Ordering::AcqRel) {
            self.notifier.notify();
        }
    }

    pub(crate) fn close(&self) {
        self.begin_closing();
        with_local(|local| {
            // A waker can drop the node's last handle while the I/O thread is in the middle of a turn.
            if self.io_thread.get().is_some_and(|parker| Arc::ptr_eq(parker, &local.parker)) {
                return;
            }
            while !self.is_stopped.load(Ordering::Acquire) {
                self.wait(&local.parker, Some(Instant::now() + STANDBY));
                local.parker.reset();
                local.has_used_wake_up.set(true);
            }
            let handle = lock(&self.io_thread_handle).take();
            if let Some(handle) = handle {
                handle.thread().unpark();
                // If the thread panicked, its panic has been reported already.
                let _ = handle.join();
            }
        });
    }

    pub(crate) fn poll_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.begin_closing();
        self.push();
        let mut waiters = lock(&self.awaiting_stop);
        if self.is_stopped.load(Ordering::Acquire) {
            return Poll::Ready(());
        }
        waiters.add(cx.waker());
        Poll::Pending
    }

    /// Returns when `parker` is woken or the deadline has passed, doing the I/O meanwhile if it can.
    pub(crate) fn wait(&self, parker: &Arc<Parker>, deadline: Option<Instant>) {
        // Without connections there is no I/O to help with, and a local shuffle shares no lock.
        let helps = || {
            let has_io = !self.has_io_thread || self.has_connections.load(Ordering::Relaxed);
            has_io && self.takes_helpers.load(Ordering::Relaxed)
        };
        let mut guard = if helps() { self.try_help() } else { None };
        if guard.is_none() && spin(|| parker.is_woken()) {
            return;
        }
        let mut has_queued = false;
        while guard.is_none() && !parker.is_woken() && !is_due(deadline) {
            if helps() {
                has_queued = true;
                guard = self.queue_for_lock(parker, deadline);
            } else {
                parker.park(deadline);
            }
        }
        if let Some(mut guard) = guard {
            self.drive(&mut guard.state, parker, deadline, true);
            self.has_seen_helper.store(true, Ordering::Relaxed);
        } else if has_queued {
            // This thread may have been offered the lock just as its wait ended, and passes it on.
            drop(self.try_lock());
        }
    }

    fn queue_for_lock(
        &self,
        parker: &Arc<Parker>,
        deadline: Option<Instant>,
    ) -> Option<IoGuard<'_>> {
        lock(&self.queue).helpers.push_back(parker.clone());
        let guard = self.try_help();
        if guard.is_none() {
            if self.io_thread_has_lock.load(Ordering::Relaxed)
                && let Some(io_thread) = self.io_thread.get()
            {
                self.has_seen_helper.store(true, Ordering::Relaxed);
                io_thread.notify();
            }
            parker.park(deadline);
        }
        lock(&self.queue).helpers.retain(|helper| !Arc::ptr_eq(helper, parker));
        guard
    }

    fn run_io_thread(&self, parker: &Arc<Parker>) {
        self.io_thread.get_or_init(|| parker.clone());
        while !self.is_stopped.load(Ordering::Acquire) {
            parker.reset();
            if self.has_seen_helper.swap(false, Ordering::Relaxed)
                && self.takes_helpers.load(Ordering::Relaxed)
            {
                thread::park_timeout(STANDBY);
                continue;
            }
            lock(&self.queue).is_io_thread_waiting = true;
            let Some(mut guard) = self.try_lock() else {
                thread::park();
                continue;
            };
            lock(&self.queue).is_io_thread_waiting = false;
            self.io_thread_has_lock.store(true, Ordering::Relaxed);
            self.drive(&mut guard.state, parker, None, false);
            self.io_thread_has_lock.store(false, Ordering::Relaxed);
        }
    }

    /// Turns the driver, and sleeps on its poller in between, until `parker` is woken.
    fn drive(&self, state: &mut IoState, parker: &Parker, deadline: Option<Instant>, spins: bool) {
        // Without connections a first turn is mostly in vain, and would slow a local shuffle.
        if state.has_connections() || self.notifier.is_notified() || is_due(state.deadline()) {
            self.turn(state);
        }
        while !parker.is_woken() && !is_due(deadline) && !state.is_stopped() {
            let due = state.deadline().into_iter().chain(deadline).min();
            let is_in_memory = self.is_in_memory.load(Ordering::Relaxed);
            let has_connections = state.has_connections();
            let is_called = || parker.is_woken() || self.notifier.is_notified();
            let has_work =
                || is_called() || (has_connections && state.wait_for_events(Some(Duration::ZERO)));
            // A transport in memory spins by itself, by asking for each next turn at once.
            if !(is_due(due) || (spins && !is_in_memory && spin(has_work))) {
                let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
                if parker.prepare_to_sleep(&self.notifier) {
                    state.wait_for_events(timeout);
                }
                parker.end_sleep();
            } else {
                if is_in_memory {
                    look_for_a_while(|| is_called() || state.shows_news());
                }
                if parker.is_woken() {
                    return;
                }
            }
            self.turn(state);
        }
    }

    /// With no I/O thread to carry on, this goes as far as the transports and the credit allow.
    fn send_queued(&self, state: &mut IoState) {
        for _ in 0..TURNS_PER_PUSH {
            self.turn(state);
            if self.has_io_thread || !self.notifier.is_notified() {
                return;
            }
        }
    }

    fn turn(&self, state: &mut IoState) {
        let mut turn = Turn { reactor: self, state, is_complete: false };
        self.notifier.reset();
        turn.state.turn(self.is_closing.load(Ordering::Acquire));
        turn.is_complete = true;
    }

    fn try_help(&self) -> Option<IoGuard<'_>> {
        if !self.takes_helpers.load(Ordering::Relaxed) {
            return None;
        }
        self.try_lock().inspect(|_| self.has_seen_helper.store(true, Ordering::Relaxed))
    }

    fn try_lock(&self) -> Option<IoGuard<'_>> {
        Some(IoGuard { state: self.try_lock_state()?, _hand_over: HandOver(self) })
    }

    fn try_lock_state(&self) -> Option<MutexGuard<'_, IoState>> {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        // A caller's event loop relies on the notifier and the deadline as it left them, and both
        // may change now.
        state.external().notifier().notify();
        Some(state)
    }

    /// Does any pending work, and then offers the lock to those who wait for it.
    fn hand_over(&self) {
        let mut queue = lock(&self.queue);
        while queue.has_pending_work
            && let Some(mut state) = self.try_lock_state()
        {
            queue.has_pending_work = false;
            drop(queue);
            self.send_queued(&mut state);
            drop(state);
            queue = lock(&self.queue);
        }
        let helper = queue.helpers.pop_front();
        let is_io_thread_waiting = mem::take(&mut queue.is_io_thread_waiting);
        drop(queue);
        if let Some(helper) = helper {
            helper.unpark();
        }
        if is_io_thread_waiting && let Some(io_thread) = self.io_thread.get() {
            io_thread.unpark();
        }
    }
}

fn is_due(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|due| due <= Instant::now())
}

fn look_for_a_while(mut is_done: impl FnMut() -> bool) {
    for _ in 0..LOOKS_PER_TURN {
        if is_done() {
            return;
        }
        hint::spin_loop();
    }
}

/// Returns whether `is_done` came true within [`SPIN`].
fn spin(mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        match start.elapsed() {
            spent if spent >= SPIN => return false,
            spent if spent >= SPIN_WITHOUT_YIELDING => thread::yield_now(),
            _ => hint::spin_loop(),
        }
    }
    true
}
