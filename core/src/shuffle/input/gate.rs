//! The reading end of a set of channels: the buffer in hand, and the records in it.

use core::ops::Range;
use core::task::{Context, Poll};
use core::{fmt, mem};

use super::notice::Notice;
use super::reader::{Next, Progress, Reader};
use super::ready::Interest;
use super::step::Step;
use crate::linking;
use crate::log::FetchInfo;
use crate::memory::{Buffer, FreeSegment, Slice};
use crate::shuffle::bulk::Records;
use crate::shuffle::error::{Cause, ChannelError, OpenError, ReadError};
use crate::shuffle::event::Event;
use crate::shuffle::framing::{self, Content, Decoder, Fragment, Oversized, Piece, Prefix};
use crate::shuffle::watch::Watch;
use crate::text::Detail;

/// The buffer that is being read.
#[derive(Default)]
struct Current {
    slice: Slice,
    /// The last record or fragment. The next one starts at its end.
    piece: Range<usize>,
    /// The buffer's channel. It is `None` for bytes that are only shown to be saved.
    channel: Option<u32>,
    /// The channel's index among the gate's sources.
    number: usize,
    decoder: Decoder,
    /// How many records and events have been read from the buffer.
    records: usize,
    events: usize,
    /// The event that is shown, unless it is a custom one.
    event: Option<Event<'static>>,
    prefix: Prefix,
}

/// Reads records from any number of local and remote channels, a buffer from each in turn.
///
/// Each channel's records come in the order they were written. Dropping the gate before the end
/// cancels its channels.
pub struct InputGate {
    current: Current,
    /// The channel of the last bytes that the caller was shown, also once it has given them up. It
    /// is `None` before the first, and after an event that was merged from all channels.
    shown: Option<usize>,
    record_size_max: u32,
    merges: bool,
    stops_at_next_buffer: bool,
    reader: Reader,
}

impl InputGate {
    pub(super) fn new(reader: Reader) -> Self {
        Self {
            current: Current::default(),
            shown: None,
            record_size_max: reader.parts().limits().record_size_max,
            merges: true,
            stops_at_next_buffer: false,
            reader,
        }
    }

    /// Moves to the next record or fragment, if one has arrived.
    #[inline]
    pub fn try_advance(&mut self) -> Result<Step, ReadError> {
        // A record left unfinished ends its buffer, so what follows a piece is always a header.
        match framing::read_short(self.current.slice.bytes(), self.current.piece.end) {
            Some(piece) => {
                self.current.piece = piece;
                self.current.records += 1;
                Ok(Step::Record)
            }
            None => self.advance_to_long(),
        }
    }

