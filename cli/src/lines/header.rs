//! Making one header of the many that reach a consumer.

use anyhow::{Result, ensure};

/// The header that a consumer has. Each of its senders begins with one.
#[derive(Clone, Default)]
pub(crate) struct Header(Option<Vec<u8>>);

impl Header {
    /// Whether `row` is the first to be offered. Fails if it differs from that one.
    pub(crate) fn is_first(&mut self, row: &[u8]) -> Result<bool> {
        let text = |row| super::without_mark(super::without_end(row));
        let is_first = self.0.is_none();
        let first = self.0.get_or_insert_with(|| row.into());
        let shown = |row| String::from_utf8_lossy(text(row)).chars().take(200).collect::<String>();
        ensure!(
            unquoted(text(first)).eq(unquoted(text(row))),
            "the headers {:?} and {:?} differ; give only files with the same columns",
            shown(first),
            shown(row)
        );
        Ok(is_first)
    }
}

/// Quotes matter only around a separator. `recv` is not told which, so the usual ones all count.
fn unquoted(row: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    row.split(|&byte| byte == b'"').zip([false, true].into_iter().cycle()).flat_map(
        |(piece, is_quoted)| piece.iter().map(move |it| (*it, is_quoted && b",;|\t".contains(it))),
    )
}
