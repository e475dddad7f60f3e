//! Closing a query's channels when it ends.
//!
//! A worker keeps a finished plan until its cache is next tidied, and with it every stream that the
//! plan did not read to the end.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::lock;

/// The header by which the coordinator names the query of a task.
pub(crate) const HEADER: &str = "penstock-query";

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The batches, and whoever waits for them.
type Slot = Mutex<Option<(Batches, Waker)>>;

/// It lives while the coordinator has a channel open for any of its tasks on this worker.
#[derive(Default)]
pub(crate) struct Query(Mutex<Vec<Weak<Slot>>>);

impl Query {
    /// The same batches, for as long as the query lives.
    pub(crate) fn bound(&self, batches: Batches) -> Batches {
        let slot = Arc::new(Mutex::new(Some((batches, Waker::noop().clone()))));
        lock(&self.0).push(Arc::downgrade(&slot));
        let poll = stream::poll_fn(move |cx| match &mut *lock(&slot) {
            Some((batches, waker)) => {
                waker.clone_from(cx.waker());
                batches.poll_next_unpin(cx)
            }
            None => Poll::Ready(Some(exec_err!("the query has ended"))),
        });
        poll.boxed()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        for slot in lock(&self.0).iter().filter_map(Weak::upgrade) {
            let closed = lock(&slot).take();
            closed.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }
}
