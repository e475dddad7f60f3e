//! A waker that only remembers, so that whatever is never woken never runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

#[derive(Debug)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn raised() -> Arc<Self> {
        Arc::new(Self(true.into()))
    }

    pub(crate) fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }

    /// Runs one step of a task that has been woken, and returns whether it got anywhere. One that did
    /// stays awake.
    pub(crate) fn run<E>(
        self: Arc<Self>,
        step: impl FnOnce(&mut Context<'_>) -> Poll<Result<(), E>>,
    ) -> Result<bool, E> {
        let progressed =
            self.take() && step(&mut Context::from_waker(&Waker::from(self.clone())))?.is_ready();
        if progressed {
            self.raise();
        }
        Ok(progressed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}
