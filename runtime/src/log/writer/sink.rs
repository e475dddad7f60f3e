//! Writing a stream processor's results in transactions that follow its checkpoints.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::{fmt, fs};

use penstock_core::batch::{BatchBuilder, Marker, NewRecord, ProducerStamp};

use super::encoder::Encoder;
use super::{Log, now};
use crate::log::transactions::SINK_PRODUCERS;
use crate::log::{Error, LogError, Position};

const BATCH_BYTES: usize = 64 << 10;
const TRANSACTIONS_MAX: usize = 1024;

/// An empty file in each log that has had a sink.
const SINK_MARK: &str = "penstock.sink";

/// Appends records that [committed](crate::log::ReadOptions::committed) readers see only once their
/// checkpoint has completed. So those readers never see what a restart takes back.
///
/// 1. [`append`](Self::append) each result.
/// 2. At a barrier, [`prepare`](Self::prepare), and save the position with the checkpoint.
/// 3. When that checkpoint has completed, [`commit`](Self::commit).
/// 4. After a restart, give the saved position to [`Log::sink`].
///
/// ```
/// # use penstock::{batch::NewRecord, log::*};
/// # let directory = tempfile::tempdir()?;
/// let log = Log::builder(Durability::OperatingSystem).open(&directory)?;
/// let mut sink = log.sink(None)?;
/// sink.append(&NewRecord::new(b"before the barrier"))?;
/// let saved = sink.prepare(1)?;
/// sink.append(&NewRecord::new(b"after it"))?;
/// sink.prepare(2)?;
///
/// // The job fails. Checkpoint 1 had completed, and checkpoint 2 had not.
/// drop(sink);
/// let sink = log.sink(Some(saved))?;
/// let mut reader = log.reader(ReadOptions::new().committed());
/// assert_eq!(reader.next_record()?.and_then(|it| it.value), Some(&b"before the barrier"[..]));
/// assert!(reader.next_record()?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it [aborts](Self::abort) what is not prepared. What is prepared holds committed readers up
/// until the next sink decides it.
pub struct Sink {
    log: Log,
    encoder: Encoder,
    /// The transaction that takes the appends, once any of its batches is in the log.
    current: Option<ProducerStamp>,
    /// The transactions that wait for their checkpoints, oldest first.
    prepared: VecDeque<Prepared>,
    /// The producers whose transactions have been committed. A marker ends all that its producer has
    /// open, so each transaction needs one of its own. One that has aborted is never used again: to a
    /// reader that has missed that marker, its next commit would show the aborted records.
    free: Vec<ProducerStamp>,
    /// The producer of a transaction that has been given up, while its marker could not be written.
    aborting: Option<i64>,
    last_checkpoint: Option<u64>,
}

struct Prepared {
    checkpoint: u64,
    producer: ProducerStamp,
}

impl Log {
    /// Opens the log's one [`Sink`], and decides what an earlier sink has left.
    ///
    /// `restored` is what [`Sink::prepare`] returned for the checkpoint that the job goes on from, if
    /// there is one. The transactions up to it are committed, and the later ones are aborted. If results
    /// would be lost or repeated that way, it fails and changes nothing.
    pub fn sink(&self, restored: Option<Position>) -> Result<Sink, Error> {
        if self.shared().has_sink.swap(true, Ordering::Acquire) {
            return Err(Error::SinkInUse(self.path().into()));
        }
        let sink = Sink {
            log: self.clone(),
            encoder: Encoder::new(BATCH_BYTES, self.shared().settings().compression),
            current: None,
            prepared: VecDeque::new(),
            free: Vec::new(),
            aborting: None,
            last_checkpoint: None,
        };
        sink.recover(restored)?;
        Ok(sink)
    }
}

impl Sink {
    /// Whether a job writes its results to that log. A server must leave the log free for it to restart.
    #[doc(hidden)]
    pub fn has_written(directory: &Path) -> bool {
        directory.join(SINK_MARK).exists()
    }

    /// Adds a record to the current transaction. One without a timestamp gets the present time.
    ///
    /// On an error the record was not taken. Those before it are kept, for the next try.
    #[inline]
    pub fn append(&mut self, record: &NewRecord<'_>) -> Result<(), Error> {
        while !self.encoder.push(record, now).map_err(|error| self.log.explain(error))? {
            self.flush()?;
        }
        Ok(())
    }

    /// Ends the current transaction and makes it durable, so that it can be committed whatever happens.
    /// Save the position with the checkpoint. Each call must name a later checkpoint.
    pub fn prepare(&mut self, checkpoint: u64) -> Result<Position, Error> {
        if self.last_checkpoint >= Some(checkpoint) {
            return Err(self.log.explain(LogError::Invalid("a sink's checkpoints must rise")));
        }
        self.flush()?;
        let position = self.log.shown().end();
        self.log.sync()?;
        if let Some(producer) = self.current.take() {
            self.prepared.push_back(Prepared { checkpoint, producer });
        }
        self.last_checkpoint = Some(checkpoint);
        Ok(position)
    }

