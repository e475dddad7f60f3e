//! Polling a driver whenever it is woken or a deadline of its own has come.

use core::future::poll_fn;
use core::mem;
use core::ops::DerefMut;
use core::pin::pin;
use core::task::{Context, Poll};
use core::time::Duration;

use crate::link::Driver;
use crate::time::Instant;
use crate::transport::Transport;

/// An executor's clock, for [`Driver::run`].
///
/// ```
/// # mod embassy_time {
/// #     pub struct Instant(u64);
/// #     impl Instant {
/// #         pub fn now() -> Self { Self(0) }
/// #         pub fn as_micros(&self) -> u64 { self.0 }
/// #     }
/// #     pub struct Timer;
/// #     impl Timer { pub async fn after_micros(_: u64) {} }
/// # }
/// use core::time::Duration;
/// use penstock_core::{Instant, Timer};
///
/// struct Embassy;
///
/// impl Timer for Embassy {
///     fn now(&self) -> Instant {
///         Instant::ORIGIN + Duration::from_micros(embassy_time::Instant::now().as_micros())
///     }
///
///     async fn sleep(&self, duration: Duration) {
///         embassy_time::Timer::after_micros(duration.as_micros() as u64).await
///     }
/// }
/// ```
pub trait Timer {
    /// The time on a clock that never goes back.
    fn now(&self) -> Instant;

    /// Waits for `duration`, which is at most an hour. The future is often dropped before that.
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()>;
}

/// A longer sleep could overflow an executor's own arithmetic.
const SLEEP_MAX: Duration = Duration::from_secs(3600);

impl Driver {
    /// [Polls](Self::poll) the driver whenever it has work, until the future is dropped.
    ///
    /// Each transport must announce its events by the waker or by its deadline. A node that has
    /// none passes `&mut [] as &mut [&mut dyn Transport]`.
    pub async fn run<T: DerefMut<Target: Transport>>(
        &mut self,
        timer: &impl Timer,
        transports: &mut [T],
    ) -> ! {
        take_turns(timer, |cx, now| self.poll(cx, now, transports)).await
    }
}

/// Takes one turn each time that the task is polled, and has it woken at the turn's deadline.
pub(super) async fn take_turns(
    timer: &impl Timer,
    mut turn: impl FnMut(&mut Context<'_>, Instant) -> Option<Instant>,
) -> ! {
    loop {
        let deadline = poll_fn(|cx| Poll::Ready(turn(cx, timer.now()))).await;
        let left = deadline.unwrap_or(Instant::NEVER).since(timer.now());
        let mut sleep = pin!(timer.sleep(left.min(SLEEP_MAX)));
        let mut has_waited = false;
        poll_fn(|cx| {
            if mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            // Even a driver that has more to do lets the executor's other tasks go first.
            if sleep.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }
}
