//! DescribeConfigs: the settings of a topic, or of the server.

use super::{Call, NODE_ID, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::topics::{Kind, Rejection, ServerSettings, Settings, check_name};
use crate::wire::{Code, Count, Encode, Encoder, Tags, since};

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The kind of a resource, its name, and the settings that are wanted, if not all.
type Resource<'a> = (i8, &'a str, Option<Vec<&'a str>>);

/// Where a value comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Topic = 1,
    Server = 4,
    Default = 5,
}

impl Encode for Source {
    fn encode(self, to: &mut Encoder) {
        to.put(self as i8);
    }
}

/// A value that a setting has, or would have without the ones before it.
struct Synonym {
    name: &'static str,
    value: String,
    source: Source,
}

pub(super) struct Entry {
    pub(super) name: &'static str,
    kind: Kind,
    own: Option<String>,
    /// What the server has for it. Its name is empty if a broker has no such setting.
    inherited: Synonym,
}

impl Entry {
    fn of_server(name: &'static str, kind: Kind, value: &str, default: &str) -> Self {
        let source = if value == default { Source::Default } else { Source::Server };
        let inherited = Synonym { name, value: value.to_owned(), source };
        Self { name, kind, own: None, inherited }
    }

    pub(super) fn value(&self) -> &str {
        self.own.as_deref().unwrap_or(&self.inherited.value)
    }

    pub(super) fn source(&self) -> Source {
        if self.own.is_some() { Source::Topic } else { self.inherited.source }
    }

    fn synonyms(&self) -> Vec<(&str, &str, Source)> {
        let Synonym { name, value, source } = &self.inherited;
        let own = self.own.as_deref().map(|own| (self.name, own, Source::Topic));
        let inherited = (!name.is_empty()).then_some((*name, &**value, *source));
        own.into_iter().chain(inherited).collect()
    }

    /// Kafka's number for the type of the value.
    fn type_code(&self) -> i8 {
        match self.kind {
            Kind::Boolean => 1,
            Kind::OneOf(_) => 2,
            Kind::Int(_) => 3,
            Kind::Long(_) => 5,
            Kind::Ratio => 6,
            Kind::ListOf(_) => 7,
        }
    }
}

pub(super) async fn describe_configs(call: &mut Call<'_, '_>) -> Outcome {
    let (resources, wants_synonyms): (Vec<Resource<'_>>, bool) = call.get()?;
    call.response.put((NOT_THROTTLED, Count(resources.len())));
    for (kind, name, keys) in resources {
        let described = describe(call.broker, kind, name).await;
        call.response.put((Rejection::parts(&described), kind, name));
        let mut entries = described.unwrap_or_default();
        if let Some(keys) = keys.filter(|keys| !keys.is_empty()) {
            entries.retain(|entry| keys.contains(&entry.name));
        }
        call.response.array(entries, |to, entry| {
            let (is_read_only, is_sensitive, documentation) = (kind != TOPIC, false, None::<&str>);
            to.put((entry.name, entry.value(), is_read_only, entry.source(), is_sensitive));
            to.put(if wants_synonyms { entry.synonyms() } else { Vec::new() });
            to.put(since::<3>((entry.type_code(), documentation)));
        });
        call.response.put(Tags);
        tokio::task::consume_budget().await;
    }
    Ok(())
}

async fn describe(broker: &Broker, kind: i8, name: &str) -> Result<Vec<Entry>, Rejection> {
    match kind {
        TOPIC => {
            check_name(name)?;
            let policy = broker.topics.policy(name).await?;
            Ok(policy.map_or(Vec::new(), |it| topic_entries(&broker.topics.server, &it.own)))
        }
        BROKER if name.parse() == Ok(NODE_ID) => Ok(server_entries(broker)),
        BROKER if !name.is_empty() => Err(Code::InvalidRequest.because("there is only node 1"))?,
        // The cluster as a whole, its loggers and its groups have no settings.
        _ => Ok(Vec::new()),
    }
}

pub(super) fn topic_entries(server: &ServerSettings, own: &Settings) -> Vec<Entry> {
    let entries = server.iter().map(|(definition, value)| {
        let server_name = definition.server_name.unwrap_or_default();
        Entry {
            name: definition.name,
            own: own.get(definition.name).map(str::to_owned),
            ..Entry::of_server(server_name, definition.kind, value, definition.default)
        }
    });
    entries.collect()
}

fn server_entries(broker: &Broker) -> Vec<Entry> {
    let (settings, any_text, number) = (&broker.settings, Kind::OneOf(&[]), Kind::Int(0));
    let others = [
        ("auto.create.topics.enable", Kind::Boolean, settings.auto_create.to_string(), "true"),
        ("broker.id", number, NODE_ID.to_string(), "-1"),
        ("default.replication.factor", number, 1.to_string(), "1"),
        ("delete.topic.enable", Kind::Boolean, true.to_string(), "true"),
        ("log.dirs", any_text, settings.root.display().to_string(), ""),
        ("node.id", number, NODE_ID.to_string(), ""),
        ("num.partitions", number, settings.partitions.to_string(), "1"),
    ];
    let mut entries: Vec<_> = others
        .iter()
        .map(|(name, kind, value, default)| Entry::of_server(name, *kind, value, default))
        .collect();
    for (definition, value) in broker.topics.server.iter() {
        if let Some(name) = definition.server_name {
            entries.push(Entry::of_server(name, definition.kind, value, definition.default));
        }
    }
    entries
}
