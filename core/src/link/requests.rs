//! Serving this node's subpartitions to the gates of other nodes.

use super::frame::{MarkOnWire, ProducerMessage};
use super::served::{Served, ServedChannels};
use crate::linking;
use crate::memory::{Carver, Cells, Slice, capacity};
use crate::shuffle::address::{Consumer, PeerId, RequestId, SubpartitionId};
use crate::shuffle::delivery::{Delivery, Item};
use crate::shuffle::directory::Request;
use crate::shuffle::marks::MarkKind;
use crate::shuffle::parts::Parts;
use crate::shuffle::{Cause, ConsumerMessage, DataHeader, Demand, Limits, Violation, lifecycle};

#[derive(Default)]
pub(super) struct Source {
    /// Tells the request from earlier ones in its slot.
    generation: u32,
    progress: Progress,
}

#[derive(Clone, Copy, Default)]
enum Progress {
    /// The directory knows whether the request has found its subpartition.
    #[default]
    Requested,
    Reading(SubpartitionId),
    /// The end has been sent, and has yet to be acknowledged.
    Ended,
    /// The channel is only here to be told that it cannot be served.
    Refused(Missing),
}

/// What a channel has asked for, which this node cannot have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    /// The edge's name is longer than any on this node can be.
    Partition,
    /// The program serves no logs.
    Log,
}

pub(super) type RequestCells = Cells<Served<Source>>;

pub(super) struct Requests {
    channels: ServedChannels<Source>,
    driver: u8,
}

impl Requests {
    #[inline(always)]
    pub(super) const fn bytes(limits: &Limits) -> u64 {
        ServedChannels::<Source>::bytes(limits.requests, limits.peers())
    }

    pub(super) fn new(
        carver: &mut Carver,
        limits: &Limits,
        cells: &RequestCells,
        driver: u8,
    ) -> Self {
        Self { channels: ServedChannels::new(carver, cells, driver, limits.peers()), driver }
    }

    pub(super) fn find(&self, peer: u32, name: u64) -> Option<u32> {
        self.channels.find(peer, name)
    }

    pub(super) fn driver_of(&self, slot: u32) -> Option<u8> {
        self.channels.driver_of(slot)
    }

    /// Gives the request a turn to send, if it is this driver's, and returns its peer.
    pub(super) fn enqueue(&mut self, slot: u32) -> Option<u32> {
        self.channels.peer_of(slot).inspect(|_| self.channels.enqueue(slot))
    }

    /// Returns false if the node has no slot for the request.
    #[must_use]
    pub(super) fn open(
        &mut self,
        parts: &Parts,
        peer: u32,
        name: u64,
        credit: u32,
        request: Result<&Request, Missing>,
    ) -> bool {
        let Some(slot) = self.channels.insert(peer, name, credit) else { return false };
        let source = self.channels.source_mut(slot);
        source.generation = source.generation.wrapping_add(1);
        source.progress = request.map_or_else(Progress::Refused, |_| Progress::Requested);
        parts.peers().with(|peers| peers.add_remote_user(peer));
        match request {
            Ok(request) => lifecycle::request(parts, self.consumer(slot), request),
            Err(_) => self.channels.enqueue(slot),
        }
        true
    }

    /// Handles any message of the consumer but its first. Returns whether the request may now have
    /// something to send.
    pub(super) fn handle_message(
        &mut self,
        parts: &Parts,
        slot: u32,
        message: &ConsumerMessage<'_>,
    ) -> Result<bool, Violation> {
        match message {
            ConsumerMessage::Open { .. } => {
                return Err(Violation::new("a channel was requested twice"));
            }
            ConsumerMessage::Credit(credit) => return Ok(self.add_credit(parts, slot, *credit)),
            ConsumerMessage::BufferSize(size) => {
                lifecycle::set_buffer_size(parts, self.consumer(slot), *size)
            }
            ConsumerMessage::Acknowledge
                if !matches!(self.channels.source(slot).progress, Progress::Ended) =>
            {
                return Err(Violation::new("an end was acknowledged before it was sent"));
            }
            ConsumerMessage::Acknowledge => self.close(parts, slot, Ok(())),
            ConsumerMessage::Cancel(cause) => self.close(parts, slot, Err(cause)),
        }
        Ok(false)
    }

    /// Returns whether the request was given a turn. One that still had credit needs none, because
    /// its subpartition signals when it has a buffer. A needless turn would send this node's own
    /// credit at once, which is held back to travel with a reply.
    fn add_credit(&mut self, parts: &Parts, slot: u32, credit: u32) -> bool {
        let (source, window) = self.channels.source_and_window(slot);
        let had_credit = window.credit() > 0;
        window.add_credit(credit);
        if had_credit && let Progress::Reading(id) = source.progress {
            parts.outputs().with(id.output, |output| output.note_credit(id.index, window.credit()));
            return false;
        }
        self.channels.enqueue(slot);
        true
    }

