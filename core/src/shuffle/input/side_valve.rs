//! Merging the events of only some of a gate's channels, such as one input of a union.

use core::{fmt, iter};

use super::notice::{Notice, Notices};
use super::valve::{Change, Inflow, Valve};
use crate::shuffle::event::Event;

/// What a [`SideValve`] knows of one channel.
#[doc(hidden)]
#[derive(Clone, Copy, Default)]
pub struct SideChannel(Inflow);

/// A valve that is given what a gate [reports](crate::InputGate::report_channels) of some of its
/// channels, and yields the events that a gate with only those channels would.
#[doc(hidden)]
pub struct SideValve<C> {
    valve: Valve,
    channels: C,
}

impl<C: AsMut<[SideChannel]>> SideValve<C> {
    pub fn new(mut channels: C) -> Self {
        Self { valve: Valve::new(channels.as_mut().len() as u32), channels }
    }

    pub fn handle_event(
        &mut self,
        channel: usize,
        event: Event<'_>,
    ) -> impl Iterator<Item = Event<'static>> + use<C> {
        let change = self.channels.as_mut()[channel].0.apply(event);
        self.merge(change)
    }

    pub fn handle_end(&mut self, channel: usize) -> impl Iterator<Item = Event<'static>> + use<C> {
        let change = self.channels.as_mut()[channel].0.end();
        self.merge(change)
    }

    pub fn handle_failure(&mut self, channel: usize) {
        self.channels.as_mut()[channel].0.fail();
    }

    fn merge(&mut self, change: Change) -> impl Iterator<Item = Event<'static>> + use<C> {
        let mut notices = Notices::default();
        self.valve.merge(change, self.channels.as_mut().iter().map(|it| it.0), &mut notices);
        iter::from_fn(move || match notices.pop()? {
            Notice::Event(event) => Some(event),
            Notice::Saved(_) => None,
        })
    }
}

impl fmt::Debug for SideChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideChannel").finish_non_exhaustive()
    }
}

impl<C> fmt::Debug for SideValve<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideValve").finish_non_exhaustive()
    }
}
