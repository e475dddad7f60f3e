//! Starting a task only when one of its partitions is read.
//!
//! A join asks for its probe side long before it reads it. Started then, that side would take
//! segments, and go to disk as if it were stuck.

use datafusion::common::{Result, exec_err};
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::{mpsc, oneshot};

use crate::query::Batches;

pub(crate) struct Opener {
    wanted: mpsc::UnboundedReceiver<()>,
    readers: Vec<oneshot::Sender<Result<Batches>>>,
}

pub(crate) fn on_demand(partitions: u32) -> (Vec<Batches>, Opener) {
    let (want, wanted) = mpsc::unbounded_channel();
    let partition = |_| {
        let ((reader, opened), want) = (oneshot::channel(), want.clone());
        let batches = async move {
            // This fails only if another partition has started the task already.
            let _ = want.send(());
            opened.map(|it| it.unwrap_or_else(|_| exec_err!("the task was not started"))).await
        };
        (batches.try_flatten_stream().boxed(), reader)
    };
    let (streams, readers) = (0..partitions).map(partition).unzip();
    (streams, Opener { wanted, readers })
}

impl Opener {
    /// Awaits `start` once a stream is polled or all are dropped, and opens each with its result.
    pub(crate) async fn run<F: Fn(u32) -> Result<Batches>>(
        mut self,
        start: impl Future<Output = F>,
    ) {
        self.wanted.recv().await;
        let open = start.await;
        for (index, reader) in (0..).zip(self.readers) {
            // If nobody reads the stream, it is dropped here, which cancels the partition.
            let _ = reader.send(open(index));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{TryStreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn nothing_starts_until_a_stream_is_polled_or_all_are_dropped() {
        for is_read in [true, false] {
            let (mut streams, opener) = on_demand(2);
            let mut run = pin!(opener.run(async { |_| Ok(stream::empty().boxed()) }));
            let mut last = streams.pop();
            drop(streams);
            assert!(run.as_mut().now_or_never().is_none());
            last.take_if(|_| !is_read);
            last.iter_mut().for_each(|it| assert!(it.try_next().now_or_never().is_none()));
            assert!(run.now_or_never().is_some());
            if let Some(mut batches) = last {
                assert_eq!(batches.try_next().await.unwrap(), None);
            }
        }
    }
}
