//! Lines as records: reading them, finding their keys, and routing them.

mod csv;
mod dialect;
mod fingerprint;
mod format;
mod header;
mod input;
mod json;
mod plain;
mod producer;
mod resumption;

pub(crate) use format::FormatOptions;
pub(crate) use header::Header;
pub(crate) use input::{Inputs, Lines, cannot_read};
use penstock::PartitionId;
pub(crate) use producer::Producer;
pub(crate) use resumption::Resumption;

/// The edge on which the commands exchange lines. A record is a line with its newline.
pub(crate) const EDGE: &str = "lines";

/// The one partition that a `send` writes, and a `recv` asks for.
pub(crate) const PARTITION: PartitionId = PartitionId::new(EDGE, 0);

/// One record of a file.
struct Row<'a> {
    /// The whole row, which ends in a newline.
    bytes: &'a [u8],
    key: &'a [u8],
    is_header: bool,
    /// The delimiter, in a format where quotes can hide one.
    separators: &'a [u8],
}

/// A file that is being cut into rows.
trait Split {
    fn next(&mut self) -> anyhow::Result<Option<Row<'_>>>;
}

/// Takes off an LF or a CRLF.
pub(crate) fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}

/// Takes off a byte-order mark.
pub(crate) fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}
