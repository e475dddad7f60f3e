//! Gathering records into batches, by size and by time.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use penstock_core::batch::NewRecord;

use super::encoder::Encoder;
use super::{Log, now};
use crate::io::lock;
use crate::log::Error;

/// When a [`Producer`] appends its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ProducerOptions {
    batch_bytes: usize,
    linger: Duration,
}

impl ProducerOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { batch_bytes: 16 << 10, linger: Duration::from_millis(5) }
    }

    /// The size of a full batch, before compression. A larger record gets a batch of its own.
    /// 16 KiB by default. (`batch.size`)
    pub const fn batch_bytes(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }

    /// How long a batch waits to fill. 5 ms by default. (`linger.ms`)
    pub const fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Appends single records to a [`Log`] in batches. Dropping it flushes, but cannot report failure.
///
/// ```
/// # use penstock::{batch::*, log::*};
/// # let directory = tempfile::tempdir()?;
/// let log = Log::builder(Durability::OperatingSystem).open(directory.path())?;
/// let mut producer = log.producer(ProducerOptions::new())?;
/// producer.send(&NewRecord::new(b"21.5").key(b"kitchen"))?;
/// log.wait_durable(producer.flush()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Producer {
    pending: Arc<Mutex<Pending>>,
    timer: Option<JoinHandle<()>>,
}

struct Pending {
    log: Log,
    encoder: Encoder,
    /// When the batch got its first record.
    since: Instant,
    end_offset: u64,
    /// Whether the timer must be told of the next record.
    timer_idle: bool,
    /// Whether the timer has failed to append the batch.
    stuck: bool,
    dropped: bool,
}

impl Log {
    /// A producer, which has a thread of its own for lingering batches.
    pub fn producer(&self, options: ProducerOptions) -> Result<Producer, Error> {
        let pending = Arc::new(Mutex::new(Pending {
            log: self.clone(),
            encoder: Encoder::new(options.batch_bytes, self.shared().settings().compression),
            since: Instant::now(),
            end_offset: 0,
            timer_idle: false,
            stuck: false,
            dropped: false,
        }));
        let watched = pending.clone();
        let timer = thread::Builder::new().name("penstock-linger".into());
        let timer = timer
            .spawn(move || linger(&watched, options.linger))
            .map_err(Error::io(self.path()))?;
        Ok(Producer { pending, timer: Some(timer) })
    }
}

impl Producer {
    /// Adds a record to the batch. One without a timestamp gets the present time.
    ///
    /// On an error the record was not taken. Those before it are kept, for the next try.
    #[inline]
    pub fn send(&mut self, record: &NewRecord<'_>) -> Result<(), Error> {
        let mut pending = lock(&self.pending);
        loop {
            let was_empty = pending.encoder.is_empty();
            if pending.stuck
                || !pending.encoder.push(record, now).map_err(|error| pending.log.explain(error))?
            {
                pending.flush()?;
                continue;
            }
            if was_empty {
                pending.since = Instant::now();
                if let Some(timer) = &self.timer
                    && mem::take(&mut pending.timer_idle)
                {
                    timer.thread().unpark();
                }
            }
            return Ok(());
        }
    }

    /// Appends the batch now. Returns the offset after the last record that this producer has
    /// appended, or 0 if there is none.
    pub fn flush(&mut self) -> Result<u64, Error> {
        lock(&self.pending).flush()
    }
}

impl Pending {
    fn flush(&mut self) -> Result<u64, Error> {
        if !self.encoder.is_empty() {
            let batch = self.encoder.finish().map_err(|error| self.log.explain(error))?;
            self.end_offset = self.log.append_batch(&batch)?.end;
            self.encoder.clear();
        }
        self.stuck = false;
        Ok(self.end_offset)
    }
}

fn linger(pending: &Mutex<Pending>, linger: Duration) {
    loop {
        let mut pending = lock(pending);
        let left = linger.saturating_sub(pending.since.elapsed());
        if pending.dropped {
            return;
        } else if left.is_zero() && !pending.stuck {
            pending.stuck = pending.flush().is_err();
        }
        pending.timer_idle = left.is_zero();
        drop(pending);
        thread::park_timeout(if left.is_zero() { Duration::MAX } else { left });
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        lock(&self.pending).dropped = true;
        if let Some(timer) = self.timer.take() {
            timer.thread().unpark();
            // If the thread panicked, its panic has been reported already.
            let _ = timer.join();
        }
        // A drop cannot report an error. A caller who needs to know calls `flush` first.
        let _ = self.flush();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}