    /// Shows readers what was prepared for this checkpoint and for all earlier ones, completed or not.
    /// Calling it again does nothing.
    pub fn commit(&mut self, checkpoint: u64) -> Result<(), Error> {
        while let Some(next) = self.prepared.front().filter(|it| it.checkpoint <= checkpoint) {
            self.end(next.producer.id, Marker::Commit)?;
            self.free.push(next.producer);
            self.prepared.pop_front();
        }
        self.log.sync()
    }

    /// Takes back the records that have been appended since the last [`prepare`](Self::prepare).
    pub fn abort(&mut self) -> Result<(), Error> {
        self.encoder.clear();
        if let Some(producer) = self.current.take() {
            self.aborting = Some(producer.id);
        }
        self.finish_aborting()
    }

    fn finish_aborting(&mut self) -> Result<(), Error> {
        let Some(producer) = self.aborting else { return Ok(()) };
        let marker_offset = self.end(producer, Marker::Abort)?;
        self.aborting = None;
        self.make_aborts_known(marker_offset)
    }

    fn recover(&self, restored: Option<Position>) -> Result<(), Error> {
        let log = &self.log;
        let history = log.sink_history().map_err(|error| log.explain(error))?;
        let kept_below = restored.map_or(0, |position| position.offset);
        if let Some(position) = restored {
            let kept = log.shared().exclusively(|log| log.keep_position(position));
            kept.map_err(|error| log.explain(error))?;
            if history.last_committed >= Some(kept_below) {
                return Err(Error::SinkCommitted(log.path().into()));
            }
            if history.aborted.iter().any(|it| it.start < kept_below && kept_below < it.end) {
                return Err(Error::SinkAborted(log.path().into()));
            }
        }
        fs::write(log.path().join(SINK_MARK), []).map_err(Error::io(log.path()))?;
        log.shared().directory.ask_broker_to_scan().map_err(|error| log.explain(error))?;
        for (first_offset, producer) in history.open {
            let marker = if first_offset < kept_below { Marker::Commit } else { Marker::Abort };
            self.end(producer, marker)?;
        }
        self.make_aborts_known(0)
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.finish_aborting()?;
        if self.encoder.is_empty() {
            return Ok(());
        }
        if self.prepared.len() == TRANSACTIONS_MAX {
            let why = "a sink holds at most 1,024 transactions; commit an earlier checkpoint first";
            return Err(self.log.explain(LogError::Invalid(why)));
        }
        let known = self.current.or(self.free.last().copied());
        let mut producer = known.unwrap_or_else(|| self.new_producer());
        self.encoder.make_transactional(producer);
        let batch = self.encoder.finish().map_err(|error| self.log.explain(error))?;
        let count = batch.header().count();
        self.log.append_batch(&batch)?;
        self.encoder.clear();
        if self.current.is_none() {
            self.free.pop();
        }
        // Sequence numbers wrap at 2³¹.
        producer.sequence = producer.sequence.wrapping_add_unsigned(count) & i32::MAX;
        self.current = Some(producer);
        Ok(())
    }

    /// The log's end makes the id one that no earlier transaction in the log has had.
    fn new_producer(&self) -> ProducerStamp {
        let ids = (SINK_PRODUCERS.end - SINK_PRODUCERS.start).cast_unsigned();
        let id = SINK_PRODUCERS.start + (self.log.shown().end_offset() % ids).cast_signed();
        ProducerStamp { id, epoch: 0, sequence: 0 }
    }

    /// Returns the marker's offset.
    fn end(&self, producer: i64, marker: Marker) -> Result<u64, Error> {
        let mut builder = BatchBuilder::new([0; 128]);
        builder.producer(ProducerStamp { id: producer, epoch: 0, sequence: -1 });
        let batch = builder.push_marker(marker, now()).and_then(|()| builder.finish());
        Ok(self.log.append_batch(&batch.map_err(|error| self.log.explain(error))?)?.start)
    }

    fn make_aborts_known(&self, from: u64) -> Result<(), Error> {
        self.log.sync()?;
        let indexed = self.log.shared().index_aborted_from(from);
        indexed.map(drop).map_err(|error| self.log.explain(error))
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // If this fails, the next sink aborts the transaction.
        let _ = self.abort();
        self.log.shared().has_sink.store(false, Ordering::Release);
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("log", &self.log.path()).finish_non_exhaustive()
    }
}
