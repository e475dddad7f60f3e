//! The log of groups, and the one task that writes it.
//!
//! Losing this log loses no record and no commit: members are then unknown, and join again. So the
//! endpoint starts without a log that it cannot read, and groups go on while the disk refuses them.
//!
//! Members are restored only within one boot of the machine. A power cut may take records that they
//! have read, and if they went on from where they were, they would skip those that get the same
//! offsets. Joining again sends them back to their commits, which are durable with their records.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use penstock::batch::NewRecord;
use penstock::log::{self, Durability, Log, LogError, ReadOnlyLog, ReadOptions};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::Offsets;
use super::record::Record;
use super::unsaved::{Changes, Progress};
use crate::endpoint::Broker;
use crate::lock;

/// Inside the log of commits, no client and no earlier release takes the log for a topic, and it
/// moves along when a broker sets that log aside.
const DIRECTORY: &str = "groups";
/// A copy of the kernel's id of the boot in which the log was last rewritten.
const BOOT_FILE: &str = "penstock.boot";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const SEGMENT_BYTES: u64 = 1 << 20;
/// The log is rewritten once it has this many bytes more than twice those of its latest records.
const SLACK: usize = 1 << 20;
/// About what a batch of one record takes, besides its key and value.
const BATCH_OVERHEAD: usize = 70;
/// The records stand for members and empty groups, whose memory is limited to less than this. They
/// can only pass it if large groups lose their members and never finish that rebalance.
const LATEST_BYTES_MAX: usize = 128 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

struct Store {
    path: PathBuf,
    /// `None` until there is a change to store, and after a failure.
    log: Option<Log>,
    /// Whether the files must make way for a new log.
    is_unreadable: bool,
    /// What a restart should find. A group in a rebalance is no longer like its record.
    latest: BTreeMap<String, Stored>,
    latest_bytes: usize,
    log_bytes: usize,
    next_serial: u64,
}

struct Stored {
    /// A rewrite keeps the records in order, since that tells which group has been empty longest.
    serial: u64,
    record: Vec<u8>,
}

/// Restores the stored groups, and stores their changes until the endpoint closes.
pub(crate) fn keep_stored(broker: &Arc<Broker>, runtime: &Runtime) {
    let path = Offsets::path(&broker.settings.root).join(DIRECTORY);
    let mut store = Store::new(path.clone());
    if path.exists()
        && let Err(error) = store.load()
    {
        tracing::warn!("{path:?} cannot be read, so the members of groups join again: {error}");
        store = Store { is_unreadable: true, ..Store::new(path) };
    }
    let mut groups = lock(&broker.groups);
    for (name, bytes) in store.in_order() {
        let record = Record::decode(bytes).expect("it was checked when it was loaded");
        groups.restore(name, &record, Instant::now());
    }
    if !store.is_of_this_boot() {
        groups.dismiss_members(|_| true);
    }
    runtime.spawn(store.run(broker.clone(), broker.closing.subscribe()));
}

fn size(name: &str, record: Option<&[u8]>) -> usize {
    name.len() + record.map_or(0, <[u8]>::len) + BATCH_OVERHEAD
}

fn append(log: &Log, name: &str, value: Option<&[u8]>) -> Result<(), log::Error> {
    let mut record = NewRecord::default().key(name.as_bytes());
    record.value = value;
    log.append(&[record]).map(drop)
}

impl Store {
    fn new(path: PathBuf) -> Self {
        Self {
            path,
            log: None,
            is_unreadable: false,
            latest: BTreeMap::new(),
            latest_bytes: 0,
            log_bytes: 0,
            next_serial: 0,
        }
    }

    /// The endpoint does not finish closing until `closing` is dropped.
    async fn run(mut self, broker: Arc<Broker>, mut closing: watch::Receiver<()>) {
        let notifier = lock(&broker.groups).unsaved.notifier();
        let (mut has_failed, mut is_closing) = (false, false);
        while !is_closing {
            tokio::select! {
                () = notifier.notified() => {}
                () = tokio::time::sleep(RETRY_PAUSE), if has_failed => {}
                _ = closing.changed() => is_closing = true,
            }
            let (changes, count) = lock(&broker.groups).unsaved.take();
            if changes.is_empty() && !has_failed {
                continue;
            }
            let saved = block_in_place(|| self.save(changes));
            if let Err(error) = &saved
                && !has_failed
            {
                warn!("groups cannot be stored, so a restart would make them rebalance: {error}");
            }
            has_failed = saved.is_err();
            if has_failed {
                // The log may have members that have been dismissed. A full disk allows this much.
                let _ = fs::remove_file(self.path.join(BOOT_FILE));
            }
            lock(&broker.groups).unsaved.report(Progress { count, has_failed });
        }
        // All that it holds has been synced, so closing it has nothing to report.
        drop(self);
    }

