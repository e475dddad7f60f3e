//! `penstock recv`: the consuming half of a shuffle.

use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use penstock::batch_edge::BatchSource;
use penstock::log::Position;
use penstock::logged::LoggedSource;
use penstock::{Cause, Gate, GateOptions, Item, Node, ReadError, Source};

use crate::durable;
use crate::lines::{Header, PARTITION};
use crate::metrics::Metrics;
use crate::options::{self, Memory, Network};
use crate::report::{Progress, Tally};
use crate::sizing::Sizing;
use crate::stdio::{self, CANNOT_WRITE};
use crate::workers::Workers;

const NOT_ACKNOWLEDGED: &str = "every line was written, but";

/// How long to wait for logs or batch files. A sender listens before it has opened them.
const LOG_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where a `send` listens; give it once for each
    #[arg(long, value_name = "URL", required = true, value_parser = options::url)]
    from: Vec<String>,
    /// Which consumer this is, counted from 0. Of a `send --batch`, it may be all from A to B
    #[arg(long, value_name = "I|A-B", value_parser = indexes)]
    index: RangeInclusive<u32>,
    /// Resume after this many records (lines, or rows of csv) of a `send --log`;
    /// give it once for each --from
    #[arg(long, value_name = "N")]
    offset: Vec<u64>,
    /// Do not acknowledge a `send --log` or `send --batch`, so that it can be read again
    #[arg(long)]
    keep: bool,
    /// The senders were given --header: write only the first of their headers
    #[arg(long)]
    header: bool,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    io_threads: options::IoThreads,
    #[command(flatten)]
    network: Network,
}

impl Args {
    fn is_range(&self) -> bool {
        self.index.start() < self.index.end()
    }
}

fn indexes(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a number such as 3, or a range such as 0-99"),
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    stdio::check_output()?;
    let mut seen = HashSet::new();
    if let Some(url) = args.from.iter().find(|&url| !seen.insert(url)) {
        bail!("--from {url} is given twice, and a sender can be read only once");
    }
    let senders = args.from.len();
    ensure!([0, senders].contains(&args.offset.len()), "give --offset once for each --from");
    ensure!(
        !args.is_range() || args.offset.is_empty(),
        "--offset is for one --index of a `send --log`"
    );
    let node =
        Sizing::fit(args.memory.bytes, 1, 2 * senders, senders, args.io_threads.count)?.node();
    let node = args.network.start(node, &[])?;
    args.metrics.serve(&args.network, &[&node])?;

    let progress = Progress::start(None, io::stdout().is_terminal());
    let tallies = if args.offset.is_empty() {
        receive_any(&args, &node, &progress.bar)
    } else {
        receive_logged(&args, &node, &progress.bar).map(|tally| vec![tally])
    };
    node.close();
    progress.summarize("received", tallies?);
    Ok(())
}

/// Asks for the lines as pipelined ones. A sender that stores them says so in its refusal.
fn receive_any(args: &Args, node: &Node, bar: &ProgressBar) -> Result<Vec<Tally>> {
    // Asking for a consumer that there is not claims nothing.
    let index = if args.is_range() { usize::MAX } else { *args.index.start() as usize };
    let error = match receive(args, index, node, bar) {
        Ok(tallies) => return Ok(tallies),
        Err(error) => error,
    };
    let cause =
        error.downcast_ref::<Cause>().copied().or(error.downcast_ref().map(ReadError::cause));
    let tally = match cause {
        Some(Cause::Logged) if bar.position() > 0 => {
            Err(error.context("either every sender has --log or none does"))
        }
        Some(Cause::Batch) if bar.position() > 0 => {
            Err(error.context("either every sender has --batch or none does"))
        }
        Some(Cause::Logged | Cause::NoSuchSubpartition { .. }) if args.is_range() => {
            Err(anyhow!("--index can be a range only if every sender has --batch"))
        }
        Some(Cause::Logged) => receive_logged(args, node, bar),
        Some(Cause::Batch) => receive_batch(args, node, bar),
        _ => Err(error),
    };
    tally.map(|tally| vec![tally])
}

fn receive(args: &Args, index: usize, node: &Node, bar: &ProgressBar) -> Result<Vec<Tally>> {
    let source = |url| Source::new(url, PARTITION, index);
    let sources: Vec<_> = args.from.iter().map(String::as_str).map(source).collect();
    let mut gate = node.gate_with(&sources, GateOptions::new().manual_acknowledgement())?;
    let mut outcome = gate.watch().expect("a new gate has no watch");
    let mut taken = vec![0; sources.len()];
    let workers = Workers::new();
    let bar = bar.clone();
    let from = args.from.clone();
    let has_header = args.header;
    workers.spawn(move |first_error| {
        let written = write_all(&mut gate, &bar, &mut taken, has_header);
        let written = written.and_then(|tally| sync_output().map(|()| tally));
        let (tally, mut gate) =
            first_error.check(written, gate, |gate, reason| gate.fail(reason))?;
        gate.acknowledge()?;
        Ok(tally)
    })?;
    workers.spawn(move |_| match outcome.wait() {
        Ok(()) => Ok(Tally::default()),
        Err(it) => {
            Err(Error::new(it.cause)
                .context(format!("reading {PARTITION} from {}", from[it.channel])))
        }
    })?;
    workers.wait()
}

