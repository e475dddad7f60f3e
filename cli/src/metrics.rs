//! `--metrics`: Prometheus text over HTTP.

use std::thread;

use anyhow::{Result, anyhow};
use metrics_exporter_prometheus::PrometheusBuilder;
use penstock::Node;
use tiny_http::{Header, Response, Server};

use crate::options::Network;
use crate::report;

#[derive(clap::Args)]
pub(crate) struct Metrics {
    /// Serve Prometheus text there, for `penstock top` too
    #[arg(long = "metrics", value_name = "HOST:PORT")]
    address: Option<String>,
}

impl Metrics {
    /// Serves until the process ends.
    pub(crate) fn serve(&self, network: &Network, nodes: &[&Node]) -> Result<()> {
        let Some(address) = &self.address else { return Ok(()) };
        network.access()?.check_open(address, "--trusted-network, since metrics have no lock")?;
        let server = Server::http(address)
            .map_err(|error| anyhow!("cannot serve metrics on {address:?}: {error}"))?;
        report::note(&format!("metrics on http://{}/metrics", server.server_addr()));
        let nodes: Vec<Node> = nodes.iter().copied().cloned().collect();
        let kind = Header::from_bytes("Content-Type", "text/plain; version=0.0.4").expect("ASCII");
        thread::Builder::new().spawn(move || {
            for request in server.incoming_requests() {
                // A fresh recorder has no series of channels that have closed.
                let recorder = PrometheusBuilder::new().build_recorder();
                metrics::with_local_recorder(&recorder, || {
                    nodes.iter().for_each(Node::record_metrics)
                });
                let response = Response::from_string(recorder.handle().render());
                let _unless_the_client_has_left =
                    request.respond(response.with_header(kind.clone()));
            }
        })?;
        Ok(())
    }
}
