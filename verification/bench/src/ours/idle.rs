//! What doing nothing costs.

use std::thread;
use std::time::Duration;

use penstock::{GateOptions, Limits, PartitionId, Route, Source};
use penstock_bench::rate;
use rustix::time::{ClockId, clock_gettime};

use crate::shuffle::nodes;

const CHANNELS: usize = 100;

/// The share of a core that each of two connected nodes takes, with quiet channels between them.
/// Then the bytes of a channel's entries in the tables, at both ends together.
pub(crate) fn run(time: Duration) -> [f64; 2] {
    let ([a, b], id) = (nodes("tcp-own-threads", CHANNELS), PartitionId::new("bench", 0));
    let mut writer = a.writer(id, Route::rebalance(CHANNELS)).unwrap();
    let sources: Vec<_> = (0..CHANNELS).map(|index| Source::new(a.url(), id, index)).collect();
    let mut gate = b.gate_with(&sources, GateOptions::new()).unwrap();
    (0..CHANNELS).for_each(|_| writer.emit(b"last").unwrap());
    (0..CHANNELS).for_each(|_| assert_eq!(*gate.next_record().unwrap().unwrap(), *b"last"));
    thread::sleep(time / 4);

    let busy = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let nanos_per_second = rate(|| {
        let before = busy();
        thread::sleep(time);
        (busy() - before).as_nanos() as u64
    });
    let table_bytes = |channels| {
        let mut limits = Limits::new(0);
        (limits.subpartitions, limits.requests, limits.channels) = (channels, channels, channels);
        limits.bytes() as f64
    };
    [nanos_per_second / 1e9 / 2.0, (table_bytes(1 << 17) - table_bytes(1 << 16)) / 65536.0]
}
