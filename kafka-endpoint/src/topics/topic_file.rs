//! The file in partition 0 that holds a topic's id and its own settings.
//!
//! It comes and goes with that directory, and so with the topic.

use std::path::Path;
use std::{fs, io};

use super::checked_file;
use crate::wire::{Decoder, Encoder};

pub(super) const NAME: &str = "penstock.topic";
const VERSION: i16 = 0;

pub(super) struct TopicFile {
    pub(super) id: u128,
}

impl TopicFile {
    /// Returns `None` if the topic has never had one.
    pub(super) fn load(first: &Path) -> io::Result<Option<Self>> {
        let value = match checked_file::read(&first.join(NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            value => value?,
        };
        let Ok((VERSION, id)) = Decoder::new(&value).get() else {
            return Err(io::Error::other("it is of a later version"));
        };
        Ok(Some(Self { id }))
    }

    pub(super) fn save(&self, first: &Path) -> io::Result<()> {
        let settings = Vec::<(&str, &str)>::new();
        checked_file::replace(&first.join(NAME), &Encoder::bytes_of((VERSION, self.id, settings)))?;
        fs::File::open(first)?.sync_all()
    }
}
