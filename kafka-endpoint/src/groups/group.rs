//! Kafka's classic rebalance: everybody joins, and the leader then hands out the partitions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::member::Member;
use super::{Application, Identity, Memory, Promise};
use crate::wire::Code;

pub(crate) struct Group {
    pub(crate) members: BTreeMap<String, Member>,
    pub(crate) protocol_type: String,
    pub(crate) protocol: Arc<str>,
    phase: Phase,
    generation: i32,
    leader: String,
    memory: Memory,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Whoever has not joined by the deadline is out.
    Joining(Instant),
    /// A leader that has not assigned by the deadline is out.
    Assigning(Instant),
    Stable,
}

pub(crate) struct Joined {
    pub(crate) generation: i32,
    pub(crate) protocol: Arc<str>,
    pub(crate) leader: String,
    pub(crate) member: String,
    /// For the leader alone: each one's id, instance and subscription.
    pub(crate) members: Vec<(String, Option<String>, Vec<u8>)>,
}

impl Group {
    pub(super) fn new(memory: Memory) -> Self {
        let (members, protocol_type, protocol, leader) = Default::default();
        Self {
            members,
            protocol_type,
            protocol,
            phase: Phase::Stable,
            generation: 0,
            leader,
            memory,
        }
    }

    /// Kafka's name for it.
    pub(crate) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Assigning(_) => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(super) fn join(
        &mut self,
        from: &Application<'_>,
        now: Instant,
    ) -> Result<Promise<Joined>, Code> {
        let mut member = Member::new(from, &self.memory, now)?;
        let (id, earlier) = if from.member.is_empty() {
            let client = &from.client[..from.client.floor_char_boundary(200)];
            (format!("{client}-{:016x}", crate::random()), self.find_instance(from.instance))
        } else {
            self.find(from.member, from.instance)?;
            (from.member.to_owned(), Some(from.member.to_owned()))
        };
        let others = || self.members.iter().filter(|&(id, _)| Some(id) != earlier.as_ref());
        let is_shared = |protocol| others().all(|(_, other)| other.metadata(protocol).is_some());
        if !from.protocols.iter().any(|&(protocol, _)| is_shared(protocol))
            || (others().next().is_some() && from.protocol_type != self.protocol_type)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        if let Some(mut earlier) = earlier.and_then(|id| self.members.remove(&id)) {
            let is_restarted = from.member.is_empty();
            earlier.refuse(if is_restarted {
                Code::FencedInstanceId
            } else {
                Code::RebalanceInProgress
            });
        }
        let (answer, promise) = oneshot::channel();
        member.joining = Some(answer);
        self.members.insert(id, member);
        from.protocol_type.clone_into(&mut self.protocol_type);
        self.rebalance(now);
        Ok(promise)
    }

    /// Only the leader's `assignments` count.
    pub(crate) fn sync(
        &mut self,
        who: Identity<'_>,
        assignments: &[(&str, &[u8])],
        now: Instant,
    ) -> Result<Promise<Vec<u8>>, Code> {
        self.heartbeat(who, now)?;
        if self.phase != Phase::Stable && who.member == self.leader {
            for &(id, bytes) in assignments {
                let Some(member) = self.members.get_mut(id) else { continue };
                let memory = self.memory.take(bytes.len())?;
                member.assignment = Some((bytes.to_owned(), memory));
            }
            self.phase = Phase::Stable;
            self.members.values_mut().for_each(hand_assignment);
        }
        let is_stable = self.phase == Phase::Stable;
        let ((answer, promise), member) = (oneshot::channel(), self.find(who.member, None)?);
        member.refuse(Code::RebalanceInProgress);
        member.syncing = Some(answer);
        if is_stable {
            hand_assignment(member);
        }
        Ok(promise)
    }

