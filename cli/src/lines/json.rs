//! JSON Lines: one value on each line.

use std::io::Read;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::input::Lines;
use super::{Row, Split, without_end, without_mark};

pub(super) struct Values<R> {
    lines: Lines<R>,
    /// A JSON pointer to the key. An empty one is the whole value.
    pointer: String,
    row: Vec<u8>,
    key: String,
}

impl<R> Values<R> {
    pub(super) fn new(lines: Lines<R>, pointer: &str) -> Self {
        Self { lines, pointer: pointer.into(), row: Vec::new(), key: String::new() }
    }
}

impl<R: Read> Split for Values<R> {
    fn next(&mut self) -> Result<Option<Row<'_>>> {
        self.row.clear();
        while self.row.trim_ascii().is_empty() {
            let Some(line) = self.lines.next()? else { return Ok(None) };
            without_mark(without_end(line)).clone_into(&mut self.row);
        }
        let mut value: Value = serde_json::from_slice(&self.row).map_err(|error| {
            // The parser has seen only this line, and so would call it line 1.
            let (text, column) = (error.to_string(), error.column());
            let cause = text.split(" at line ").next().unwrap_or_default();
            anyhow!("line {} is not JSON: {cause} at column {column}", self.lines.number())
        })?;
        self.key = match value.pointer_mut(&self.pointer).map(Value::take) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text,
            Some(other) => other.to_string(),
        };
        self.row.push(b'\n');
        Ok(Some(Row { bytes: &self.row, key: self.key.as_bytes(), is_header: false }))
    }
}
