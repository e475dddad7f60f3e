//! Progress and the closing summary, both on standard error.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

/// What one or more threads have moved.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) lines: u64,
    pub(crate) bytes: u64,
    /// Lines whose key was missing or empty, if lines were routed by key.
    pub(crate) keyless: Option<u64>,
    /// Lines for each consumer, as far as this side knows.
    pub(crate) parts: Vec<u64>,
}

impl Tally {
    fn merge(mut self, other: Self) -> Self {
        self.lines += other.lines;
        self.bytes += other.bytes;
        self.keyless = self.keyless.into_iter().chain(other.keyless).reduce(|a, b| a + b);
        self.parts.resize(self.parts.len().max(other.parts.len()), 0);
        self.parts.iter_mut().zip(other.parts).for_each(|(sum, lines)| *sum += lines);
        self
    }
}

/// Shows nothing unless standard error is a terminal, and clears itself when dropped.
pub(crate) struct Progress {
    pub(crate) bar: ProgressBar,
    start: Instant,
}

impl Progress {
    /// It stays `hidden` where it would get in the way of lines that are typed or shown.
    pub(crate) fn start(total_bytes: Option<u64>, hidden: bool) -> Self {
        let (bar, template) = match total_bytes {
            _ if hidden => (ProgressBar::hidden(), ""),
            Some(total) => {
                (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}")
            }
            None => (ProgressBar::new_spinner(), "{spinner} {bytes}, {bytes_per_sec}"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, start: Instant::now() }
    }

    pub(crate) fn summarize(self, verb: &str, tallies: Vec<Tally>) {
        let Tally { lines, bytes, keyless, parts } =
            tallies.into_iter().fold(Tally::default(), Tally::merge);
        let seconds = self.start.elapsed().as_secs_f64();
        let mut summary =
            format!("{verb} {} ({}) in {seconds:.2} s", count(lines, "line"), HumanBytes(bytes));
        if let Some(&largest) = parts.iter().max() {
            let share = 100.0 * largest as f64 / lines.max(1) as f64;
            let _ =
                write!(summary, "; the largest part of {} has {share:.1}% of them", parts.len());
        }
        if let Some(keyless) = keyless {
            let _ = write!(summary, "; {} had no key", count(keyless, "line"));
        }
        drop(self);
        note(&summary);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// A closed standard error is no reason to fail.
pub(crate) fn note(text: &str) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub(crate) fn listening(node: &penstock::Node) {
    node.listening().for_each(|url| note(&format!("listening on {url}")));
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { plural })
}
