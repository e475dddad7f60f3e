//! Closing many logs. Each takes a few syncs, so several threads share the work.

use std::sync::Mutex;
use std::thread;

use penstock::log;

use super::{Disk, Topics};
use crate::lock;

/// Fewer partitions than this are not worth another thread.
const PARTITIONS_PER_THREAD: usize = 16;

impl Topics {
    /// No request may be running.
    pub(crate) fn close(&self) -> Result<(), log::Error> {
        let all = std::mem::take(&mut *lock(&self.all));
        let partitions = Vec::from_iter(all.iter().flat_map(|(_, topic)| &topic.partitions));
        close_all(&partitions, Disk::THREADS, |partition| partition.close())
    }
}

/// Closes each of `logs`, and returns the first failure.
pub(super) fn close_all<T: Sync>(
    logs: &[T],
    threads_max: usize,
    close: impl Fn(&T) -> Result<(), log::Error> + Sync,
) -> Result<(), log::Error> {
    let helpers = (logs.len() / PARTITIONS_PER_THREAD).min(threads_max - 1);
    let rest = Mutex::new(logs.iter());
    let first_error = Mutex::new(None);
    let close_the_rest = || {
        for log in std::iter::from_fn(|| lock(&rest).next()) {
            if let Err(error) = close(log) {
                lock(&first_error).get_or_insert(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // The process may be ending for want of threads. Then this one does all the work.
            let helper = thread::Builder::new().name("penstock-close".into());
            let _ = helper.spawn_scoped(scope, close_the_rest);
        }
        close_the_rest();
    });
    lock(&first_error).take().map_or(Ok(()), Err)
}
