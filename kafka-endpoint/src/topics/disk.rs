//! Work that waits for the disk.
//!
//! Each piece takes a thread while it lasts, and the runtime has only so many to spare. Work beyond
//! the limit waits without a thread, so requests that need no disk are answered meanwhile.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::block_in_place;

#[derive(Clone)]
pub(crate) struct Disk {
    threads: Arc<Semaphore>,
    scans: Arc<Semaphore>,
}

impl Disk {
    pub(crate) const THREADS: usize = 12;
    const SCANS: usize = 4;

    pub(super) fn new() -> Self {
        let [threads, scans] = [Self::THREADS, Self::SCANS].map(Semaphore::new).map(Arc::new);
        Self { threads, scans }
    }

    /// The work must not wait for any task of the runtime.
    pub(super) async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.threads.acquire().await;
        block_in_place(work)
    }

    /// As [`run`](Self::run), for work that may take long. It leaves most threads to other work.
    pub(super) async fn scan<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.scans.acquire().await;
        self.run(work).await
    }
}
