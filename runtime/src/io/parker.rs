//! A waker for a thread, which may be spinning, parked, or asleep in a node's seat.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::bell::Bell;
use super::lock;

pub(super) struct Parker {
    woken: AtomicBool,
    thread: Thread,
    /// Set while the thread sleeps in a seat, where unparking would not reach it.
    bell: Mutex<Option<Arc<Bell>>>,
}

pub(super) struct Local {
    pub(super) parker: Arc<Parker>,
    pub(super) waker: Waker,
    /// Whether a blocking call has used up a wake-up that `Node::poll` may have been owed.
    pub(super) swallowed: Cell<bool>,
}

impl Local {
    fn new() -> Self {
        let parker =
            Parker { woken: false.into(), thread: thread::current(), bell: Mutex::new(None) };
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
        if let Some(bell) = &*lock(&self.bell) {
            bell.ring();
        }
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

    /// Runs `sleep`, which `bell` can end, unless the thread has been woken.
    pub(super) fn sleep_by(&self, bell: &Arc<Bell>, sleep: impl FnOnce()) {
        *lock(&self.bell) = Some(bell.clone());
        if !self.is_woken() && bell.prepare_to_sleep() {
            sleep();
        }
        *lock(&self.bell) = None;
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
