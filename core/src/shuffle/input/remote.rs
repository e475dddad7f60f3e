//! The consumer's end of a remote channel: what has arrived, and what there is to tell the producer.

use core::mem;
use core::time::Duration;

use super::window::{Announce, ReceiveWindow, Rejection};
use crate::log::FetchRequest;
use crate::memory::{Account, Budget, BufferBuilder, SegmentQueue, Slice};
use crate::shuffle::completion::Outcome;
use crate::shuffle::delivery::{Delivery, Item};
use crate::shuffle::effects::Effects;
use crate::shuffle::error::Cause;
use crate::shuffle::id::Attempt;
use crate::shuffle::marks::{Mark, MarkKind, Marks};
use crate::time::Instant;

/// What the consumer of a channel says to its producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConsumerMessage<'a> {
    Open { wanted: Wanted<'a>, credit: u32 },
    Credit(u32),
    BufferSize(u32),
    Acknowledge,
    Cancel(Cause),
}

/// What a channel asks to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted<'a> {
    /// `wait` is how long the partition may take to appear.
    Subpartition {
        edge: &'a str,
        producer: u32,
        attempt: Attempt,
        index: u32,
        wait: Duration,
    },
    Fetch {
        log: &'a str,
        request: FetchRequest,
    },
}

/// The head of a frame of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DataHeader {
    pub(crate) sequence: u32,
    /// How many more buffers the producer has ready.
    pub(crate) backlog: u32,
    /// The payload's first bytes were sent before, and only restore the alignment.
    pub(crate) skip: u8,
}

#[derive(Default)]
pub(super) struct Remote {
    window: ReceiveWindow,
    account: Account,
    queue: SegmentQueue,
    marks: Marks,
    /// A size that the producer has not been told of.
    buffer_size: Option<u32>,
    /// When the first try at connecting began, if it has failed. Until then this is never.
    waiting_since: Instant,
    is_requested: bool,
    /// Whether the reader is due to come, so that notifying it again would be wasted.
    is_notified: bool,
    is_closed: bool,
}

impl Remote {
    pub(super) fn new(buffer_size: Option<u32>) -> Self {
        Self {
            account: Account::open(),
            buffer_size,
            waiting_since: Instant::NEVER,
            ..Self::default()
        }
    }

    pub(super) fn account(&mut self) -> &mut Account {
        &mut self.account
    }

    pub(super) fn window(&self) -> &ReceiveWindow {
        &self.window
    }

    pub(super) fn queued(&self) -> u32 {
        self.queue.len()
    }

    pub(super) fn is_requested(&self) -> bool {
        self.is_requested
    }

    /// A channel needs no credit until its request is about to be sent.
    pub(super) fn wants_credit(&self, exclusive: u32, is_paused: bool) -> bool {
        self.is_requested
            && !self.is_closed
            && self.window.wants_credit(exclusive, is_paused.then_some(self.queue.len()))
    }

    /// Grants what the channel wants, as far as its guarantee allows.
    pub(super) fn grant_guaranteed(
        &mut self,
        exclusive: u32,
        is_paused: bool,
        budget: &mut Budget,
    ) {
        while self.wants_credit(exclusive, is_paused)
            && budget.reserve_guaranteed(&mut self.account)
        {
            self.window.grant();
        }
    }

    /// Returns false if the budget has no segment for another credit.
    pub(super) fn grant_floating(&mut self, budget: &mut Budget, effects: &mut Effects) -> bool {
        let is_reserved = budget.reserve(&mut self.account, &mut effects.pool);
        if is_reserved {
            self.window.grant();
        }
        is_reserved
    }

    pub(super) fn note_buffer_read(&mut self) {
        self.window.note_buffer_read();
    }

    pub(super) fn set_buffer_size(&mut self, size: u32) {
        self.buffer_size = Some(size);
    }

    /// Returns how long the channel has been waiting. `began` is when the last try began.
    pub(super) fn note_failed_dial(&mut self, began: Instant, now: Instant) -> Duration {
        self.waiting_since = self.waiting_since.min(began);
        now.since(self.waiting_since)
    }

    /// The request is about to be sent. Returns false if it was sent before.
    pub(super) fn begin_request(&mut self) -> bool {
        !mem::replace(&mut self.is_requested, true)
    }

    /// The request was not heard, and is to be sent on the next link.
    pub(super) fn request_again(&mut self) {
        self.is_requested = false;
        self.window.announce_again();
    }

