//! An exactly-once keyed word count in several processes.
//!
//! ```text
//! word_count aligned|unaligned|timeout|logged STATE ATTEMPT INDEX FILE URL...
//! ```
//!
//! Process INDEX listens on that URL, reads its FILE, and writes `STATE/counts-INDEX`. If any dies,
//! stop the others and start them all with a higher ATTEMPT: they go on from the last checkpoint.
//! The directory STATE stands in for an engine's coordinator.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;
use std::{env, process, thread};

use penstock::log::Position;
use penstock::logged::{LoggedOptions, LoggedPartition, LoggedSource, Restore};
use penstock::{
    Barrier, Event, Gate, GateOptions, InFlight, Item, Node, PartitionId, Route, Writer,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LINES_BETWEEN_CHECKS: usize = 500;

struct Job {
    mode: String,
    state: PathBuf,
    attempt: u32,
    index: usize,
    urls: Vec<String>,
    restored: Option<u64>,
    node: Node,
}

#[derive(Default, Serialize, Deserialize)]
struct Counter {
    counts: HashMap<String, u64>,
    /// On a logged edge: the log, the epoch and the offset of each channel.
    positions: Vec<(u64, u32, u64)>,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [mode, state, attempt, index, file, urls @ ..] = &arguments[..] else {
        return Err("usage: word_count MODE STATE ATTEMPT INDEX FILE URL...".into());
    };
    let (attempt, index): (_, usize) = (attempt.parse()?, index.parse()?);
    let node =
        Node::builder().memory(2 << 20).segment_size(4 << 10).listen(&urls[index]).start()?;
    let (mode, state, urls) = (mode.clone(), state.into(), urls.to_vec());
    let mut job = Job { mode, state, attempt, index, urls, restored: None, node };
    fs::create_dir_all(&job.state)?;
    let names =
        fs::read_dir(&job.state)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    job.restored =
        names.filter_map(|name| name.parse().ok()).filter(|&it| job.is_complete(it)).max();

    let or_exit = |outcome: Result<()>| {
        if let Err(error) = outcome {
            eprintln!("{error}");
            process::exit(1);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| or_exit(job.split(file.as_ref())));
        or_exit(job.count());
    });
    Ok(())
}

