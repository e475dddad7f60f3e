//! The producer's side of the engine's seam.

use std::convert::Infallible;
use std::task::{Context, Poll};

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion_distributed::{DistributedConfig, Worker};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use http_body_util::BodyExt;
use penstock::{Attempt, Node};
use tonic::body::Body;
use tonic::server::{Grpc, NamedService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::util::BoxCloneSyncService;
use uuid::Uuid;

use crate::Exchange;
use crate::edge::{Sender, encode};
use crate::query;
use crate::request::{PATH, SERVICE, Start, Started};

/// A worker's gRPC service, with one more call by which consumers start its tasks.
#[derive(Clone)]
pub struct ExchangeService {
    exchange: Exchange,
    worker: Worker,
    control: BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>,
}

/// The partitions of one call. Dropping it ends them.
struct Running {
    senders: JoinSet<()>,
    node: Node,
    attempt: Attempt,
}

impl Drop for Running {
    fn drop(&mut self) {
        // A finished partition would otherwise wait for ever for a consumer that never came.
        self.node.cancel(self.attempt);
    }
}

impl Exchange {
    /// Takes the place of `worker.into_worker_server()`.
    pub fn service(&self, worker: Worker) -> ExchangeService {
        ExchangeService {
            exchange: self.clone(),
            control: BoxCloneSyncService::new(worker.clone().into_worker_server()),
            worker,
        }
    }
}

impl ExchangeService {
    async fn start(self, start: Start) -> Result<impl Stream<Item = Result<Started, Status>>> {
        let (exchange, request) = (self.exchange, start.into_request()?);
        let siblings = exchange.tasks.get_or_make(request.task_key);
        let (streams, context) = self.worker.execute_task(request).await?;
        let compression = &DistributedConfig::from_task_context(&context)?.compression;

        let node = exchange.node.clone();
        let started = Started { node: node.url().into(), job: Uuid::new_v4().as_u64_pair().1 };
        let mut running = Running { senders: JoinSet::new(), node, attempt: started.attempt() };
        for (index, batches) in (0..).zip(streams) {
            let sender = Sender::open(&exchange, started.partition(index), siblings.clone())?;
            running.senders.spawn(sender.send(encode(batches, compression)?));
        }
        Ok(stream::iter([Ok(started)]).chain(stream::poll_fn(move |_| {
            // The response holds the task, so it runs until the consumer hangs up.
            let _running = &running;
            Poll::Pending
        })))
    }
}

impl NamedService for ExchangeService {
    const NAME: &str = SERVICE;
}

impl tower::Service<http::Request<Body>> for ExchangeService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.control.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        if request.uri().path() != PATH {
            let id =
                request.headers().get(query::HEADER).map(|it| Uuid::try_parse_ascii(it.as_bytes()));
            let query = id.and_then(Result::ok).map(|id| self.exchange.queries.get_or_make(id));
            let hold_query = move |frame| {
                // The request's body holds the query, so it lives until the coordinator hangs up.
                let _query = &query;
                frame
            };
            return self.control.call(request.map(|body| Body::new(body.map_frame(hold_query))));
        }
        let this = self.clone();
        let start = tower::service_fn(move |request: Request<Start>| {
            let answer = |started: Result<_>| match started {
                Ok(stream) => Ok(Response::new(StreamExt::boxed(stream))),
                Err(error) => Err(Status::internal(error.strip_backtrace())),
            };
            this.clone().start(request.into_inner()).map(answer).boxed()
        });
        async { Ok(Grpc::new(ProstCodec::default()).server_streaming(start, request).await) }
            .boxed()
    }
}
