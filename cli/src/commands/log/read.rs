//! `penstock log read`.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::task::Poll;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use penstock::batch::Record;
use penstock::log::{LogError, ReadOnlyLog, ReadOptions, Reader, Start};
use serde_json::json;

use crate::stdio::CANNOT_WRITE;
use crate::{options, report};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Each value and a newline
    Lines,
    /// An object for each record, with keys and values in base64
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A partition's directory, or a served one such as tcp://127.0.0.1:7000/events-0
    #[arg(value_name = "DIR|URL")]
    log: String,
    /// Start at this offset [default: the log's first]
    #[arg(long, value_name = "N")]
    offset: Option<u64>,
    /// Start at the first record this late: milliseconds since 1970, or 2026-01-31T12:00:00Z
    #[arg(long, value_name = "T", conflicts_with = "offset", value_parser = time)]
    time: Option<i64>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Wait at the end for more
    #[arg(long)]
    follow: bool,
    /// Hide aborted transactions, and stop at one that is still open
    #[arg(long)]
    committed: bool,
    /// How to print a record
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
    /// Print each record's key, if it has one, and this character before its value
    #[arg(long, value_name = "C", value_parser = options::delimiter, conflicts_with = "format")]
    key_delimiter: Option<char>,
    /// Let the server gather this much before it answers, for up to half a second
    #[arg(long, value_name = "SIZE", default_value = "1", value_parser = options::size)]
    min_bytes: usize,
    /// The most to fetch at once, beyond one batch
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = options::size)]
    max_bytes: usize,
    #[command(flatten)]
    network: options::Network,
}

fn time(text: &str) -> Result<i64, &'static str> {
    let date = || {
        Some(humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_millis()
            as i64)
    };
    text.parse()
        .ok()
        .or_else(date)
        .ok_or("expected milliseconds since 1970, or a UTC time such as 2026-01-31T12:00:00Z")
}

pub(super) fn run(args: Args) -> Result<()> {
    let mut reader = open(&args)?;
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (mut printed, mut overtaken) = (0, false);
    while Some(printed) != args.count {
        let record = match reader.try_next_record() {
            Ok(Poll::Ready(record)) => Ok(record),
            // A quiet log must not sit in our buffer.
            Ok(Poll::Pending) => {
                output.flush().context(CANNOT_WRITE)?;
                reader.next_record()
            }
            Err(error) => Err(error),
        };
        match record {
            Ok(Some(record)) => print(&mut output, &record, &args).context(CANNOT_WRITE)?,
            Ok(None) => break,
            Err(error) => match (error.log_error(), reader.position()) {
                (Some(LogError::OutOfRange { start, .. }), Some(at)) if at.offset == start => {
                    report::note(&format!(
                        "retention has overtaken the reader, which goes on at offset {start}"
                    ));
                    overtaken = true;
                    continue;
                }
                _ => return Err(error.into()),
            },
        }
        printed += 1;
    }
    output.flush().context(CANNOT_WRITE)?;
    ensure!(!overtaken, "some records were deleted before they could be read");
    Ok(())
}

fn open(args: &Args) -> Result<Reader> {
    let start = args.offset.map(Start::Offset).or(args.time.map(Start::Time)).unwrap_or_default();
    let [min_bytes, max_bytes] =
        [args.min_bytes, args.max_bytes].map(|it| it.try_into().unwrap_or(u32::MAX));
    let mut options = ReadOptions::new().start(start).min_bytes(min_bytes).max_bytes(max_bytes);
    options = if args.follow { options.follow() } else { options };
    options = if args.committed { options.committed() } else { options };
    if !args.log.contains("://") {
        return Ok(ReadOnlyLog::open(&args.log)?.reader(options));
    }
    let (url, name) = split_log_url(&args.log)?;
    let node = args.network.start(super::client_node(), &[])?;
    Ok(node.log_reader(&url, name, options))
}

/// Splits the URL of a served log into that of its node, and the log's name.
fn split_log_url(text: &str) -> Result<(String, &str)> {
    let text = text.trim_end_matches('/');
    if let Some(address) = text.strip_prefix("serial://") {
        return split_serial_address(address)
            .context("a log's URL has the form serial:///dev/ttyUSB0/topic-N?baud=115200");
    }
    let served = text.rsplit_once('/').filter(|(url, _)| url.contains("://"));
    let (url, name) = served.context("a log's URL has the form tcp://HOST:PORT/topic-N")?;
    Ok((url.to_owned(), name))
}

/// The log's name may follow the port's path, or the parameters.
fn split_serial_address(address: &str) -> Option<(String, &str)> {
    let (path, query) = address.split_at(address.find('?').unwrap_or(address.len()));
    if let Some((query, name)) = query.rsplit_once('/') {
        return Some((format!("serial://{path}{query}"), name));
    }
    // Nothing exists below a port, so a path that does exist lacks the log's name.
    if Path::new(path).exists() {
        return None;
    }
    let (port, name) = path.trim_end_matches('/').rsplit_once('/')?;
    Some((format!("serial://{port}{query}"), name))
}

fn print(output: &mut impl Write, record: &Record<'_>, args: &Args) -> io::Result<()> {
    let encode = |bytes: Option<&[u8]>| bytes.map(|bytes| BASE64_STANDARD.encode(bytes));
    match args.format {
        Format::Lines => {
            if let Some((delimiter, key)) = args.key_delimiter.zip(record.key) {
                output.write_all(key)?;
                write!(output, "{delimiter}")?;
            }
            output.write_all(record.value.unwrap_or_default())?;
        }
        Format::Json => {
            let headers = record.headers.iter();
            let headers = headers.map(
                |it| json!({ "key": String::from_utf8_lossy(it.key), "value": encode(it.value) }),
            );
            let object = json!({
                "offset": record.offset,
                "timestamp": record.timestamp,
                "key": encode(record.key),
                "value": encode(record.value),
                "headers": headers.collect::<Vec<_>>(),
            });
            serde_json::to_writer(&mut *output, &object)?;
        }
    }
    output.write_all(b"\n")
}
