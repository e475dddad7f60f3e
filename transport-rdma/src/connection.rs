//! Frames over an established queue pair.
//!
//! ```text
//! message: | payload | head | length of the head u16 | version: 1 | updates u8 | frames u32 |
//! ```
//!
//! The last two numbers are a [`Grant`]. An update has no payload, and 0xFFFF for its head's length.

use std::collections::VecDeque;
use std::{io, iter, mem};

use penstock_core::transport::{Event, Head, Payload, ReceiveBuffer, TransportError, copy_or_pad};

use crate::files::Files;
use crate::verbs::{Arrival, Body, CHAIN_MAX, QueuePair, SENDS_MAX, TAIL_MAX};
use crate::window::{Grant, Window};
use crate::{Counters, Counts};

const VERSION: u8 = 1;
const UPDATE: u16 = u16::MAX;
const TRAILER_SIZE: usize = 8;

/// A connection needs two segments to receive into, and one to copy a file's bytes to.
pub(crate) const SEGMENTS_MIN: u32 = 3;

/// With this many sends on their way the device is busy, so a chain may wait to grow as long.
const BUSY: usize = 8;

pub(crate) struct Connection {
    queue_pair: QueuePair,
    dialled: bool,
    window: Window,
    counters: Counters,
    /// How many segments the node lets it hold. Until they have come, how many to ask for.
    segments: usize,
    has_asked: bool,
    has_segments: bool,
    /// Held segments, by what they are doing.
    spare: Vec<ReceiveBuffer>,
    posted: usize,
    holding_copies: usize,
    arrivals: VecDeque<Arrival>,
    queued: VecDeque<(Head, Option<Payload>)>,
    was_full: bool,
    failure: Option<TransportError>,
}

impl Connection {
    pub(crate) fn new(
        queue_pair: QueuePair,
        dialled: bool,
        segments: usize,
        counters: Counters,
    ) -> Self {
        Self {
            queue_pair,
            dialled,
            window: Window::default(),
            counters,
            segments,
            has_asked: false,
            has_segments: false,
            spare: Vec::with_capacity(segments),
            posted: 0,
            holding_copies: 0,
            arrivals: VecDeque::with_capacity(segments + 1),
            queued: VecDeque::with_capacity(CHAIN_MAX),
            was_full: false,
            failure: None,
        }
    }

    pub(crate) fn lend(&mut self, buffer: ReceiveBuffer) {
        self.spare.push(buffer);
    }

    pub(crate) fn can_send(&self) -> bool {
        self.queued.len() < CHAIN_MAX && self.failure.is_none()
    }

    pub(crate) fn send(&mut self, head: &[u8], payload: Option<Payload>) {
        self.queued.push_back((Head::new(head).expect("a head within the limit"), payload));
        self.was_full |= !self.can_send();
    }

    /// The failure is reported after whatever arrived before it.
    pub(crate) fn fail(&mut self, error: TransportError) {
        self.failure.get_or_insert(error);
    }

    /// From now on it only sends what is queued.
    pub(crate) fn leave(&mut self) {
        self.has_asked = true;
        self.has_segments = true;
        self.segments = 0;
        self.spare.clear();
        self.window.leave();
    }

    pub(crate) fn holds_segments(&self) -> bool {
        self.posted > 0
            || self.queue_pair.sends_in_flight() > 0
            || !self.arrivals.is_empty()
            || self.queued.iter().any(|(_, payload)| payload.is_some())
    }

    /// Call this after [`leave`](Self::leave). Returns whether the last frames have arrived, or never will.
    pub(crate) fn has_left(&mut self, files: &mut Files) -> bool {
        let failed = iter::from_fn(|| self.poll(files, &mut false))
            .any(|event| matches!(event, Event::Failed(_)));
        failed || (self.queued.is_empty() && self.queue_pair.sends_in_flight() == 0)
    }

    pub(crate) fn arm(&mut self) {
        let armed = self.queue_pair.arm();
        self.note(armed);
    }

    /// The next event. `active` is set if the device has completed anything.
    pub(crate) fn poll(&mut self, files: &mut Files, active: &mut bool) -> Option<Event> {
        if !mem::replace(&mut self.has_asked, true) {
            return Some(Event::NeedsBuffers(self.segments));
        }
        if !mem::replace(&mut self.has_segments, true) {
            self.segments = self.spare.len();
            if self.segments < SEGMENTS_MIN as usize {
                self.fail(TransportError::new("too few segments were lent"));
            }
        }
        loop {
            while let Some(arrival) = self.arrivals.pop_front() {
                match self.open(arrival) {
                    Ok(None) => {}
                    Ok(frame) => return frame,
                    Err(error) => return Some(Event::Failed(error)),
                }
            }
            let missing =
                self.segments.saturating_sub(self.spare.len() + self.posted + self.holding_copies);
            if missing > 0 && self.failure.is_none() {
                return Some(Event::NeedsBuffers(missing));
            }
            self.flush(files);
            if self.can_send() && mem::take(&mut self.was_full) {
                return Some(Event::Writable);
            }
            let Self { queue_pair, holding_copies, arrivals, .. } = self;
            let sent = |body| *holding_copies -= usize::from(matches!(body, Body::Copy(..)));
            let polled = queue_pair.poll(sent, |arrival| arrivals.push_back(arrival));
            if self.note(polled) != Some(true) && self.arrivals.is_empty() {
                return self.failure.map(Event::Failed);
            }
            *active = true;
        }
    }

