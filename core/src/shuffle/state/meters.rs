//! Counting, timing, and sizing buffers by what is measured.

use core::time::Duration;

use super::channel::Upstream;
use super::{Channel, Gate, State, Wanted};
use crate::memory::Id;
use crate::shuffle::{GateMetrics, InputMetrics, OutputMetrics};
use crate::time::Instant;

pub(super) const DEBLOAT_EVERY: Duration = Duration::from_millis(200);
const BUFFER_SIZE_MIN: u32 = 256;
/// Growing is quick. Shrinking must wait for the large buffers to drain.
const BUFFER_SIZE_FIRST: u32 = 1024;

#[derive(Clone, Copy, Default)]
pub(super) struct Stopwatch {
    total: Duration,
    since: Option<Instant>,
}

impl Stopwatch {
    /// Reads the clock only when something changes.
    pub(super) fn run(&mut self, running: bool, clock: Option<fn() -> Instant>) {
        if let Some(clock) = clock.filter(|_| running != self.since.is_some()) {
            let now = clock();
            (self.total, self.since) = (self.read(now), running.then_some(now));
        }
    }

    fn read(&self, now: Instant) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| now.since(since))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Debloater {
    pub(super) size: u32,
    /// What has been read since the size was last worked out, and the clocks at that time.
    pub(super) bytes: u64,
    since: Instant,
    idle: Duration,
}

impl State {
    /// The time, as closely as it is known.
    pub(super) fn now(&self) -> Instant {
        self.clock.map_or(self.timers.last_tick, |clock| clock())
    }

    pub(super) fn start_debloating(&mut self, slot: Id<Gate>) {
        let size = BUFFER_SIZE_FIRST.min(self.limits.segment_size);
        self.gates[slot].debloater =
            Some(Debloater { size, bytes: 0, since: self.now(), idle: Duration::ZERO });
        self.each_channel(slot, |state, channel| state.ask_for_buffer_size(channel, size));
        self.start_debloat_timer();
    }

    /// Aims for all the buffers in flight to be read within the target. Returns whether the gate debloats.
    pub(super) fn debloat(&mut self, slot: Id<Gate>, now: Instant) -> bool {
        let gate =
            self.gates.get(slot).filter(|gate| gate.reader == slot && gate.standing.handles > 0);
        let Some((gate, (last, target))) =
            gate.and_then(|it| Some((it, it.debloater.zip(it.options.debloat_target)?)))
        else {
            return false;
        };
        let idle = gate.idle.read(now);
        let busy = now.since(last.since).saturating_sub(idle.saturating_sub(last.idle));
        if last.bytes == 0 {
            return true;
        }
        let mut buffers = 1;
        self.each_channel(slot, |state, channel| {
            buffers += state.buffers_of(channel).iter().map(|&it| u128::from(it)).sum::<u128>()
        });
        let in_flight =
            u128::from(last.bytes).saturating_mul(target.as_micros()) / busy.as_micros().max(1);
        let wanted = (in_flight / buffers).min(3 * u128::from(last.size)) as u32;
        let size = wanted.midpoint(last.size).max(BUFFER_SIZE_MIN).min(self.limits.segment_size);
        self.gates[slot].debloater = Some(Debloater { size, bytes: 0, since: now, idle });
        if size != last.size {
            self.each_channel(slot, |state, channel| state.ask_for_buffer_size(channel, size));
        }
        true
    }

    pub(in crate::shuffle) fn output_metrics(&self, index: u32) -> Option<OutputMetrics> {
        let subpartition =
            self.subpartitions.get(Id::new(index)).filter(|it| it.outcome.is_none())?;
        let partition = &self.partitions[subpartition.partition];
        Some(OutputMetrics {
            partition: partition.id,
            subpartition: (index - partition.subpartitions.start) as usize,
            is_claimed: subpartition.claimed,
            credit: subpartition.view.and_then(|view| self.views[view].credit()),
            backlog: subpartition.backlog(),
            records: subpartition.records + u64::from(self.records_in_tail(subpartition)),
            bytes: subpartition.bytes,
            back_pressured: subpartition.full.read(self.now()),
        })
    }

    pub(in crate::shuffle) fn input_metrics(&self, index: u32) -> Option<InputMetrics> {
        let (id, channel) =
            (Id::new(index), self.channels.get(Id::new(index)).filter(|it| !it.is_settled())?);
        let Wanted::Subpartition(partition, subpartition) = channel.wanted else { return None };
        let [queued, backlog] = self.buffers_of(id);
        Some(InputMetrics {
            gate: self.gates[channel.gate].reader.index(),
            channel: self.channel_number(id),
            partition,
            subpartition: subpartition as usize,
            credit: channel.remote().map(|remote| remote.credit),
            queued,
            backlog,
            is_paused: channel.is_held(),
            records: channel.records,
            bytes: channel.bytes,
        })
    }

    pub(in crate::shuffle) fn gate_metrics(&self, index: u32) -> Option<GateMetrics> {
        let gate = self
            .gates
            .get(Id::new(index))
            .filter(|gate| gate.reader.get() == index && gate.standing.handles > 0)?;
        let is_fetch = gate
            .channels()
            .next()
            .is_some_and(|id| matches!(self.channels[id].wanted, Wanted::Fetch(_)));
        (!is_fetch).then(|| GateMetrics {
            gate: index as usize,
            idle: gate.idle.read(self.now()),
            aligning: gate.alignment.time.read(self.now()),
            buffer_size: gate.debloater.map(|it| it.size),
        })
    }

    /// Those that have arrived, and those that wait at the producer.
    fn buffers_of(&self, id: Id<Channel>) -> [u32; 2] {
        match self.channels[id].remote() {
            Some(remote) => [remote.queue.len(), remote.backlog],
            None => {
                [0, self.local_subpartition(id).map_or(0, |it| self.subpartitions[it].backlog())]
            }
        }
    }

    fn ask_for_buffer_size(&mut self, id: Id<Channel>, size: u32) {
        match &mut self.channels[id].upstream {
            Upstream::Local(view) => {
                view.iter().for_each(|&view| self.views[view].buffer_size = size)
            }
            Upstream::Remote(remote) => {
                remote.buffer_size = Some(size);
                self.schedule_channel(id);
            }
        }
    }
}
