//! The order in which a gate's reader gets buffers, marks, ends and failures.

mod events;

use core::mem;
use core::task::{Context, Poll};

use super::aligner::Aligner;
use super::channels::{Channels, Phase, Upstream};
use super::notice::{Notice, Notices};
use super::ready::{Interest, Revisit, Turn};
use super::shared::Input;
use super::valve::Valve;
use crate::linking;
use crate::log::FetchInfo;
use crate::memory::{Counted, FreeSegment, Slice};
use crate::shuffle::address::{Consumer, InputId, SubpartitionId};
use crate::shuffle::completion::{Handle, Outcome};
use crate::shuffle::delivery::{Delivery, Item};
use crate::shuffle::effects::Effects;
use crate::shuffle::error::{Cause, ChannelError, OpenError, ReadError};
use crate::shuffle::framing::Decoder;
use crate::shuffle::lifecycle;
use crate::shuffle::output::subpartition::Demand;
use crate::shuffle::parts::Parts;
use crate::shuffle::watch::Watch;
use crate::text::Detail;
use crate::time::Instant;

/// What comes next. A channel is named by its index among all of the node's.
pub(super) enum Next {
    /// A buffer to read, which must be given to [`Reader::finish_buffer`] afterwards.
    Buffer {
        channel: u32,
        slice: Slice,
    },
    /// A buffer to save with the pending checkpoint.
    InFlight {
        channel: u32,
        slice: Slice,
    },
    /// The start of a record that is half read must be saved with the pending checkpoint.
    HalfRead {
        channel: u32,
    },
    /// The channel has ended, and the caller has asked to be told of that.
    Ended {
        channel: u32,
    },
    Notice(Notice),
    Empty,
    End,
}

/// How far the caller got in a buffer.
pub(super) struct Progress {
    pub(super) bytes: usize,
    pub(super) records: usize,
    pub(super) events: usize,
}

pub(super) struct Reader {
    channels: Channels,
    aligner: Aligner,
    valve: Valve,
    notices: Notices,
    /// The channel that was last taken from, if it has more. It rejoins the queue with the next
    /// call that takes the queue's lock.
    revisit: Option<Revisit>,
    /// The urgent channel that is being dealt with.
    inspecting: Option<u32>,
    /// The channels whose end or failure the caller has not seen.
    unread: u32,
    /// What has been read since the queue's debloater was last told.
    bytes_read: u64,
    /// What the queue was last told: whether a checkpoint is being aligned, and its deadline.
    is_known_aligning: bool,
    alarm: Option<Instant>,
    has_started: bool,
    reports_channels: bool,
    /// The last gate of the union.
    last: InputId,
    /// This comes after `channels`, so that they are released before the gate's slot can be reused.
    hold: Hold,
}

/// Keeps the gate's shared half from being retired.
struct Hold {
    parts: Counted<Parts>,
    id: InputId,
    /// This is false once the gate has joined a union, whose first gate then holds it.
    is_head: bool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.is_head {
            lifecycle::release_gate(&self.parts, self.id, Handle::Main);
        }
    }
}

impl Reader {
    pub(super) fn new(parts: Counted<Parts>, id: InputId, channels: Channels) -> Self {
        let count = channels.count();
        Self {
            channels,
            aligner: Aligner::new(count),
            valve: Valve::new(count),
            notices: Notices::default(),
            revisit: None,
            inspecting: None,
            unread: count,
            bytes_read: 0,
            is_known_aligning: false,
            alarm: None,
            has_started: false,
            reports_channels: false,
            last: id,
            hold: Hold { parts, id, is_head: true },
        }
    }

    pub(super) fn parts(&self) -> &Counted<Parts> {
        &self.hold.parts
    }

    pub(super) fn channel_by_number(&self, number: usize) -> Option<u32> {
        self.channels.by_number(number)
    }

    pub(super) fn number(&self, channel: u32) -> usize {
        self.channels[channel].number as usize
    }

    pub(super) fn decoder(&mut self, channel: u32) -> &mut Decoder {
        &mut self.channels[channel].decoder
    }

    /// The records and events of the buffers that are finished, and one more for the end.
    pub(super) fn items_read(&self, channel: u32) -> u64 {
        let channel = &self.channels[channel];
        channel.records + channel.events + u64::from(channel.phase == Phase::Ended)
    }

