//! Waiting for the outcome of a partition or gate.

use core::fmt;
use core::task::{Context, Poll};

use super::state::{Owner, Waiter};
use super::{ChannelError, Exchange};

/// Tells how a partition or gate turns out, to a thread that neither writes nor reads it.
///
/// It succeeds when every channel has been read to its end and acknowledged, and fails as soon as
/// any channel does. Dropping it changes nothing about the channels.
pub struct Watch {
    exchange: Exchange,
    owner: Owner,
    waiter: Waiter,
}

impl Watch {
    /// Takes over a handle on `owner` that has already been counted.
    pub(super) fn new(exchange: Exchange, owner: Owner, waiter: Waiter) -> Self {
        Self { exchange, owner, waiter }
    }

    pub(super) fn open(exchange: &Exchange, owner: Owner) -> Option<Self> {
        let opened = exchange.with(|state| state.open_watch(owner));
        opened.then(|| Self::new(exchange.clone(), owner, Waiter::Watch(owner)))
    }

    /// The outcome, once there is one.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ChannelError>> {
        let outcome =
            self.exchange.check_or_wait(self.waiter, cx.waker(), |state| state.outcome(self.owner));
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.exchange.with(|state| state.drop_handle(self.owner, self.waiter));
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
