//! The parts that a node's threads share, and the one loop that carries out their effects.
//!
//! Each part guards its own state, and knows none of the others. A thread takes one part's lock,
//! collects [`Effects`], releases the lock, and only then acts on them.

mod segments;

use core::mem;
use core::time::Duration;

pub(super) use self::segments::Guarantee;
use super::address::{ChannelId, Consumer, InputId, OutputId, PeerId, Side, SubpartitionId};
use super::completion::Handle;
use super::delivery::Delivery;
use super::directory::Directory;
use super::effects::{Effects, Notification};
use super::error::OpenError;
use super::id::NodeName;
use super::input::shared::Input;
use super::input::table::Inputs;
use super::limits::{Limits, SegmentCost};
use super::output::shared::Output;
use super::output::subpartition::Demand;
use super::output::table::Outputs;
use super::peers::{PeerName, Peers};
use super::receive_pool::ReceivePool;
use super::signals::{Signal, Signals};
use super::timers::{Timer, Timers};
use crate::linking;
use crate::memory::{
    Answer, BudgetEvent, Carver, FreeSegment, LoanRequest, Pool, Recycler, Repayment, Segment,
    Slice, capacity,
};
#[cfg(feature = "std")]
use crate::sync::WakerSlot;
use crate::sync::{AtomicBool, Lock, Ordering, Padded};
use crate::time::{Clock, Instant};

/// What is fixed when a node starts.
pub(crate) struct Identity {
    pub(crate) limits: Limits,
    pub(crate) name: NodeName,
    pub(crate) incarnation: u64,
    pub(crate) clock: Option<Clock>,
    /// The URL schemes that every driver has a transport for. The others are the first driver's.
    pub(crate) spread_schemes: &'static [&'static str],
}

pub(crate) struct Parts {
    identity: Identity,
    outputs: Outputs,
    inputs: Inputs,
    receive_pool: ReceivePool,
    signals: Signals,
    /// What [`Pool::can_replace_kept`] last said, so that a reader who is refused takes no lock.
    can_keep: AtomicBool,
    /// The locks are apart from the fields above, which every thread reads all the time.
    pool: Padded<Lock<Pool>>,
    directory: Lock<Directory>,
    peers: Lock<Peers>,
    #[cfg(feature = "std")]
    link_watcher: WakerSlot,
    timers: Lock<Timers>,
    segment_cost: Lock<SegmentCost>,
}

/// The pool's own work within one call of [`Parts::carry_out`].
struct PoolWork {
    has_offers: bool,
    recalls: u32,
}

impl Parts {
    /// The drivers have the first budgets, the partitions the next, and the gates the last.
    #[inline(always)]
    const fn budgets(limits: &Limits) -> u32 {
        limits.drivers.saturating_add(limits.partitions).saturating_add(limits.gates)
    }

    /// What `new` carves, besides the segments themselves.
    #[inline(always)]
    pub(crate) const fn table_bytes(limits: &Limits) -> u64 {
        Pool::table_bytes(
            limits.segments_of_links().saturating_add(limits.segments),
            Self::budgets(limits),
        ) + Outputs::bytes(limits)
            + Inputs::bytes(limits)
            + ReceivePool::bytes(limits)
            + Signals::bytes(limits)
            + Directory::bytes(limits)
            + Peers::bytes(limits)
    }

    pub(crate) fn new(carver: &mut Carver, identity: Identity) -> Self {
        let limits = &identity.limits;
        let of_links = limits.segments_of_links();
        let mut pool = Pool::new(
            carver,
            of_links + limits.segments,
            limits.segment_size,
            Self::budgets(limits),
        );
        pool.guarantee(of_links, limits.drivers * ReceivePool::floating(limits));
        Self {
            outputs: Outputs::new(carver, limits),
            inputs: Inputs::new(carver, limits),
            receive_pool: ReceivePool::new(carver, limits, pool.withdraw(of_links, 0)),
            signals: Signals::new(carver, limits),
            can_keep: AtomicBool::new(true),
            pool: Padded::new(Lock::new(pool)),
            directory: Lock::new(Directory::new(carver, limits)),
            peers: Lock::new(Peers::new(carver, limits)),
            #[cfg(feature = "std")]
            link_watcher: WakerSlot::default(),
            timers: Lock::new(Timers::default()),
            segment_cost: Lock::new(SegmentCost {
                each: capacity(limits.segment_size).into(),
                once: 0,
            }),
            identity,
        }
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.identity.limits
    }

