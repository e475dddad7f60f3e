//! `penstock send`: the producing half of a shuffle.

use std::path::PathBuf;

use anyhow::Result;
use penstock::PartitionId;

use crate::crew::Crew;
use crate::lines::{EDGE, Inputs, Producer};
use crate::options::{self, Memory, Network, Routing};
use crate::report::{self, Tally};
use crate::sizing::Sizing;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Files to read, in order; none, or `-`, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the consumers connect, such as tcp://0.0.0.0:7000
    #[arg(long, value_name = "URL", value_parser = options::url)]
    listen: String,
    /// How many `recv` processes will read
    #[arg(long, value_name = "N", value_parser = options::consumer_count())]
    consumers: usize,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    routing: Routing,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let route = args.routing.route(args.consumers)?;
    let inputs = Inputs::new(args.files)?;
    let node = Sizing::fit(args.memory.bytes, 1, args.consumers, args.consumers)?.node();
    let node = args.network.apply(node).listen(args.listen).start()?;
    let writer = node.writer(PartitionId::new(EDGE, 0), route)?;
    let mut delivery = writer.watch().expect("a new writer has no watch");
    report::listening(&node);

    let progress = inputs.progress();
    let producer = Producer::new(inputs, &args.routing, &node, &progress.bar);
    let crew = Crew::new();
    crew.spawn(move |blame| producer.run(writer, blame))?;
    crew.spawn(move |_| delivery.wait().map(|()| Tally::default()).map_err(Producer::explain))?;
    let tallies = crew.wait();
    node.close();
    progress.summarize("sent", tallies?);
    Ok(())
}
