//! Answering other nodes' fetches from this node's logs and batch partitions.

use core::task::{Context, Poll, ready};

use super::frame::ProducerMessage;
#[cfg(not(feature = "std"))]
use super::responder::Responder;
#[cfg(feature = "std")]
use super::responder::Responders;
use super::responder::{Outline, OwnedResponder};
use super::served::{Served, ServedChannels};
use crate::linking;
use crate::log::{FetchInfo, FetchRequest, FileRange, Logs, Start};
use crate::memory::{Carver, Cells};
use crate::shuffle::{Cause, ConsumerMessage, DataHeader, Limits, LogName, Violation};
use crate::time::{Instant, sooner};

/// How many whole frames a fetch may send in a row. That saves system calls, which only a host makes.
const FRAMES_PER_TURN: u32 = if cfg!(feature = "std") { 8 } else { 1 };

#[derive(Default)]
#[cfg_attr(
    any(feature = "std", not(feature = "compact")),
    expect(clippy::large_enum_variant, reason = "there is no heap to box it on")
)]
enum Stage {
    /// The fetch waits for enough bytes, or for its deadline.
    Waiting {
        log: LogName,
        request: FetchRequest,
        deadline: Instant,
    },
    /// The fetch is planned, and the head of its answer is the next frame to send.
    Planned(FetchInfo),
    /// What is left of the answer's bytes is sent, and then its end.
    #[default]
    Sending,
    Failed(Cause),
}

/// Where the bytes of an answer come from.
#[derive(Default)]
enum Body {
    #[default]
    Empty,
    Range(FileRange),
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only a host has any"))]
    Responder(OwnedResponder),
}

impl Body {
    fn remaining(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Range(range) => range.size(),
            Self::Responder(responder) => responder.remaining().try_into().unwrap_or(usize::MAX),
        }
    }

    /// The next piece, or `None` at the end.
    fn poll_piece(&mut self, len_max: usize) -> Poll<Option<FileRange>> {
        match self {
            Self::Range(rest) if rest.size() > 0 => Poll::Ready(Some(rest.split_to(len_max))),
            Self::Responder(it) if it.remaining() > 0 => it.poll_piece(len_max).map(Some),
            _ => Poll::Ready(None),
        }
    }
}

#[derive(Default)]
pub(super) struct Fetch {
    stage: Stage,
    body: Body,
}

pub(super) type FetchCells = Cells<Served<Fetch>>;

/// What fetches are answered from, during one poll of the driver.
pub(super) struct Catalog<'a, 'b> {
    pub(super) logs: Option<&'a mut dyn Logs>,
    #[cfg(feature = "std")]
    pub(super) responders: Option<&'a mut dyn Responders>,
    pub(super) cx: &'a mut Context<'b>,
    pub(super) now: Instant,
}

impl<'a, 'b> Catalog<'a, 'b> {
    pub(super) fn new(
        logs: Option<&'a mut dyn Logs>,
        cx: &'a mut Context<'b>,
        now: Instant,
    ) -> Self {
        Self {
            logs,
            #[cfg(feature = "std")]
            responders: None,
            cx,
            now,
        }
    }

    #[cfg_attr(not(feature = "std"), expect(unused_variables, reason = "it has no responders"))]
    fn begin(&mut self, log: &str) -> Body {
        #[cfg(feature = "std")]
        if let Some(responders) = &mut self.responders {
            return Body::Responder(responders.respond(log));
        }
        Body::Empty
    }

    fn take_changed(&mut self) -> bool {
        #[cfg(feature = "std")]
        if let Some(responders) = &mut self.responders {
            return responders.take_changed();
        }
        self.logs.as_mut().is_none_or(|logs| logs.take_changed())
    }

    /// Leaves the answer's bytes in `body`.
    fn poll_plan(
        &mut self,
        log: &str,
        request: &FetchRequest,
        body: &mut Body,
    ) -> Poll<Result<Outline, Cause>> {
        if let Body::Responder(responder) = body {
            return responder.poll_plan(request);
        }
        let logs = self.logs.as_mut().ok_or(Cause::NoSuchLog)?;
        let plan = ready!(logs.poll_plan(self.cx, log, request))?;
        *body = plan.range.map_or(Body::Empty, Body::Range);
        Poll::Ready(Ok(Outline { info: plan.info, may_grow: plan.may_grow }))
    }
}