    pub(crate) fn name(&self) -> &str {
        self.identity.name.as_str()
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.identity.name.as_bytes() == name.as_bytes()
    }

    pub(crate) fn incarnation(&self) -> u64 {
        self.identity.incarnation
    }

    pub(crate) fn clock(&self) -> Option<Clock> {
        self.identity.clock
    }

    /// The time, as closely as it is known.
    pub(crate) fn now(&self) -> Instant {
        self.clock().map_or_else(|| self.timers.with(|timers| timers.last_tick()), |clock| clock())
    }

    /// Whether connections of this scheme may be on any driver. Only a host has several.
    pub(crate) fn spreads(&self, scheme: &str) -> bool {
        cfg!(feature = "std") && self.identity.spread_schemes.contains(&scheme)
    }

    pub(crate) fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    pub(crate) fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub(crate) fn receive_pool(&self) -> &ReceivePool {
        &self.receive_pool
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.signals
    }

    pub(crate) fn directory(&self) -> &Lock<Directory> {
        &self.directory
    }

    pub(crate) fn peers(&self) -> &Lock<Peers> {
        &self.peers
    }

    /// Whoever waits for the next link to be made.
    #[cfg(feature = "std")]
    pub(crate) fn link_watcher(&self) -> &WakerSlot {
        &self.link_watcher
    }

    pub(super) fn timers(&self) -> &Lock<Timers> {
        &self.timers
    }

    pub(crate) fn check_open(&self) -> Result<(), OpenError> {
        if self.directory.with(|directory| directory.is_closed()) {
            Err(OpenError::NodeClosed)
        } else {
            Ok(())
        }
    }

    /// Until a driver has started there is nobody to run timers. It then starts all of them.
    pub(super) fn start_timer(&self, timer: Timer, at: Instant) {
        if linking::DRIVER.is_set() && self.timers.with(|timers| timers.start(timer, at)) {
            self.signal(0, Signal::Timers);
        }
    }

    pub(super) fn start_flush_timer(&self, interval: Duration) {
        if linking::DRIVER.is_set() {
            self.timers.with(|timers| timers.start_flushing(interval));
            self.signal(0, Signal::Timers);
        }
    }

    /// Makes up for the timers and signals that were left out before a driver had started.
    pub(crate) fn catch_up(&self) {
        for timer in Timer::ALL {
            self.start_timer(timer, Instant::ORIGIN);
        }
        for slot in 0..self.limits().peers() {
            self.signal(0, Signal::Peer(slot));
        }
        if linking::REMOTE_CHANNELS.is_set() {
            for channel in self.inputs.channel_indexes() {
                self.schedule(channel);
            }
        }
    }

    /// Has the channel's driver ask it what it has to say.
    pub(crate) fn schedule(&self, channel: u32) {
        if linking::channels_are_linked()
            && let Some(peer) = self.inputs.entry(channel).peer()
        {
            self.signal(peer.driver, Signal::Channel(channel));
        }
    }

    /// Counts a channel as a user of a peer of that name, or with `pins` keeps such a peer wanted.
    pub(super) fn use_peer(&self, name: &str, pins: bool) -> Result<PeerId, OpenError> {
        let spreads = cfg!(feature = "std")
            && name.split_once("://").is_some_and(|(scheme, _)| self.spreads(scheme));
        let name = NodeName::new(name).filter(|_| !name.is_empty());
        let name = PeerName::new(
            name.ok_or(OpenError::invalid("a node's name must be from 1 to 255 bytes"))?,
        );
        let peer = self.peers.with(|peers| peers.add_user(&name, spreads, pins));
        peer.ok_or(OpenError::OutOfSlots { table: "links", needed: 1, available: 0 })
    }

