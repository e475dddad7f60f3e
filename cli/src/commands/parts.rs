//! The output directory of a shuffle. Parts appear in it only when all of them are complete.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const STAGING: &str = "_unfinished";
const WRITE_SIZE: usize = 64 << 10;

/// Removes the unfinished parts when dropped.
pub(super) struct Parts {
    directory: PathBuf,
    staging: PathBuf,
    count: usize,
    overwrite: bool,
    _lock: File,
}

fn name(index: usize) -> String {
    format!("part-{index:05}")
}

/// Parts of an earlier run, whatever their number: left there, they would pass for ours.
fn existing(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.with_context(|| format!("cannot list {directory:?}"))?;
    let is_part = |file: &str| {
        file.strip_prefix("part-")
            .and_then(|number| number.parse().ok())
            .is_some_and(|index| name(index) == file)
    };
    let parts = entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(is_part));
    Ok(parts.map(fs::DirEntry::path).collect())
}

fn refuse_existing(directory: &Path) -> Result<()> {
    match existing(directory)?.iter().min() {
        Some(part) => {
            bail!("{part:?} exists; choose another --out, or give --overwrite to replace the parts")
        }
        None => Ok(()),
    }
}

impl Parts {
    pub(super) fn prepare(directory: PathBuf, count: usize, overwrite: bool) -> Result<Self> {
        fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create the directory {directory:?}"))?;
        let lock = File::open(&directory).with_context(|| format!("cannot open {directory:?}"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another shuffle is writing to {directory:?}; wait for it, or choose another --out"
            );
        }
        if !overwrite {
            refuse_existing(&directory)?;
        }
        // With the lock held, anything here was left by a run that was interrupted.
        let staging = directory.join(STAGING);
        if staging.exists() {
            remove_staging(&staging)?;
        }
        fs::create_dir(&staging).with_context(|| format!("cannot create {staging:?}"))?;
        Ok(Self { directory, staging, count, overwrite, _lock: lock })
    }

    pub(super) fn writer(&self, indices: &[usize]) -> Result<PartWriter> {
        let create = |&index: &usize| {
            let path = self.staging.join(name(index));
            let file =
                File::create_new(&path).with_context(|| format!("cannot create {path:?}"))?;
            Ok((file, path))
        };
        let files = indices.iter().map(create).collect::<Result<_>>()?;
        Ok(PartWriter { files, current: 0, buffer: Vec::with_capacity(WRITE_SIZE) })
    }

    pub(super) fn publish(self) -> Result<()> {
        if !self.overwrite {
            refuse_existing(&self.directory)?;
        }
        remove_parts(&self.directory)?;
        for name in (0..self.count).map(name) {
            let part = self.directory.join(&name);
            fs::rename(self.staging.join(name), &part)
                .with_context(|| format!("cannot create {part:?}"))?;
        }
        Ok(())
    }
}

fn remove_parts(directory: &Path) -> Result<()> {
    let remove =
        |part: &PathBuf| fs::remove_file(part).with_context(|| format!("cannot remove {part:?}"));
    existing(directory)?.iter().try_for_each(remove)
}

/// Removes only what a shuffle would have put there.
fn remove_staging(staging: &Path) -> Result<()> {
    remove_parts(staging)?;
    fs::remove_dir(staging).with_context(|| format!("cannot remove {staging:?}"))
}

impl Drop for Parts {
    fn drop(&mut self) {
        let _the_next_run_reports_it = remove_staging(&self.staging);
    }
}

/// Writes to several parts through one buffer. That is enough, because a gate yields a whole
/// segment's lines from one channel before it turns to the next.
pub(super) struct PartWriter {
    files: Vec<(File, PathBuf)>,
    current: usize,
    buffer: Vec<u8>,
}

impl PartWriter {
    pub(super) fn count(&self) -> usize {
        self.files.len()
    }

    pub(super) fn write(&mut self, file: usize, line: &[u8]) -> Result<()> {
        if file != self.current || self.buffer.len() + line.len() > WRITE_SIZE {
            self.flush()?;
            self.current = file;
        }
        if line.len() > WRITE_SIZE {
            return self.write_through(line);
        }
        self.buffer.extend_from_slice(line);
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.write_through(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn write_through(&self, bytes: &[u8]) -> Result<()> {
        let (file, path) = &self.files[self.current];
        (&*file).write_all(bytes).with_context(|| format!("cannot write to {path:?}"))
    }
}
