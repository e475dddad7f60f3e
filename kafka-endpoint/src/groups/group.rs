//! Kafka's classic rebalance: everybody joins, and the leader then hands out the partitions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::emptied::EmptyGroup;
use super::member::Member;
use super::record::{MemberRecord, Record};
use super::{Application, Identity, Memory, Promise};
use crate::wire::Code;

pub(crate) struct Group {
    pub(crate) members: BTreeMap<String, Member>,
    pub(crate) protocol_type: Arc<str>,
    pub(crate) protocol: Arc<str>,
    phase: Phase,
    generation: i32,
    leader: String,
    /// Whether it has changed in a way that a restart must not undo.
    must_be_stored: bool,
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
    /// Each member's id, instance and subscription. Only the leader gets them.
    pub(crate) members: Vec<(String, Option<String>, Vec<u8>)>,
    /// For a static member that has taken the place of its former self with no rebalance, the id
    /// that the leader had until then.
    pub(crate) resumed_under: Option<String>,
}

pub(crate) struct SyncRequest<'a> {
    pub(crate) who: Identity<'a>,
    /// The member's idea of the group's protocol type and protocol. Versions before 5 have neither.
    pub(crate) protocol_type: Option<&'a str>,
    pub(crate) protocol: Option<&'a str>,
    /// Each member's id and assignment. They are ignored unless the leader sends them.
    pub(crate) assignments: Vec<(&'a str, &'a [u8])>,
}

pub(crate) struct Assigned {
    pub(crate) protocol_type: Arc<str>,
    pub(crate) protocol: Arc<str>,
    pub(crate) assignment: Vec<u8>,
}

impl Group {
    pub(super) fn new(memory: Memory, generation: i32) -> Self {
        Self {
            members: BTreeMap::new(),
            protocol_type: Arc::default(),
            protocol: Arc::default(),
            phase: Phase::Stable,
            generation,
            leader: String::new(),
            must_be_stored: false,
            memory,
        }
    }

    pub(super) fn restore(record: &Record<'_>, memory: Memory, now: Instant) -> Result<Self, Code> {
        let mut this = Self::new(memory, record.generation);
        this.protocol_type = record.protocol_type.into();
        this.protocol = record.protocol.into();
        this.leader = record.leader.to_owned();
        for MemberRecord { application, assignment } in &record.members {
            let mut member = Member::new(application, &this.memory, now)?;
            member.assign(assignment, &this.memory)?;
            this.members.insert(application.member.to_owned(), member);
        }
        Ok(this)
    }

