//! Topic ids, by which clients tell a topic from an earlier one of the same name.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::tombstone::fnv1a;

pub(super) fn random() -> u128 {
    usable(u128::from(crate::random()) << 64 | u128::from(crate::random()))
}

/// The id of a topic that has none stored. It lasts as long as the directory of partition 0.
pub(super) fn derived(topic: &str, first: &Path) -> u128 {
    let metadata = fs::metadata(first).ok();
    let inode = metadata.as_ref().map_or(0, MetadataExt::ino);
    let created = metadata.and_then(|it| it.created().ok()?.duration_since(UNIX_EPOCH).ok());
    usable(fnv1a(&format!("{inode} {} {topic}", created.unwrap_or_default().as_nanos())))
}

/// The id that a broker has given the partition's topic.
pub(super) fn of_broker(partition: &Path) -> Option<u128> {
    let text = fs::read_to_string(partition.join("partition.metadata")).ok()?;
    let id = text.lines().find_map(|line| line.strip_prefix("topic_id:"))?;
    from_base64(id.trim()).filter(|&id| id != 0)
}

/// Kafka reserves the ids 0 and 1. Its tools would take an id for an option if its text began with
/// a dash, which needs the highest bit.
fn usable(bits: u128) -> u128 {
    (bits & u128::MAX >> 1).max(2)
}

/// An id is written as 22 digits of the URL-safe alphabet. The last has only two bits of it.
fn from_base64(text: &str) -> Option<u128> {
    const DIGITS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let digits: Vec<_> = text.chars().map(|it| DIGITS.find(it)).collect::<Option<_>>()?;
    let [whole @ .., last] = <[usize; 22]>::try_from(digits).ok()?;
    let high = whole.iter().fold(0, |bits, &digit| bits << 6 | digit as u128);
    Some(high << 2 | last as u128 >> 4)
}
