//! A waker for a thread, which may be spinning, parked, or asleep on a reactor's poller.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::notifier::Notifier;
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::thread::{self, Thread};
use super::sync::{Instant, Mutex, lock, thread_local};

pub(crate) struct Parker {
    is_woken: AtomicBool,
    thread: Thread,
    /// The notifiers of the pollers that the thread sleeps on. Unparking would not end that sleep.
    notifiers: Mutex<Vec<Arc<Notifier>>>,
}

/// What each thread that has waited for Penstock keeps.
pub(super) struct Local {
    pub(super) parker: Arc<Parker>,
    pub(super) waker: Waker,
    /// Whether a blocking call has used up a wake-up that may have been meant for `Node::poll`.
    pub(super) has_used_wake_up: Cell<bool>,
}

impl Local {
    fn new() -> Self {
        let parker = Arc::new(Parker {
            is_woken: AtomicBool::new(false),
            thread: thread::current(),
            notifiers: Mutex::new(Vec::with_capacity(4)),
        });
        Self { waker: parker.clone().into(), parker, has_used_wake_up: Cell::new(false) }
    }
}

thread_local! {
    static LOCAL: Local = Local::new();
    // This has no destructor, so it can be used for as long as the thread runs.
    static LATE: RefCell<ManuallyDrop<Option<Rc<Local>>>> = RefCell::default();
}

pub(super) fn with_local<T>(mut work: impl FnMut(&Local) -> T) -> T {
    LOCAL.try_with(&mut work).unwrap_or_else(|_| with_late_local(work))
}

/// Serves a call from a thread-local's destructor or from C's `atexit`, when `LOCAL` may be gone.
/// The calls within it share its parker, or it would sleep on one that nobody wakes.
#[cold]
fn with_late_local<T>(work: impl FnOnce(&Local) -> T) -> T {
    if let Some(outer) = LATE.with(|late| Option::clone(&late.borrow())) {
        return work(&outer);
    }
    let local = Rc::new(Local::new());
    LATE.with(|late| **late.borrow_mut() = Some(local.clone()));
    let result = work(&local);
    LATE.with(|late| **late.borrow_mut() = None);
    result
}

/// Polls once, so that this thread's next `Node::poll` returns when the call can go on.
pub(crate) fn with_thread_waker<T>(mut poll: impl FnMut(&mut Context<'_>) -> T) -> T {
    with_local(|local| poll(&mut Context::from_waker(&local.waker)))
}

/// Blocks on something that needs no node's I/O.
pub(crate) fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    block_on_with(&mut (), |(), cx| poll(cx), |(), parker| parker.park(None))
}

/// Polls `handle` until it is ready, and calls `wait` in between. That may return early.
pub(crate) fn block_on_with<H, T>(
    handle: &mut H,
    mut poll: impl FnMut(&mut H, &mut Context<'_>) -> Poll<T>,
    wait: impl Fn(&H, &Arc<Parker>),
) -> T {
    with_local(|local| {
        loop {
            if let Poll::Ready(value) = poll(handle, &mut Context::from_waker(&local.waker)) {
                return value;
            }
            wait(handle, &local.parker);
            local.parker.reset();
            local.has_used_wake_up.set(true);
        }
    })
}

impl Parker {
    pub(super) fn is_woken(&self) -> bool {
        self.is_woken.load(Ordering::Acquire)
    }

    /// Call this before looking for what was awaited, so that a later wake-up is not lost.
    pub(super) fn reset(&self) {
        self.is_woken.swap(false, Ordering::AcqRel);
    }

    /// Ends the thread's wait, however it is waiting.
    pub(super) fn notify(&self) {
        self.is_woken.swap(true, Ordering::AcqRel);
        self.unpark();
        for notifier in lock(&self.notifiers).iter() {
            notifier.notify();
        }
    }

    /// Ends a `park` without saying that the wait is over.
    pub(super) fn unpark(&self) {
        self.thread.unpark();
    }

    /// Sleeps until the thread is unparked or the deadline has passed. It may return early.
    pub(crate) fn park(&self, deadline: Option<Instant>) {
        match deadline {
            _ if self.is_woken() => {}
            Some(deadline) => {
                thread::park_timeout(deadline.saturating_duration_since(Instant::now()))
            }
            None => thread::park(),
        }
    }

    /// Passes wake-ups on to `notifier`, until [`end_sleep`](Self::end_sleep). Returns whether the
    /// thread may sleep on that notifier's poller.
    pub(super) fn prepare_to_sleep(&self, notifier: &Arc<Notifier>) -> bool {
        let mut notifiers = lock(&self.notifiers);
        if !notifiers.iter().any(|known| Arc::ptr_eq(known, notifier)) {
            notifiers.push(notifier.clone());
        }
        drop(notifiers);
        !self.is_woken() && notifier.prepare_to_sleep()
    }

    pub(super) fn end_sleep(&self) {
        lock(&self.notifiers).clear();
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