    pub(crate) fn heartbeat(&mut self, who: Identity<'_>, now: Instant) -> Result<(), Code> {
        self.hear(who, now)?;
        if let Phase::Joining(_) = self.phase { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// Members commit what they have read before they join again.
    pub(super) fn check_commit(&mut self, who: Identity<'_>, now: Instant) -> Result<(), Code> {
        self.hear(who, now)?;
        if let Phase::Assigning(_) = self.phase { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// An operator names a member by its instance alone.
    pub(crate) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        now: Instant,
    ) -> Result<(), Code> {
        let named = self.find_instance(instance).filter(|_| id.is_empty());
        let id = named.as_deref().unwrap_or(id);
        self.find(id, instance)?;
        self.members.remove(id);
        self.rebalance(now);
        Ok(())
    }

    pub(super) fn tick(&mut self, now: Instant) {
        let (count, phase) = (self.members.len(), self.phase);
        self.members.retain(|id, member| match phase {
            Phase::Joining(deadline) if deadline <= now => member.is_joining(),
            Phase::Assigning(deadline) if deadline <= now && *id == self.leader => false,
            _ => member.is_alive(now),
        });
        if self.members.len() < count {
            self.rebalance(now);
        }
    }

    fn find_instance(&self, instance: Option<&str>) -> Option<String> {
        let instance = Some(instance?);
        let found = self.members.iter().find(|(_, member)| member.instance.as_deref() == instance);
        found.map(|(id, _)| id.clone())
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, Code> {
        let is_it = |member: &Member| instance.is_none() || member.instance.as_deref() == instance;
        if !self.members.get(id).is_some_and(is_it) && self.find_instance(instance).is_some() {
            return Err(Code::FencedInstanceId);
        }
        self.members.get_mut(id).filter(|member| is_it(member)).ok_or(Code::UnknownMemberId)
    }

    fn hear(&mut self, who: Identity<'_>, now: Instant) -> Result<(), Code> {
        let is_current = who.generation == self.generation;
        let member = self.find(who.member, who.instance)?;
        is_current.then(|| member.last_heard = now).ok_or(Code::IllegalGeneration)
    }

    fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Starts a rebalance unless one is under way, and ends its joining if everybody is there.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(self.deadline(now));
            for member in self.members.values_mut() {
                member.syncing.take().map(|answer| answer.send(Err(Code::RebalanceInProgress)));
            }
        }
        if self.members.values().all(Member::is_joining) {
            self.begin_generation(now);
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        let Some(protocol) = self.elect_protocol() else { return };
        (self.protocol, self.phase) = (protocol.into(), Phase::Assigning(self.deadline(now)));
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        if !self.members.contains_key(&self.leader) {
            self.leader = self.members.keys().next().cloned().unwrap_or_default();
        }
        let describe = |(id, member): (&String, &Member)| {
            let subscription = member.metadata(&self.protocol).unwrap_or_default();
            (id.clone(), member.instance.clone(), subscription.to_owned())
        };
        let mut everybody = self.members.iter().map(describe).collect();
        for (id, member) in &mut self.members {
            (member.last_heard, member.is_known, member.assignment) = (now, true, None);
            let joined = Joined {
                generation: self.generation,
                protocol: self.protocol.clone(),
                leader: self.leader.clone(),
                member: id.clone(),
                members: if *id == self.leader {
                    std::mem::take(&mut everybody)
                } else {
                    Vec::new()
                },
            };
            member.joining.take().map(|answer| answer.send(Ok(joined)));
        }
    }

    /// Each member votes for its favourite of those that all have.
    fn elect_protocol(&self) -> Option<&str> {
        let names = self.members.values().next()?.protocols.iter().map(|(name, _)| name.as_str());
        let is_shared = |name: &&str| self.members.values().all(|it| it.metadata(name).is_some());
        let mut votes: Vec<_> = names.filter(is_shared).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let place = |(name, _): &(String, _)| votes.iter().position(|it| it.0 == name);
            let favourite = member.protocols.iter().find_map(place)?;
            votes[favourite].1 += 1;
        }
        votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(name, _)| name)
    }
}

fn hand_assignment(member: &mut Member) {
    member.syncing.take().map(|answer| answer.send(Ok(member.assignment().to_owned())));
}
