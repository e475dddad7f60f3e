//! `penstock log`: writing, reading and checking a partition's directory.

mod append;
mod check;
mod compact;
mod forward;
mod inspect;
mod read;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use penstock::log::{LogError, ReadOnlyLog};
use penstock::{Node, NodeBuilder};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Append each line of a file as a record
    Append(append::Args),
    /// Print records, from a directory or from `penstock serve`
    Read(Box<read::Args>),
    /// Hand a log to `penstock serve --collect`, and delete what that has stored
    Forward(Box<forward::Args>),
    /// Keep only the last record of each key
    Compact(compact::Args),
    /// List segments, or batches
    Inspect(inspect::Args),
    /// Check every CRC and index, and fail if anything is damaged
    Verify {
        /// A partition's directory, or one that holds several
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Drop what is damaged, keep every sound batch, and rebuild wrong indexes
    Repair {
        /// A partition's directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

pub(crate) fn run(command: Command) -> Result<()> {
    // The others have said all that matters with their exit status.
    if !matches!(command, Command::Append(_) | Command::Forward(_) | Command::Verify { .. }) {
        crate::stdio::check_output()?;
    }
    match command {
        Command::Append(args) => append::run(args),
        Command::Read(args) => unless_output_is_closed(read::run(*args)),
        Command::Forward(args) => forward::run(*args),
        Command::Compact(args) => compact::run(args),
        Command::Inspect(args) => unless_output_is_closed(inspect::run(args)),
        Command::Verify { directory } => check::verify(&directory),
        Command::Repair { directory } => check::repair(&directory),
    }
}

/// A node that talks to one server about one log. `--connect-timeout` overrides its timeout.
fn client_node() -> NodeBuilder {
    Node::builder().memory(6 << 20).links(2).connect_timeout(Duration::from_secs(5))
}

/// Whoever reads the output, such as `head`, has had all that it wants.
fn unless_output_is_closed(outcome: Result<()>) -> Result<()> {
    match outcome.as_ref().err().and_then(|error| error.downcast_ref::<io::Error>()) {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => outcome,
    }
}

/// `directory` itself if it has segments, or else the partitions in it.
fn partitions(directory: &Path) -> Result<Vec<PathBuf>> {
    // Listing comes first, so that a mistyped path does not pass for a log that fails to open.
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot list {directory:?}"))?;
    if has_segments(directory) {
        return Ok(vec![directory.into()]);
    }
    entries.retain(|it| {
        it.file_name().to_str().is_some_and(ReadOnlyLog::is_partition_name)
            && it.path().is_dir()
            && has_segments(&it.path())
    });
    ensure!(
        !entries.is_empty(),
        "{directory:?} has neither segments nor directories named topic-N"
    );
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

/// Any other failure is for whoever opens the log to report.
fn has_segments(directory: &Path) -> bool {
    ReadOnlyLog::open(directory).err().and_then(|error| error.log_error())
        != Some(LogError::NoSuchLog)
}

fn printable(path: &Path) -> String {
    path.display().to_string().escape_debug().collect()
}