    pub(super) fn report_channels(&mut self) -> Result<(), OpenError> {
        if self.has_started {
            return Err(OpenError::invalid("ask for a gate's inputs before it is read"));
        }
        self.reports_channels = true;
        Ok(())
    }

    /// Only the runtime asks for this, so firmware has none of its code.
    pub(super) fn reports_channels(&self) -> bool {
        cfg!(feature = "std") && self.reports_channels
    }

    pub(super) fn take_notice(&mut self) -> Option<Notice> {
        self.notices.pop()
    }

    /// Whatever is urgent, or else one buffer from the channel whose turn it is.
    pub(super) fn next(&mut self, interest: Interest) -> Result<Next, ReadError> {
        self.has_started = true;
        loop {
            if linking::gates_get_events()
                && let Some(notice) = self.notices.pop()
            {
                return Ok(Next::Notice(notice));
            }
            let next = if let Some(channel) = self.inspecting.take() {
                self.inspect(channel)
            } else {
                match self.next_turn(interest) {
                    Some(Turn::Alarm) => self.handle_alarm(),
                    Some(Turn::Urgent(channel)) => self.inspect(channel),
                    Some(Turn::Ready(channel)) => self.visit(channel)?,
                    None if self.unread > 0 || interest == Interest::Urgent => Some(Next::Empty),
                    None => self.conclude()?,
                }
            };
            if let Some(next) = next {
                return Ok(next);
            }
        }
    }

