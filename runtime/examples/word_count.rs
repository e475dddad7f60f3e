//! An exactly-once keyed word count in several processes.
//!
//! ```text
//! word_count aligned|unaligned|timeout|logged STATE ATTEMPT INDEX INPUT URL...
//! ```
//!
//! Process INDEX listens on that URL, reads its share of the files in the directory INPUT, and writes
//! `STATE/counts-INDEX`. If any dies, stop the others and start them all with a higher ATTEMPT: they
//! go on from the last checkpoint. Unless the edge is logged, there may then be more or fewer of them.
//! The directory STATE stands in for an engine's coordinator.
//!
//! Each word's count so far also goes through a two-phase sink, to the log `STATE/results/counts-INDEX`.
//! A reader of committed records sees each of those once, however often the job is restarted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;
use std::{env, process, thread};

use penstock::batch::NewRecord;
use penstock::log::{Durability, Log, Position, Sink};
use penstock::logged::{LoggedOptions, LoggedPartition, LoggedSource, Restore};
use penstock::{
    Barrier, Event, Gate, GateOptions, InFlight, Item, Node, PartitionId, Route, SavedEdge, Writer,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LINES_BETWEEN_CHECKS: usize = 500;
const TASKS_MAX: usize = 16;
/// The number, within its attempt, of the checkpoint that follows the end of the input.
const LAST: u64 = u32::MAX as u64;

struct Job {
    mode: String,
    state: PathBuf,
    attempt: u32,
    index: usize,
    urls: Vec<String>,
    restored: Option<Checkpoint>,
    node: Node,
}

#[derive(Clone, Copy)]
struct Checkpoint {
    number: u64,
    /// How many processes took it.
    tasks: usize,
}

/// How far each file has been read.
type Offsets = HashMap<PathBuf, u64>;

#[derive(Default, Serialize, Deserialize)]
struct Counter {
    counts: HashMap<String, u64>,
    /// On a logged edge: the place in each channel.
    positions: Vec<SavedPosition>,
    /// How far the results belong to the checkpoint.
    results: Option<SavedPosition>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SavedPosition {
    log: u64,
    epoch: u32,
    offset: u64,
}

impl From<Position> for SavedPosition {
    fn from(Position { log, epoch, offset }: Position) -> Self {
        Self { log, epoch, offset }
    }
}

impl From<SavedPosition> for Position {
    fn from(SavedPosition { log, epoch, offset }: SavedPosition) -> Self {
        Self { log, epoch, offset }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [mode, state, attempt, index, input, urls @ ..] = &arguments[..] else {
        return Err("usage: word_count MODE STATE ATTEMPT INDEX INPUT URL...".into());
    };
    let (attempt, index): (_, usize) = (attempt.parse()?, index.parse()?);
    let node =
        Node::builder().memory(2 << 20).segment_size(4 << 10).listen(&urls[index]).start()?;
    let (mode, state, urls) = (mode.clone(), state.into(), urls.to_vec());
    let mut job = Job { mode, state, attempt, index, urls, restored: None, node };
    fs::create_dir_all(&job.state)?;
    let names =
        fs::read_dir(&job.state)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let with_any_tasks = |number| (1..=TASKS_MAX).map(move |tasks| Checkpoint { number, tasks });
    let checkpoints = names.filter_map(|name| name.parse().ok()).flat_map(with_any_tasks);
    job.restored = checkpoints.filter(|&it| job.is_complete(it)).max_by_key(|it| it.number);

    let or_exit = |outcome: Result<()>| {
        if let Err(error) = outcome {
            eprintln!("{error}");
            process::exit(1);
        }
    };
    if job.restored.is_some_and(|it| it.number & LAST == LAST) {
        return job.end_again();
    }
    thread::scope(|scope| {
        scope.spawn(|| or_exit(job.split(input.as_ref())));
        or_exit(job.count());
    });
    Ok(())
}

impl Job {
    /// The source: it reads lines, emits their words, and starts each checkpoint.
    fn split(&self, input: &Path) -> Result<()> {
        let (mut writer, logs) = self.open_writer()?;
        let mut offsets = self.restore_source(input, &mut writer)?;

        // No two attempts use the same number.
        let first = u64::from(self.attempt) << 32;
        let (mut next, mut unsaved, mut lines_read) = (first, None, 0);
        for (path, mut offset) in offsets.clone() {
            let (mut file, mut line) = (BufReader::new(File::open(&path)?), String::new());
            file.seek(io::SeekFrom::Start(offset))?;
            while file.read_line(&mut line)? > 0 {
                line.split_whitespace()
                    .try_for_each(|word| writer.emit_keyed(word, word.as_bytes()))?;
                offset += line.len() as u64;
                line.clear();
                lines_read += 1;
                if lines_read % LINES_BETWEEN_CHECKS == 0
                    && (next == first || self.is_complete(self.checkpoint(next - 1)))
                {
                    writer.emit_event(Event::Barrier(self.barrier(next)))?;
                    offsets.insert(path.clone(), offset);
                    unsaved = Some((next, offsets.clone()));
                    next += 1;
                }
                if let Some((checkpoint, snapshot)) = &unsaved
                    && let Poll::Ready(in_flight) = writer.try_take_in_flight()
                {
                    logs.iter().try_for_each(|logs| logs.commit(*checkpoint))?;
                    self.save(*checkpoint, "source", snapshot, &in_flight)?;
                    unsaved = None;
                }
            }
            offsets.insert(path, offset);
        }
        writer.finish()?.wait()?;
        self.save(first | LAST, "source", &offsets, &InFlight::default())?;
        // The logs are served until every counter is done with them.
        self.wait_for(first | LAST);
        Ok(())
    }

    /// The keyed task. A snapshot is taken at the barrier, and saved once its in-flight data is known.
    fn count(&self) -> Result<()> {
        let (mut counter, in_flight) = self.restore_counter()?;
        let mut sink = self.restore_sink()?;
        let mut gate = self.open_gate(&counter)?;
        gate.restore(&in_flight)?;
        let mut snapshot = serde_json::Value::Null;
        while let Some(item) = gate.next_item()? {
            match item {
                Item::Record(word) => {
                    let count = counter.counts.entry(str::from_utf8(&word)?.into()).or_default();
                    *count += 1;
                    sink.append(&NewRecord::new(count.to_string().as_bytes()).key(&word))?;
                }
                Item::Event(Event::Barrier(barrier)) => {
                    // A barrier shows that the checkpoint before it is complete.
                    if let Some(complete) = barrier.checkpoint.checked_sub(1) {
                        sink.commit(complete)?;
                    }
                    let read =
                        self.logged_sources(&counter).into_iter().take(counter.positions.len());
                    read.into_iter().try_for_each(|source| self.node.acknowledge(source))?;
                    let positions = (0..).map_while(|channel| gate.position(channel));
                    counter.positions = positions.map(SavedPosition::from).collect();
                    counter.results = Some(sink.prepare(barrier.checkpoint)?.into());
                    snapshot = serde_json::to_value(&counter)?;
                }
                Item::Saved { checkpoint, in_flight, .. } => {
                    self.save(checkpoint, "counter", &snapshot, in_flight)?
                }
                _ => {}
            }
        }

        // The last results need a checkpoint too, or a restart would write them again.
        let last = u64::from(self.attempt) << 32 | LAST;
        counter.results = Some(sink.prepare(last)?.into());
        self.save(last, "counter", &counter, &InFlight::default())?;
        self.wait_for(last);
        sink.commit(last)?;
        self.write_counts(&counter.counts)
    }

    /// What is left to do if the job has died after its last checkpoint.
    fn end_again(&self) -> Result<()> {
        self.restore_sink()?;
        let (counters, _) = self.load::<Counter>("counter")?;
        self.write_counts(&self.own_counts(counters)?)
    }

    /// Commits what the restored checkpoint has prepared, and aborts the rest. The first task also does
    /// so for the logs of tasks that a smaller job no longer has.
    fn restore_sink(&self) -> Result<Sink> {
        let (counters, _) = self.load::<Counter>("counter")?;
        let open = |index: usize| {
            let log = Log::builder(Durability::OperatingSystem).open(self.results(index))?;
            log.sink(counters.get(index).and_then(|it| it.results).map(Position::from))
        };
        for index in self.urls.len()..TASKS_MAX {
            if self.index == 0 && self.results(index).exists() {
                open(index)?;
            }
        }
        Ok(open(self.index)?)
    }

    /// Returns this task's files. Other tasks may have read them before.
    fn restore_source(&self, input: &Path, writer: &mut Writer) -> Result<Offsets> {
        let (sources, in_flight) = self.load::<Offsets>("source")?;
        if sources.len() == self.urls.len() {
            writer.restore(&in_flight[self.index])?;
        }
        let known: Offsets = sources.into_iter().flatten().collect();
        let entries = fs::read_dir(input)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<Result<Vec<_>>>()?;
        paths.sort();
        let own = paths.into_iter().skip(self.index).step_by(self.urls.len());
        Ok(own.map(|path| (path.clone(), known.get(&path).copied().unwrap_or(0))).collect())
    }

    fn restore_counter(&self) -> Result<(Counter, InFlight)> {
        let (mut counters, mut gates) = self.load::<Counter>("counter")?;
        if counters.is_empty() {
            return Ok(Default::default());
        }
        if counters.len() == self.urls.len() {
            return Ok((counters.swap_remove(self.index), gates.swap_remove(self.index)));
        }
        if self.mode == "logged" {
            return Err("a logged edge keeps its number of consumers".into());
        }

        // The parallelism has changed. This task takes the counts and the records of its key groups.
        let counts = self.own_counts(counters)?;
        let (_, writers) = self.load::<Offsets>("source")?;
        let edge = SavedEdge::new((0..).map(|index| self.partition(index)).zip(&writers), &gates)?;
        let mut dealt =
            edge.deal_by_key(&self.route(), |word| str::from_utf8(word).unwrap_or_default())?;
        let in_flight = dealt.swap_remove(self.index);
        println!("rescaled: to {} with {} bytes", self.urls.len(), in_flight.as_bytes().len());
        Ok((Counter { counts, ..Counter::default() }, in_flight))
    }

    fn own_counts(&self, counters: Vec<Counter>) -> Result<HashMap<String, u64>> {
        let route = self.route();
        let groups = route.key_group_range(self.index).ok_or("there is no such task")?;
        let mut counts: HashMap<_, _> = counters.into_iter().flat_map(|it| it.counts).collect();
        counts.retain(|word, _| route.key_group(word).is_some_and(|group| groups.contains(&group)));
        Ok(counts)
    }

    /// The number of key groups must be the same at any parallelism.
    fn route(&self) -> Route {
        Route::by_key_groups(self.urls.len(), 128)
    }

    fn barrier(&self, checkpoint: u64) -> Barrier {
        match self.mode.as_str() {
            "unaligned" => Barrier::unaligned(checkpoint),
            "timeout" => Barrier::aligned_for(checkpoint, Duration::from_millis(2)),
            _ => Barrier::aligned(checkpoint),
        }
    }

    fn open_writer(&self) -> Result<(Writer, Option<LoggedPartition>)> {
        let (partition, route) = (self.partition(self.index), self.route());
        if self.mode != "logged" {
            return Ok((self.node.writer(partition, route)?, None));
        }
        let restore = self.restored.map_or(Restore::Nothing, |it| Restore::Checkpoint(it.number));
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
            let position = counter.positions.get(index).copied().map(Position::from);
            LoggedSource::new(url, self.partition(index), self.index)
                .at(position.unwrap_or_default())
        };
        self.urls.iter().map(String::as_str).enumerate().map(source).collect()
    }

    fn partition(&self, producer: usize) -> PartitionId {
        PartitionId::new("words", producer as u32).attempt(self.attempt)
    }

    fn write_counts(&self, counts: &HashMap<String, u64>) -> Result<()> {
        write_whole(
            &self.state.join(format!("counts-{}", self.index)),
            &serde_json::to_vec(counts)?,
        )
    }

    fn results(&self, index: usize) -> PathBuf {
        self.state.join(format!("results/counts-{index}"))
    }

    fn wait_for(&self, checkpoint: u64) {
        while !self.is_complete(self.checkpoint(checkpoint)) {
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn checkpoint(&self, number: u64) -> Checkpoint {
        Checkpoint { number, tasks: self.urls.len() }
    }

    fn part(&self, Checkpoint { number, tasks }: Checkpoint, task: &str, index: usize) -> PathBuf {
        self.state.join(format!("{number}/{task}-{index}-of-{tasks}"))
    }

    fn is_complete(&self, checkpoint: Checkpoint) -> bool {
        let is_saved =
            |index| ["source", "counter"].map(|task| self.part(checkpoint, task, index).exists());
        (0..checkpoint.tasks).all(|index| is_saved(index) == [true; 2])
    }

    fn save(
        &self,
        checkpoint: u64,
        task: &str,
        state: &impl Serialize,
        in_flight: &InFlight,
    ) -> Result<()> {
        let path = self.part(self.checkpoint(checkpoint), task, self.index);
        write_whole(&path.with_extension("in-flight"), in_flight.as_bytes())?;
        write_whole(&path, &serde_json::to_vec(state)?)
    }

    /// What each task of that kind saved in the restored checkpoint, if there is one.
    fn load<T: DeserializeOwned>(&self, task: &str) -> Result<(Vec<T>, Vec<InFlight>)> {
        let Some(checkpoint) = self.restored else { return Ok(Default::default()) };
        let load = |index| {
            let path = self.part(checkpoint, task, index);
            let in_flight = InFlight::from_bytes(fs::read(path.with_extension("in-flight"))?)?;
            let size = in_flight.as_bytes().len();
            println!("{task}: loaded {} with {size} bytes", checkpoint.number);
            Ok((serde_json::from_slice::<T>(&fs::read(path)?)?, in_flight))
        };
        (0..checkpoint.tasks).map(load).collect()
    }
}

/// Survives the death of the process. An engine would also sync, to survive a power cut.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path.with_extension("part"), bytes)?;
    Ok(fs::rename(path.with_extension("part"), path)?)
}
