//! Lines as records: reading them, finding their keys, and routing them.

mod input;
mod key;
mod producer;
mod resumption;

pub(crate) use input::Inputs;
pub(crate) use key::KeyField;
pub(crate) use producer::Producer;
pub(crate) use resumption::Resumption;

/// The edge on which the commands exchange lines. A record is a line with its newline.
pub(crate) const EDGE: &str = "lines";

/// `line` ends in LF or CRLF.
pub(crate) fn without_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1])
}

/// Takes off a byte-order mark.
pub(crate) fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}
