//! What operators ask of groups: to list, describe and delete them.

use std::collections::BTreeMap;

use super::{Call, NO_OPERATIONS, NONE, NOT_THROTTLED, Outcome};
use crate::lock;
use crate::wire::{Code, Count, Tags, since};

pub(super) async fn list_groups(call: &mut Call<'_, '_>) -> Outcome {
    let (table, groups) = (call.broker.offsets.table().await, lock(&call.broker.groups));
    let mut all: BTreeMap<_, _> = table.groups().map(|name| (name, "")).collect();
    all.extend(groups.all.iter().map(|(name, group)| (&**name, &*group.protocol_type)));
    call.response.put((since::<1>(NOT_THROTTLED), Code::None, Vec::from_iter(all)));
    Ok(())
}

pub(super) async fn describe_groups(call: &mut Call<'_, '_>) -> Outcome {
    let names: Vec<&str> = call.get()?;
    let (table, mut groups) = (call.broker.offsets.table().await, lock(&call.broker.groups));
    call.response.put(since::<1>(NOT_THROTTLED)).array(names, |to, name| {
        let Ok(group) = groups.get(name) else {
            let state = if table.has(name) { "Empty" } else { "Dead" };
            to.put((Code::None, name, state, "", "")).put((NONE, since::<3>(NO_OPERATIONS)));
            return;
        };
        to.put((Code::None, name, group.state(), &*group.protocol_type, &*group.protocol));
        to.array(&group.members, |to, (id, member)| {
            let (instance, host) = (member.instance.as_deref(), format!("/{}", member.host));
            to.put((&**id, since::<4>(instance), &*member.client, &*host));
            to.put((member.metadata(&group.protocol).unwrap_or_default(), member.assignment()));
        });
        to.put(since::<3>(NO_OPERATIONS));
    });
    Ok(())
}

pub(super) async fn delete_groups(call: &mut Call<'_, '_>) -> Outcome {
    let (names, broker): (Vec<&str>, _) = (call.get()?, call.broker);
    call.response.put((NOT_THROTTLED, Count(names.len())));
    for name in names {
        let has_members = lock(&broker.groups).get(name).is_ok();
        let has_commits = broker.offsets.table().await.has(name);
        let deleted = match (has_members, has_commits) {
            (true, _) => Err(Code::NonEmptyGroup),
            (false, false) => Err(Code::GroupIdNotFound),
            (false, true) => broker.offsets.forget(|group, _| group == name).await,
        };
        call.response.put((name, Code::of(&deleted), Tags));
    }
    Ok(())
}