pub(super) struct Fetches {
    channels: ServedChannels<Fetch>,
    /// This is set while any fetch waits, and none of their deadlines is earlier.
    next_deadline: Option<Instant>,
}

impl Fetches {
    #[inline(always)]
    pub(super) const fn bytes(limits: &Limits) -> u64 {
        ServedChannels::<Fetch>::bytes(limits.fetches, limits.peers())
    }

    pub(super) fn new(
        carver: &mut Carver,
        limits: &Limits,
        cells: &FetchCells,
        driver: u8,
    ) -> Self {
        Self {
            channels: ServedChannels::new(carver, cells, driver, limits.peers()),
            next_deadline: None,
        }
    }

    pub(super) fn find(&self, peer: u32, name: u64) -> Option<u32> {
        linking::LOGS.is_set().then(|| self.channels.find(peer, name))?
    }

    pub(super) fn serves(&self, peer: u32) -> bool {
        linking::LOGS.is_set()
            && self.channels.slots().any(|slot| self.channels.peer_of(slot) == Some(peer))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Returns the fetch's slot, or `None` if the node has no free one. It must then be
    /// [planned](Self::plan).
    #[inline(never)]
    pub(super) fn open(
        &mut self,
        peer: u32,
        name: u64,
        credit: u32,
        log: &str,
        request: &FetchRequest,
        catalog: &mut Catalog<'_, '_>,
    ) -> Option<u32> {
        let slot = self.channels.insert(peer, name, credit)?;
        let fetch = self.channels.source_mut(slot);
        fetch.body = catalog.begin(log);
        fetch.stage = match LogName::new(log) {
            Some(log) => {
                Stage::Waiting { log, request: *request, deadline: catalog.now + request.max_wait }
            }
            None => Stage::Failed(Cause::NoSuchLog),
        };
        Some(slot)
    }

    /// Handles any message of the consumer but its first.
    pub(super) fn handle_message(
        &mut self,
        slot: u32,
        message: &ConsumerMessage<'_>,
    ) -> Result<(), Violation> {
        match message {
            ConsumerMessage::Open { .. } => {
                return Err(Violation::new("a channel was requested twice"));
            }
            ConsumerMessage::Credit(credit) => {
                self.channels.window_mut(slot).add_credit(*credit);
                self.enqueue_if_ready(slot);
            }
            ConsumerMessage::Cancel(_) => self.remove(slot),
            ConsumerMessage::BufferSize(_) | ConsumerMessage::Acknowledge => {}
        }
        Ok(())
    }

    pub(super) fn handle_link_lost(&mut self, peer: u32) {
        for slot in self.channels.slots().filter(|_| linking::LOGS.is_set()) {
            if self.channels.peer_of(slot) == Some(peer) {
                self.remove(slot);
            }
        }
    }

    /// Looks at the fetches again if a log has changed, bytes have come from the disk, or a deadline
    /// has passed. `on_ready` gets the peer of each that now has something to send.
    pub(super) fn plan_waiting(
        &mut self,
        catalog: &mut Catalog<'_, '_>,
        mut on_ready: impl FnMut(u32),
    ) {
        let Some(deadline) = self.next_deadline.filter(|_| linking::LOGS.is_set()) else { return };
        if !catalog.take_changed() && deadline > catalog.now {
            return;
        }
        self.next_deadline = None;
        for slot in self.channels.slots() {
            if let Some(peer) = self.channels.peer_of(slot)
                && self.plan(slot, catalog)
            {
                on_ready(peer);
            }
        }
    }

    /// Returns whether the fetch has something to send.
    pub(super) fn plan(&mut self, slot: u32, catalog: &mut Catalog<'_, '_>) -> bool {
        let Fetch { stage, body } = self.channels.source_mut(slot);
        if let Stage::Waiting { log, request, deadline } = stage {
            let is_due = *deadline <= catalog.now;
            let planned = catalog.poll_plan(log.as_str(), request, body);
            let is_enough = is_due || body.remaining() >= request.min_bytes as usize;
            match planned {
                Poll::Ready(Err(cause)) => *stage = Stage::Failed(cause),
                Poll::Ready(Ok(it)) if is_enough || !it.may_grow => {
                    *stage = Stage::Planned(it.info)
                }
                waits => {
                    // The log's end moves, and the fetch must not move with it.
                    if let Poll::Ready(Ok(outline)) = waits {
                        request.start = Start::Resume(outline.info.position);
                    }
                    // A fetch that waits keeps no file open.
                    if let Body::Range(_) = body {
                        *body = Body::Empty;
                    }
                    // A log that cannot be read just now wakes the driver when it can.
                    let next = if is_due { Instant::NEVER } else { *deadline };
                    self.next_deadline = sooner(self.next_deadline, Some(next));
                    return false;
                }
            }
        }
        self.enqueue_if_ready(slot)
    }

    /// The next frame of the fetch whose turn it is, with the name of its channel. A range has at
    /// most `len_max` bytes.
    pub(super) fn poll_transmit(
        &mut self,
        peer: u32,
        len_max: u32,
        is_closing: bool,
    ) -> Option<(u64, ProducerMessage, Option<FileRange>)> {
        loop {
            let slot = linking::LOGS.is_set().then(|| self.channels.next_turn(peer))??;
            let name = self.channels.name(slot);
            let (Fetch { stage, body }, window) = self.channels.source_and_window(slot);
            let mut payload = None;
            let message = match stage {
                Stage::Failed(cause) => ProducerMessage::Fail(*cause),
                // A closing node still says that it has taken an acknowledgement, but sends no more
                // files.
                _ if is_closing && body.remaining() > 0 => ProducerMessage::Fail(Cause::NodeClosed),
                Stage::Planned(info) => {
                    let answer = ProducerMessage::Answer(*info);
                    *stage = Stage::Sending;
                    answer
                }
                _ => match body.poll_piece(len_max as usize) {
                    Poll::Ready(Some(piece)) => {
                        payload = Some(piece);
                        let backlog = body.remaining().div_ceil(len_max as usize) as u32;
                        ProducerMessage::Data(DataHeader {
                            sequence: window.spend(),
                            backlog,
                            skip: 0,
                        })
                    }
                    Poll::Ready(None) => ProducerMessage::End { sequence: window.sequence() },
                    Poll::Pending => {
                        self.next_deadline = sooner(self.next_deadline, Some(Instant::NEVER));
                        continue;
                    }
                },
            };
            match message {
                ProducerMessage::End { .. } | ProducerMessage::Fail(_) => self.remove(slot),
                _ if payload.as_ref().is_some_and(|it| it.size() == len_max as usize) => {
                    self.keep_turn(slot)
                }
                _ => _ = self.enqueue_if_ready(slot),
            }
            return Some((name, message, payload));
        }
    }

    /// Pieces that follow each other in a file leave in one system call, so a fetch that has sent a
    /// whole frame may send a few more before the next one has its turn.
    fn keep_turn(&mut self, slot: u32) {
        let sequence = self.channels.window_mut(slot).sequence();
        if self.enqueue_if_ready(slot) && !sequence.is_multiple_of(FRAMES_PER_TURN) {
            self.channels.move_to_front(slot);
        }
    }

    fn enqueue_if_ready(&mut self, slot: u32) -> bool {
        let (Fetch { stage, body }, window) = self.channels.source_and_window(slot);
        let is_ready = match stage {
            Stage::Waiting { .. } => false,
            Stage::Sending => window.credit() > 0 || body.remaining() == 0,
            Stage::Planned(_) | Stage::Failed(_) => true,
        };
        if is_ready {
            self.channels.enqueue(slot);
        }
        is_ready
    }

    fn remove(&mut self, slot: u32) {
        // This closes the fetch's file.
        self.channels.source_mut(slot).body = Body::Empty;
        self.channels.remove(slot);
    }
}

impl Drop for Fetches {
    /// The slots outlive the driver, and must not keep its files open.
    fn drop(&mut self) {
        for slot in self.channels.slots().filter(|_| linking::LOGS.is_set()) {
            if self.channels.peer_of(slot).is_some() {
                self.remove(slot);
            }
        }
    }
}
