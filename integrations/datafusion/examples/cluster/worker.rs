//! A worker process. It prints its address, answers each line of input with its counters, and ends
//! with its input.

use std::io;

use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use penstock::Node;
use penstock_datafusion::Exchange;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::Result;
use crate::status::Status;

/// Without a node, it uses Arrow Flight.
pub(crate) async fn run(node: Option<Node>) -> Result {
    let exchange = node.clone().map(Exchange::new);
    let resolver = exchange.clone();
    let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
        let state = match resolver.clone() {
            Some(exchange) => query.builder.with_distributed_channel_resolver(exchange).build(),
            None => query.builder.build(),
        };
        async { Ok(state) }
    });
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    println!("http://{}", incoming.local_addr()?);
    let server = match &exchange {
        Some(exchange) => Server::builder().add_service(exchange.service(worker)),
        None => Server::builder().add_service(worker.into_worker_server()),
    };
    tokio::spawn(server.serve_with_incoming(incoming));

    for _ in io::stdin().lines() {
        let (node, exchange) = node.as_ref().zip(exchange.as_ref()).ok_or("no counters")?;
        println!("{}", Status::of(node, exchange));
    }
    Ok(())
}