impl Job {
    /// The source: it reads lines, emits their words, and starts each checkpoint.
    fn split(&self, path: &Path) -> Result<()> {
        let (mut writer, logs) = self.open_writer()?;
        let (offset, in_flight) = self.load("source")?;
        writer.restore(&in_flight)?;
        let (mut file, mut line) = (BufReader::new(File::open(path)?), String::new());
        file.seek(io::SeekFrom::Start(offset))?;

        // No two attempts use the same number.
        let first = u64::from(self.attempt) << 32;
        let (mut next, mut unsaved) = (first, None);
        for number in 1.. {
            line.clear();
            if file.read_line(&mut line)? == 0 {
                break;
            }
            line.split_whitespace()
                .try_for_each(|word| writer.emit_keyed(word, word.as_bytes()))?;
            if number % LINES_BETWEEN_CHECKS == 0 && (next == first || self.is_complete(next - 1)) {
                writer.emit_event(Event::Barrier(self.barrier(next)))?;
                (unsaved, next) = (Some((next, file.stream_position()?)), next + 1);
            }
            if let Some((checkpoint, offset)) = unsaved
                && let Poll::Ready(in_flight) = writer.try_take_in_flight()
            {
                logs.iter().try_for_each(|logs| logs.commit(checkpoint))?;
                self.save(checkpoint, "source", &offset, &in_flight)?;
                unsaved = None;
            }
        }
        writer.finish()?.wait()?;
        // The logs are served until every counter is done with them.
        while !(0..self.urls.len()).all(|index| self.output(index).exists()) {
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// The keyed task. A snapshot is taken at the barrier, and saved once its in-flight data is known.
    fn count(&self) -> Result<()> {
        let (mut counter, in_flight) = self.load::<Counter>("counter")?;
        let mut gate = self.open_gate(&counter)?;
        gate.restore(&in_flight)?;
        let mut snapshot = serde_json::Value::Null;
        while let Some(item) = gate.next_item()? {
            match item {
                Item::Record(word) => {
                    *counter.counts.entry(str::from_utf8(&word)?.into()).or_default() += 1
                }
                Item::Event(Event::Barrier(_)) => {
                    // A barrier shows that the checkpoint before it is complete.
                    let read =
                        self.logged_sources(&counter).into_iter().take(counter.positions.len());
                    read.into_iter().try_for_each(|source| self.node.acknowledge(source))?;
                    let positions = (0..).map_while(|channel| gate.position(channel));
                    counter.positions = positions.map(|at| (at.log, at.epoch, at.offset)).collect();
                    snapshot = serde_json::to_value(&counter)?;
                }
                Item::Saved { checkpoint, in_flight, .. } => {
                    self.save(checkpoint, "counter", &snapshot, in_flight)?
                }
                _ => {}
            }
        }
        write_whole(&self.output(self.index), &serde_json::to_vec(&counter.counts)?)
    }

    fn barrier(&self, checkpoint: u64) -> Barrier {
        match self.mode.as_str() {
            "unaligned" => Barrier::unaligned(checkpoint),
            "timeout" => Barrier::aligned_for(checkpoint, Duration::from_millis(2)),
            _ => Barrier::aligned(checkpoint),
        }
    }

    fn open_writer(&self) -> Result<(Writer, Option<LoggedPartition>)> {
        let (partition, route) = (self.partition(self.index), Route::by_key(self.urls.len()));
        if self.mode != "logged" {
            return Ok((self.node.writer(partition, route)?, None));
        }
        let restore = self.restored.map_or(Restore::Nothing, Restore::Checkpoint);
        let options = LoggedOptions::new(self.state.join("logs"), restore);
        let (writer, logs) = self.node.logged_writer(partition, route, options)?;
        Ok((writer, Some(logs)))
    }

    fn open_gate(&self, counter: &Counter) -> Result<Gate> {
        let partitions =
            self.urls.iter().enumerate().map(|(index, url)| (url, self.partition(index)));
        Ok(match self.mode.as_str() {
            "logged" => self.node.logged_gate(&self.logged_sources(counter), GateOptions::new())?,
            _ => self.node.gate(partitions, self.index)?,
        })
    }

    fn logged_sources(&self, counter: &Counter) -> Vec<LoggedSource<'_>> {
        let source = |(index, url): (usize, _)| {
            let (log, epoch, offset) = counter.positions.get(index).copied().unwrap_or_default();
            LoggedSource::new(url, self.partition(index), self.index).at(Position {
                log,
                epoch,
                offset,
            })
        };
        self.urls.iter().map(String::as_str).enumerate().map(source).collect()
    }

    fn partition(&self, producer: usize) -> PartitionId {
        PartitionId::new("words", producer as u32).attempt(self.attempt)
    }

    fn output(&self, index: usize) -> PathBuf {
        self.state.join(format!("counts-{index}"))
    }

    fn part(&self, checkpoint: u64, task: &str, index: usize) -> PathBuf {
        self.state.join(format!("{checkpoint}/{task}-{index}"))
    }

    fn is_complete(&self, checkpoint: u64) -> bool {
        let is_saved =
            |index| ["source", "counter"].map(|task| self.part(checkpoint, task, index).exists());
        (0..self.urls.len()).all(|index| is_saved(index) == [true; 2])
    }

    fn save(
        &self,
        checkpoint: u64,
        task: &str,
        state: &impl Serialize,
        in_flight: &InFlight,
    ) -> Result<()> {
        let path = self.part(checkpoint, task, self.index);
        write_whole(&path.with_extension("in-flight"), in_flight.as_bytes())?;
        write_whole(&path, &serde_json::to_vec(state)?)
    }

    fn load<T: DeserializeOwned + Default>(&self, task: &str) -> Result<(T, InFlight)> {
        let Some(checkpoint) = self.restored else { return Ok(Default::default()) };
        let path = self.part(checkpoint, task, self.index);
        let in_flight = InFlight::from_bytes(fs::read(path.with_extension("in-flight"))?)?;
        println!("{task}: restored {checkpoint} with {} bytes", in_flight.as_bytes().len());
        Ok((serde_json::from_slice(&fs::read(path)?)?, in_flight))
    }
}

/// Survives the death of the process. An engine would also sync, to survive a power cut.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path.with_extension("part"), bytes)?;
    Ok(fs::rename(path.with_extension("part"), path)?)
}
