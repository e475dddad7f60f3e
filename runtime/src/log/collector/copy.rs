//! One device's copy while it is open: a log, and the sidecar that maps it to its sources.

use std::path::Path;
use std::sync::Arc;

use penstock_core::batch::{Batch, BatchHeader};
use penstock_core::log::Storage;

use super::failure::Failure;
use super::sidecar::{Sidecar, Stretch};
use crate::log::writer::CoreLog;
use crate::log::{
    Directory, Error, FetchRequest, File, FileKind, LogBuilder, LogError, Position, StandardCodecs,
    Start, WriterLock, now,
};

/// After any error it must be closed, because the sidecar in memory may be ahead of its file.
pub(super) struct LogCopy {
    log: CoreLog,
    directory: Arc<Directory>,
    sidecar: Sidecar,
    /// The segment that was appended to since the last sync. Linux may forget that a write has failed
    /// once its file is closed, and a gateway has more copies than the process keeps files open.
    unsynced: Option<File>,
    lock: WriterLock,
}

impl LogCopy {
    pub(super) fn open(
        path: &Path,
        settings: &LogBuilder,
        lock: WriterLock,
    ) -> Result<Self, Failure> {
        let mut sidecar = Sidecar::load(path)?;
        // Opening also makes durable whatever the directory holds, the sidecar's name included.
        let (directory, log) = settings.open_core(path)?;
        let end = log.extent().end_offset();
        if log.recovered().missing_bytes > 0 {
            tracing::warn!(
                "{path:?} has lost its records from offset {end} on; those that the device still \
                 has are collected again"
            );
        }
        sidecar.extend_to(end);
        Ok(Self { log, directory, sidecar, unsynced: None, lock })
    }

    /// Where to go on in the source whose end is at `source_end`.
    pub(super) fn position_in(&self, source_end: Position) -> Result<Position, Failure> {
        match self.sidecar.find(source_end.log) {
            _ if source_end.log == self.log.extent().end().log => Err(Failure::OwnCopy),
            Some(stretch) if stretch.is_refused => Err(Failure::WentBack),
            Some(stretch) => Ok(stretch.end()),
            None if self.sidecar.is_full() => Err(Failure::TooManySources),
            None => Ok(Position { offset: 0, ..source_end }),
        }
    }

    /// Appends a batch that starts at `position` in its source.
    pub(super) fn append(&mut self, position: Position, batch: &Batch<'_>) -> Result<(), Error> {
        self.move_to(position)?;
        let segment = self.log.extent().last_segment();
        let appended = self.log.append(batch, now(), &mut StandardCodecs::default());
        let offsets = appended.map_err(|error| self.explain(error))?;
        self.sidecar.extend_to(offsets.end);
        if self.log.extent().last_segment() != segment {
            self.sync()?;
            self.apply_retention()?;
        } else if self.unsynced.is_none() {
            let opened = self.directory.open(FileKind::Log.of(segment));
            self.unsynced = opened.map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    /// Notes durably that the copy's end stands for `position`, unless it does already.
    pub(super) fn move_to(&mut self, position: Position) -> Result<(), Error> {
        let copy_end = self.log.extent().end_offset();
        let current = self.sidecar.current();
        let unbroken = current.filter(|stretch| {
            let end = stretch.end();
            let ends_at_position = end.log == position.log && end.offset == position.offset;
            let begins_within_copy = stretch.copy_offset <= copy_end;
            ends_at_position && begins_within_copy
        });
        let stretch = match unbroken {
            Some(stretch) if stretch.source.epoch == position.epoch => return Ok(()),
            Some(stretch) => {
                Stretch { source: Position { epoch: position.epoch, ..stretch.source }, ..stretch }
            }
            None => Stretch { source: position, copy_offset: copy_end, len: 0, is_refused: false },
        };
        self.sidecar.set_current(stretch);
        self.save_sidecar()?;
        if current.is_some_and(|it| it.source.log != position.log) {
            tracing::warn!(
                "{:?} goes on at offset {copy_end} with another log, {:016x}: its device was wiped \
                 or replaced, or two devices have one name",
                self.directory.path(),
                position.log
            );
        }
        Ok(())
    }

    /// Notes durably that nothing more is taken from the source of that identity.
    pub(super) fn refuse(&mut self, identity: u64) -> Result<(), Error> {
        self.sidecar.refuse(identity);
        self.save_sidecar()
    }

    /// The first of that source's offsets that [`holds`](Self::holds) can look up.
    pub(super) fn first_comparable(&self, identity: u64) -> u64 {
        self.sidecar.find(identity).map_or(u64::MAX, |stretch| {
            let deleted = self.log.extent().start_offset().saturating_sub(stretch.copy_offset);
            stretch.source.offset.saturating_add(deleted)
        })
    }

    /// Whether the copy has this very batch for that position in its source.
    pub(super) fn holds(&self, position: Position, batch: &Batch<'_>) -> Result<bool, Error> {
        let Some(stretch) = self.sidecar.find(position.log) else { return Ok(false) };
        if !(self.first_comparable(position.log)..stretch.end().offset).contains(&position.offset) {
            return Ok(false);
        }
        let offset = stretch.copy_offset + (position.offset - stretch.source.offset);
        let stored = self.header_at(offset).map_err(|error| self.explain(error))?;
        Ok(stored.is_some_and(|it| it.base_offset() == offset && it.crc() == batch.header().crc()))
    }

    /// A failure stops the log, and opening it again checks what the disk really has.
    pub(super) fn sync(&mut self) -> Result<(), Error> {
        self.log.sync().map_err(|error| self.explain(error))?;
        self.unsynced = None;
        Ok(())
    }

    /// Open files can still be written and synced once their directory has been removed.
    pub(super) fn check_is_in_place(&self) -> Result<(), Failure> {
        let path = self.directory.path();
        if self.lock.is_at(path) { Ok(()) } else { Err(Failure::CopyGone(path.into())) }
    }

    pub(super) fn apply_retention(&mut self) -> Result<(), Error> {
        self.log.apply_retention(now()).map_err(|error| self.explain(error))
    }

    pub(super) fn close(mut self) -> Result<(), Error> {
        let retained = self.apply_retention();
        self.log.close().map_err(|error| self.explain(error)).and(retained)
    }

    /// The sidecar counts the copy's records, so those must be durable before it is.
    fn save_sidecar(&mut self) -> Result<(), Error> {
        self.sync()?;
        self.sidecar.save(self.directory.path())
    }

    fn header_at(&self, offset: u64) -> Result<Option<BatchHeader>, LogError> {
        let plan = self.log.view().plan(&FetchRequest::new(Start::Offset(offset)))?;
        let Some(range) = plan.range else { return Ok(None) };
        let mut header = [0; BatchHeader::SIZE];
        range.read(&mut header)?;
        Ok(BatchHeader::parse(&header)?)
    }

    fn explain(&self, error: impl Into<LogError>) -> Error {
        Error::of(self.directory.path().display(), error)
    }
}
