//! Links: one for each connection, carrying any number of channels in both directions.
//!
//! The [`Driver`] is the only thing that talks to transports. `table` holds its state; `dial`,
//! `receive`, `transmit`, `serve` and `liveness` are its jobs. A job with a large frame is never
//! inlined, so that a microcontroller's stack holds the deepest of them and not their sum.

mod dial;
mod frame;
mod liveness;
mod receive;
mod serve;
mod table;
mod token;
mod transmit;

use core::fmt;
use core::ops::DerefMut;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

pub(crate) use table::Links;
pub use token::Token;

use crate::log::{FetchPlan, FetchRequest, LogError, Logs};
use crate::shuffle::{Exchange, Waiter};
use crate::time::{Instant, sooner};
use crate::transport::Transport;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) incarnation: u64,
    pub(crate) token: Token,
    pub(crate) connect_timeout: Duration,
    pub(crate) peer_timeout: Duration,
    pub(crate) fallback: Option<[&'static str; 2]>,
}

/// The half of a node that needs time and I/O: flush timers, deadlines, and links to other nodes.
///
/// It may run on any thread, including a writer's or a reader's. Dropping it fails every channel
/// that is still open; to tell peers first, call [`close`](Self::close).
pub struct Driver {
    // Declared first because it lives in the region that `exchange` keeps alive.
    links: Links,
    exchange: Exchange,
    settings: Settings,
    closing: bool,
}

/// One call of [`Driver::poll`].
struct Turn<'a, T> {
    links: &'a mut Links,
    exchange: &'a Exchange,
    settings: &'a Settings,
    transports: &'a mut [T],
    logs: &'a mut dyn Logs,
    waker: &'a Waker,
    closing: bool,
    now: Instant,
}

struct NoLogs;

impl Logs for NoLogs {
    fn poll_plan(
        &mut self,
        _: &mut Context<'_>,
        _: &str,
        _: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        Poll::Ready(Err(LogError::NoSuchLog))
    }
}

impl Driver {
    pub(crate) fn new(exchange: Exchange, links: Links, settings: Settings) -> Self {
        Self { links, exchange, settings, closing: false }
    }

    /// Does a bounded share of whatever can be done, and returns when to call it again.
    ///
    /// Call it sooner if the waker is woken or a transport has news. A deadline of `now` means
    /// that work is left. Pass the same transports, in the same order, every time.
    pub fn poll<T: DerefMut<Target: Transport>>(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        transports: &mut [T],
    ) -> Option<Instant> {
        self.poll_serving(cx, now, transports, &mut NoLogs)
    }

    /// As [`poll`](Self::poll), for a node that answers fetches from `logs`.
    pub fn poll_serving<T: DerefMut<Target: Transport>>(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        transports: &mut [T],
        logs: &mut dyn Logs,
    ) -> Option<Instant> {
        let (Self { links, exchange, settings, closing }, waker) = (self, cx.waker());
        let mut turn =
            Turn { links, exchange, settings, transports, logs, waker, closing: *closing, now };
        let shuffle_timer = exchange.with(|state| state.tick(now));
        turn.plan_waiting_fetches();
        turn.serve_peers();
        let more_to_receive = turn.receive(cx);
        turn.run_timers(more_to_receive);
        turn.serve_peers();

        let more_to_do = exchange.check_or_wait(Waiter::Driver, cx.waker(), |state| {
            (state.has_busy_peer() || state.has_new_timer()).then_some(())
        });
        if more_to_receive || more_to_do.is_some() {
            // It may not be registered, and so would not hear of work that is added meanwhile.
            cx.waker().wake_by_ref();
            return Some(now);
        }
        let own = sooner(shuffle_timer, links.next_timer());
        transports.iter().map(|transport| transport.deadline()).fold(own, sooner)
    }

    /// As [`poll`](Self::poll), for a node that has no transport.
    pub fn poll_local(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Instant> {
        self.poll::<&mut dyn Transport>(cx, now, &mut [])
    }

    /// Fails every channel that is still open, refuses new ones, and starts to take leave of the
    /// peers. Keep polling until there are no [`connections`](Self::connections) left.
    pub fn close(&mut self) {
        self.closing = true;
        self.links.arm(Instant::ORIGIN);
        self.exchange.with(|state| state.close());
    }

    /// How many connections are open or being made.
    pub fn connections(&self) -> usize {
        self.links.count()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.exchange.with(|state| state.close());
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("connections", &self.connections()).finish_non_exhaustive()
    }
}
