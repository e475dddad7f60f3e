//! Which segments a directory has, even while another process renames them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use super::broker;

/// The times of the directory, and of the file beside it in which a broker notes its first offset.
fn last_changes(directory: &Path) -> io::Result<[SystemTime; 2]> {
    let modified = |path: &Path| fs::metadata(path)?.modified();
    let noted = modified(&broker::start_offsets_path(directory)).unwrap_or(UNIX_EPOCH);
    Ok([modified(directory)?, noted])
}

/// Whether any change from now on is sure to get a later time than `modified`.
fn is_past_clock_grain(modified: SystemTime) -> bool {
    let in_whole_seconds =
        modified.duration_since(UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() == 0);
    let grain = Duration::from_millis(if in_whole_seconds { 2000 } else { 20 });
    modified.elapsed().is_ok_and(|age| age > grain)
}

pub(super) struct Listing {
    pub(super) segments: BTreeSet<u64>,
    /// The offsets of a broker's producer snapshots.
    pub(super) snapshots: BTreeSet<u64>,
    pub(super) start_offset: u64,
    /// The times of the last changes, if any later change is sure to alter them.
    modified: Option<[SystemTime; 2]>,
}

impl Listing {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let modified = last_changes(path)?;
        let mut listing = Self {
            segments: BTreeSet::new(),
            snapshots: BTreeSet::new(),
            start_offset: broker::start_offset(path),
            modified: Some(modified).filter(|times| times.iter().copied().all(is_past_clock_grain)),
        };
        listing.add(path)?;
        // One pass can miss a file that is being renamed, which would look like a gap in the
        // offsets. A name that has gone does no such harm: opening it fails.
        if !listing.is_current(path)? {
            listing.add(path)?;
        }
        Ok(listing)
    }

    pub(super) fn is_current(&self, path: &Path) -> io::Result<bool> {
        Ok(self.modified == Some(last_changes(path)?))
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            let Some((digits, suffix)) = name.to_str().and_then(|name| name.split_at_checked(20))
            else {
                continue;
            };
            let Some(offset) = digits.parse().ok().filter(|&offset| offset <= i64::MAX as u64)
            else {
                continue;
            };
            match suffix {
                ".log" | ".log.swap" => self.segments.insert(offset),
                ".snapshot" => self.snapshots.insert(offset),
                _ => false,
            };
        }
        Ok(())
    }
}
