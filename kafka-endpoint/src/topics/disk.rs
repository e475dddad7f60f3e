//! Work that waits for the disk.
//!
//! Each piece takes a thread while it lasts, and the runtime has only so many to spare. Work beyond
//! the limit waits without a thread, so requests that need no disk are answered meanwhile.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::block_in_place;

#[derive(Clone)]
pub(crate) struct Disk(Arc<Semaphore>);

impl Disk {
    pub(crate) const THREADS: usize = 12;

    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(Self::THREADS)))
    }

    /// The work must not wait for any task of the runtime.
    pub(super) async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.0.acquire().await;
        block_in_place(work)
    }
}