    /// Ready when [`next`](Self::next) is worth calling.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<()> {
        let has_records = self.revisit.is_some() || self.unread == 0;
        if !self.notices.is_empty()
            || self.inspecting.is_some()
            || (has_records && interest == Interest::Anything)
        {
            return Poll::Ready(());
        }
        let inputs = self.hold.parts.inputs();
        let slot = self.hold.id.slot;
        inputs.waker(slot, Handle::Main).register(cx.waker());
        match inputs.with_queue(slot, |queue| queue.poll(interest)) {
            Some(false) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    /// Takes back a buffer that [`next`](Self::next) gave. What is left of it is read first next time.
    pub(super) fn finish_buffer(&mut self, index: u32, mut slice: Slice, progress: Progress) {
        let channel = &mut self.channels[index];
        channel.bytes += progress.bytes as u64;
        channel.records += progress.records as u64;
        channel.events += progress.events as u64;
        self.bytes_read += progress.bytes as u64;
        self.hold.parts.inputs().entry(index).set_progress(channel.records, channel.bytes);
        if progress.bytes < slice.bytes().len() && channel.phase == Phase::Open {
            slice.advance(progress.bytes);
            channel.front = Some(slice);
            self.revisit = Some(Revisit::First(index));
        } else {
            self.hold.parts.release_slice(slice);
        }
    }

    pub(super) fn set_paused(&mut self, channel: u32, is_paused: bool) {
        self.channels[channel].is_paused = is_paused;
        self.update_stopped(channel);
    }

    /// Fails one channel, and tells its producer why.
    pub(super) fn fail_channel(&mut self, channel: u32, cause: &Cause) {
        if self.settle(channel, Err(cause)).is_err() {
            self.note_failure(channel);
        }
    }

    pub(super) fn fail_all(&self, cause: &Cause) {
        for channel in self.channels.iter() {
            lifecycle::settle_channel(&self.hold.parts, channel.id, Err(cause));
        }
    }

    pub(super) fn acknowledge(&mut self) -> Result<(), ChannelError> {
        for channel in self.channels.iter().filter(|channel| channel.phase == Phase::Ended) {
            lifecycle::settle_channel(&self.hold.parts, channel.id, Ok(()));
        }
        lifecycle::gate_outcome(&self.hold.parts, self.hold.id).unwrap_or(Ok(()))
    }

    pub(super) fn open_watch(&self) -> Option<Watch> {
        let is_first = self.with_own(|input, _| input.add_watch());
        is_first.then(|| Watch::of_gate(self.hold.parts.clone(), self.hold.id))
    }

    pub(super) fn fetch_info(&self) -> Option<FetchInfo> {
        self.with_own(|input, _| input.fetch_info())
    }

    /// Ends a fetch that was opened on a reserved segment, and returns such a segment. The caller
    /// must have finished its buffer.
    pub(super) fn take_reserved(&mut self) -> Option<FreeSegment> {
        self.fail_channel(self.channels.by_number(0)?, &Cause::ConsumerDropped);
        self.with_own(Input::discard_reserved);
        self.with_own(Input::take_reserved)
    }

    /// Makes this reader read the channels of `other`.
    pub(super) fn join(&mut self, other: &mut Self) -> Result<(), OpenError> {
        if !self.hold.parts.is(&other.hold.parts) {
            return Err(OpenError::invalid("only gates of the same node can form a union"));
        }
        if other.has_started || other.with_own(|input, _| input.has_watch()) {
            return Err(OpenError::invalid(
                "a gate must join a union before it is read or watched",
            ));
        }
        let inputs = self.hold.parts.inputs();
        let head = self.hold.id.slot;
        let mut member = Some(other.hold.id);
        while let Some(id) = member {
            member = inputs
                .with(id, |input| {
                    input.join(head, self.channels.count());
                    input.member().next
                })
                .flatten();
        }
        inputs.with(mem::replace(&mut self.last, other.last), |last| last.set_next(other.hold.id));

        self.unread += other.unread;
        self.valve.add_channels(other.channels.count());
        let mut added = self.channels.append(&mut other.channels);
        while let Some(index) = added.next(&self.channels) {
            self.channels[index].participant = self.aligner.add_channel();
            inputs.move_channel(index, other.hold.id.slot, Some(head));
        }
        other.hold.is_head = false;
        inputs.waker(head, Handle::Watch).wake();
        Ok(())
    }

    fn next_turn(&mut self, interest: Interest) -> Option<Turn> {
        let revisit = self.revisit.take();
        // The caller stopped within a buffer to be given an event. Going on there takes no lock.
        if let (Some(Revisit::First(channel)), Interest::Anything) = (revisit, interest) {
            return Some(Turn::Ready(channel));
        }
        let bytes_read = mem::take(&mut self.bytes_read);
        let may_be_idle = interest == Interest::Anything && self.unread > 0;
        self.hold.parts.inputs().with_own_queue(self.hold.id.slot, |queue, links| {
            queue.note_bytes_read(bytes_read);
            if let Some(revisit) = revisit {
                queue.put_back(links, revisit);
            }
            let turn = queue.pop(links, interest);
            if turn.is_none() && may_be_idle {
                queue.note_idle();
            }
            turn
        })?
    }

    /// Takes the channel's next item. `None` means that there was nothing for the caller to see.
    fn visit(&mut self, index: u32) -> Result<Option<Next>, ReadError> {
        match self.channels[index].phase {
            Phase::Open if !self.is_stopped(index) => {}
            Phase::Failing => return Err(self.report_failure(index)),
            _ => return Ok(None),
        }
        if self.channels[index].front.is_some() {
            // Whether the upstream has more was forgotten when the buffer was put back.
            self.revisit = Some(Revisit::InTurn(index));
        } else {
            let Delivery { item, has_more } = self.take(index, Demand::Local);
            self.revisit = has_more.then_some(Revisit::InTurn(index));
            match item {
                Item::Buffer { slice, .. } => {
                    self.channels[index].front = Some(slice);
                    self.channels[index].capture.has_front = false;
                }
                Item::Mark { checkpoint, kind, overtaken } => {
                    self.handle_mark(index, checkpoint, kind, overtaken)
                }
                Item::End => {
                    self.handle_end(index);
                    if self.reports_channels() && self.channels[index].phase == Phase::Ended {
                        return Ok(Some(Next::Ended { channel: index }));
                    }
                }
                Item::Nothing | Item::Closed => {}
            }
        }
        if self.channels[index].front.is_some()
            && let Some(next) = self.next_to_save(index)
        {
            self.revisit = Some(Revisit::First(index));
            return Ok(Some(next));
        }
        Ok(self.channels[index].front.take().map(|slice| Next::Buffer { channel: index, slice }))
    }

    fn take(&mut self, index: u32, demand: Demand) -> Delivery {
        let delivery = match self.channels[index].upstream {
            Upstream::Remote => {
                linking::channels_are_linked().then(|| self.with_channel(index, Input::take))
            }
            Upstream::Local(_) => {
                self.subpartition(index).and_then(|id| self.hold.parts.take(id, demand))
            }
        };
        delivery.unwrap_or(Delivery::CLOSED)
    }

    /// The subpartition that a local channel reads, once it has claimed one.
    fn subpartition(&mut self, index: u32) -> Option<SubpartitionId> {
        let channel = &mut self.channels[index];
        let Upstream::Local(known) = &mut channel.upstream else { return None };
        if known.is_none() {
            let consumer = Consumer::Local(channel.id);
            *known =
                self.hold.parts.directory().with(|directory| directory.subpartition_of(consumer));
        }
        *known
    }

    fn handle_end(&mut self, index: u32) {
        if !self.channels[index].decoder.is_between_records() {
            let cause = Cause::Protocol(Detail::new("the stream ended inside a record"));
            return self.fail_channel(index, &cause);
        }
        if !self.channels[index].acknowledges_manually && self.settle(index, Ok(())).is_err() {
            return self.note_failure(index);
        }
        self.unread -= 1;
        self.channels[index].phase = Phase::Ended;
        let now = if linking::gates_get_events() { self.hold.parts.now() } else { Instant::ORIGIN };
        self.aligner.handle_end(&mut self.channels[index].participant, now, &mut self.notices);
        self.obey_aligner();
        let change = self.channels[index].inflow.end();
        self.merge(change);
    }

    /// Every channel is over. `None` means that one has failed after its end, and the caller must
    /// be told of that first.
    fn conclude(&mut self) -> Result<Option<Next>, ReadError> {
        let Some(Err(failure)) = lifecycle::gate_outcome(&self.hold.parts, self.hold.id) else {
            return Ok(Some(Next::End));
        };
        match self.channels.by_number(failure.channel) {
            Some(index) if self.channels[index].phase == Phase::Ended => self.note_failure(index),
            _ => return Err(ReadError::Incomplete(failure)),
        }
        Ok(None)
    }

    /// Gives the channel this outcome unless it has one. Returns an error if the channel has failed.
    fn settle(&self, index: u32, outcome: Outcome<'_>) -> Result<(), ()> {
        lifecycle::settle_channel(&self.hold.parts, self.channels[index].id, outcome);
        self.with_channel(index, |input, offset, _| {
            input.failure(offset).map_or(Ok(()), |_| Err(()))
        })
    }

    fn note_failure(&mut self, index: u32) {
        let channel = &mut self.channels[index];
        match channel.phase {
            Phase::Open => {}
            Phase::Ended => self.unread += 1,
            Phase::Failing | Phase::Failed => return,
        }
        channel.phase = Phase::Failing;
        channel.inflow.fail();
        if let Some(front) = channel.front.take() {
            self.hold.parts.release_slice(front);
        }
        self.aligner.handle_failure(&mut self.notices);
        self.obey_aligner();
        self.hold.parts.inputs().notify(index, false);
    }

    fn report_failure(&mut self, index: u32) -> ReadError {
        self.channels[index].phase = Phase::Failed;
        self.unread -= 1;
        let failure = self.with_channel(index, |input, offset, _| input.failure(offset));
        ReadError::Failed(failure.expect("the channel has failed"))
    }

    fn is_stopped(&self, index: u32) -> bool {
        let channel = &self.channels[index];
        channel.is_paused
            || (linking::gates_get_events() && self.aligner.is_blocked(&channel.participant))
    }

    /// Tells the shared half if the channel has stopped or may go on, which decides its credit.
    fn update_stopped(&mut self, index: u32) {
        let is_stopped = self.is_stopped(index);
        if mem::replace(&mut self.channels[index].is_known_stopped, is_stopped) == is_stopped {
            return;
        }
        self.with_channel(index, |input, offset, effects| {
            input.set_paused(offset, is_stopped, effects)
        });
        // A stopped channel loses its turns, and its upstream does not notify it again.
        if !is_stopped {
            self.hold.parts.inputs().notify(index, false);
        }
    }

    fn with_own<R>(&self, work: impl FnOnce(&mut Input, &mut Effects) -> R) -> R {
        self.hold.parts.with_input(self.hold.id, work).expect("a gate outlives its reader")
    }

    fn with_channel<R>(
        &self,
        index: u32,
        work: impl FnOnce(&mut Input, u32, &mut Effects) -> R,
    ) -> R {
        self.hold
            .parts
            .with_channel(self.channels[index].id, work)
            .expect("a gate outlives its reader")
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.fail_all(&Cause::ConsumerDropped);
        let parts = &self.hold.parts;
        let slot = self.hold.id.slot;
        let mut cursor = self.channels.cursor();
        while let Some(index) = cursor.next(&self.channels) {
            parts.inputs().move_channel(index, slot, None);
            if let Some(front) = self.channels[index].front.take() {
                parts.release_slice(front);
            }
        }
        parts.inputs().remove_queue(slot);
    }
}
