//! A plain keyed shuffle on one thread, with no spinning, so that its instructions can be counted.

use std::task::Poll;
use std::time::Duration;

use penstock::{GateOptions, Node, PartitionId, Route, Source};

pub(crate) fn run(via: &str, channels: usize, len: usize, records: usize) {
    let node = || Node::builder().caller_driven();
    let a = if via == "local" { node() } else { node().listen(via) }.start().unwrap();
    let b = if via == "local" { a.clone() } else { node().start().unwrap() };
    let id = PartitionId::new("bench", 0);
    let sources: Vec<_> = (0..channels).map(|index| Source::new(a.url(), id, index)).collect();
    let mut gate = b.gate_with(&sources, GateOptions::new()).unwrap();
    let mut writer = Some(a.writer(id, Route::by_key(channels)).unwrap());
    let (record, mut written, mut read) = (vec![7; len], 0, 0);
    while read < records * len {
        if let Some(open) = &mut writer {
            while written < records && open.try_emit_keyed(written as u64, &record).is_ok() {
                written += 1;
            }
        }
        writer.take_if(|_| written == records).map(|it| it.finish().unwrap());
        [&a, &b].into_iter().for_each(|node| node.poll(Duration::ZERO));
        while let Poll::Ready(Some(record)) = gate.try_next_record().unwrap() {
            read += record.len();
        }
    }
}
