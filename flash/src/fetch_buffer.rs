//! The RAM from which the answer to a fetch is sent.

use core::cell::Cell;
use core::fmt;
use core::ops::DerefMut;

use embassy_sync::blocking_mutex::CriticalSectionMutex;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::mutex::Mutex;
use embassy_sync::waitqueue::AtomicWaker;
use penstock_core::log::{File, FileRange, ReadAt, StorageError};

/// `N` bytes in which one [`Server`](crate::Server) turns records into a Kafka batch.
///
/// A fetch gets one batch, so a larger buffer empties a log in fewer round trips. A batch takes 61
/// bytes, and each record about 9 more than its value. It must be a `static`.
pub struct FetchBuffer<const N: usize> {
    bytes: Mutex<CriticalSectionRawMutex, [u8; N]>,
    /// How many handles to the bytes the driver and its transport hold.
    handles: CriticalSectionMutex<Cell<u32>>,
    server: AtomicWaker,
}

impl<const N: usize> FetchBuffer<N> {
    /// An empty buffer.
    pub const fn new() -> Self {
        Self {
            bytes: Mutex::new([0; N]),
            handles: CriticalSectionMutex::new(Cell::new(0)),
            server: AtomicWaker::new(),
        }
    }

    /// The server's waker, which is woken when the buffer may have become free.
    pub(crate) fn server(&self) -> &AtomicWaker {
        &self.server
    }

    /// The bytes, unless the last answer is still being sent from them.
    pub(crate) fn try_fill(&self) -> Option<impl DerefMut<Target = [u8; N]>> {
        self.bytes.try_lock().ok().filter(|_| self.handles.lock(Cell::get) == 0)
    }

    /// The first `len` bytes, which stay as they are until the range and its copies are dropped.
    pub(crate) fn lend(&'static self, len: usize) -> FileRange {
        self.retain();
        FileRange::new(File::from_static(self), 0, len)
    }
}

impl<const N: usize> ReadAt for FetchBuffer<N> {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let bytes =
            self.bytes.try_lock().map_err(|_| StorageError::new("two servers share a buffer"))?;
        let rest = bytes.get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(N as u64)
    }

    fn retain(&self) {
        self.handles.lock(|handles| handles.set(handles.get() + 1));
    }

    fn release(&self) {
        self.handles.lock(|handles| handles.set(handles.get().saturating_sub(1)));
        self.server.wake();
    }
}

impl<const N: usize> Default for FetchBuffer<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for FetchBuffer<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FetchBuffer").finish_non_exhaustive()
    }
}
