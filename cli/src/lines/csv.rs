//! The rows of a CSV file, which may span lines.

use std::io::{self, Read};
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::input::too_long;
use super::{Row, Split, without_mark};

#[derive(Clone)]
pub(crate) struct Csv {
    pub(crate) delimiter: u8,
    pub(crate) key: Column,
    pub(crate) has_header: bool,
}

#[derive(Clone)]
pub(crate) enum Column {
    WholeRow,
    Number(NonZeroUsize),
    Named(String),
}

pub(crate) struct Rows<R> {
    format: Csv,
    reader: csv::Reader<Recorded<R>>,
    fields: ByteRecord,
    row: Vec<u8>,
    /// The number of fields and the key's index, once the first row has been read.
    shape: Option<(usize, Option<usize>)>,
}

impl Csv {
    pub(super) fn rows<R: Read>(&self, source: R, row_max: usize) -> Rows<R> {
        let source = Recorded { source, bytes: Vec::new(), taken: 0, line: 1, row_max };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).has_headers(false).flexible(true);
        Rows {
            format: self.clone(),
            reader: builder.from_reader(source),
            fields: ByteRecord::new(),
            row: Vec::new(),
            shape: None,
        }
    }

    fn key_index(&self, first: &ByteRecord) -> Result<Option<usize>> {
        match &self.key {
            Column::WholeRow => Ok(None),
            Column::Number(number) => {
                ensure!(number.get() <= first.len(), "there is no field {number} in the first row");
                Ok(Some(number.get() - 1))
            }
            Column::Named(name) => {
                let found = first.iter().position(|column| column == name.as_bytes());
                let columns = || Vec::from_iter(first.iter().take(50).map(String::from_utf8_lossy));
                ensure!(found.is_some(), "no column is named {name:?}, of {:?}", columns());
                Ok(found)
            }
        }
    }
}

impl<R: Read> Split for Rows<R> {
    fn next(&mut self) -> Result<Option<Row<'_>>> {
        let start = self.reader.position().byte();
        if !self.reader.read_byte_record(&mut self.fields)? {
            return Ok(None);
        }
        let len = (self.reader.position().byte() - start) as usize;
        let (line, text) = self.reader.get_mut().take_row(len)?;
        ensure!(
            quotes_end_with_their_fields(text, &self.fields),
            "line {line} has a quoted field that is not closed, or that goes on after its quote"
        );
        self.row.clear();
        self.row.extend_from_slice(text);
        self.row.push(b'\n');

        let is_header = self.shape.is_none() && self.format.has_header;
        let (width, key) = match self.shape {
            Some(shape) => shape,
            None => *self.shape.insert((self.fields.len(), self.format.key_index(&self.fields)?)),
        };
        let found = self.fields.len();
        let plural = if found == 1 { "" } else { "s" };
        ensure!(
            found == width,
            "line {line} has {found} field{plural}, where the first row has {width}"
        );
        let key = key.map_or(&self.row[..self.row.len() - 1], |index| &self.fields[index]);
        Ok(Some(Row { bytes: &self.row, key, is_header }))
    }
}

/// The parser accepts any quoting, so one stray quote would swallow the rows after it.
fn quotes_end_with_their_fields(mut text: &[u8], fields: &ByteRecord) -> bool {
    let after = |text: &mut &[u8], len| *text = text.get(len..).unwrap_or_default();
    fields.iter().all(|field| {
        let Some(inside) = text.strip_prefix(b"\"") else {
            after(&mut text, field.len() + 1);
            return true;
        };
        text = inside;
        // A quote follows each piece, and then a second one or the delimiter.
        field.split(|&byte| byte == b'"').all(|piece| {
            let is_closed = text.strip_prefix(piece).is_some_and(|rest| rest.starts_with(b"\""));
            after(&mut text, piece.len() + 2);
            is_closed
        })
    })
}

/// Keeps what the parser reads, since a row is passed on as it was written.
struct Recorded<R> {
    source: R,
    bytes: Vec<u8>,
    taken: usize,
    line: u64,
    row_max: usize,
}

impl<R> Recorded<R> {
    /// The next `len` bytes without the line ends around them, and the line on which they start.
    fn take_row(&mut self, len: usize) -> io::Result<(u64, &[u8])> {
        let is_text = |byte: &u8| !b"\r\n".contains(byte);
        let newlines = |bytes| memchr::memchr_iter(b'\n', bytes).count() as u64;
        let all = &self.bytes[self.taken..][..len];
        let all = if self.line == 1 { without_mark(all) } else { all };
        let (before, rest) = all.split_at(all.iter().position(is_text).unwrap_or(0));
        let text = &rest[..rest.iter().rposition(is_text).map_or(0, |last| last + 1)];
        let line = self.line + newlines(before);
        (self.taken, self.line) = (self.taken + len, line + newlines(rest));
        if text.len() < self.row_max { Ok((line, text)) } else { Err(too_long(line, self.row_max)) }
    }
}

impl<R: Read> Read for Recorded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        if self.bytes.len() > self.row_max {
            self.take_row(self.bytes.len())?;
            return Err(too_long(self.line, self.row_max));
        }
        let len = self.source.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..len]);
        Ok(len)
    }
}