    /// This writes nothing, so it also works on a full disk.
    fn load(&mut self) -> Result<(), Box<dyn Error>> {
        let mut reader = ReadOnlyLog::open(&self.path)?.reader(ReadOptions::new());
        while let Some(record) = reader.next_record()? {
            let name = str::from_utf8(record.key.unwrap_or_default())?;
            record.value.map(Record::decode).transpose()?;
            self.set(name.to_owned(), record.value.map(<[u8]>::to_vec));
        }
        Ok(())
    }

    fn is_of_this_boot(&self) -> bool {
        let stored = fs::read(self.path.join(BOOT_FILE));
        stored.is_ok_and(|stored| fs::read(BOOT_ID).is_ok_and(|current| stored == current))
    }

    /// The log must no longer have the members of an earlier boot. The file needs no sync, since it
    /// means nothing after a power cut.
    fn note_boot(&self) -> io::Result<()> {
        match fs::read(BOOT_ID) {
            Ok(id) if !self.is_of_this_boot() => fs::write(self.path.join(BOOT_FILE), id),
            _ => Ok(()),
        }
    }

    fn in_order(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut all = Vec::from_iter(&self.latest);
        all.sort_unstable_by_key(|(_, stored)| stored.serial);
        all.into_iter().map(|(name, stored)| (&**name, &stored.record[..]))
    }

    fn set(&mut self, name: String, record: Option<Vec<u8>>) {
        let bytes = size(&name, record.as_deref());
        self.log_bytes += bytes;
        if let Some(old) = self.latest.remove(&name) {
            self.latest_bytes -= size(&name, Some(&old.record));
        }
        if let Some(record) = record {
            self.latest_bytes += bytes;
            self.latest.insert(name, Stored { serial: self.next_serial, record });
            self.next_serial += 1;
        }
    }

    /// After a failure the changes are still in `latest`, and the next call writes all of that.
    fn save(&mut self, mut changes: Changes) -> Result<(), Box<dyn Error>> {
        if self.latest_bytes > LATEST_BYTES_MAX {
            warn!("the stored groups exceed 128 MiB, so those that change are no longer kept");
            for record in changes.values_mut() {
                *record = None;
            }
        }
        let log = self.log.take();
        let appended = log.as_ref().map_or(Ok(()), |log| {
            changes.iter().try_for_each(|(name, record)| append(log, name, record.as_deref()))
        });
        for (name, record) in changes {
            self.set(name, record);
        }
        appended?;
        let log = match log {
            Some(log) if self.log_bytes <= 2 * self.latest_bytes + SLACK => {
                log.sync()?;
                log
            }
            Some(log) => self.rewrite(log)?,
            None => {
                let log = self.open()?;
                let log = self.rewrite(log)?;
                self.note_boot()?;
                log
            }
        };
        self.log = Some(log);
        Ok(())
    }

    fn open(&mut self) -> Result<Log, Box<dyn Error>> {
        if self.is_unreadable && self.path.exists() {
            fs::remove_dir_all(&self.path)?;
        }
        let settings = Log::builder(Durability::OperatingSystem).segment_bytes(SEGMENT_BYTES);
        let opened = settings.open(&self.path);
        let failure = opened.as_ref().err().and_then(log::Error::log_error);
        self.is_unreadable = matches!(failure, Some(LogError::Damaged(_)));
        Ok(opened?)
    }

    fn rewrite(&mut self, log: Log) -> Result<Log, log::Error> {
        let end = log.extent()?.end_offset();
        for (name, record) in self.in_order() {
            append(&log, name, Some(record))?;
        }
        log.sync()?;
        log.delete_before(end)?;
        self.log_bytes = self.latest_bytes;
        Ok(log)
    }
}