    /// The bytes that the gate last advanced to, in the segment that they arrived in.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.current.slice.bytes()[self.current.piece.clone()]
    }

    /// After [`Step::Record`], this gives that record and moves past all that follow it in its
    /// buffer, up to the next event or fragment.
    ///
    /// ```
    /// use penstock_core::{InputGate, ReadError, Step};
    ///
    /// fn bytes_that_have_arrived(gate: &mut InputGate) -> Result<usize, ReadError> {
    ///     let mut sum = 0;
    ///     while gate.try_advance()? == Step::Record {
    ///         sum += gate.take_records().iter().map(<[u8]>::len).sum::<usize>();
    ///     }
    ///     Ok(sum)
    /// }
    /// ```
    pub fn take_records(&mut self) -> Records<'_> {
        let Current { slice, piece, records: count, .. } = &mut self.current;
        let (records, last) = Records::find(slice.bytes(), piece.clone(), self.record_size_max);
        *piece = last;
        *count += records.count() - 1;
        records
    }

    /// The index of the source that those bytes came from.
    #[inline]
    pub fn channel(&self) -> usize {
        self.shown.unwrap_or(0)
    }

    /// Copies the current fragment to its place in `record`, and returns the record once it is
    /// whole. Pass the same buffer for all fragments of a channel, and another for each channel.
    ///
    /// # Panics
    ///
    /// If `record` is shorter than [`Fragment::record_len`], or `fragment` is not the current one.
    pub fn join<'a>(&self, fragment: Fragment, record: &'a mut [u8]) -> Option<&'a [u8]> {
        let record = &mut record[..fragment.record_len];
        record[fragment.offset..][..fragment.len].copy_from_slice(self.bytes());
        fragment.is_last().then_some(record)
    }

    /// Holds on to the current bytes without copying them, for as long as the caller likes.
    ///
    /// That keeps their whole segment, which then counts against no channel. Returns `None` if
    /// spare segments are too scarce for that: copy the bytes instead.
    pub fn keep(&self) -> Option<Buffer> {
        let Current { slice, piece, .. } = &self.current;
        let parts = self.reader.parts();
        let is_kept = parts.keep(slice.segment()?);
        is_kept.then(|| Buffer::new(slice.share(piece.clone()), parts.clone().into_recycler()))
    }

    /// Ready when [`try_advance`](Self::try_advance) is worth calling. Gives up the current bytes.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.current.piece.end < self.current.slice.bytes().len() {
            return Poll::Ready(());
        }
        self.give_back();
        self.reader.poll(cx, Interest::Anything)
    }

    /// Adds the channels of `other` after this gate's, so that one reader waits on both.
    /// Each keeps its own budget and options.
    ///
    /// Both must be of the same node, and `other` must be neither read from nor watched yet.
    pub fn union(mut self, mut other: Self) -> Result<Self, OpenError> {
        self.reader.join(&mut other.reader)?;
        Ok(self)
    }

    /// Tells the producer of each channel that has ended that its records are safe. Needed only
    /// with [`manual_acknowledgement`](crate::GateOptions::manual_acknowledgement).
    ///
    /// Fails if any channel of the gate has.
    pub fn acknowledge(&mut self) -> Result<(), ChannelError> {
        self.reader.acknowledge()
    }

    /// Fails every channel, and tells the producers why.
    pub fn fail(self, reason: impl fmt::Display) {
        self.fail_with(Cause::ConsumerFailed(Detail::new(reason)));
    }

    /// As [`fail`](Self::fail), for a reader that passes on the failure of its own sink.
    pub fn fail_with(self, cause: Cause) {
        self.reader.fail_all(&cause);
    }

    /// Fails the channel of the bytes that the gate last advanced to, even if they have been given
    /// up since, and tells its producer why. The others carry on.
    ///
    /// It does nothing before the first bytes, or after a merged event or [`Step::Saved`], which
    /// belong to no one channel.
    pub fn fail_channel(&mut self, reason: impl fmt::Display) {
        if let Some(channel) = self.shown.and_then(|number| self.reader.channel_by_number(number)) {
            self.give_back();
            self.reader.fail_channel(channel, &Cause::ConsumerFailed(Detail::new(reason)));
        }
    }

    /// A way to learn of a failure while the reader is busy. There is one at a time.
    pub fn watch(&self) -> Option<Watch> {
        self.reader.open_watch()
    }

    /// Moves to the whole of the next buffer, for bytes that are not framed as records.
    pub(crate) fn advance_by_buffer(&mut self) -> Result<Step, ReadError> {
        let step = self.next_buffer(Interest::Anything)?.unwrap_or(Step::Record);
        self.current.piece = 0..self.current.slice.bytes().len();
        Ok(step)
    }

    pub(crate) fn fetch_info(&self) -> Option<FetchInfo> {
        self.reader.fetch_info()
    }

    /// Ends a fetch that was opened on a reserved segment, and returns such a segment.
    pub(crate) fn take_reserved(&mut self) -> Option<FreeSegment> {
        self.give_back();
        self.reader.take_reserved()
    }

    fn advance_to_long(&mut self) -> Result<Step, ReadError> {
        let Current { slice, piece, records, .. } = &mut self.current;
        let Some(long) = framing::read_long(slice.bytes(), piece.end, self.record_size_max) else {
            return self.decode();
        };
        *piece = long;
        *records += 1;
        Ok(Step::Record)
    }

    /// The general path, for whatever is not a whole record in the buffer in hand.
    #[inline(never)]
    fn decode(&mut self) -> Result<Step, ReadError> {
        let limit = self.record_size_max;
        loop {
            let Current { slice, piece, decoder, channel, .. } = &mut self.current;
            let channel = *channel;
            match decoder.next(slice.bytes(), piece.end, limit) {
                Ok(Some(piece)) => match self.enter(piece) {
                    Some(step) => return Ok(step),
                    None if self.current.channel.is_some() => continue,
                    None => {}
                },
                Ok(None) => piece.end = slice.bytes().len(),
                Err(Oversized(len)) => {
                    self.give_back();
                    if let Some(channel) = channel {
                        self.reader.fail_channel(channel, &Cause::RecordTooLarge { len, limit });
                    }
                }
            }
            if mem::take(&mut self.stops_at_next_buffer) {
                return Ok(Step::Empty);
            }
            if let Some(step) = self.next_buffer(Interest::Anything)? {
                return Ok(step);
            }
        }
    }

    /// Moves to a piece of the buffer, and returns what the caller is shown of it. An event that is
    /// merged shows nothing, and makes the gate give the buffer back until its notices are out.
    fn enter(&mut self, Piece { range, content }: Piece) -> Option<Step> {
        let current = &mut self.current;
        current.piece = range;
        current.event = None;
        match content {
            Content::Fragment(fragment) if !fragment.is_last() => {}
            Content::Record | Content::Fragment(Fragment { is_event: false, .. }) => {
                current.records += 1
            }
            Content::Fragment(_) | Content::Custom | Content::Merged(_) => current.events += 1,
            Content::Nothing => {}
        }
        let step = match content {
            Content::Merged(event) if self.merges => {
                let channel = current.channel.filter(|_| linking::gates_get_events())?;
                self.give_back();
                self.reader.handle_event(channel, event);
                self.report(event)?
            }
            Content::Merged(event) => self.show(Notice::Event(event)),
            _ => Step::of(content)?,
        };
        self.shown = Some(self.current.number);
        Some(step)
    }

    /// Swaps the current buffer for the next, or says what comes first.
    #[cold]
    fn next_buffer(&mut self, interest: Interest) -> Result<Option<Step>, ReadError> {
        self.give_back();
        Ok(match self.reader.next(interest)? {
            Next::Buffer { channel, slice } => {
                self.current.slice = slice;
                self.current.channel = Some(channel);
                self.current.number = self.reader.number(channel);
                self.current.decoder = mem::take(self.reader.decoder(channel));
                None
            }
            Next::InFlight { .. } | Next::HalfRead { .. } | Next::Notice(_)
                if !linking::gates_get_events() =>
            {
                unreachable!("these need an event")
            }
            Next::InFlight { channel, slice } => {
                self.shown = Some(self.reader.number(channel));
                self.current.piece = 0..slice.bytes().len();
                self.current.slice = slice;
                Some(Step::InFlight { joined: 0 })
            }
            Next::HalfRead { channel } => {
                let (prefix, joined) = self.reader.decoder(channel).prefix();
                self.shown = Some(self.reader.number(channel));
                self.current.prefix = prefix;
                Some(Step::InFlight { joined })
            }
            Next::Notice(notice) => {
                self.shown = None;
                Some(self.show(notice))
            }
            Next::Ended { .. } if !cfg!(feature = "std") => unreachable!("only a host reports"),
            Next::Ended { channel } => {
                self.shown = Some(self.reader.number(channel));
                Some(Step::ChannelEnd)
            }
            Next::Empty => Some(Step::Empty),
            Next::End => Some(Step::End),
        })
    }

    fn give_back(&mut self) {
        let current = &mut self.current;
        let slice = mem::take(&mut current.slice);
        let progress = Progress {
            bytes: mem::take(&mut current.piece).end,
            records: mem::take(&mut current.records),
            events: mem::take(&mut current.events),
        };
        match current.channel.take() {
            Some(channel) => {
                *self.reader.decoder(channel) = mem::take(&mut current.decoder);
                self.reader.finish_buffer(channel, slice, progress);
            }
            None => self.reader.parts().release_slice(slice),
        }
        current.event = None;
        current.prefix.clear();
    }

    /// Shows a channel's own event, if the caller has asked for those.
    fn report(&mut self, event: Event<'static>) -> Option<Step> {
        self.reader.reports_channels().then(|| {
            self.current.event = Some(event);
            Step::ChannelEvent
        })
    }

    fn show(&mut self, notice: Notice) -> Step {
        match notice {
            Notice::Saved(checkpoint) => Step::Saved(checkpoint),
            Notice::Event(event) => {
                self.current.event = Some(event);
                Step::Event
            }
        }
    }
}

