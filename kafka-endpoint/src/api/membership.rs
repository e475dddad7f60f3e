//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Instant;

use super::{Call, NONE, NOT_THROTTLED, Outcome, millis};
use crate::endpoint::Broker;
use crate::groups::{Application, Assigned, Identity, Joined, Promise, SyncRequest};
use crate::lock;
use crate::wire::{Code, Dismissal, Encoder, Since, since};

/// What a client gives as its reason to join or leave. A broker only logs it.
type Reason<'a> = Option<&'a str>;

/// Waits for the answer that a group has promised.
async fn kept<T>(promise: Result<Promise<T>, Code>) -> Result<T, Code> {
    promise?.await.unwrap_or(Err(Code::UnknownMemberId))
}

/// A member hears of a change to its group only when a restart would no longer undo it.
async fn wait_for_disk(broker: &Broker) {
    let saved = lock(&broker.groups).saved();
    // Consumers must be able to drain a full disk. After a restart they would only join again.
    let _ = saved.await;
}

fn group_and_member<'a>(call: &mut Call<'a, '_>) -> Result<(&'a str, Identity<'a>), Dismissal> {
    let (group, generation, member, Since::<3, _>(instance)) = call.get()?;
    Ok((group, Identity { generation, member, instance }))
}

pub(super) async fn join_group(call: &mut Call<'_, '_>) -> Outcome {
    let (group, session_timeout) = call.get()?;
    let rebalance_timeout = if call.version > 0 { call.get()? } else { session_timeout };
    let (member, Since::<5, _>(instance), protocol_type, protocols) = call.get()?;
    let _reason: Since<8, Reason<'_>> = call.get()?;
    let application = Application {
        member,
        instance,
        client: call.client_id,
        host: call.client.address.ip(),
        session_timeout: millis(session_timeout),
        rebalance_timeout: millis(rebalance_timeout),
        protocol_type,
        protocols,
    };
    let promise = lock(&call.broker.groups).join(group, &application, Instant::now());
    let joined = kept(promise).await;
    call.response.put((since::<2>(NOT_THROTTLED), Code::of(&joined)));
    match joined {
        Ok(mut joined) => {
            if let Some(former_leader) = &joined.resumed_under {
                wait_for_disk(call.broker).await;
                if call.version < 9 {
                    // This client cannot be told not to assign, so it must not learn that it leads.
                    joined.leader = former_leader.clone();
                    joined.members.clear();
                }
            }
            put_joined(&mut call.response, protocol_type, &joined);
        }
        Err(_) => {
            let (generation, protocol_type, protocol, leader) = (-1, None::<&str>, "", "");
            call.response.put((generation, since::<7>(protocol_type), protocol, leader));
            call.response.put((since::<9>(false), member, NONE));
        }
    }
    Ok(())
}

fn put_joined(to: &mut Encoder, protocol_type: &str, joined: &Joined) {
    let skips_assignment = joined.resumed_under.is_some() && joined.leader == joined.member;
    to.put((joined.generation, since::<7>(protocol_type), &*joined.protocol, &*joined.leader));
    to.put((since::<9>(skips_assignment), &*joined.member));
    to.array(&joined.members, |to, (id, instance, subscription)| {
        to.put((&**id, since::<5>(instance.as_deref()), &subscription[..]));
    });
}

pub(super) async fn sync_group(call: &mut Call<'_, '_>) -> Outcome {
    let (group, who) = group_and_member(call)?;
    let (Since::<5, _>((protocol_type, protocol)), assignments) = call.get()?;
    let request = SyncRequest { who, protocol_type, protocol, assignments };
    let promise = if call.version >= 5 && (protocol_type.is_none() || protocol.is_none()) {
        Err(Code::InconsistentGroupProtocol)
    } else {
        lock(&call.broker.groups).update(group, |it| it.sync(&request, Instant::now()))
    };
    let assigned = kept(promise).await;
    call.response.put((since::<1>(NOT_THROTTLED), Code::of(&assigned)));
    match assigned {
        Ok(Assigned { protocol_type, protocol, assignment }) => {
            wait_for_disk(call.broker).await;
            call.response.put((since::<5>((&*protocol_type, &*protocol)), &assignment[..]))
        }
        Err(_) => call.response.put((since::<5>((None::<&str>, None::<&str>)), &[0u8; 0][..])),
    };
    Ok(())
}

pub(super) fn heartbeat(call: &mut Call<'_, '_>) -> Outcome {
    let (group, who) = group_and_member(call)?;
    let heard = lock(&call.broker.groups).update(group, |it| it.heartbeat(who, Instant::now()));
    call.response.put((since::<1>(NOT_THROTTLED), Code::of(&heard)));
    Ok(())
}

pub(super) async fn leave_group(call: &mut Call<'_, '_>) -> Outcome {
    let group: &str = call.get()?;
    let broker = call.broker;
    let leave = |id, instance| {
        Code::of(&lock(&broker.groups).update(group, |it| it.leave(id, instance, Instant::now())))
    };
    call.response.put(since::<1>(NOT_THROTTLED));
    if call.version < 3 {
        let code = leave(call.get()?, None);
        call.response.put(code);
    } else if group.is_empty() {
        call.response.put((Code::InvalidGroupId, NONE));
    } else {
        let members: Vec<(&str, Option<&str>, Since<5, Reason<'_>>)> = call.get()?;
        call.response.put(Code::None).array(members, |to, (id, instance, _reason)| {
            to.put((id, instance, leave(id, instance)));
        });
    }
    wait_for_disk(broker).await;
    Ok(())
}
