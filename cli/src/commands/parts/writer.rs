//! Writing lines to many parts, with a bounded number of open files.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};

use super::layout::name;
use crate::durable;

const WRITE_SIZE: usize = 64 << 10;

/// Writes to several parts through one buffer. That is enough, because a gate yields a whole
/// segment's lines from one channel before it turns to the next.
pub(crate) struct PartWriter {
    parts: Vec<Part>,
    current: usize,
    buffer: Vec<u8>,
}

struct Part {
    path: PathBuf,
    /// `None` if descriptors are too few, so that the file is opened for each use.
    file: Option<File>,
}

/// About as many as two nodes hold for their transports and pollers.
const DESCRIPTORS_OF_NODES: u64 = 32;

impl PartWriter {
    pub(super) fn create(directory: &Path, indices: &[usize]) -> Result<Self> {
        // The parts of all writers together keep half of the descriptors that the nodes leave.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let kept_open = limit.saturating_sub(DESCRIPTORS_OF_NODES) / 2;
        let create = |&index: &usize| {
            let path = directory.join(name(index));
            let file =
                File::create_new(&path).with_context(|| format!("cannot create {path:?}"))?;
            Ok(Part { path, file: ((index as u64) < kept_open).then_some(file) })
        };
        let parts = indices.iter().map(create).collect::<Result<_>>()?;
        Ok(Self { parts, current: 0, buffer: Vec::with_capacity(WRITE_SIZE) })
    }

    pub(crate) fn count(&self) -> usize {
        self.parts.len()
    }

    pub(crate) fn write(&mut self, part: usize, line: &[u8]) -> Result<()> {
        if part != self.current || self.buffer.len() + line.len() > WRITE_SIZE {
            self.flush()?;
            self.current = part;
        }
        if line.len() > WRITE_SIZE {
            return self.parts[part].append(line);
        }
        self.buffer.extend_from_slice(line);
        Ok(())
    }

    /// Makes the contents of every part durable.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.parts.iter().try_for_each(Part::sync)
    }

    fn flush(&mut self) -> Result<()> {
        self.parts[self.current].append(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Part {
    fn append(&self, bytes: &[u8]) -> Result<()> {
        self.with_file(|mut file| file.write_all(bytes))
            .with_context(|| format!("cannot write to {:?}", self.path))
    }

    fn sync(&self) -> Result<()> {
        self.with_file(durable::sync).with_context(|| format!("cannot sync {:?}", self.path))
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        match &self.file {
            Some(file) => work(file),
            None => work(&File::options().append(true).open(&self.path)?),
        }
    }
}
