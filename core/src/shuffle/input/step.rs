//! What a gate advances to.

use crate::shuffle::framing::{Content, Fragment};

/// What [`InputGate::try_advance`](crate::InputGate::try_advance) came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Step {
    /// A whole record, which is in [`InputGate::bytes`](crate::InputGate::bytes).
    Record,
    /// A piece of a record that is larger than a segment, or was written on a node with larger
    /// segments. The piece is in [`InputGate::bytes`](crate::InputGate::bytes).
    Fragment(Fragment),
    /// An event, which is in [`InputGate::event`](crate::InputGate::event).
    Event,
    /// Data that an unaligned barrier has overtaken. Save
    /// [`InputGate::in_flight`](crate::InputGate::in_flight) for the current channel, with the
    /// checkpoint of the last [`Event::Barrier`](crate::Event::Barrier). It is still read as usual.
    #[non_exhaustive]
    InFlight {
        /// After those bytes, save this many from the start of the record that is being joined.
        joined: usize,
    },
    /// Every channel has passed the barrier of this checkpoint, and nothing more is to be saved.
    Saved(u64),
    /// Nothing for now. [`InputGate::poll_ready`](crate::InputGate::poll_ready) tells when to try again.
    Empty,
    /// Every channel has ended, and none failed.
    End,
    /// The current channel has come to an event that the gate merges. Only a gate that
    /// [reports](crate::InputGate::report_channels) says so, before whatever it makes of that.
    #[doc(hidden)]
    ChannelEvent,
    /// The same for the current channel's end.
    #[doc(hidden)]
    ChannelEnd,
}

impl Step {
    /// What the reader is shown of a piece of a buffer, if anything.
    pub(super) fn of(content: Content) -> Option<Self> {
        match content {
            Content::Record => Some(Self::Record),
            Content::Fragment(fragment) => Some(Self::Fragment(fragment)),
            Content::Custom => Some(Self::Event),
            Content::Merged(_) | Content::Nothing => None,
        }
    }
}
