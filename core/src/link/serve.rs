//! Answering other nodes' fetches. The driver alone holds these, since they own file handles.

use core::ops::DerefMut;
use core::task::{Context, Poll};

use super::Turn;
use crate::log::{FetchInfo, FetchRequest, FileRange, Start};
use crate::memory::{Carver, Chain, Id, Lookup, Slots, capacity};
use crate::shuffle::{Cause, LogName, Message, Peer, Violation, channel_digest};
use crate::time::{Instant, sooner};
use crate::transport::{Payload, Transport};

pub(super) struct Served {
    peer: Id<Peer>,
    channel: u64,
    /// The most bytes that one credit is good for.
    frame_size: u32,
    credit: u32,
    sequence: u32,
    stage: Stage,
}

#[expect(clippy::large_enum_variant, reason = "there is no heap to box it on")]
enum Stage {
    Waiting { log: LogName, request: FetchRequest, deadline: Instant },
    Planned(FetchInfo, Option<FileRange>),
    Sending(Option<FileRange>),
    Failed(Cause),
}

pub(super) struct Fetches {
    slots: Slots<Served>,
    by_channel: Lookup<Served>,
    /// Links each peer's fetches that have something to send.
    chain: Chain<Served>,
    pub(super) next_deadline: Option<Instant>,
}

impl Fetches {
    pub(super) const fn bytes(len: u32) -> u64 {
        Slots::<Served>::bytes(len) + Lookup::<Served>::bytes(len) + Chain::<Served>::bytes(len)
    }

    pub(super) fn new(carver: &mut Carver, len: u32) -> Self {
        let (slots, by_channel) = (Slots::new(carver, len), Lookup::new(carver, len));
        Self { slots, by_channel, chain: Chain::new(carver, len), next_deadline: None }
    }

    pub(super) fn serves(&self, peer: Id<Peer>) -> bool {
        self.slots.ids().any(|id| self.slots.get(id).is_some_and(|served| served.peer == peer))
    }

    fn find(&self, peer: Id<Peer>, channel: u64) -> Option<Id<Served>> {
        let mut candidates = self.by_channel.candidates(channel_digest(peer, channel));
        candidates.find(|&id| (self.slots[id].peer, self.slots[id].channel) == (peer, channel))
    }
}