    pub(crate) fn release_peer(&self, peer: PeerId) {
        if self.peers.with(|peers| peers.remove_user(peer.slot)) {
            self.signal(peer.driver, Signal::Peer(peer.slot));
        }
    }

    pub(crate) fn signal(&self, driver: u8, signal: Signal) {
        if linking::DRIVER.is_set() {
            self.signals.send(driver, signal);
        }
    }

    pub(crate) fn notify(&self, Notification { consumer, is_urgent }: Notification) {
        match consumer {
            Consumer::Local(channel) if linking::GATES.is_set() => {
                self.inputs.notify(channel.index, is_urgent)
            }
            Consumer::Local(_) => {}
            Consumer::Remote(request) => self.signal(request.driver, Signal::Request(request.slot)),
        }
    }
}

/// Calling a part, and carrying out its effects.
impl Parts {
    /// This is `None` if the partition has been retired.
    pub(crate) fn with_output<R>(
        &self,
        id: OutputId,
        work: impl FnOnce(&mut Output, &mut Effects) -> R,
    ) -> Option<R> {
        self.with_effects(|effects| self.outputs.with(id, |output| work(output, effects)))
    }

    /// This is `None` if the gate has been retired.
    pub(crate) fn with_input<R>(
        &self,
        id: InputId,
        work: impl FnOnce(&mut Input, &mut Effects) -> R,
    ) -> Option<R> {
        self.with_effects(|effects| self.inputs.with(id, |input| work(input, effects)))
    }

    /// `work` gets the channel's gate, and its offset there.
    pub(crate) fn with_channel<R>(
        &self,
        id: ChannelId,
        work: impl FnOnce(&mut Input, u32, &mut Effects) -> R,
    ) -> Option<R> {
        self.with_effects(|effects| {
            self.inputs.with_channel(id, |input, offset| work(input, offset, effects))
        })
    }

    pub(crate) fn take(&self, id: SubpartitionId, demand: Demand) -> Option<Delivery> {
        linking::PARTITIONS.is_set().then(|| {
            self.with_output(id.output, |output, effects| output.take(id.index, demand, effects))
        })?
    }

    pub(super) fn flush(&self, id: OutputId) {
        let mut next = Some(0);
        while let Some(from) = next {
            next =
                self.with_output(id, |output, effects| output.flush_next(from, effects)).flatten();
        }
    }

    pub(super) fn overtake(&self, id: SubpartitionId, checkpoint: u64) {
        let step = |output: &mut Output, effects: &mut Effects| {
            output.overtake(id.index, checkpoint, effects)
        };
        while self.with_output(id.output, step) == Some(false) {}
    }

    /// Gives up one reference to a segment.
    pub(crate) fn release(&self, segment: Segment) {
        if let Some(free) = segment.release() {
            self.recycle(free);
        }
    }

    pub(super) fn release_slice(&self, slice: Slice) {
        if let Some(segment) = slice.into_segment() {
            self.release(segment);
        }
    }

    pub(super) fn budget_of(&self, side: Side) -> u32 {
        match side {
            Side::Output(slot) => self.limits().drivers + slot,
            Side::Input(slot) => self.limits().drivers + self.limits().partitions + slot,
        }
    }

    /// Runs `work` under the pool's lock, and brings `can_keep` up to date. Every change to how many
    /// segments are guaranteed or borrowed must go through here.
    pub(super) fn with_pool<R>(&self, work: impl FnOnce(&mut Pool) -> R) -> R {
        self.pool.with(|pool| {
            let result = work(pool);
            let can_keep = pool.can_replace_kept();
            if self.can_keep.load(Ordering::Relaxed) != can_keep {
                self.can_keep.store(can_keep, Ordering::Relaxed);
            }
            result
        })
    }

    fn with_effects<R>(&self, work: impl FnOnce(&mut Effects) -> R) -> R {
        let mut effects = Effects::new();
        let result = work(&mut effects);
        self.carry_out(&mut effects, 0);
        result
    }

