//! `--metrics`: Prometheus text over HTTP.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::PrometheusBuilder;
use penstock::Node;

use crate::options::Network;
use crate::report;

// Anyone on the machine can connect, so what they can make the process hold is fixed.
const CONNECTIONS: usize = 4;
const HEAD_MAX: u64 = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(2);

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
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address:?}"))?;
        report::note(&format!("metrics on http://{}/metrics", listener.local_addr()?));
        for _ in 0..CONNECTIONS {
            let listener = listener.try_clone()?;
            let nodes = Vec::from_iter(nodes.iter().copied().cloned());
            thread::Builder::new().spawn(move || {
                for stream in listener.incoming() {
                    match stream {
                        Ok(stream) => drop(answer(&stream, &nodes)),
                        // The process may have run out of descriptors.
                        Err(_) => thread::sleep(PATIENCE),
                    }
                }
            })?;
        }
        Ok(())
    }
}

/// Every request gets the same answer, so it is only read up to its blank line.
fn answer(mut stream: &TcpStream, nodes: &[Node]) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut head = BufReader::new(stream.take(HEAD_MAX)).lines();
    while !head.next().ok_or(io::ErrorKind::UnexpectedEof)??.is_empty() {}

    // A fresh recorder has no series of channels that have closed.
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || nodes.iter().for_each(Node::record_metrics));
    let text = recorder.handle().render();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{text}", text.len()).as_bytes())
}
