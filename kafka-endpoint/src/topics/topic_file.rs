//! The file in partition 0 that holds a topic's id and its own settings.
//!
//! It comes and goes with that directory, and so with the topic. Many topics have never had one, so
//! an empty file marks the partitions of those with settings, and shows when it has been lost.

use std::path::Path;
use std::{fs, io};

use super::checked_file;
use super::settings::Settings;
use crate::wire::{Decoder, Encoder};

pub(super) const NAME: &str = "penstock.topic";
const MARK: &str = "penstock.has-settings";
const VERSION: i16 = 0;

pub(super) struct TopicFile {
    /// The topic that the id belongs to. The directory may have been copied or renamed since.
    pub(super) name: String,
    pub(super) id: u128,
    pub(super) settings: Settings,
}

impl TopicFile {
    /// Returns `None` if the topic has never had settings, and has no file.
    pub(super) fn load(first: &Path) -> io::Result<Option<Self>> {
        let value = match checked_file::read(&first.join(NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !is_marked(first) => {
                return Ok(None);
            }
            value => value?,
        };
        let Ok((VERSION, name, id, pairs)) = Decoder::new(&value).get::<(_, &str, _, Vec<_>)>()
        else {
            return Err(io::Error::other("it is of a later version"));
        };
        let settings = Settings::parse(pairs).map_err(io::Error::other)?;
        Ok(Some(Self { name: name.to_owned(), id, settings }))
    }

    /// Returns once it is durable. A crash leaves the old file or the new one.
    pub(super) fn save(&self, first: &Path) -> io::Result<()> {
        let value = Encoder::bytes_of((VERSION, &*self.name, self.id, self.settings.pairs()));
        checked_file::replace(&first.join(NAME), &value)?;
        fs::File::open(first)?.sync_all()?;
        if !self.settings.is_empty() {
            mark(first);
        }
        Ok(())
    }
}

/// Notes that the partition's topic has settings. Its file must be durable already.
pub(super) fn mark(partition: &Path) {
    if !is_marked(partition) {
        // Only a later loss would need the mark, and the next opening tries again.
        let _ = fs::File::create(partition.join(MARK));
    }
}

pub(super) fn is_marked(partition: &Path) -> bool {
    partition.join(MARK).exists()
}
