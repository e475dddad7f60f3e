//! AlterConfigs, which replaces all of a topic's settings, and IncrementalAlterConfigs.

use std::collections::{HashMap, HashSet};

use super::configs::TOPIC;
use super::{Call, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::topics::{Change, Rejection, Settings, check_name};
use crate::wire::{Code, Count, Decode, Dismissal, Refusal, Tags};

const NO_VALUE: Refusal = Code::InvalidRequest.because("a setting has no value");

/// The kind of a resource, its name, and what is asked of each setting.
type Resource<'a, T> = (i8, &'a str, Vec<T>);

/// A setting's name and its value.
type Replacement<'a> = (&'a str, Option<&'a str>);

/// A setting's name, an operation, and its operand.
type Operation<'a> = (&'a str, i8, Option<&'a str>);

pub(super) async fn alter_configs(call: &mut Call<'_, '_>) -> Outcome {
    let (resources, dry_run) = begin::<Replacement<'_>>(call)?;
    for ((kind, name, pairs), checked) in resources {
        let replace = async {
            checked?;
            check_is_each_once(pairs.iter().map(|(name, _)| *name))?;
            if pairs.iter().any(|(_, value)| value.is_none()) {
                return Err(NO_VALUE.into());
            }
            let new = Settings::parse(pairs).map_err(Rejection::of_setting)?;
            let replace = |own: &mut Settings| {
                *own = new;
                Ok(())
            };
            call.broker.topics.alter(name, replace, dry_run).await
        };
        let altered = replace.await;
        call.response.put((Rejection::parts(&altered), kind, name, Tags));
    }
    Ok(())
}

pub(super) async fn incremental(call: &mut Call<'_, '_>) -> Outcome {
    let (resources, dry_run) = begin::<Operation<'_>>(call)?;
    for ((kind, name, operations), checked) in resources {
        let altered = match checked {
            Ok(()) => increment(call.broker, name, &operations, dry_run).await,
            Err(refusal) => Err(refusal.into()),
        };
        call.response.put((Rejection::parts(&altered), kind, name, Tags));
    }
    Ok(())
}

async fn increment(
    broker: &Broker,
    topic: &str,
    operations: &[Operation<'_>],
    dry_run: bool,
) -> Result<(), Rejection> {
    check_is_each_once(operations.iter().map(|(name, ..)| *name))?;
    let mut changes = Vec::new();
    for &(name, operation, operand) in operations {
        let change = match operation {
            0 => Change::Set(operand.ok_or(NO_VALUE)?),
            1 => Change::Delete,
            2 => Change::Append(operand.ok_or(NO_VALUE)?),
            3 => Change::Subtract(operand.ok_or(NO_VALUE)?),
            _ => return Err(Code::InvalidRequest.because("the operation is not known").into()),
        };
        changes.push((name, change));
    }
    let server = &broker.topics.server;
    let change = |own: &mut Settings| {
        changes.into_iter().try_for_each(|(name, change)| own.change(name, change, server))
    };
    broker.topics.alter(topic, change, dry_run).await
}

/// A resource, and whether it is one that can be altered.
type Checked<'a, T> = (Resource<'a, T>, Result<(), Refusal>);

/// Reads either request and starts its response. Also returns whether this is a dry run.
fn begin<'a, T: Decode<'a>>(
    call: &mut Call<'a, '_>,
) -> Result<(Vec<Checked<'a, T>>, bool), Dismissal> {
    let (resources, dry_run): (Vec<Resource<'a, T>>, bool) = call.get()?;
    call.response.put((NOT_THROTTLED, Count(resources.len())));
    let mut counts = HashMap::<_, usize>::new();
    for (kind, name, _) in &resources {
        *counts.entry((*kind, *name)).or_default() += 1;
    }
    let check = |kind, name: &'a str| {
        let fault = if counts[&(kind, name)] > 1 {
            "the request names the resource twice"
        } else if kind != TOPIC {
            "only a topic's settings can be altered; the server's are given when it starts"
        } else if name.is_empty() {
            "topics have no defaults but the server's settings"
        } else {
            return check_name(name);
        };
        Err(Code::InvalidRequest.because(fault))
    };
    let checked =
        resources.into_iter().map(|(kind, name, asked)| ((kind, name, asked), check(kind, name)));
    Ok((checked.collect(), dry_run))
}

fn check_is_each_once<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    match names.all(|name| seen.insert(name)) {
        true => Ok(()),
        false => Err(Code::InvalidRequest.because("the request names a setting twice")),
    }
}
