//! A waker for a thread, which may be spinning, parked, or asleep in a node's seat.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::bell::Bell;
use super::lock;
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::thread::{self, Thread};
use super::sync::{Instant, Mutex, thread_local};

pub(super) struct Parker {
    woken: AtomicBool,
    thread: Thread,
    /// Those that end the thread's sleep in a seat or on a descriptor, where unparking would not.
    bells: Mutex<Vec<Arc<Bell>>>,
}

pub(super) struct Local {
    pub(super) parker: Arc<Parker>,
    pub(super) waker: Waker,
    /// Whether a blocking call has used up a wake-up that `Node::poll` may have been owed.
    pub(super) swallowed: Cell<bool>,
}

impl Local {
    fn new() -> Self {
        let parker = Parker {
            woken: false.into(),
            thread: thread::current(),
            bells: Vec::with_capacity(4).into(),
        };
        let parker = Arc::new(parker);
        Self { waker: parker.clone().into(), parker, swallowed: Cell::new(false) }
    }
}

thread_local! {
    static LOCAL: Local = Local::new();
}

/// A node that is dropped by another thread-local's destructor gets a fresh parker.
pub(super) fn with_local<T>(mut work: impl FnMut(&Local) -> T) -> T {
    LOCAL.try_with(&mut work).unwrap_or_else(|_| work(&Local::new()))
}

/// Polls once, so that this thread's next `Node::poll` returns when the call can go on.
pub(crate) fn with_thread_waker<T>(mut poll: impl FnMut(&mut Context<'_>) -> T) -> T {
    with_local(|local| poll(&mut Context::from_waker(&local.waker)))
}

/// Blocks on something that needs no node's I/O.
pub(crate) fn block_on<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    block_on_with(poll, |parker| parker.park(None))
}

/// Polls until it is ready, and calls `wait` in between. That may return early.
pub(super) fn block_on_with<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    wait: impl Fn(&Arc<Parker>),
) -> T {
    with_local(|local| {
        loop {
            if let Poll::Ready(value) = poll(&mut Context::from_waker(&local.waker)) {
                return value;
            }
            wait(&local.parker);
            local.parker.reset();
            local.swallowed.set(true);
        }
    })
}

impl Parker {
    pub(super) fn is_woken(&self) -> bool {
        self.woken.load(Ordering::Acquire)
    }

    /// Call this before looking for what was awaited, so that a later wake-up is not lost.
    pub(super) fn reset(&self) {
        self.woken.swap(false, Ordering::AcqRel);
    }

    pub(super) fn notify(&self) {
        self.woken.swap(true, Ordering::AcqRel);
        self.nudge();
        lock(&self.bells).iter().for_each(|bell| bell.ring());
    }

    /// Ends a `park` without saying that the wait is over.
    pub(super) fn nudge(&self) {
        self.thread.unpark();
    }

    /// May return early.
    pub(super) fn park(&self, deadline: Option<Instant>) {
        match deadline {
            _ if self.is_woken() => {}
            Some(deadline) => {
                thread::park_timeout(deadline.saturating_duration_since(Instant::now()))
            }
            None => thread::park(),
        }
    }

    /// Has a wake-up ring `bell`, until [`wake_up`](Self::wake_up). Returns whether to sleep.
    pub(super) fn prepare_to_sleep_by(&self, bell: &Arc<Bell>) -> bool {
        let mut bells = lock(&self.bells);
        if !bells.iter().any(|known| Arc::ptr_eq(known, bell)) {
            bells.push(bell.clone());
        }
        drop(bells);
        !self.is_woken() && bell.prepare_to_sleep()
    }

    pub(super) fn wake_up(&self) {
        lock(&self.bells).clear();
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
