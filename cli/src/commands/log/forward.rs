//! `penstock log forward`: a device's part in collecting, for a log on a host.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use penstock::log::{
    self, Collector, Durability, Log, LogError, Position, ReadOnlyLog, ReadOptions, Start,
};
use penstock::{Cause, Node};

use crate::{options, report};

/// How long the gateway may acknowledge nothing, by default.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

/// Deleting takes several syncs and keeps writers waiting, so it is done at most this often.
const ROUND: Duration = Duration::from_secs(1);

/// No server has a log of this name. Asking for it shows only whether the server can be reached.
const NO_LOG: &str = "?";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The partition's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The gateway, where `penstock serve --collect` listens
    #[arg(long, value_name = "URL", value_parser = options::url)]
    to: String,
    /// This device's name, which is the topic of its copy
    #[arg(long)]
    name: String,
    /// Go on for ever, with whatever is appended and whenever the gateway is there
    #[arg(long)]
    follow: bool,
    /// Delete nothing
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    network: options::Network,
}

struct Forwarder<'a> {
    args: &'a Args,
    node: Node,
    log: ReadOnlyLog,
    /// The gateway has the records below this offset, or they were deleted before.
    acknowledged: u64,
    /// The last acknowledgement whose records have been deleted.
    deleted: Option<Position>,
    /// Since when records have waited without any being acknowledged.
    waiting_since: Instant,
    /// Whether the user has been told that they wait.
    has_complained: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    Collector::check_name(&args.name)?;
    let log = open(&args.directory, args.keep)?;
    let extent = log.extent()?;
    let start = extent.start_offset();
    let end = extent.end_offset();
    if start == end && !args.follow {
        report::note("there is nothing to forward");
        return Ok(());
    }
    let node = super::client_node().advertise(&args.name).keep_connected(&args.to);
    let node = args.network.start(node, &[])?;
    node.serve_log(&format!("{}-0", args.name), &log);
    let mut forwarder = Forwarder {
        args: &args,
        node,
        log,
        acknowledged: start,
        deleted: None,
        waiting_since: Instant::now(),
        has_complained: false,
    };
    if args.follow {
        return forwarder.follow();
    }
    forwarder.forward_until(end)?;
    let is_deleted = forwarder.deleted.is_some_and(|position| position.offset >= end);
    let fate = if is_deleted { "deleted" } else { "kept" };
    report::note(&format!("the gateway has offsets {start} to {}, which are {fate} here", end - 1));
    Ok(())
}

/// The log is first opened for writing, if it can be. That gives it an identity, and after a power
/// cut a new epoch, without which the gateway would take a lost end for a restored backup.
fn open(directory: &Path, keeps: bool) -> Result<ReadOnlyLog> {
    // This comes first so that a directory which is no log does not become one.
    let log = ReadOnlyLog::open(directory)?;
    match open_to_write(directory) {
        Ok(Some(writer)) => writer.close()?,
        Ok(None) => {}
        // A user who may only read the log can still forward it.
        Err(log::Error::Io { .. }) if keeps => {}
        // Forwarding is how a full disk gets its space back.
        Err(error) if is_full(&error) => {}
        Err(error) => return Err(error.into()),
    }
    ensure!(
        log.extent()?.end().log != 0,
        "{directory:?} has no identity, and cannot be written to give it one; run this once while \
         you may write there and no other program does"
    );
    Ok(log)
}

fn is_full(error: &log::Error) -> bool {
    matches!(error.log_error(), Some(LogError::Storage(it) | LogError::Stopped(it)) if it.is_full())
}

/// Returns `None` if the log is another program's to write.
fn open_to_write(directory: &Path) -> Result<Option<Log>, log::Error> {
    use log::Error::{BrokerRunning, CollectedCopy, Locked, LoggedEdge};
    match Log::builder(Durability::OperatingSystem).open_briefly(directory) {
        Err(Locked(_) | LoggedEdge(_) | CollectedCopy(_) | BrokerRunning(_)) => Ok(None),
        opened => opened.map(Some),
    }
}