    /// Each round first does what has no effects of its own, and then makes one more call on a part.
    /// So that call finds `effects` empty, apart from its lists, and nothing is overwritten.
    /// `recalls` is how many budgets are also to be asked for their loans.
    fn carry_out(&self, effects: &mut Effects, recalls: u32) {
        let mut pool = PoolWork { has_offers: false, recalls };
        loop {
            if !effects.pool.repayment.is_empty() {
                pool.has_offers |=
                    self.with_pool(|it| it.repay(mem::take(&mut effects.pool.repayment)));
            }
            self.deliver(effects);

            if let Some(request) = effects.pool.loan.take() {
                self.borrow(request, effects, &mut pool);
            } else if let Some(slot) = effects.grant_credit.take() {
                if linking::channels_are_linked() {
                    self.inputs.with_slot(slot, |input| input.map(|it| it.grant_floating(effects)));
                }
            } else if let Some(segment) = effects.freed.pop() {
                self.tell(segment.charge().budget, BudgetEvent::Returned(segment), effects);
            } else if let Some(segment) = effects.discarded.pop() {
                effects.release(segment);
            } else if pool.recalls > 0 {
                pool.recalls -= 1;
                if let Some(budget) = self.pool.with(Pool::next_indebted) {
                    self.tell(budget, BudgetEvent::Recalled, effects);
                }
            } else if pool.has_offers
                && let Some(budget) = self.pool.with(Pool::next_offer)
            {
                self.tell(budget, BudgetEvent::Offered, effects);
            } else {
                return;
            }
        }
    }

    /// Delivers notifications and wake-ups.
    fn deliver(&self, effects: &mut Effects) {
        if let Some(notification) = effects.notify.take() {
            self.notify(notification);
        }
        if let Some(channel) = effects.schedule.take() {
            self.schedule(channel);
        }
        if let Some(slot) = effects.wake_writer.take() {
            self.outputs.waker(slot, Handle::Main).wake();
        }
        match effects.wake_watch.take() {
            Some(Side::Output(slot)) => self.outputs.waker(slot, Handle::Watch).wake(),
            Some(Side::Input(slot)) if linking::GATES.is_set() => {
                self.inputs.waker(slot, Handle::Watch).wake()
            }
            _ => {}
        }
    }

    fn borrow(&self, request: LoanRequest, effects: &mut Effects, work: &mut PoolWork) {
        match self.with_pool(|pool| pool.lend(request)) {
            Answer::Granted(segment) => {
                self.tell(request.budget, BudgetEvent::Lent(segment), effects)
            }
            Answer::Exhausted if request.is_starved => {
                work.recalls = self.pool.with(|pool| pool.indebted())
            }
            Answer::Exhausted | Answer::OverShare => {}
        }
    }

    /// Hands an event to whoever has that budget.
    fn tell(&self, budget: u32, event: BudgetEvent, effects: &mut Effects) {
        let Limits { drivers, partitions, gates, .. } = *self.limits();
        let slot = budget.wrapping_sub(drivers);
        if budget < drivers && linking::DRIVER.is_set() {
            self.receive_pool.handle_budget_event(budget, event, &mut effects.pool);
        } else if slot < partitions && linking::PARTITIONS.is_set() {
            self.outputs.with_slot(slot, |output| match output {
                Some(output) => output.handle_budget_event(event, effects),
                None => event.decline(&mut effects.pool),
            });
        } else if slot.wrapping_sub(partitions) < gates && linking::channels_are_linked() {
            self.inputs.with_slot(slot - partitions, |input| match input {
                Some(input) => input.handle_budget_event(event, effects),
                None => event.decline(&mut effects.pool),
            });
        } else {
            event.decline(&mut effects.pool);
        }
    }
}

impl Recycler<FreeSegment> for Parts {
    fn recycle(&self, segment: FreeSegment) {
        self.with_effects(|effects| effects.freed.push(segment));
    }
}

impl Drop for Parts {
    /// The pool lets the region go only if it has every segment back.
    fn drop(&mut self) {
        let segments = self.receive_pool.drain();
        self.pool.with(|pool| pool.repay(Repayment { segments, ..Repayment::default() }));
    }
}
