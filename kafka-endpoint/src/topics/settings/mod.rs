//! A topic's own settings, and what they come to together with the server's.

mod definitions;
mod policy;
mod server;

use std::collections::BTreeMap;
use std::str::FromStr;

use definitions::{CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS, items};
pub(crate) use definitions::{Definition, Kind};
pub(crate) use policy::Policy;
pub(crate) use server::ServerSettings;

/// The settings that a topic has been given. Each is valid, and in its plain spelling.
///
/// An error is a message for the client, which names the setting.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Settings(BTreeMap<&'static str, String>);

/// What IncrementalAlterConfigs can do to one setting.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Set(&'a str),
    Delete,
    /// Adds items to a list.
    Append(&'a str),
    /// Takes items from a list.
    Subtract(&'a str),
}

impl Settings {
    /// Of two values for one name, the later holds.
    pub(crate) fn parse<'a>(
        pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, String> {
        let mut this = Self::default();
        for (name, value) in pairs {
            let definition = Definition::named(name)?;
            let value = value.ok_or_else(|| format!("{name} needs a value"))?;
            this.0.insert(definition.name, definition.parse(value)?);
        }
        Ok(this)
    }

    /// What stands in for settings that are lost. No record is deleted or compacted away.
    pub(super) fn keeping_everything() -> Self {
        let pairs = [(CLEANUP_POLICY, "delete"), (RETENTION_BYTES, "-1"), (RETENTION_MS, "-1")];
        Self(pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn pairs(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, value)| (*name, &**value)).collect()
    }

    pub(crate) fn change(
        &mut self,
        name: &str,
        change: Change<'_>,
        server: &ServerSettings,
    ) -> Result<(), String> {
        let text = match change {
            Change::Delete => {
                self.0.remove(name);
                return Ok(());
            }
            Change::Set(text) => text.to_owned(),
            Change::Append(more) => {
                let mut list = self.list(name, server)?;
                list.extend(items(more));
                list.join(",")
            }
            Change::Subtract(fewer) => {
                let mut list = self.list(name, server)?;
                list.retain(|item| !items(fewer).any(|it| it == *item));
                list.join(",")
            }
        };
        let definition = Definition::named(name)?;
        self.0.insert(definition.name, definition.parse(&text)?);
        Ok(())
    }

    /// The items that a list has now, whether they are the topic's or the server's.
    fn list<'a>(&'a self, name: &str, server: &'a ServerSettings) -> Result<Vec<&'a str>, String> {
        let definition = Definition::named(name)?;
        if !matches!(definition.kind, Kind::ListOf(_)) {
            return Err(format!("{name} is not a list, so it can only be set or deleted"));
        }
        Ok(items(self.get(name).or(server.get(name)).unwrap_or_default()).collect())
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }
}
