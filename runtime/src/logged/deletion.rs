//! Deleting the logs of a partition.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::file_stem;
use crate::PartitionId;
use crate::log::{Error, WriterLock};

/// Deletes whatever logs `partition` has left in `directory`, also after a deletion that was cut
/// short. It is no error if there are none, but it is if they are open.
///
/// [`LoggedPartition::delete`](super::LoggedPartition::delete) is for a partition that is open.
pub fn delete(directory: impl AsRef<Path>, partition: PartitionId) -> Result<(), Error> {
    let directory = directory.as_ref();
    let prefix = format!("{}-", file_stem(partition)?);
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(Error::io(directory))?,
    };
    let mut logs: Vec<(usize, PathBuf)> = Vec::new();
    for entry in entries {
        let path = entry.map_err(Error::io(directory))?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&prefix));
        if let Some(index) = name.and_then(|index| index.parse().ok()) {
            logs.push((index, path));
        }
    }
    logs.sort();
    let _lock = logs.first().map(|(_, first)| WriterLock::create(first)).transpose()?;
    remove(logs.iter().map(|(_, path)| path.as_path()))
}

/// The first log has the lock, so it goes last.
pub(super) fn remove<'a>(logs: impl DoubleEndedIterator<Item = &'a Path>) -> Result<(), Error> {
    logs.rev().try_for_each(|path| match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::io(path)),
    })
}