impl Forwarder<'_> {
    fn forward_until(&mut self, end: u64) -> Result<()> {
        self.reach_gateway().with_context(|| self.cannot_reach())?;
        self.waiting_since = Instant::now();
        loop {
            self.log.wait_acknowledged(end, ROUND.min(self.timeout()));
            self.take_acknowledgement()?;
            if self.acknowledged >= end {
                return Ok(());
            }
            let extent = self.log.extent()?;
            ensure!(extent.end_offset() >= end, "the log was cut back while it was forwarded");
            if self.waiting_since.elapsed() >= self.timeout() {
                self.reach_gateway().with_context(|| self.cannot_reach())?;
                bail!(self.not_collected());
            }
        }
    }

    fn follow(&mut self) -> Result<()> {
        self.complain_if_unreachable()?;
        loop {
            self.take_acknowledgement()?;
            if self.acknowledged >= self.log.extent()?.end_offset() {
                self.waiting_since = Instant::now();
            } else if self.waiting_since.elapsed() >= self.timeout() {
                self.complain_if_unreachable()?;
                self.complain(&self.not_collected());
                self.waiting_since = Instant::now();
            }
            thread::sleep(ROUND);
        }
    }

    /// Notes how far the gateway has come, and deletes up to there if that is allowed now.
    fn take_acknowledgement(&mut self) -> Result<()> {
        let Some(position) = self.log.acknowledged() else { return Ok(()) };
        if position.offset != self.acknowledged {
            self.acknowledged = position.offset;
            self.waiting_since = Instant::now();
            self.has_complained = false;
        }
        if self.args.keep || self.deleted == Some(position) {
            return Ok(());
        }
        match self.delete_before(position) {
            Err(error) if is_full(&error) => self.complain(&format!("cannot delete yet: {error}")),
            deleted => deleted?,
        }
        Ok(())
    }

    fn delete_before(&mut self, position: Position) -> Result<(), log::Error> {
        let Some(writer) = open_to_write(&self.args.directory)? else { return Ok(()) };
        // Another writer may have cut or replaced the log since the acknowledgement was checked.
        if writer.extent()?.check(position).is_ok() {
            writer.delete_before(position.offset)?;
            self.deleted = Some(position);
        }
        writer.close()
    }

    /// The node dials for ever and in silence, so only a request shows what keeps it from a link.
    fn reach_gateway(&self) -> Result<(), Cause> {
        let options = ReadOptions::new().start(Start::End);
        match self.node.log_reader(&self.args.to, NO_LOG, options).next_record() {
            Err(log::Error::Fetch { cause, .. }) if !is_passing(&cause) => Err(*cause),
            _ => Ok(()),
        }
    }

    /// Waiting does not mend a wrong token, so that is an error even for a follower.
    fn complain_if_unreachable(&mut self) -> Result<()> {
        match self.reach_gateway() {
            Err(cause @ Cause::WrongToken) => return Err(cause).context(self.cannot_reach()),
            Err(cause) => self.complain(&format!("{}: {cause}", self.cannot_reach())),
            Ok(()) => {}
        }
        Ok(())
    }

    fn complain(&mut self, text: &str) {
        if !self.has_complained {
            report::note(&format!("{text}; still trying"));
            self.has_complained = true;
        }
    }

    fn timeout(&self) -> Duration {
        self.args.network.connect_timeout.unwrap_or(PROGRESS_TIMEOUT)
    }

    fn cannot_reach(&self) -> String {
        format!("cannot reach the gateway at {}", self.args.to)
    }

    fn not_collected(&self) -> String {
        format!(
            "the gateway at {} has collected nothing of {} for {}; see that it runs with --collect \
             and what it warns of, or raise --connect-timeout",
            self.args.to,
            self.args.name,
            humantime::format_duration(self.timeout())
        )
    }
}

/// Whether the gateway was reached and the link then broke, so that it may be back at once.
fn is_passing(cause: &Cause) -> bool {
    matches!(cause, Cause::ConnectionLost(_) | Cause::NodeClosed | Cause::TooManyRequests)
}
