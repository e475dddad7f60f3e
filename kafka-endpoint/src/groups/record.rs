//! A group as it is stored. `docs/kafka.md` has the layout.

use std::time::Duration;

use super::Application;
use crate::wire::{Count, Decode, Decoder, Dismissal, Encoder};

const VERSION: i16 = 0;

#[derive(Default)]
pub(super) struct Record<'a> {
    pub(super) generation: i32,
    pub(super) protocol_type: &'a str,
    pub(super) protocol: &'a str,
    pub(super) leader: &'a str,
    pub(super) members: Vec<MemberRecord<'a>>,
}

pub(super) struct MemberRecord<'a> {
    /// The request with which it would join again.
    pub(super) application: Application<'a>,
    pub(super) assignment: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut to = Encoder::default();
        to.put((VERSION, self.generation, self.protocol_type, self.protocol, self.leader));
        // The encoder's own arrays are cut off at the limit for a response, which a group may pass.
        to.put(Count(self.members.len()));
        for MemberRecord { application: it, assignment } in self.members {
            to.put((it.member, it.instance, it.client, &*it.host.to_string()));
            to.put((
                it.session_timeout.as_millis() as i32,
                it.rebalance_timeout.as_millis() as i32,
            ));
            to.put(Count(it.protocols.len()));
            for protocol in it.protocols {
                to.put(protocol);
            }
            to.put(assignment);
        }
        to.bytes
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, Dismissal> {
        let mut from = Decoder::new(bytes);
        if from.get::<i16>()? != VERSION {
            return Err(Dismissal("a later version has stored it"));
        }
        let (generation, protocol_type, protocol, leader) = from.get()?;
        let mut members: Vec<MemberRecord<'_>> = from.get()?;
        for member in &mut members {
            member.application.protocol_type = protocol_type;
        }
        Ok(Self { generation, protocol_type, protocol, leader, members })
    }
}

impl<'a> Decode<'a> for MemberRecord<'a> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let millis = |count: i32| Duration::from_millis(count.max(0) as u64);
        let application = Application {
            member: from.get()?,
            instance: from.get()?,
            client: from.get()?,
            host: from.get::<&str>()?.parse().or(Err(Dismissal("a host is malformed")))?,
            session_timeout: millis(from.get()?),
            rebalance_timeout: millis(from.get()?),
            protocols: from.get()?,
            // It is stored once for the whole group.
            protocol_type: "",
        };
        Ok(Self { application, assignment: from.get()? })
    }
}
