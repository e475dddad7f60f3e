//! The parts of log files that are mapped and pinned, so that fetches leave without a copy.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::Instant;
use penstock_core::log::{File, FileRange};

use crate::verbs::{Body, Device, Mapping};

const CHUNK: u64 = 4 << 20;
/// A mapping starts at a multiple of the largest size that pages have.
const PAGE: u64 = 64 << 10;
/// Registering costs more than copying this much.
const WORTH_MAPPING: u64 = 256 << 10;
/// A mapping keeps a deleted file on the disk, so an unused one does not stay.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// Linux 6.1 refuses every read-only mapping, so a refusal is not tried again at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub(crate) struct Files {
    pinned_max: usize,
    /// Least recently used first.
    mapped: Vec<Mapped>,
    paused_until: Instant,
    now: Instant,
}

struct Mapped {
    file: File,
    mapping: Arc<Mapping>,
    used: Instant,
}

impl Mapped {
    /// Whether no send is using the mapping.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.mapping) == 1
    }
}

impl Files {
    pub(crate) fn new(pinned_max: usize) -> Self {
        Self { pinned_max, mapped: Vec::new(), paused_until: Instant::ORIGIN, now: Instant::ORIGIN }
    }

    /// `None` means that the range must be copied.
    pub(crate) fn body(&mut self, device: &Device, range: &FileRange) -> Option<Body> {
        let file = range.file();
        let positions = range.position()..range.position() + range.size() as u64;
        let has_it = |it: &Mapped| {
            std::ptr::addr_eq(&*it.file, &**file) && it.mapping.covers(device, &positions)
        };
        let mapping = match self.mapped.iter().rposition(has_it) {
            Some(at) => self.mapped.remove(at).mapping,
            None => Arc::new(self.map(device, range)?),
        };
        self.mapped.push(Mapped { file: file.clone(), mapping: mapping.clone(), used: self.now });
        Some(Body::File(mapping, positions))
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.now = now;
        while let Some(oldest) = self.mapped.first_mut().filter(|it| it.used + KEPT_FOR <= now) {
            oldest.used = now;
            self.mapped.rotate_left(1);
            self.mapped.pop_if(|it| it.is_idle());
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.mapped.first().map(|oldest| oldest.used + KEPT_FOR)
    }

    fn pinned(&self) -> usize {
        self.mapped.iter().map(|it| it.mapping.size()).sum()
    }

    fn map(&mut self, device: &Device, range: &FileRange) -> Option<Mapping> {
        let file = range.file();
        if file.descriptor().is_none() || self.now < self.paused_until {
            return None;
        }
        let start = range.position() / PAGE * PAGE;
        let needed = range.position() + range.size() as u64;
        let chunk_end = start + CHUNK.min(self.pinned_max as u64 / 2);
        let end = file.size().ok()?.min(needed.max(chunk_end));
        if end < needed.max(range.position() + WORTH_MAPPING) {
            return None;
        }
        while self.pinned() + (end - start) as usize > self.pinned_max {
            let idle = self.mapped.iter().position(Mapped::is_idle)?;
            self.mapped.remove(idle);
        }
        Mapping::new(device, file, start..end)
            .inspect_err(|_| self.paused_until = self.now + PAUSE_AFTER_REFUSAL)
            .ok()
    }
}
