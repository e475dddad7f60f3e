//! The root's directories. A topic exists while its partition 0 does. That is made last and goes
//! first, so a crash leaves all of a topic or none.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock::log::FileKind;
use rustix::fs::{CWD, RenameFlags, renameat_with, statvfs};
use rustix::io::Errno;

use super::check_name;
use super::tombstone::Tombstone;
use super::topic_file::{self, TopicFile};

/// Where a partition is prepared. A broker clears away a directory that is named like this.
const DRAFT: &str = "created-0.0-delete";

pub(crate) struct Space {
    pub(crate) root: PathBuf,
    pub(crate) total_bytes: u64,
    pub(crate) usable_bytes: u64,
}

pub(super) struct Root(PathBuf);

impl Root {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let this = Self(path);
        // A process that was killed may have made a topic, and not yet synced its name.
        this.sync()?;
        // If the draft cannot be removed now, the next creation reports why.
        let _ = this.remove_draft();
        Ok(this)
    }

    pub(super) fn path(&self, topic: &str, index: usize) -> PathBuf {
        self.0.join(format!("{topic}-{index}"))
    }

    /// The topic and the index of everything that is named as a partition which may be served.
    pub(super) fn partitions(&self) -> io::Result<Vec<(String, usize)>> {
        let parse = |name: &String| {
            let (topic, index) = name.rsplit_once('-')?;
            check_name(topic).ok()?;
            Some((topic.to_owned(), index.parse().ok()?))
        };
        Ok(self.names()?.iter().filter_map(parse).collect())
    }

    pub(super) fn tombstones(&self) -> io::Result<Vec<Tombstone>> {
        Ok(self.names()?.iter().filter_map(|name| Tombstone::parse(name)).collect())
    }

    /// Each partition is one empty segment. The rest of a log is made when it is first used.
    pub(super) fn create(
        &self,
        topic: &str,
        count: usize,
        file: Option<&TopicFile>,
    ) -> io::Result<()> {
        self.prepare(topic, 1..count)?;
        self.publish(&self.path(topic, 0), file)
    }

    /// The first of the new partitions is made last, so a crash leaves all of them or none.
    pub(super) fn grow(&self, topic: &str, new: Range<usize>) -> io::Result<()> {
        self.prepare(topic, new.start + 1..new.end)?;
        self.publish(&self.path(topic, new.start), None)
    }

    /// The size of the file system, and how much of it is free to use.
    pub(super) fn space(&self) -> io::Result<Space> {
        let found = statvfs(&self.0)?;
        Ok(Space {
            root: self.0.canonicalize()?,
            total_bytes: found.f_blocks.saturating_mul(found.f_frsize),
            usable_bytes: found.f_bavail.saturating_mul(found.f_frsize),
        })
    }

    /// Makes one partition in one step, by renaming a draft of it.
    fn publish(&self, path: &Path, file: Option<&TopicFile>) -> io::Result<()> {
        let draft = self.0.join(DRAFT);
        self.remove_draft()?;
        let publish = || {
            create_partition(&draft)?;
            file.map_or(Ok(()), |file| file.save(&draft))?;
            rename_unless_taken(&draft, path)?;
            let synced = self.sync();
            if synced.is_err() && is_unused(path) {
                // Or records would be acknowledged in a directory that a power cut can take away.
                fs::rename(path, &draft)?;
            }
            synced
        };
        // The failure that matters is the first.
        publish().inspect_err(|_| _ = self.remove_draft())
    }

    /// Makes partitions that are not served yet, because the one before them is missing. Those that
    /// an earlier attempt left beyond them are removed.
    fn prepare(&self, topic: &str, indexes: Range<usize>) -> io::Result<()> {
        let leftovers = (indexes.end..).map(|index| self.path(topic, index));
        for path in leftovers.take_while(|path| is_unused(path)) {
            fs::remove_dir_all(path)?;
        }
        for index in indexes {
            create_partition(&self.path(topic, index))?;
        }
        self.sync()
    }

    fn remove_draft(&self) -> io::Result<()> {
        let draft = self.0.join(DRAFT);
        if draft.exists() { fs::remove_dir_all(draft) } else { Ok(()) }
    }

    /// Deletes the topic in one step, which removes no file yet.
    pub(super) fn set_tombstone(&self, topic: &str, count: usize) -> io::Result<Tombstone> {
        let tombstone = Tombstone::new(topic, count);
        fs::rename(self.path(topic, 0), self.0.join(tombstone.name()))?;
        Ok(tombstone)
    }

    /// The name of a deleted topic, if any of its partitions is left to tell it.
    pub(super) fn topic_of(&self, tombstone: &Tombstone) -> io::Result<Option<String>> {
        Ok(self.partitions()?.into_iter().map(|(topic, _)| topic).find(|it| tombstone.is_of(it)))
    }

    /// Removes all the files of a deleted topic, and leaves its tombstone empty.
    pub(super) fn remove_partitions(
        &self,
        tombstone: &Tombstone,
        topic: Option<&str>,
    ) -> io::Result<()> {
        // Without this, a power cut could bring partition 0 back and not the others.
        self.sync()?;
        // If another program has made the topic again, it may have written to any of them.
        if let Some(topic) = topic.filter(|topic| !self.path(topic, 0).is_dir()) {
            let partitions = (1..tombstone.partitions()).map(|index| self.path(topic, index));
            for partition in partitions.filter(|it| it.is_dir()) {
                fs::remove_dir_all(partition)?;
            }
        }
        remove_contents(&self.0.join(tombstone.name()))?;
        self.sync()
    }

    pub(super) fn remove_tombstone(&self, tombstone: &Tombstone) -> io::Result<()> {
        let path = self.0.join(tombstone.name());
        if path.exists() {
            fs::remove_dir_all(path)?;
        }
        self.sync()
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            names.extend(entry?.file_name().into_string());
        }
        Ok(names)
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }
}

fn create_partition(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir(path)?;
    // A collector may have taken the directory already, so an existing segment keeps its bytes.
    let segment = path.join(FileKind::Log.of(0).to_string());
    fs::File::options().append(true).create(true).open(segment).map(drop)
}

/// A plain rename would replace an empty directory, which another writer may just have locked.
fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Some file systems, such as NFS, do not know the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if !to.exists() => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// Like [`fs::remove_dir_all`], this does not follow a symbolic link.
fn remove_contents(directory: &Path) -> io::Result<()> {
    if directory.is_symlink() || !directory.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Whether this is a directory with nothing in it but empty files and its topic's file.
pub(super) fn is_unused(partition: &Path) -> bool {
    let is_blank = |entry: fs::DirEntry| {
        let is_empty = entry.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        is_empty || entry.file_name() == topic_file::NAME
    };
    fs::read_dir(partition).is_ok_and(|mut entries| entries.all(|it| it.is_ok_and(is_blank)))
}

/// The bytes in a partition's segments. Its log need not be open.
pub(super) fn size_of_segments(partition: &Path) -> u64 {
    // A file that cannot be looked at has just been deleted, or will be reported when it is read.
    let entries = fs::read_dir(partition).into_iter().flatten().flatten();
    let segments = entries.filter(|it| it.path().extension().is_some_and(|it| it == "log"));
    segments.filter_map(|it| it.metadata().ok()).map(|it| it.len()).sum()
}