/// Events, pausing and checkpoints.
impl InputGate {
    /// The event that the gate last advanced to, in [`Step::Event`].
    pub fn event(&self) -> Event<'_> {
        self.current.event.unwrap_or(Event::Custom(self.bytes()))
    }

    /// The bytes to save, in [`Step::InFlight`].
    pub fn in_flight(&self) -> &[u8] {
        if self.current.prefix.is_empty() { self.bytes() } else { &self.current.prefix }
    }

    /// As [`try_advance`](Self::try_advance), but only to what overtakes records: an unaligned
    /// barrier and the data in flight. It is for a reader whose own output is back-pressured.
    ///
    /// `try_advance` looks for those too, but only between buffers.
    pub fn try_advance_urgent(&mut self) -> Result<Step, ReadError> {
        self.next_buffer(Interest::Urgent).map(|step| step.unwrap_or(Step::Empty))
    }

    /// Ready when [`try_advance_urgent`](Self::try_advance_urgent) is worth calling.
    pub fn poll_urgent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.give_back();
        self.reader.poll(cx, Interest::Urgent)
    }

    /// Stops or resumes reading one channel, and gives up the current bytes. A paused channel takes
    /// no more than its credit, and its failure is still reported.
    ///
    /// # Panics
    ///
    /// If the gate has no such channel.
    pub fn set_paused(&mut self, channel: usize, paused: bool) {
        self.give_back();
        let channel = self.reader.channel_by_number(channel).expect("the gate has that channel");
        self.reader.set_paused(channel, paused);
    }

    /// Yields each channel's events as they are, for a reader that merges watermarks itself or
    /// passes them on. Barriers are still aligned, unless they were written
    /// [in the stream](crate::PartitionOptions::barriers_in_stream).
    pub fn leave_events_unmerged(&mut self) {
        self.merges = false;
    }

    /// Makes the gate yield [`Step::ChannelEvent`] and [`Step::ChannelEnd`], besides all else.
    #[doc(hidden)]
    pub fn report_channels(&mut self) -> Result<(), OpenError> {
        self.reader.report_channels()
    }

    /// Makes [`try_advance`](Self::try_advance) return [`Step::Empty`] once, when it has come to
    /// the end of the current buffer. That lets a reader do other work once for each buffer.
    #[doc(hidden)]
    pub fn stop_at_next_buffer(&mut self) {
        self.stops_at_next_buffer = true;
    }

    /// How many records and in-stream events have been read from `channel`, and one more for its end.
    /// `None` if there is no such channel.
    #[doc(hidden)]
    pub fn items_read(&self, channel: usize) -> Option<u64> {
        let Current { number, records, events, .. } = self.current;
        let in_hand = if number == channel { records + events } else { 0 };
        Some(self.reader.items_read(self.reader.channel_by_number(channel)?) + in_hand as u64)
    }

    /// Ignores the barriers of `checkpoint` and earlier ones, for a gate that has been restored to it
    /// and may be given its barrier again.
    pub fn ignore_barriers_up_to(&mut self, checkpoint: u64) {
        self.reader.skip_checkpoints(checkpoint);
    }

    /// Reads a piece that was [in flight](Self::in_flight) on `channel`, from `*at`, and returns
    /// where in it the next record, fragment or custom event is. `None` means that it is used up.
    ///
    /// Replay every piece, in order, before advancing the gate in any other way.
    ///
    /// # Panics
    ///
    /// If the gate has no such channel.
    pub fn replay(
        &mut self,
        channel: usize,
        piece: &[u8],
        at: &mut usize,
    ) -> Option<(Step, Range<usize>)> {
        linking::EVENTS.set();
        let limit = self.record_size_max;
        let index = self.reader.channel_by_number(channel).expect("the gate has that channel");
        self.current.event = None;
        loop {
            if let Some(notice) = self.reader.take_notice() {
                self.shown = None;
                return Some((self.show(notice), 0..0));
            }
            let found = self.reader.decoder(index).next(piece, *at, limit).unwrap_or_else(
                |Oversized(len)| {
                    self.reader.fail_channel(index, &Cause::RecordTooLarge { len, limit });
                    None
                },
            )?;
            *at = found.range.end;
            let step = match found.content {
                Content::Merged(event) => {
                    self.reader.merge_event(index, event);
                    self.report(event)
                }
                content => Step::of(content),
            };
            if let Some(step) = step {
                self.shown = Some(channel);
                return Some((step, found.range));
            }
        }
    }
}

impl Drop for InputGate {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl fmt::Debug for InputGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputGate").finish_non_exhaustive()
    }
}
