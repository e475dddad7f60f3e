//! Looking at settings.

use super::{Call, NONE, NOT_THROTTLED, Outcome};
use crate::wire::Code;

/// Nothing has settings of its own, but Kafka's tools cannot describe a topic without asking.
pub(super) fn describe_configs(call: &mut Call<'_, '_>) -> Outcome {
    const TOPIC: i8 = 2;
    let resources: Vec<(i8, &str, Option<Vec<&str>>)> = call.get()?;
    call.response.put(NOT_THROTTLED).array(resources, |to, (kind, name, _keys)| {
        let code = if kind == TOPIC {
            Code::of(&call.broker.topics.partition(name, 0))
        } else {
            Code::None
        };
        to.put((code, None::<&str>, kind, name, NONE));
    });
    Ok(())
}
