//! Shorthands that the scenarios share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use penstock_core::*;
use penstock_simulator::Cluster;

pub(crate) const EDGE: PartitionId = PartitionId::new("edge", 0);
pub(crate) const OTHER: PartitionId = PartitionId::new("other", 0);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const UNTIMED: PartitionOptions = PartitionOptions::new().flush(Flush::OnDemand);
/// Fills a segment of [`Cluster::config`] so far that it leaves at once.
pub(crate) const SEGMENT: [u8; 256] = [7; 256];

/// A producing and a consuming node, which may be the same.
pub(crate) struct Pair {
    pub(crate) cluster: Cluster,
    pub(crate) a: Exchange,
    pub(crate) b: Exchange,
}

impl Pair {
    pub(crate) fn new(a: Config<'_>, b: Config<'_>) -> Self {
        let mut cluster = Cluster::new();
        Self { a: cluster.start("a", a), b: cluster.start("b", b), cluster }
    }

    pub(crate) fn remote() -> Self {
        Self::new(Cluster::config(256), Cluster::config(256))
    }

    pub(crate) fn local() -> Self {
        let pair = Self::remote();
        Self { b: pair.a.clone(), ..pair }
    }

    pub(crate) fn both() -> [Self; 2] {
        [Self::local(), Self::remote()]
    }

    pub(crate) fn partition(&self, id: PartitionId, route: Route) -> ResultPartition {
        self.a.partition(id, route, UNTIMED).unwrap()
    }

    pub(crate) fn gate(&mut self, sources: &[(PartitionId, usize)]) -> Reader {
        self.gate_with(sources, GateOptions::new())
    }

    pub(crate) fn gate_with(
        &mut self,
        sources: &[(PartitionId, usize)],
        options: GateOptions,
    ) -> Reader {
        let sources: Vec<_> =
            sources.iter().map(|&(id, index)| Source::new("sim://a", id, index)).collect();
        let gate = self.b.gate(&sources, options).unwrap();
        self.cluster.settle();
        Reader::new(gate)
    }

    /// Everything that arrives without time passing.
    pub(crate) fn read(&mut self, reader: &mut Reader) -> Vec<(usize, Vec<u8>)> {
        let mut records = Vec::new();
        loop {
            self.cluster.settle();
            if !reader.read_into(&mut records) {
                self.cluster.settle();
                if !reader.read_into(&mut records) {
                    return records;
                }
            }
        }
    }

    /// Everything that arrives without time passing, in words.
    pub(crate) fn steps(&mut self, reader: &mut Reader) -> Vec<String> {
        let (mut steps, mut quiet, gate) = (Vec::new(), 0, &mut reader.gate);
        while quiet < 3 {
            steps.push(match gate.try_advance() {
                Ok(Step::Record) => {
                    String::from_utf8_lossy(&gate.bytes()[..gate.bytes().len().min(8)]).into()
                }
                Ok(Step::Event) => match gate.event() {
                    Event::Barrier(it) if it.overtake_after == Some(Duration::ZERO) => {
                        format!("Unaligned({})", it.checkpoint)
                    }
                    Event::Barrier(it) => format!("Barrier({})", it.checkpoint),
                    event => format!("{event:?}"),
                },
                Ok(Step::InFlight { .. }) => {
                    format!("InFlight({:?})", String::from_utf8_lossy(gate.in_flight()))
                }
                Ok(Step::Empty | Step::End) | Err(ReadError::Incomplete(_)) => {
                    self.cluster.settle();
                    quiet += 1;
                    continue;
                }
                Ok(step) => format!("{step:?}"),
                Err(error) => format!("{:?}", error.failure().cause),
            });
            quiet = 0;
        }
        steps
    }

    /// A forward partition for each of `N` producers, and a gate on them all.
    pub(crate) fn fan_in<const N: usize>(&mut self) -> ([ResultPartition; N], Reader) {
        let ids = std::array::from_fn(|producer| PartitionId::new("edge", producer as u32));
        (ids.map(|id| self.partition(id, Route::forward())), self.gate(&ids.map(|id| (id, 0))))
    }

    pub(crate) fn payloads(&mut self, reader: &mut Reader) -> Vec<Vec<u8>> {
        self.read(reader).into_iter().map(|(_, payload)| payload).collect()
    }

    pub(crate) fn failure(&mut self, reader: &mut Reader) -> Option<Cause> {
        self.read(reader);
        reader.failures.first().map(|failure| failure.cause)
    }

    /// Every handle must have been dropped.
    pub(crate) fn assert_nothing_is_held(&mut self) {
        self.cluster.settle();
        for node in [&self.a, &self.b] {
            let mut usage = node.usage();
            usage.links = 0;
            assert_eq!(usage, Usage::default());
        }
    }
}

/// A gate, with its fragments joined and its failures collected.
pub(crate) struct Reader {
    pub(crate) gate: InputGate,
    partial: HashMap<usize, Vec<u8>>,
    pub(crate) failures: Vec<ChannelError>,
    pub(crate) ended: bool,
}

impl Reader {
    pub(crate) fn new(gate: InputGate) -> Self {
        Self { gate, partial: HashMap::new(), failures: Vec::new(), ended: false }
    }

    /// Returns whether anything had arrived.
    pub(crate) fn read_into(&mut self, records: &mut Vec<(usize, Vec<u8>)>) -> bool {
        let mut any = false;
        loop {
            match self.gate.try_advance() {
                Ok(Step::Record) => records.push((self.gate.channel(), self.gate.bytes().into())),
                Ok(Step::Fragment(fragment)) => {
                    let joined = self.partial.entry(self.gate.channel()).or_default();
                    joined.resize(fragment.record_len, 0);
                    let whole = self.gate.join(fragment, joined);
                    records.extend(whole.map(|record| (self.gate.channel(), record.into())));
                }
                Err(ReadError::Failed(failure)) => self.failures.push(failure),
                step => {
                    self.ended = step == Ok(Step::End);
                    return any;
                }
            }
            any = true;
        }
    }
}

/// A waker that remembers being woken.
#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn poll<T>(self: &Arc<Self>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        self.0.store(false, Ordering::Relaxed);
        poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(crate) fn outcome(watch: &mut Watch) -> Poll<Result<(), Cause>> {
    watch.poll(&mut Context::from_waker(Waker::noop())).map_err(|error| error.cause)
}

/// Emits whole segments until there is no more room, and returns how many.
pub(crate) fn fill(partition: &mut ResultPartition, subpartition: usize) -> usize {
    let mut emit = || match partition.try_emit_to(subpartition, &SEGMENT) {
        Err(EmitError::Full { .. }) => None,
        emitted => emitted.map(Some).unwrap(),
    };
    std::iter::from_fn(&mut emit).count()
}

/// `len` bytes that differ from those of nearby numbers.
pub(crate) fn record(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number * 31 + at * 7 + at / 251) as u8).collect()
}

pub(crate) fn emit_failure(result: Result<(), EmitError>) -> Option<Cause> {
    let Err(EmitError::Failed(failure)) = result else { return None };
    Some(failure.cause)
}

/// Emits the event, and flushes.
pub(crate) fn send(partition: &mut ResultPartition, event: Event<'_>) {
    partition.try_emit_event(event).unwrap();
    partition.flush().unwrap();
}

pub(crate) fn say(partition: &mut ResultPartition, text: &str) {
    partition.try_emit(text.as_bytes()).unwrap();
    partition.flush().unwrap();
}