    /// What is to be stored, once after each change that needs it.
    pub(super) fn take_record(&mut self) -> Option<Record<'_>> {
        std::mem::take(&mut self.must_be_stored).then(|| Record {
            generation: self.generation,
            protocol_type: &self.protocol_type,
            protocol: &self.protocol,
            leader: &self.leader,
            members: self
                .members
                .iter()
                .map(|(id, it)| it.record(id, &self.protocol_type))
                .collect(),
        })
    }

    /// What stays when the last member has gone. As on a broker, that takes a generation.
    pub(super) fn emptied(&self) -> EmptyGroup {
        let protocol_type = self.protocol_type.to_string();
        EmptyGroup { protocol_type, generation: self.next_generation() }
    }

    pub(crate) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    /// Other kinds of members, such as Kafka Connect's, have subscriptions that we cannot read.
    pub(crate) fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == "consumer"
    }

    /// `None` if some member's subscription cannot be read, and so might have any topic.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(member.topics(&self.protocol)?);
        }
        Some(topics)
    }

    /// Kafka's name for the group's phase.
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
            || (others().next().is_some() && from.protocol_type != &*self.protocol_type)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        let (answer, promise) = oneshot::channel();
        member.joining = Some(answer);
        let mut earlier = earlier.and_then(|id| self.members.remove_entry(&id));
        member.assignment = earlier.as_mut().and_then(|(_, it)| it.assignment.take());
        self.members.insert(id.clone(), member);
        let is_same_type = from.protocol_type == &*self.protocol_type;
        self.protocol_type = from.protocol_type.into();
        let Some((earlier_id, mut earlier)) = earlier else {
            self.rebalance(now);
            return Ok(promise);
        };
        let is_restarted = from.member.is_empty();
        earlier.refuse(if is_restarted {
            Code::FencedInstanceId
        } else {
            Code::RebalanceInProgress
        });
        if is_same_type && self.needs_no_rebalance(&id, &earlier, is_restarted) {
            self.resume(&id, &earlier_id);
        } else {
            self.rebalance(now);
        }
        Ok(promise)
    }

    /// Whether the member `id`, which has joined again in place of `earlier`, changes nothing.
    fn needs_no_rebalance(&self, id: &str, earlier: &Member, is_restarted: bool) -> bool {
        let member = &self.members[id];
        match self.phase {
            // The bytes of a subscription differ after a restart, since they list what it owns.
            Phase::Stable if is_restarted => {
                self.elect_protocol() == Some(&self.protocol)
                    && member.topics(&self.protocol) == earlier.topics(&self.protocol)
            }
            // A leader joins again when it sees that the partitions have changed.
            Phase::Stable => id != self.leader && member.protocols == earlier.protocols,
            // It has missed its answer. After a restart, the leader would assign to the former id.
            Phase::Assigning(_) => !is_restarted && member.protocols == earlier.protocols,
            Phase::Joining(_) => false,
        }
    }

    /// Gives the member `id` the place that `earlier_id` had in the present generation.
    fn resume(&mut self, id: &str, earlier_id: &str) {
        let resumed_under = (id != earlier_id).then(|| self.leader.clone());
        self.must_be_stored = resumed_under.is_some();
        if self.leader == earlier_id {
            self.leader = id.to_owned();
        }
        let joined = Joined { resumed_under, ..self.joined(id) };
        let member = self.members.get_mut(id).expect("it has just joined");
        member.is_known = true;
        member.answer_join(Ok(joined));
    }

    pub(crate) fn sync(
        &mut self,
        request: &SyncRequest<'_>,
        now: Instant,
    ) -> Result<Promise<Assigned>, Code> {
        let who = request.who;
        self.hear(who, now)?;
        if request.protocol_type.is_some_and(|it| it != &*self.protocol_type)
            || request.protocol.is_some_and(|it| it != &*self.protocol)
        {
            return Err(Code::InconsistentGroupProtocol);
        } else if let Phase::Joining(_) = self.phase {
            return Err(Code::RebalanceInProgress);
        }
        if !self.is_stable() && who.member == self.leader {
            for member in self.members.values_mut() {
                member.assignment = None;
            }
            for &(id, bytes) in &request.assignments {
                if let Some(member) = self.members.get_mut(id) {
                    member.assign(bytes, &self.memory)?;
                }
            }
            self.phase = Phase::Stable;
            self.must_be_stored = true;
        }
        let member = self.find(who.member, None)?;
        let (answer, promise) = oneshot::channel();
        member.refuse(Code::RebalanceInProgress);
        member.syncing = Some(answer);
        if self.is_stable() {
            self.hand_out_assignments();
        }
        Ok(promise)
    }

    /// Answers the members that wait for their assignments.
    fn hand_out_assignments(&mut self) {
        for member in self.members.values_mut() {
            let Some(answer) = member.syncing.take() else { continue };
            // A member that has hung up asks again, or its session runs out.
            let _ = answer.send(Ok(Assigned {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment().to_owned(),
            }));
        }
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
        if !is_current {
            return Err(Code::IllegalGeneration);
        }
        member.last_heard = now;
        Ok(())
    }

    fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Starts a rebalance unless one is under way, and ends its joining if everybody is there.
    fn rebalance(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(self.deadline(now));
            for member in self.members.values_mut() {
                member.refuse_sync(Code::RebalanceInProgress);
            }
        }
        if self.members.values().all(Member::is_joining) {
            self.begin_generation(now);
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        let Some(protocol) = self.elect_protocol() else { return };
        self.protocol = protocol.into();
        self.phase = Phase::Assigning(self.deadline(now));
        self.generation = self.next_generation();
        if !self.members.contains_key(&self.leader) {
            self.leader = self.members.keys().next().cloned().unwrap_or_default();
        }
        let answers: Vec<_> = self.members.keys().map(|id| self.joined(id)).collect();
        for (member, joined) in self.members.values_mut().zip(answers) {
            member.last_heard = now;
            member.is_known = true;
            member.answer_join(Ok(joined));
        }
    }

    fn next_generation(&self) -> i32 {
        self.generation.checked_add(1).unwrap_or(1)
    }

    /// What the member `id` is told of the present generation.
    fn joined(&self, id: &str) -> Joined {
        let describe = |(id, member): (&String, &Member)| {
            let subscription = member.metadata(&self.protocol).unwrap_or_default();
            (id.clone(), member.instance.clone(), subscription.to_owned())
        };
        Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member: id.to_owned(),
            members: match id == self.leader {
                true => self.members.iter().map(describe).collect(),
                false => Vec::new(),
            },
            resumed_under: None,
        }
    }

    /// Each member votes for its favourite of the protocols that all members have.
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
