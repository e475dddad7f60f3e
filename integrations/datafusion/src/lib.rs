//! Carries the record batches of `datafusion-distributed` over Penstock. The engine keeps its
//! planning, its scheduling and its control traffic.
//!
//! Every process has an [`Exchange`], and makes it the channel resolver of its sessions. A worker
//! serves [`Exchange::service`] in place of its own gRPC service.
//!
//! ```no_run
//! use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
//! use penstock::Node;
//! use penstock_datafusion::Exchange;
//!
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let node = Node::builder().memory(512 << 20).segment_size(1152 << 10);
//! let exchange = Exchange::new(node.listen("tcp://127.0.0.1:7000").start()?);
//! let resolver = exchange.clone();
//! let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
//!     let state = query.builder.with_distributed_channel_resolver(resolver.clone()).build();
//!     async { Ok(state) }
//! });
//! tonic::transport::Server::builder()
//!     .add_service(exchange.service(worker))
//!     .serve("127.0.0.1:8000".parse()?)
//!     .await?;
//! # Ok(())
//! # }
//! ```

mod client;
mod demand;
mod edge;
mod exchange;
mod query;
mod request;
mod service;
mod shared;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use exchange::{Counters, Exchange};
pub use service::ExchangeService;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