    pub(super) fn handle_link_lost(&mut self, parts: &Parts, peer: u32, cause: &Cause) {
        for slot in self.channels.slots() {
            if self.channels.peer_of(slot) == Some(peer) {
                self.close(parts, slot, Err(cause));
            }
        }
    }

    /// The next frame of the request whose turn it is, with the name of its channel. A buffer has
    /// at most `len_max` bytes.
    pub(super) fn poll_transmit(
        &mut self,
        parts: &Parts,
        peer: u32,
        len_max: u32,
    ) -> Option<(u64, ProducerMessage, Option<Slice>)> {
        loop {
            let slot = self.channels.next_turn(peer)?;
            let name = self.channels.name(slot);
            let Delivery { item, has_more } = self.take(parts, slot, len_max);
            if has_more {
                self.channels.enqueue(slot);
            }
            let (source, window) = self.channels.source_and_window(slot);
            let message = match item {
                Item::Buffer { slice, skip, backlog } => {
                    // Credit counts the consumer's segments, which may be smaller than this node's.
                    let backlog = backlog
                        .saturating_mul(capacity(parts.limits().segment_size).div_ceil(len_max));
                    let header = DataHeader { sequence: window.spend(), backlog, skip: skip as u8 };
                    return Some((name, ProducerMessage::Data(header), Some(slice)));
                }
                Item::Mark { checkpoint, kind, .. } if linking::EVENTS.is_set() => {
                    let mark = match kind {
                        MarkKind::Cancel => MarkOnWire::Cancel,
                        MarkKind::Barrier(deadline) => {
                            MarkOnWire::Barrier(deadline.map(|it| it.since(parts.now())))
                        }
                        MarkKind::Overtaking => MarkOnWire::Overtaking,
                    };
                    Some(ProducerMessage::Mark { sequence: window.sequence(), checkpoint, mark })
                }
                Item::End => {
                    source.progress = Progress::Ended;
                    Some(ProducerMessage::End { sequence: window.sequence() })
                }
                Item::Closed => self.take_failure(parts, slot).map(ProducerMessage::Fail),
                Item::Mark { .. } | Item::Nothing => None,
            };
            if let Some(message) = message {
                return Some((name, message, None));
            }
        }
    }

    /// This is `Closed` unless the request is reading a subpartition that is not settled.
    fn take(&mut self, parts: &Parts, slot: u32, len_max: u32) -> Delivery {
        let consumer = self.consumer(slot);
        let (source, window) = self.channels.source_and_window(slot);
        if matches!(source.progress, Progress::Requested)
            && let Some(id) =
                parts.directory().with(|directory| directory.subpartition_of(consumer))
        {
            source.progress = Progress::Reading(id);
        }
        let Progress::Reading(id) = source.progress else { return Delivery::CLOSED };
        parts
            .take(id, Demand::Remote { credit: window.credit(), len_max })
            .unwrap_or(Delivery::CLOSED)
    }

    /// Removes a request that has failed, and returns what its consumer must be told.
    fn take_failure(&mut self, parts: &Parts, slot: u32) -> Option<Cause> {
        let consumer = self.consumer(slot);
        let progress = self.channels.source(slot).progress;
        let cause = match progress {
            Progress::Refused(Missing::Partition) => Cause::PartitionNotFound,
            Progress::Refused(Missing::Log) => Cause::NoSuchLog,
            _ => parts.directory().with(|directory| directory.failure_of(consumer))?,
        };
        self.close(parts, slot, Err(&cause));
        // A consumer that has everything needs to hear no more of a closing node than its goodbye.
        (!matches!(progress, Progress::Ended) || parts.check_open().is_ok()).then_some(cause)
    }

    fn close(&mut self, parts: &Parts, slot: u32, outcome: Result<(), &Cause>) {
        let peer = self.channels.peer_of(slot).map(|slot| PeerId { slot, driver: self.driver });
        #[cfg(feature = "std")]
        if outcome.is_err()
            && let Some(id) = parts.directory().with(|it| it.subpartition_of(self.consumer(slot)))
        {
            lifecycle::label_failure(parts, id, peer.map(|peer| peer.slot));
        }
        lifecycle::close_view(parts, self.consumer(slot), outcome);
        self.channels.remove(slot);
        if let Some(peer) = peer {
            parts.release_peer(peer);
        }
    }

    fn consumer(&self, slot: u32) -> Consumer {
        let generation = self.channels.source(slot).generation;
        Consumer::Remote(RequestId { slot, generation, driver: self.driver })
    }
}