    pub(super) fn take_unannounced(&mut self) -> u32 {
        self.window.take_unannounced()
    }

    /// What to say once the request has been sent.
    pub(super) fn next_message(
        &mut self,
        outcome: Option<Outcome<'_>>,
    ) -> Option<ConsumerMessage<'static>> {
        match outcome {
            Some(Ok(())) => Some(ConsumerMessage::Acknowledge),
            Some(Err(cause)) => Some(ConsumerMessage::Cancel(*cause)),
            None => match self.buffer_size.take() {
                Some(size) => Some(ConsumerMessage::BufferSize(size)),
                None if self.window.announcement() == Announce::Never => None,
                None => Some(ConsumerMessage::Credit(self.window.take_unannounced())),
            },
        }
    }

    /// Whether anything but the channel's outcome is waiting to be said.
    pub(super) fn has_more_to_say(&self) -> bool {
        self.buffer_size.is_some() || self.window.announcement() != Announce::Never
    }

    /// Queues the payload, and takes it out of `payload`, if it is accepted. `index` is that of the
    /// channel's account.
    pub(super) fn receive_data(
        &mut self,
        header: DataHeader,
        payload: &mut Option<BufferBuilder>,
        index: u32,
        budget: &mut Budget,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        self.window.receive_buffer(header.sequence, header.backlog)?;
        if let Some(mut builder) = payload.take() {
            effects.freed.push(budget.exchange(index, &mut builder));
            self.queue.push(builder.into_segment(), header.skip.into());
        }
        Ok(())
    }

    pub(super) fn receive_mark(&mut self, mark: Mark) -> Result<(), Rejection> {
        self.window.check_sequence(mark.after)?;
        self.marks.push(mark);
        Ok(())
    }

    pub(super) fn receive_end(
        &mut self,
        sequence: u32,
        budget: &mut Budget,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        self.window.receive_end(sequence)?;
        budget.unreserve(&mut self.account, self.window.revoke(), &mut effects.pool);
        Ok(())
    }

    /// Something has arrived. Returns whether the reader must be told.
    pub(super) fn needs_notifying(&mut self) -> bool {
        !mem::replace(&mut self.is_notified, true)
    }

    pub(super) fn take(&mut self, effects: &mut Effects) -> Delivery {
        let item = if let Some(item) = self.take_mark() {
            item
        } else if let Some(slice) = self.queue.read(0, u32::MAX)
            && let Some(read) = self.queue.pop()
        {
            effects.release(read);
            Item::Buffer { slice, skip: 0, backlog: self.queue.len() }
        } else if self.window.has_ended() {
            return Delivery { item: Item::End, has_more: false };
        } else {
            Item::Nothing
        };
        self.is_notified =
            !self.queue.is_empty() || !self.marks.is_empty() || self.window.has_ended();
        Delivery { item, has_more: self.is_notified }
    }

    /// Takes a barrier that overtakes. That of the checkpoint `overtaking` does so now, if it may.
    pub(super) fn take_overtaking(&mut self, overtaking: Option<u64>) -> Option<Item> {
        if let Some(checkpoint) = overtaking {
            self.marks.promote(checkpoint);
        }
        self.marks.overtakes().then(|| self.take_mark())?
    }

    /// The newest barrier that has arrived with a deadline.
    pub(super) fn deadline(&self) -> Option<(u64, Instant)> {
        self.marks.deadline()
    }

    pub(super) fn peek(&self, place: u32) -> Option<Slice> {
        self.queue.peek(place)
    }

    /// Withdraws the credit of a channel that is settled.
    pub(super) fn close(&mut self, budget: &mut Budget, effects: &mut Effects) {
        self.is_closed = true;
        self.marks = Marks::default();
        budget.unreserve(&mut self.account, self.window.revoke(), &mut effects.pool);
    }

    pub(super) fn discard_queue(&mut self, effects: &mut Effects) {
        effects.discarded = mem::take(&mut self.queue);
    }

    fn take_mark(&mut self) -> Option<Item> {
        let buffers_read = self.window.sequence().wrapping_sub(self.queue.len());
        let Mark { checkpoint, kind, after } = self.marks.take_due(buffers_read)?;
        let overtaken =
            if kind == MarkKind::Overtaking { after.wrapping_sub(buffers_read) } else { 0 };
        Some(Item::Mark { checkpoint, kind, overtaken })
    }
}
