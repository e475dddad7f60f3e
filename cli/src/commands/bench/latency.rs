//! `penstock bench latency`: one side sends a record, and waits for the other to send it back.

use std::io::{self, Write};
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use penstock::{Gate, Node, PartitionId, Route, Writer};

use super::{check_record_bytes, seconds};
use crate::options::{self, Network, Via};
use crate::report;
use crate::workers::Workers;

/// This has no record. Its end tells the sender that the echo is there.
const START: PartitionId = PartitionId::new("latency-start", 0);
const PINGS: PartitionId = PartitionId::new("latency-pings", 0);
const ECHOES: PartitionId = PartitionId::new("latency-echoes", 0);
/// This has one record, at the end, so that both sides can print the result.
const RESULT: PartitionId = PartitionId::new("latency-result", 0);

/// The name of the echo's node. It listens nowhere, and is read over the link that it dials.
const ECHO_NODE: &str = "latency-echo";

/// Round trips are not counted for this long, or for a tenth of the time if that is less.
const WARM_UP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How records get from the sender to the echo, and back
    #[arg(long, value_name = "local|URL", default_value = "tcp://127.0.0.1:0")]
    via: Via,
    /// Be only the sender, for an echo in another process
    #[arg(long, value_name = "URL", value_parser = options::url, conflicts_with_all = ["via", "from"])]
    listen: Option<String>,
    /// Be only the echo, of the sender that listens there; that one sets the size and the time
    #[arg(long, value_name = "URL", value_parser = options::url, conflicts_with = "via")]
    from: Option<String>,
    /// The size of each record
    #[arg(long, value_name = "B", default_value = "100", value_parser = options::size)]
    record_bytes: usize,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

/// The times are those of whole round trips.
#[derive(Clone, Copy)]
struct Outcome {
    round_trips: u64,
    p50_nanos: u64,
    p99_nanos: u64,
}

pub(super) fn run(args: Args) -> Result<()> {
    let Args { record_bytes, seconds, ref network, .. } = args;
    let node = || Node::builder().caller_driven();
    let workers = Workers::new();
    let send = |node: Node, echo: String| {
        workers.spawn(move |_| send(&node, &echo, record_bytes, seconds))
    };
    match (&args.listen, args.from) {
        (Some(url), _) => {
            let node = network.start(node(), slice::from_ref(url)).inspect(report::listening)?;
            send(node, ECHO_NODE.to_owned())?;
        }
        (_, Some(url)) => {
            let node = network.start(node().advertise(ECHO_NODE), &[])?;
            workers.spawn(move |_| echo(&node, &url))?;
        }
        _ => {
            let (sender, echoing) = network.start_both(&args.via, node)?;
            let url = sender.url().to_owned();
            send(sender, echoing.url().to_owned())?;
            workers.spawn(move |_| echo(&echoing, &url))?;
        }
    }
    let Outcome { round_trips, p50_nanos, p99_nanos } = workers.wait()?[0];

    let [p50, p99] = [p50_nanos, p99_nanos].map(|round_trip| round_trip as f64 / 2e9);
    let result = if args.json {
        serde_json::json!({ "p50_seconds": p50, "p99_seconds": p99, "round_trips": round_trips })
            .to_string()
    } else {
        let [p50, p99] = [p50 * 1e6, p99 * 1e6];
        format!("half a round trip: p50 {p50:.2} µs, p99 {p99:.2} µs ({round_trips} round trips)")
    };
    Ok(writeln!(io::stdout(), "{result}")?)
}

fn send(node: &Node, echo: &str, len: usize, duration: Duration) -> Result<Outcome> {
    check_record_bytes(node, len)?;
    let mut result = node.writer(RESULT, Route::forward())?;
    let writer = node.writer(PINGS, Route::forward())?;
    node.writer(START, Route::forward())?.finish()?.wait()?;
    let gate = node.gate([(echo, ECHOES)], 0)?;

    let record = (1..=251).cycle().take(len).collect();
    let mut game = PingPong { writer, gate, record, number: 0 };
    game.play(WARM_UP.min(duration / 10))?;
    let times = game.play(duration)?;
    let mut delivery = game.writer.finish()?;
    ensure!(game.gate.next_record()?.is_none(), "a record came back twice");
    delivery.wait()?;

    let outcome = Outcome {
        round_trips: times.len(),
        p50_nanos: times.value_at_quantile(0.5),
        p99_nanos: times.value_at_quantile(0.99),
    };
    let numbers = [outcome.round_trips, outcome.p50_nanos, outcome.p99_nanos];
    result.emit(numbers.map(u64::to_le_bytes).as_flattened())?;
    result.finish()?.wait()?;
    Ok(outcome)
}

struct PingPong {
    writer: Writer,
    gate: Gate,
    /// This is filler, which starts with as many bytes of the record's number as fit.
    record: Vec<u8>,
    number: u64,
}

impl PingPong {
    /// Returns the nanoseconds that each round trip took, of which there is at least one.
    fn play(&mut self, duration: Duration) -> Result<Histogram<u64>> {
        let mut times = Histogram::new(3)?;
        let start = Instant::now();
        let mut sent_at = start;
        while sent_at - start < duration || times.is_empty() {
            self.round_trip()?;
            let now = Instant::now();
            times.record((now - sent_at).as_nanos() as u64)?;
            sent_at = now;
        }
        Ok(times)
    }

    fn round_trip(&mut self) -> Result<()> {
        self.number += 1;
        let numbered = self.record.len().min(8);
        self.record[..numbered].copy_from_slice(&self.number.to_le_bytes()[..numbered]);
        self.writer.emit(&self.record)?;
        self.writer.flush()?;
        let echo = self.gate.next_record()?.context("the echo ended early")?;
        ensure!(*echo == *self.record, "record {} came back changed", self.number);
        Ok(())
    }
}

fn echo(node: &Node, sender: &str) -> Result<Outcome> {
    let mut writer = node.writer(ECHOES, Route::forward())?;
    node.gate([(sender, START)], 0)?.next_record()?;
    let mut pings = node.gate([(sender, PINGS)], 0)?;
    while let Some(record) = pings.next_record()? {
        writer.emit(&record)?;
        writer.flush()?;
    }
    writer.finish()?.wait()?;

    let mut result = node.gate([(sender, RESULT)], 0)?;
    let record = result.next_record()?.context("the sender gave no result")?;
    let &[round_trips, p50, p99] = record.as_chunks().0 else {
        bail!("the sender's result is damaged");
    };
    result.next_record()?;
    Ok(Outcome {
        round_trips: u64::from_le_bytes(round_trips),
        p50_nanos: u64::from_le_bytes(p50),
        p99_nanos: u64::from_le_bytes(p99),
    })
}
