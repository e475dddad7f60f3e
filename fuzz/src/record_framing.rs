//! A channel's bytes give the same records and events wherever they are cut.

use std::task::Poll;

use penstock_core::*;
use penstock_simulator::Cluster;

const EDGE: PartitionId = PartitionId::new("edge", 0);

pub fn run(input: &[u8]) {
    let Some((&size, stream)) = input.split_first() else { return };
    assert_eq!(read([stream]), read(stream.chunks(usize::from(size).max(1))));
}

/// Replaying saved pieces is the public way to give a gate any bytes.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Result<(bool, Vec<u8>), String>> {
    let mut cluster = Cluster::new();
    let node = cluster.start("a", Cluster::config(1));
    let mut gate = node.gate(&[Source::local(EDGE, 0)], GateOptions::new()).expect("room");
    let (mut items, mut joined) = (Vec::new(), Vec::new());
    for piece in pieces {
        let mut at = 0;
        while let Some((step, range)) = gate.replay(0, piece, &mut at) {
            match (step, gate.event()) {
                (Step::Record, _) => items.push(Ok((false, piece[range].into()))),
                (Step::Fragment(fragment), _) => {
                    assert_eq!(fragment.offset, joined.len());
                    joined.extend(&piece[range]);
                    items.extend(
                        fragment
                            .is_last()
                            .then(|| Ok((fragment.is_event, std::mem::take(&mut joined)))),
                    );
                }
                (_, Event::Custom(_)) => items.push(Ok((true, piece[range].into()))),
                (_, event) => items.push(Err(format!("{event:?}"))),
            }
        }
        if node.inputs().next().is_none() {
            items.push(Err("the channel has failed".into()));
            break;
        }
    }
    items
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |alignment| {
        let mut cluster = Cluster::new();
        let (node, options) =
            (cluster.start("a", Cluster::config(32)), PartitionOptions::new().alignment(alignment));
        let mut partition = node.partition(EDGE, Route::forward(), options).expect("room");
        let events = [
            Event::Watermark(1),
            Event::Idle,
            Event::Active,
            Event::Custom(b"own"),
            Event::EndOfData { drain: true },
        ];
        for (event, len) in events.into_iter().zip([0, 9, 191, 192, 600]) {
            partition.try_write(&mut PendingRecord::new(0, len), &vec![7; len]).expect("room");
            partition.try_emit_event(event).expect("room");
        }
        partition.try_emit_event(Event::Barrier(Barrier::unaligned(1))).expect("no room is needed");
        let mut seed = vec![5];
        while let Poll::Ready(Some((_, piece))) = partition.poll_in_flight(&mut crate::no_waker()) {
            seed.extend(&*piece);
        }
        seed
    };
    [1, 8, 64].map(seed).into()
}
