//! One member of a group.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::record::MemberRecord;
use super::{Assigned, GROUP_NAME_MAX, Joined, Memory};
use crate::wire::{Code, Decoder};

const SESSION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_secs(6)..=Duration::from_secs(1800);
const PROTOCOLS_MAX: usize = 32;

/// Who a request claims to be from.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) generation: i32,
    pub(crate) member: &'a str,
    pub(crate) instance: Option<&'a str>,
}

/// A request to join.
pub(crate) struct Application<'a> {
    /// The member's id, which is empty if it is new.
    pub(crate) member: &'a str,
    pub(crate) instance: Option<&'a str>,
    pub(crate) client: &'a str,
    pub(crate) host: IpAddr,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocol_type: &'a str,
    /// Best first, each with bytes that only the group's leader reads.
    pub(crate) protocols: Vec<(&'a str, &'a [u8])>,
}

pub(crate) struct Member {
    pub(crate) instance: Option<String>,
    pub(crate) client: String,
    pub(crate) host: IpAddr,
    pub(super) protocols: Vec<(String, Vec<u8>)>,
    pub(super) session_timeout: Duration,
    pub(super) rebalance_timeout: Duration,
    pub(super) last_heard: Instant,
    /// Whether it has been told its id.
    pub(super) is_known: bool,
    pub(super) joining: Option<oneshot::Sender<Result<Joined, Code>>>,
    pub(super) syncing: Option<oneshot::Sender<Result<Assigned, Code>>>,
    pub(super) assignment: Option<(Vec<u8>, OwnedSemaphorePermit)>,
    _memory: OwnedSemaphorePermit,
}

impl Member {
    pub(super) fn new(from: &Application<'_>, memory: &Memory, now: Instant) -> Result<Self, Code> {
        if !SESSION_TIMEOUTS.contains(&from.session_timeout) {
            return Err(Code::InvalidSessionTimeout);
        } else if from.protocol_type.is_empty() || from.protocols.len() > PROTOCOLS_MAX {
            return Err(Code::InconsistentGroupProtocol);
        }
        let texts = [from.instance.unwrap_or_default(), from.client, from.protocol_type];
        let bytes = from.protocols.iter().map(|(name, bytes)| 2 * name.len() + bytes.len() + 64);
        let bytes = bytes.chain(texts.map(str::len)).sum::<usize>();
        let own = |&(name, bytes): &(&str, &[u8])| (name.to_owned(), bytes.to_owned());
        Ok(Self {
            // It may be all that keeps its group alive.
            _memory: memory.take(bytes + size_of::<Self>() + GROUP_NAME_MAX)?,
            instance: from.instance.map(str::to_owned),
            client: from.client.to_owned(),
            host: from.host,
            protocols: from.protocols.iter().map(own).collect(),
            session_timeout: from.session_timeout,
            rebalance_timeout: from.rebalance_timeout,
            last_heard: now,
            is_known: !from.member.is_empty(),
            joining: None,
            syncing: None,
            assignment: None,
        })
    }

    pub(crate) fn metadata(&self, protocol: &str) -> Option<&[u8]> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, bytes)| &bytes[..])
    }

    /// The topics in a consumer's subscription, if it can be read.
    pub(super) fn topics(&self, protocol: &str) -> Option<BTreeSet<&str>> {
        let (_version, topics): (i16, Vec<_>) =
            Decoder::new(self.metadata(protocol)?).get().ok()?;
        Some(topics.into_iter().collect())
    }

    pub(super) fn record<'a>(&'a self, id: &'a str, protocol_type: &'a str) -> MemberRecord<'a> {
        let application = Application {
            member: id,
            instance: self.instance.as_deref(),
            client: &self.client,
            host: self.host,
            session_timeout: self.session_timeout,
            rebalance_timeout: self.rebalance_timeout,
            protocol_type,
            protocols: self.protocols.iter().map(|(name, bytes)| (&**name, &**bytes)).collect(),
        };
        MemberRecord { application, assignment: self.assignment() }
    }

    pub(super) fn assign(&mut self, bytes: &[u8], memory: &Memory) -> Result<(), Code> {
        let permit = memory.take(bytes.len())?;
        self.assignment = Some((bytes.to_owned(), permit));
        Ok(())
    }

    pub(crate) fn assignment(&self) -> &[u8] {
        self.assignment.as_ref().map_or(&[], |(bytes, _)| bytes)
    }

    pub(super) fn is_joining(&self) -> bool {
        self.joining.as_ref().is_some_and(|answer| !answer.is_closed())
    }

    /// A member that waits for an answer cannot send heartbeats, so it counts as heard. One that
    /// went away before it had an id can never come back.
    pub(super) fn is_alive(&mut self, now: Instant) -> bool {
        if self.is_joining() || self.syncing.as_ref().is_some_and(|answer| !answer.is_closed()) {
            self.last_heard = now;
            return true;
        }
        self.is_known && now < self.last_heard + self.session_timeout
    }

    /// Answers the member's JoinGroup, if one is waiting.
    pub(super) fn answer_join(&mut self, outcome: Result<Joined, Code>) {
        if let Some(answer) = self.joining.take() {
            // A member that has hung up asks again, or its session runs out.
            let _ = answer.send(outcome);
        }
    }

    /// Refuses the member's SyncGroup, if one is waiting.
    pub(super) fn refuse_sync(&mut self, code: Code) {
        if let Some(answer) = self.syncing.take() {
            // A member that has hung up asks again, or its session runs out.
            let _ = answer.send(Err(code));
        }
    }

    /// Refuses whichever of the member's requests is waiting.
    pub(super) fn refuse(&mut self, code: Code) {
        self.answer_join(Err(code));
        self.refuse_sync(code);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.refuse(Code::UnknownMemberId);
    }
}
