//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Instant;

use super::{Call, NONE, NOT_THROTTLED, Outcome, millis};
use crate::groups::{Application, Identity, Promise};
use crate::lock;
use crate::wire::{Code, Dismissal, Since, since};

async fn kept<T>(promise: Result<Promise<T>, Code>) -> Result<T, Code> {
    promise?.await.unwrap_or(Err(Code::UnknownMemberId))
}

fn group_and_member<'a>(call: &mut Call<'a, '_>) -> Result<(&'a str, Identity<'a>), Dismissal> {
    let (group, generation, member, Since::<3, _>(instance)) = call.get()?;
    Ok((group, Identity { generation, member, instance }))
}

pub(super) async fn join_group(call: &mut Call<'_, '_>) -> Outcome {
    let (group, session_timeout) = call.get()?;
    let rebalance_timeout = if call.version > 0 { call.get()? } else { session_timeout };
    let (member, Since::<5, _>(instance), protocol_type, protocols) = call.get()?;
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
    let Ok(joined) = joined else {
        call.response.put((-1, "", "", member, NONE));
        return Ok(());
    };
    call.response.put((joined.generation, &*joined.protocol, &*joined.leader, &*joined.member));
    call.response.array(&joined.members, |to, (id, instance, subscription)| {
        to.put((&**id, since::<5>(instance.as_deref()), &subscription[..]));
    });
    Ok(())
}

pub(super) async fn sync_group(call: &mut Call<'_, '_>) -> Outcome {
    let ((group, who), assignments) = (group_and_member(call)?, call.get::<Vec<_>>()?);
    let promise = lock(&call.broker.groups)
        .get(group)
        .and_then(|it| it.sync(who, &assignments, Instant::now()));
    let assigned = kept(promise).await;
    let assignment = assigned.as_deref().unwrap_or_default();
    call.response.put((since::<1>(NOT_THROTTLED), Code::of(&assigned), assignment));
    Ok(())
}

pub(super) fn heartbeat(call: &mut Call<'_, '_>) -> Outcome {
    let (group, who) = group_and_member(call)?;
    let heard =
        lock(&call.broker.groups).get(group).and_then(|it| it.heartbeat(who, Instant::now()));
    call.response.put((since::<1>(NOT_THROTTLED), Code::of(&heard)));
    Ok(())
}

pub(super) fn leave_group(call: &mut Call<'_, '_>) -> Outcome {
    let (group, groups) = (call.get()?, &call.broker.groups);
    let leave = |id, instance| {
        Code::of(&lock(groups).get(group).and_then(|it| it.leave(id, instance, Instant::now())))
    };
    if call.version < 3 {
        let code = leave(call.get()?, None);
        call.response.put((since::<1>(NOT_THROTTLED), code));
    } else {
        let members: Vec<(&str, Option<&str>)> = call.get()?;
        call.response.put((NOT_THROTTLED, Code::None));
        call.response
            .array(members, |to, (id, instance)| _ = to.put((id, instance, leave(id, instance))));
    }
    Ok(())
}
