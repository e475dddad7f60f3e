//! Bringing the next part of an answer into memory.
//!
//! A large range is brought into the page cache, and leaves from there without a copy. Small ones
//! are copied together, which costs less than a frame and a system call for each.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, io, mem};

use crate::log::{File, FileRange, ReadAt, StorageError};

/// The most that one window has in the page cache, and on the heap.
const CACHED_MAX: usize = 2 << 20;
const COPIED_MAX: usize = 64 << 10;

/// A range that is smaller than this is copied.
const COPIED_BELOW: usize = 16 << 10;

/// A transport may map a range that is this large, from a multiple of the alignment on.
const MAPPED_FROM: usize = 256 << 10;
const MAPPING_ALIGNMENT: u64 = 64 << 10;

/// The kernel may take pages back, so after this long they are loaded again before they are sent.
const CACHED_FOR: Duration = Duration::from_secs(1);

/// `/dev/null`, to which only Linux can send a file. Where this is `None`, every range is copied.
static NULL: LazyLock<Option<fs::File>> = LazyLock::new(|| {
    fs::File::options().write(true).open("/dev/null").ok().filter(|_| cfg!(target_os = "linux"))
});

#[derive(Default)]
pub(super) struct Window {
    ranges: VecDeque<FileRange>,
    loaded_at: Option<Instant>,
}

impl Window {
    /// Takes the first bytes out of `rest`, without reading them.
    pub(super) fn cut_from(rest: &mut VecDeque<FileRange>) -> Self {
        let mut ranges = VecDeque::new();
        let mut cached_room = CACHED_MAX;
        let mut copied_room = COPIED_MAX;
        while let Some(range) = rest.front_mut() {
            let is_cached = is_sent_from_cache(range);
            let room = if is_cached { &mut cached_room } else { &mut copied_room };
            let len = range.size().min(*room);
            ranges.push_back(take_front(range, len));
            *room -= len;
            rest.pop_front_if(|range| range.size() == 0);
            if *room < COPIED_BELOW {
                break;
            }
        }
        Self { ranges, loaded_at: None }
    }

    /// Where in its file the window starts.
    pub(super) fn position(&self) -> u64 {
        self.ranges.front().map_or(0, FileRange::position)
    }

    /// Waits for the disk. What cannot be read becomes zeroes, which fail the consumer's checksums.
    pub(super) fn load(mut self) -> Self {
        let mut copied = Vec::new();
        for range in mem::take(&mut self.ranges) {
            if !is_sent_from_cache(&range) || bring_into_cache(&range).is_err() {
                copy(&range, &mut copied);
                continue;
            }
            self.push_copied(&mut copied);
            let is_wrapped = self.loaded_at.is_some();
            self.ranges.push_back(if is_wrapped { range } else { Cached::wrap(&range) });
        }
        self.push_copied(&mut copied);
        self.renew();
        self
    }

    /// Counts the window as loaded just now.
    pub(super) fn renew(&mut self) {
        self.loaded_at = Some(Instant::now());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Takes the first bytes, unless they must be [loaded](Self::load) first.
    pub(super) fn take(&mut self, len_max: usize) -> Option<FileRange> {
        let loaded_at = self.loaded_at?;
        let range = self.ranges.front_mut()?;
        if range.file().descriptor().is_some() && loaded_at.elapsed() > CACHED_FOR {
            return None;
        }
        let piece = take_front(range, len_max);
        self.ranges.pop_front_if(|range| range.size() == 0);
        Some(piece)
    }

    fn push_copied(&mut self, copied: &mut Vec<u8>) {
        if !copied.is_empty() {
            self.ranges.push_back(in_memory(mem::take(copied)));
        }
    }
}

fn is_sent_from_cache(range: &FileRange) -> bool {
    range.size() >= COPIED_BELOW && range.file().descriptor().is_some() && NULL.is_some()
}

fn take_front(range: &mut FileRange, len_max: usize) -> FileRange {
    let front = FileRange::new(range.file().clone(), range.position(), range.size().min(len_max));
    range.advance(len_max);
    front
}

/// Sending to `/dev/null` waits for each page, and copies none.
fn bring_into_cache(range: &FileRange) -> io::Result<()> {
    let null = NULL.as_ref().ok_or(io::ErrorKind::Unsupported)?;
    let before = range.position() % MAPPING_ALIGNMENT;
    let before = if range.size() >= MAPPED_FROM { before } else { 0 };
    let mut rest = FileRange::new(
        range.file().clone(),
        range.position() - before,
        before as usize + range.size(),
    );
    while rest.size() > 0 {
        match penstock_tcp::send_file(null, &rest)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            sent => rest.advance(sent),
        }
    }
    Ok(())
}

fn copy(range: &FileRange, into: &mut Vec<u8>) {
    let start = into.len();
    into.resize(start + range.size(), 0);
    if let Err(error) = range.read(&mut into[start..]) {
        tracing::warn!("cannot read the answer to a fetch: {error}");
    }
}

/// A range that keeps no file open.
pub(crate) fn in_memory(bytes: Vec<u8>) -> FileRange {
    let len = bytes.len();
    FileRange::new(File::from_arc(Arc::new(Copied(bytes))), 0, len)
}

struct Copied(Vec<u8>);

impl ReadAt for Copied {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let rest = self.0.get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(self.0.len() as u64)
    }
}

/// A file that seems to end where its loaded bytes do. A transport that maps a file ahead of what
/// it sends, as RDMA does, would otherwise wait for the disk.
struct Cached {
    file: File,
    end: u64,
}

impl Cached {
    fn wrap(range: &FileRange) -> FileRange {
        let file = Self { file: range.file().clone(), end: range.position() + range.size() as u64 };
        FileRange::new(File::from_arc(Arc::new(file)), range.position(), range.size())
    }
}

impl ReadAt for Cached {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        self.file.read_at(position, buffer)
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(self.file.size()?.min(self.end))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.descriptor()
    }
}