impl<T: DerefMut<Target: Transport>> Turn<'_, T> {
    /// Returns whether the message was about a fetch that this node serves.
    pub(super) fn serve_message(
        &mut self,
        peer: Id<Peer>,
        segment_size: u32,
        message: &Message,
    ) -> Result<bool, Violation> {
        let (Message::Fetch { channel, .. }
        | Message::Credit { channel, .. }
        | Message::Cancel { channel, .. }) = *message
        else {
            return Ok(false);
        };
        let fetches = &mut self.links.fetches;
        match (message, fetches.find(peer, channel)) {
            (Message::Fetch { .. }, Some(_)) => {
                return Err(Violation("a channel was requested twice"));
            }
            (Message::Fetch { .. }, None) if fetches.slots.free() == 0 => {
                self.exchange.with(|state| state.refuse(peer, channel))?;
            }
            (&Message::Fetch { credit, ref log, ref request, .. }, None) => {
                let id =
                    self.add_fetch((peer, channel), capacity(segment_size), credit, log, request);
                self.plan(id);
            }
            (&Message::Credit { credit, .. }, Some(id)) => {
                fetches.slots[id].credit = fetches.slots[id].credit.saturating_add(credit);
                self.schedule_fetch(id);
            }
            (_, Some(id)) => self.remove_fetch(id),
            (_, None) => return Ok(false),
        }
        Ok(true)
    }

    #[inline(never)]
    fn add_fetch(
        &mut self,
        (peer, channel): (Id<Peer>, u64),
        frame_size: u32,
        credit: u32,
        &log: &LogName,
        &request: &FetchRequest,
    ) -> Id<Served> {
        let stage = Stage::Waiting { log, request, deadline: self.now + request.max_wait };
        let fetches = &mut self.links.fetches;
        let id =
            fetches.slots.insert(Served { peer, channel, frame_size, credit, sequence: 0, stage });
        fetches.by_channel.insert(channel_digest(peer, channel), id);
        id
    }

    pub(super) fn plan_waiting_fetches(&mut self) {
        let fetches = &mut self.links.fetches;
        if fetches.next_deadline.is_some_and(|due| self.logs.take_changed() || due <= self.now) {
            fetches.next_deadline = None;
            fetches.slots.ids().for_each(|id| self.plan(id));
        }
    }

    /// The next frame of the fetch whose turn it is.
    pub(super) fn next_fetch_message(
        &mut self,
        peer: Id<Peer>,
    ) -> Option<(Message, Option<Payload>)> {
        let fetches = &mut self.links.fetches;
        let id = fetches.chain.pop_front(&mut self.links.contacts[peer.index()].answering)?;
        let served = &mut fetches.slots[id];
        let Served { channel, sequence, frame_size, .. } = *served;
        // A closing node still says that it has taken an acknowledgement, but sends no more files.
        if self.closing
            && matches!(served.stage, Stage::Planned(_, Some(_)) | Stage::Sending(Some(_)))
        {
            served.stage = Stage::Failed(Cause::NodeClosed);
        }
        let frame = match &mut served.stage {
            Stage::Planned(info, range) => {
                let answer = Message::Answer { channel, info: *info };
                served.stage = Stage::Sending(range.take());
                (answer, None)
            }
            Stage::Sending(Some(rest)) if rest.size() > 0 => {
                let payload = Payload::File(rest.split_to(frame_size as usize));
                let backlog = rest.size().div_ceil(frame_size as usize) as u32;
                (served.credit, served.sequence) = (served.credit - 1, sequence + 1);
                (Message::Data { channel, sequence, backlog, skip: 0 }, Some(payload))
            }
            over => {
                let last = match *over {
                    Stage::Failed(cause) => Message::Fail { channel, cause },
                    _ => Message::End { channel, sequence },
                };
                self.remove_fetch(id);
                return Some((last, None));
            }
        };
        self.queue_fetch(id);
        Some(frame)
    }

    pub(super) fn remove_fetches_of(&mut self, peer: Id<Peer>) {
        for id in self.links.fetches.slots.ids() {
            if self.links.fetches.slots.get(id).is_some_and(|served| served.peer == peer) {
                self.remove_fetch(id);
            }
        }
    }

    fn plan(&mut self, id: Id<Served>) {
        let fetches = &mut self.links.fetches;
        let Some(Served { stage, .. }) = fetches.slots.get_mut(id) else { return };
        let Stage::Waiting { log, request, deadline } = stage else { return };
        let planned =
            self.logs.poll_plan(&mut Context::from_waker(self.waker), log.as_str(), request);
        let is_due = *deadline <= self.now;
        *stage = match planned {
            Poll::Ready(Err(error)) => Stage::Failed(error.into()),
            Poll::Ready(Ok(plan)) if is_due || plan.satisfies(request.min_bytes) => {
                Stage::Planned(plan.info, plan.range)
            }
            waits => {
                // The log's end moves, and the fetch must not move with it.
                if let Poll::Ready(Ok(plan)) = waits {
                    request.start = Start::Resume(plan.info.position);
                }
                let deadline =
                    if is_due { self.now + core::time::Duration::MAX } else { *deadline };
                fetches.next_deadline = sooner(fetches.next_deadline, Some(deadline));
                return;
            }
        };
        self.schedule_fetch(id);
    }

    fn schedule_fetch(&mut self, id: Id<Served>) {
        if self.queue_fetch(id) {
            self.exchange.with(|state| state.mark_busy(self.links.fetches.slots[id].peer));
        }
    }

    /// Returns whether the fetch has something to send.
    fn queue_fetch(&mut self, id: Id<Served>) -> bool {
        let fetches = &mut self.links.fetches;
        let Served { peer, credit, ref stage, .. } = fetches.slots[id];
        let can_send = match stage {
            Stage::Waiting { .. } => false,
            Stage::Sending(Some(rest)) => credit > 0 || rest.size() == 0,
            _ => true,
        };
        if can_send {
            fetches.chain.push_back(&mut self.links.contacts[peer.index()].answering, id);
        }
        can_send
    }

    fn remove_fetch(&mut self, id: Id<Served>) {
        let fetches = &mut self.links.fetches;
        let Served { peer, channel, .. } = fetches.slots.remove(id);
        fetches.by_channel.remove(channel_digest(peer, channel), id);
        fetches.chain.remove(&mut self.links.contacts[peer.index()].answering, id);
    }
}
