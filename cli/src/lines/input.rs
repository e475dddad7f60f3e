//! The files to read, and the lines in them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::report::Progress;

const READ_SIZE: usize = 128 << 10;

/// Hands each file to one of the threads that share it.
pub(crate) struct Inputs {
    paths: Vec<PathBuf>,
    next: AtomicUsize,
    /// Known only if all are regular files.
    total_bytes: Option<u64>,
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn cannot_read(path: &Path) -> String {
    if is_stdin(path) {
        "cannot read standard input".into()
    } else {
        format!("cannot read {path:?}")
    }
}

impl Inputs {
    /// Fails if a file is missing, before any work has begun.
    pub(crate) fn new(mut paths: Vec<PathBuf>) -> Result<Self> {
        if paths.is_empty() {
            paths.push("-".into());
        }
        let mut total_bytes = Some(0).filter(|_| !paths.iter().any(|path| is_stdin(path)));
        for path in paths.iter().filter(|path| !is_stdin(path)) {
            let metadata = fs::metadata(path).with_context(|| cannot_read(path))?;
            ensure!(
                !metadata.is_dir(),
                "{}: it is a directory; name the files in it",
                cannot_read(path)
            );
            total_bytes =
                total_bytes.filter(|_| metadata.is_file()).map(|sum| sum + metadata.len());
        }
        Ok(Self { paths, next: 0.into(), total_bytes })
    }

    pub(crate) fn count(&self) -> usize {
        self.paths.len()
    }

    pub(crate) fn progress(&self) -> Progress {
        let typed = io::stdin().is_terminal() && self.paths.iter().any(|path| is_stdin(path));
        Progress::start(self.total_bytes, typed)
    }

    /// Gives `visit` each line, with its newline, of each file that no other thread has taken.
    pub(crate) fn each_line(
        &self,
        line_max: usize,
        bar: &ProgressBar,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while let Some(path) = self.paths.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            let source: Box<dyn Read> = match is_stdin(path) {
                true => Box::new(io::stdin().lock()),
                false => Box::new(File::open(path).with_context(|| cannot_read(path))?),
            };
            split(
                BufReader::with_capacity(READ_SIZE, bar.wrap_read(source)),
                path,
                line_max,
                &mut visit,
            )?;
        }
        Ok(())
    }
}

fn split(
    mut source: impl BufRead,
    path: &Path,
    line_max: usize,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut number, mut line) = (0u64, Vec::new());
    loop {
        // Lines that lie whole in the buffer are used from there.
        let buffer = source.fill_buf().with_context(|| cannot_read(path))?;
        if buffer.is_empty() {
            return Ok(());
        }
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', buffer) {
            visit(&buffer[start..=newline])?;
            (start, number) = (newline + 1, number + 1);
        }
        let is_cut = start < buffer.len();
        source.consume(start);
        if !is_cut {
            continue;
        }
        number += 1;
        line.clear();
        let read = source.by_ref().take(line_max as u64).read_until(b'\n', &mut line);
        read.with_context(|| cannot_read(path))?;
        if !line.ends_with(b"\n") {
            let limit = bytesize::ByteSize(line_max as u64);
            ensure!(
                line.len() < line_max,
                "{}: line {number} is longer than the limit of {limit}",
                cannot_read(path)
            );
            line.push(b'\n');
            return visit(&line);
        }
        visit(&line)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str, buffer: usize) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        split(BufReader::with_capacity(buffer, text.as_bytes()), "f".as_ref(), 8, |line| {
            lines.push(String::from_utf8(line.into())?);
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        for buffer in 1..=8 {
            assert_eq!(
                lines("a\r\n\n1234567\nlast", buffer).unwrap(),
                ["a\r\n", "\n", "1234567\n", "last\n"]
            );
            assert!(lines("", buffer).unwrap().is_empty());
            let error = lines("a\nb\n12345678\n", buffer).unwrap_err().to_string();
            assert_eq!(error, r#"cannot read "f": line 3 is longer than the limit of 8 B"#);
        }
    }
}
