//! `penstock recv`: the consuming half of a shuffle.

use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::task::Poll;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::ProgressBar;
use penstock::{Gate, GateOptions, PartitionId, Source};

use crate::crew::Crew;
use crate::lines::EDGE;
use crate::options::{self, Memory, Network};
use crate::report::{Progress, Tally};
use crate::sizing::Sizing;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where a `send` listens; give it once for each
    #[arg(long, value_name = "URL", required = true, value_parser = options::url)]
    from: Vec<String>,
    /// Which consumer this is, counted from 0
    #[arg(long, value_name = "I")]
    index: u32,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    network: Network,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(url) = args.from.iter().find(|&url| !seen.insert(url)) {
        bail!("--from {url} is given twice, and a sender can be read only once");
    }
    let node = Sizing::fit(args.memory.bytes, 1, args.from.len(), args.from.len())?.node();
    let node = args.network.apply(node).start()?;
    let source = |url| Source::new(url, PartitionId::new(EDGE, 0), args.index as usize);
    let sources: Vec<_> = args.from.iter().map(String::as_str).map(source).collect();
    let options = GateOptions::new().manual_acknowledgement();
    let mut gate = node.gate_with(&sources, options)?;
    let mut outcome = gate.watch().expect("a new gate has no watch");

    let progress = Progress::start(None, io::stdout().is_terminal());
    let bar = progress.bar.clone();
    let crew = Crew::new();
    crew.spawn(move |blame| {
        let written = write_all(&mut gate, &bar);
        let (tally, mut gate) = blame.settle(written, gate, |gate, reason| gate.fail(reason))?;
        gate.acknowledge()?;
        Ok(tally)
    })?;
    crew.spawn(move |_| {
        let failure = outcome.wait().err();
        failure.map_or(Ok(Tally::default()), |it| {
            Err(anyhow!("reading {EDGE}/0 from {}: {}", args.from[it.channel], it.cause))
        })
    })?;
    let tallies = crew.wait();
    node.close();
    progress.summarize("received", tallies?);
    Ok(())
}

fn write_all(gate: &mut Gate, bar: &ProgressBar) -> Result<Tally> {
    const CANNOT_WRITE: &str = "cannot write to standard output";
    let mut output = BufWriter::with_capacity(64 << 10, bar.wrap_write(io::stdout().lock()));
    let mut tally = Tally::default();
    loop {
        let line = match gate.try_next_record()? {
            Poll::Ready(line) => line,
            // A quiet stream must not sit in our buffer.
            Poll::Pending => {
                output.flush().context(CANNOT_WRITE)?;
                gate.next_record()?
            }
        };
        let Some(line) = line else { break };
        output.write_all(&line).context(CANNOT_WRITE)?;
        tally.lines += 1;
        tally.bytes += line.len() as u64;
    }
    output.flush().context(CANNOT_WRITE)?;
    Ok(tally)
}
