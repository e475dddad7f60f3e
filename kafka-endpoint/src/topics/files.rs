//! The root's directories. A topic exists once its partition 0 does, so a crash leaves all of it or none.

use std::path::{Path, PathBuf};
use std::{fs, io};

use penstock::log::FileKind;

use super::check_name;

/// Around a random number, this names what is being deleted. A broker clears such a name away too.
const TRASH: [&str; 2] = ["deleted-0.", "-delete"];

pub(super) struct Root(PathBuf);

impl Root {
    pub(super) fn open(path: PathBuf) -> Self {
        let this = Self(path);
        for name in this.names().filter(|it| it.starts_with(TRASH[0]) && it.ends_with(TRASH[1])) {
            let _the_next_start_tries_again = fs::remove_dir_all(this.0.join(name));
        }
        this
    }

    pub(super) fn path(&self, topic: &str, index: usize) -> PathBuf {
        self.0.join(format!("{topic}-{index}"))
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = String> {
        let topics = self.names().filter_map(|name| Some(name.strip_suffix("-0")?.to_owned()));
        topics.filter(|topic| check_name(topic).is_ok())
    }

    /// Each partition is one empty segment. The rest of a log is made when it is first used.
    pub(super) fn create(&self, topic: &str, count: usize) -> io::Result<()> {
        let leftovers = (count..).map(|index| self.path(topic, index));
        for path in leftovers.take_while(|path| is_unused(path)) {
            fs::remove_dir_all(path)?;
        }
        let make = |index| match self.path(topic, index) {
            path if path.is_dir() => Ok(()),
            path => fs::create_dir(&path)
                .and_then(|()| fs::write(path.join(FileKind::Log.of(0).to_string()), [])),
        };
        (1..count).try_for_each(make)?;
        self.sync()?;
        make(0)?;
        self.sync()
    }

    /// Moves the partitions into the directory that it returns. Partition 0 goes last, so that a
    /// crash leaves no records for a new topic to adopt.
    pub(super) fn discard(&self, topic: &str, count: usize) -> io::Result<PathBuf> {
        let trash = self.0.join(TRASH.join(&format!("{:032x}", crate::random())));
        fs::create_dir(&trash)?;
        for index in (0..count).rev() {
            fs::rename(self.path(topic, index), trash.join(index.to_string()))?;
        }
        self.sync().map(|()| trash)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }
}

fn is_unused(partition: &Path) -> bool {
    let is_empty = |entry: io::Result<fs::DirEntry>| {
        entry.and_then(|it| it.metadata()).is_ok_and(|it| it.is_file() && it.len() == 0)
    };
    fs::read_dir(partition).is_ok_and(|mut entries| entries.all(is_empty))
}