fn receive_logged(args: &Args, node: &Node, bar: &ProgressBar) -> Result<Tally> {
    let source = |(channel, url): (usize, _)| {
        let offset = args.offset.get(channel).copied().unwrap_or(0);
        LoggedSource::new(url, PARTITION, *args.index.start() as usize)
            .at(Position { offset, ..Position::default() })
    };
    let sources: Vec<_> = args.from.iter().map(String::as_str).enumerate().map(source).collect();
    let mut gate =
        node.logged_gate(&sources, GateOptions::new().partition_timeout(LOG_PATIENCE))?;
    let mut taken: Vec<_> = sources.iter().map(|source| source.position.offset).collect();
    let written = write_all(&mut gate, bar, &mut taken, args.header);
    // This comes before a failure too, whose message advises skipping the lines that were written.
    sync_output()?;
    let tally = written.map_err(|error| {
        let offsets: String = taken.iter().map(|lines| format!(" --offset {lines}")).collect();
        match error.downcast_ref::<ReadError>().map(ReadError::cause) {
            Some(Cause::NoSuchLog) => {
                anyhow!("{error}; if --index is right and it has --log, resume with{offsets}")
            }
            Some(Cause::OutOfRange { .. }) => {
                anyhow!("{error}; this run stopped at{offsets}, so correct that sender's offset")
            }
            Some(_) => anyhow!("{error}; resume with{offsets}"),
            None => error,
        }
    })?;
    let position = |channel| gate.position(channel).expect("a logged channel");
    if !args.keep {
        let ends = sources.iter().enumerate().map(|(channel, it)| it.at(position(channel)));
        node.acknowledge_all(&ends.collect::<Vec<_>>()).wait().context(NOT_ACKNOWLEDGED)?;
    }
    Ok(tally)
}

fn receive_batch(args: &Args, node: &Node, bar: &ProgressBar) -> Result<Tally> {
    let subpartitions = *args.index.start() as usize..*args.index.end() as usize + 1;
    let source = |url| BatchSource::range(url, PARTITION, subpartitions.clone());
    let sources: Vec<_> = args.from.iter().map(String::as_str).map(source).collect();
    let mut gate = node.batch_gate(&sources, GateOptions::new().partition_timeout(LOG_PATIENCE))?;
    let tally = write_all(&mut gate, bar, &mut vec![0; sources.len()], args.header)?;
    sync_output()?;
    if !args.keep {
        node.acknowledge_batch(&sources).wait().context(NOT_ACKNOWLEDGED)?;
    }
    Ok(tally)
}

fn sync_output() -> Result<()> {
    // A later sync would succeed without writing what this one has lost.
    durable::sync_output().context(
        "cannot sync standard output, so discard what this run wrote; nothing was acknowledged",
    )
}

/// Counts the lines of each sender in `taken`. They are all written even if reading fails.
fn write_all(
    gate: &mut Gate,
    bar: &ProgressBar,
    taken: &mut [u64],
    has_header: bool,
) -> Result<Tally> {
    let mut output = BufWriter::with_capacity(64 << 10, bar.wrap_write(io::stdout().lock()));
    let copied = copy(gate, &mut output, taken, has_header);
    output.flush().context(CANNOT_WRITE)?;
    copied
}

fn copy(
    gate: &mut Gate,
    output: &mut impl Write,
    taken: &mut [u64],
    has_header: bool,
) -> Result<Tally> {
    // We are not told the senders' delimiter.
    const SEPARATORS: &[u8] = b",;|\t";
    let (mut tally, mut header) = (Tally::default(), Header::default());
    let resumes = taken.iter().any(|&lines| lines > 0);
    let mut header_pieces = vec![Vec::new(); taken.len()];
    loop {
        let item = match gate.try_next_item()? {
            Poll::Ready(item) => item,
            // A quiet stream must not sit in our buffer.
            Poll::Pending => {
                output.flush().context(CANNOT_WRITE)?;
                gate.next_item()?
            }
        };
        let (channel, line) = match &item {
            Some(Item::Record(line)) => (line.channel(), &**line),
            // `send --batch` sends its header as events, of which the last is empty.
            Some(Item::Custom(it)) if it.is_empty() => {
                (it.channel(), &*header_pieces[it.channel()])
            }
            Some(Item::Custom(piece)) => {
                header_pieces[piece.channel()].extend_from_slice(piece);
                continue;
            }
            Some(_) => continue,
            None => return Ok(tally),
        };
        let is_header = has_header && taken[channel] == 0;
        if !is_header || (header.is_first(line, SEPARATORS)? && !resumes) {
            output.write_all(line).context(CANNOT_WRITE)?;
        }
        taken[channel] += 1;
        if !is_header {
            tally.lines += 1;
            tally.bytes += line.len() as u64;
        }
    }
}
