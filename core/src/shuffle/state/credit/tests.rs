//! A consumer against a scripted producer, which may say what no correct one would.

use core::iter;
use std::vec;
use std::vec::Vec;

use super::*;
use crate::shuffle::NodeName;
use crate::{Config, Exchange, GateOptions, InputGate, Limits, PartitionId, Region, Source, Step};

const EMPTY_RECORD: &[u8] = &[0];

struct Producer {
    consumer: Exchange,
    peer: Id<Peer>,
}

impl Producer {
    fn connect() -> Self {
        let mut limits = Limits::new(16);
        (limits.segment_size, limits.links) = (64, 2);
        let region = Region::new(vec![0; limits.bytes()].leak());
        let (consumer, driver) = crate::start(region, &Config::new(limits)).unwrap();
        // The test does the driver's work, and dropping it would close the node.
        mem::forget(driver);
        Self::link(consumer, "producer")
    }

    fn link(consumer: Exchange, name: &str) -> Self {
        let name = NodeName::new(name).unwrap();
        Self { peer: consumer.with(|state| state.link_peer(None, name, 64)).unwrap(), consumer }
    }

    fn gate(&self, exclusive: u32) -> InputGate {
        let source = Source::new("producer", PartitionId::new("edge", 0), 0);
        self.consumer.gate(&[source], GateOptions::new().exclusive_segments(exclusive)).unwrap()
    }

    /// A gate whose request has been heard, and its channel's name.
    fn accept(&self, exclusive: u32) -> (InputGate, u64) {
        let gate = self.gate(exclusive);
        let [Message::Request { channel, .. }] = self.hear()[..] else { panic!("one request") };
        (gate, channel)
    }

    fn hear(&self) -> Vec<Message> {
        let next = || self.consumer.with(|state| state.next_message(self.peer, true));
        iter::from_fn(next).map(|(message, _)| message).collect()
    }

    fn say(&self, message: Message) {
        self.consumer.with(|state| state.handle_message(self.peer, &message, None)).unwrap();
    }

    fn send(&self, channel: u64, sequence: u32, skip: u8, bytes: &[u8]) -> Result<(), Violation> {
        self.consumer.with(|state| {
            let mut payload = state.take_for_link(0, true).unwrap();
            let mut spare = payload.spare_exact(bytes.len()).unwrap();
            spare.bytes_mut().copy_from_slice(bytes);
            spare.publish(bytes.len());
            let data = Message::Data { channel, sequence, backlog: 0, skip };
            state.handle_message(self.peer, &data, Some(payload))
        })
    }

    fn hang_up(&self, cause: Cause) {
        self.consumer.with(|state| state.unlink_peer(self.peer, cause));
    }
}

fn failure(gate: &mut InputGate) -> Option<Cause> {
    gate.try_advance().err().map(|error| error.failure().cause)
}

#[test]
fn data_for_a_closed_channel_does_not_reach_the_next_one_in_its_slot() {
    let producer = Producer::connect();
    let (closed, old_name) = producer.accept(2);
    drop(closed);
    assert!(matches!(producer.hear()[..], [Message::Cancel { .. }]));
    let (mut gate, name) = producer.accept(2);
    assert_eq!(name as u32, old_name as u32, "the slot is reused");

    producer.send(old_name, 0, 0, EMPTY_RECORD).unwrap();
    assert_eq!(gate.try_advance(), Ok(Step::Empty));
    producer.send(name, 0, 0, EMPTY_RECORD).unwrap();
    assert_eq!(gate.try_advance(), Ok(Step::Record));
}

#[test]
fn a_channel_hears_only_its_own_producer() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(2);
    Producer::link(producer.consumer.clone(), "other").say(Message::End { channel, sequence: 0 });
    assert_eq!(gate.try_advance(), Ok(Step::Empty));
}

#[test]
fn a_payload_that_is_all_skipped_is_a_violation() {
    let producer = Producer::connect();
    let (_gate, channel) = producer.accept(2);
    assert_eq!(
        producer.send(channel, 0, 3, &[0; 3]),
        Err(Violation("a data frame carried no data"))
    );
    assert_eq!(producer.consumer.usage().segments_in_use, 0);
}

#[test]
fn a_mark_out_of_sequence_fails_the_channel() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(2);
    let mark = MarkOnWire::Barrier(None);
    producer.say(Message::Mark { channel, sequence: 1, checkpoint: 1, mark });
    assert!(matches!(failure(&mut gate), Some(Cause::Protocol(_))));
}

#[test]
fn a_link_that_is_closed_as_idle_fails_a_channel_that_had_data_on_it() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(2);
    producer.send(channel, 0, 0, EMPTY_RECORD).unwrap();
    assert_eq!(gate.try_advance(), Ok(Step::Record));
    producer.hang_up(Cause::LinkEvicted);
    assert_eq!(failure(&mut gate), Some(Cause::LinkEvicted));
}

#[test]
fn a_request_is_made_again_with_all_of_its_credit() {
    let producer = Producer::connect();
    let (_gate, _) = producer.accept(2);
    producer.hang_up(Cause::LinkEvicted);
    let producer = Producer::link(producer.consumer, "producer");
    assert!(matches!(producer.hear()[..], [Message::Request { credit: 2, .. }]));
}

#[test]
fn a_gate_that_is_dropped_at_once_still_claims_and_then_cancels() {
    let producer = Producer::connect();
    drop(producer.gate(2));
    assert!(matches!(producer.hear()[..], [Message::Request { .. }, Message::Cancel { .. }]));
}

#[test]
fn credit_is_held_back_until_it_is_a_quarter_of_the_whole() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(8);
    producer.send(channel, 0, 0, EMPTY_RECORD).unwrap();
    assert_eq!(gate.try_advance(), Ok(Step::Record));
    assert_eq!(producer.hear(), []);
    producer.send(channel, 1, 0, EMPTY_RECORD).unwrap();
    assert_eq!(producer.hear(), [Message::Credit { channel, credit: 2 }]);
}

#[test]
fn credit_that_the_producer_can_wait_for_is_sent_after_the_reader_has_had_its_turn() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(2);
    let wants_to_send = || producer.consumer.with(|state| state.next_busy_peer()).is_some();
    assert!(wants_to_send(), "the request");
    producer.send(channel, 0, 0, EMPTY_RECORD).unwrap();
    assert_eq!(gate.try_advance(), Ok(Step::Record));
    assert!(!wants_to_send());
    assert_eq!(gate.try_advance(), Ok(Step::Empty));
    assert!(wants_to_send());
    assert_eq!(producer.hear(), [Message::Credit { channel, credit: 1 }]);

    // Unless it can travel with something else.
    producer.send(channel, 1, 0, EMPTY_RECORD).unwrap();
    assert_eq!(producer.hear(), [Message::Credit { channel, credit: 1 }]);
    // A producer that has none left does not wait for the reader.
    (2..4).for_each(|sequence| producer.send(channel, sequence, 0, EMPTY_RECORD).unwrap());
    assert!(wants_to_send());
}

#[test]
fn a_channel_that_has_ended_neither_keeps_nor_gets_credit() {
    let producer = Producer::connect();
    let (mut gate, channel) = producer.accept(2);
    (0..2).for_each(|sequence| producer.send(channel, sequence, 0, EMPTY_RECORD).unwrap());
    producer.say(Message::End { channel, sequence: 2 });
    // The second step frees the first segment.
    (0..2).for_each(|_| assert_eq!(gate.try_advance(), Ok(Step::Record)));
    assert_eq!(producer.hear(), []);
    assert!(producer.consumer.inputs().map(|input| input.credit).eq([Some(0)]));
}