    /// Posts the receives and sends that are worth a doorbell.
    pub(crate) fn flush(&mut self, files: &mut Files) {
        let window = self.segments - self.kept_for_copies();
        if self.has_segments
            && self.failure.is_none()
            && window.saturating_sub(self.posted) >= (window / 4).max(1)
        {
            self.post_receives(window - self.posted);
        }
        while self.failure.is_none() && self.is_worth_sending() && self.post_sends(files) {}
    }

    fn kept_for_copies(&self) -> usize {
        self.segments.div_ceil(6)
    }

    fn is_worth_sending(&self) -> bool {
        let ready = self.queued.len().min(self.window.frames_allowed() as usize);
        let in_flight = self.queue_pair.sends_in_flight();
        let frames = ready >= BUSY || (ready > 0 && in_flight < BUSY);
        in_flight < SENDS_MAX && (frames || self.window.wants_update(self.dialled))
    }

    fn post_receives(&mut self, count: usize) {
        let count = count.min(self.spare.len());
        for chain in (0..count).step_by(CHAIN_MAX).map(|done| CHAIN_MAX.min(count - done)) {
            let posted = self
                .queue_pair
                .post_receives(self.spare.drain(self.spare.len() - chain..).map(Some));
            self.note(posted);
            self.window.posted(chain as u32);
            self.posted += chain;
            self.counters.update(|counts| counts.receive_doorbells += 1);
        }
    }

    /// Returns whether there was anything to post.
    fn post_sends(&mut self, files: &mut Files) -> bool {
        let device = self.queue_pair.device().clone();
        let copies_max = self.kept_for_copies();
        let Self { queue_pair, window, queued, spare, holding_copies, dialled, .. } = self;
        let mut sent = Counts::default();
        let mut next_frame = || {
            let body = match &mut queued.front_mut()?.1 {
                Some(Payload::File(range)) => files.body(&device, range).or_else(|| {
                    let mut buffer = spare.pop_if(|_| *holding_copies < copies_max)?;
                    *holding_copies += 1;
                    let len = copy_or_pad(range, buffer.unfilled()).len();
                    Some(Body::Copy(buffer, len))
                })?,
                payload => match payload.take() {
                    Some(Payload::Buffer(buffer)) => Body::Segment(buffer),
                    _ => Body::None,
                },
            };
            match body {
                Body::None => {}
                Body::Segment(_) => sent.sent_from_segments += 1,
                Body::File(..) => sent.sent_from_files += 1,
                Body::Copy(..) => sent.sent_from_copies += 1,
            }
            queued.pop_front().map(|(head, _)| (head, body))
        };
        let posted = queue_pair.post_sends(|tail| {
            match (window.frames_allowed() > 0).then(&mut next_frame).flatten() {
                Some((head, body)) => {
                    Some((body, write_tail(tail, Some(&head), window.send(true))))
                }
                None => window
                    .wants_update(*dialled)
                    .then(|| (Body::None, write_tail(tail, None, window.send(false)))),
            }
        });
        let any = self.note(posted).is_some_and(|count| count > 0);
        self.counters.update(|counts| {
            counts.send_doorbells += u64::from(any);
            counts.sent_from_segments += sent.sent_from_segments;
            counts.sent_from_files += sent.sent_from_files;
            counts.sent_from_copies += sent.sent_from_copies;
        });
        any
    }

    /// Returns the frame, unless it is an update.
    fn open(
        &mut self,
        Arrival { mut buffer, len, end }: Arrival,
    ) -> Result<Option<Event>, TransportError> {
        let malformed = || TransportError::permanent("the peer does not speak Penstock's protocol");
        let (before, &[a, b, version, updates, frames @ ..]) =
            end.split_last_chunk::<TRAILER_SIZE>().expect("a long tail");
        let head_len = u16::from_le_bytes([a, b]);
        let grant = Grant { frames: u32::from_le_bytes(frames), updates };
        let len =
            len.checked_sub(TRAILER_SIZE).filter(|_| version == VERSION).ok_or_else(malformed)?;
        if head_len == UPDATE && !self.window.allows_update() {
            return Err(malformed());
        }
        self.window.take(grant, head_len != UPDATE);
        self.posted -= usize::from(buffer.is_some());
        if head_len == UPDATE {
            if let Some(unused) = buffer {
                self.spare.push(unused);
                self.post_receives(1);
            }
            return Ok(None);
        }
        let head =
            before.len().checked_sub(head_len.into()).and_then(|start| Head::new(&before[start..]));
        let room = buffer.as_mut().map(|buffer| buffer.unfilled().len());
        let payload_len = len.checked_sub(head_len.into()).filter(|&len| Some(len) <= room);
        let (head, payload_len) = head.zip(payload_len).ok_or_else(malformed)?;
        self.spare.extend(buffer.take_if(|_| payload_len == 0));
        if let Some(buffer) = &mut buffer {
            buffer.advance(payload_len);
            self.counters.update(|counts| counts.received += 1);
        }
        Ok(Some(Event::Received { head, payload: buffer }))
    }

    fn note<T>(&mut self, result: io::Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(TransportError::new(error))).ok()
    }
}

/// Fills in what follows the payload, and returns its length. With no head, the message is an update.
fn write_tail(tail: &mut [u8; TAIL_MAX], head: Option<&[u8]>, grant: Grant) -> usize {
    let [a, b] = head.map_or(UPDATE, |head| head.len() as u16).to_le_bytes();
    let parts =
        [head.unwrap_or_default(), &[a, b, VERSION, grant.updates], &grant.frames.to_le_bytes()];
    parts.iter().fold(0, |at, part| {
        tail[at..at + part.len()].copy_from_slice(part);
        at + part.len()
    })
}
