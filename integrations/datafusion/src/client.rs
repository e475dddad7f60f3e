//! The consumer's side of the engine's seam.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    BytesMetricExt, ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest,
    GetWorkerInfoRequest, GetWorkerInfoResponse, SetPlanRequest, WorkerChannel,
    WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use http::HeaderMap;
use http::uri::PathAndQuery;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;
use url::Url;

use crate::Exchange;
use crate::demand::on_demand;
use crate::edge::Receiver;
use crate::query;
use crate::request::{PATH, Start, Started};

struct Client {
    exchange: Exchange,
    url: Url,
    channel: BoxCloneSyncChannel,
    control: Box<dyn WorkerChannel>,
}

#[async_trait]
impl ChannelResolver for Exchange {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let channel = self.control.get_channel(url).await?;
        let control = create_worker_client(channel.clone());
        Ok(Box::new(Client { exchange: self.clone(), url: url.clone(), channel, control }))
    }
}

#[async_trait]
impl WorkerChannel for Client {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let query = plan.task_key.query_id.to_string();
        headers.insert(query::HEADER, query.try_into().expect("a UUID is ASCII"));
        self.control.coordinator_channel(headers, plan, messages, metrics, context).await
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        // There is none on the coordinator, which drops its plan at once.
        let query = self.exchange.queries.get(&request.task_key.query_id);
        let start = Start::new(request, context)?;
        let transferred = MetricBuilder::new(&metrics).bytes_counter("bytes_transferred");
        let (streams, opener) = on_demand(start.partitions());
        let (exchange, url, channel) =
            (self.exchange.clone(), self.url.clone(), self.channel.clone());
        // As over Flight, partitions that nobody reads are started too, so that the worker drops them.
        tokio::spawn(opener.run(async move {
            let called = call(channel, headers, start).boxed().await;
            let called = called.map(|(started, call)| (started, Arc::new(Mutex::new(call))));
            move |index| {
                let (started, call) = called.as_ref().map_err(|status| {
                    let why = status.message();
                    exec_datafusion_err!("the worker at {url} did not start its task: {why}")
                })?;
                let receiver = Receiver::open(&exchange, &started.node, started.partition(index))?;
                let (call, transferred) = (call.clone(), transferred.clone());
                let count = move |bytes| {
                    // Each stream holds the call, so it hangs up when the last one is dropped.
                    let _call = &call;
                    transferred.add_bytes(bytes);
                };
                Ok(receiver.into_stream(count).boxed())
            }
        }));
        Ok(match query {
            Some(query) => streams.into_iter().map(|batches| query.bound(batches)).collect(),
            None => streams,
        })
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.control.get_worker_info(request).await
    }
}

async fn call(
    channel: BoxCloneSyncChannel,
    headers: HeaderMap,
    start: Start,
) -> Result<(Started, Streaming<Started>), Status> {
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().boxed().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let request =
        Request::from_parts(MetadataMap::from_headers(headers), Default::default(), start);
    let response =
        grpc.server_streaming(request, PathAndQuery::from_static(PATH), ProstCodec::default());
    let mut call: Streaming<Started> = response.boxed().await?.into_inner();
    Ok((call.message().await?.ok_or_else(|| Status::aborted("it hung up"))?, call))
}
