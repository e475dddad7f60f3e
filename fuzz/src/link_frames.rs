//! Any bytes from a stranger cost only that connection.

use std::time::Duration;

use penstock_core::transport::ByteStream;
use penstock_core::*;
use penstock_simulator::Cluster;

const EDGE: PartitionId = PartitionId::new("honest", 0);

pub fn run(input: &[u8]) {
    let Some((&piece, bytes)) = input.split_first().filter(|(_, bytes)| !bytes.is_empty()) else {
        return;
    };
    let mut cluster = Cluster::new();
    let [a, b] = ["a", "b"].map(|host| cluster.start(host, Cluster::config(8)));
    let mut partition = a.partition(EDGE, Route::forward(), PartitionOptions::new()).expect("room");
    let mut gate = b.gate(&[Source::new("sim://a", EDGE, 0)], GateOptions::new()).expect("room");
    cluster.settle();

    let mut stranger = cluster.network().dial("stranger", "a").expect("it listens");
    for piece in bytes.chunks(usize::from(piece) * 4 + 1) {
        // The node may have dismissed the stranger already.
        let _ = stranger.write(&[piece]);
        cluster.settle();
    }
    partition.try_emit(b"unharmed").expect("room");
    partition.finish().expect("no failure");
    cluster.settle();
    assert_eq!((gate.try_advance(), gate.bytes()), (Ok(Step::Record), &b"unharmed"[..]));

    drop((gate, stranger));
    cluster.advance(Duration::from_secs(1));
    let mut usage = a.usage();
    usage.links = 0;
    assert_eq!(usage, Usage::default());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let train = |(head, payload): (Vec<u8>, Vec<u8>)| {
        let (head_len, payload_len) = (head.len() as u16, payload.len() as u32);
        [
            &[0xB5, 0][..],
            &(head_len + 6).to_le_bytes(),
            &head_len.to_le_bytes(),
            &payload_len.to_le_bytes(),
            &head,
            &payload,
        ]
        .concat()
    };
    vec![
        [9].into_iter()
            .chain(crate::link_conversation::honest_frames().into_iter().flat_map(train))
            .collect(),
    ]
}
