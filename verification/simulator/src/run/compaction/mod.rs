//! One log that is compacted beside appends and transactions, while its syncs fail, its disk fills, its
//! writer dies and its power goes.

mod model;

use std::time::Duration;

use fastrand::Rng;
use model::Contents;
use penstock_core::batch::{BatchBuilder, Marker, NewRecord, NoCodecs, ProducerStamp};
use penstock_core::log::{CompactionConfig, Extent, Log, LogConfig, LogError, View};

use super::Tally;
use super::log::verify;
use crate::Disk;

type OpenLog = Log<Box<Disk>>;

const BATCH_BYTES_MAX: usize = 2048;

struct Run<'a> {
    rng: Rng,
    tally: &'a mut Tally,
    disk: Disk,
    config: LogConfig,
    compaction: CompactionConfig,
    now: i64,
    keys: u16,
    /// Half of the producers are transactional.
    producers: i64,
    written: Contents,
    /// The log has called the records below this offset durable.
    durable: u64,
    /// It has been told to delete those below this one.
    deleted: u64,
    is_compacting: bool,
}

pub(super) fn run(mut rng: Rng, tally: &mut Tally) {
    let mut config = LogConfig::new(1);
    config.segment_bytes = rng.u32(1..6000);
    config.index_interval = 200;
    let mut compaction = CompactionConfig::new();
    compaction.tombstone_retention = Duration::from_millis(rng.u64(..30));
    compaction.producer_retention = Duration::from_millis(rng.u64(..60));
    let mut run = Run {
        tally,
        disk: Disk::new(),
        config,
        compaction,
        now: 1000,
        // The smallest map holds about 120 keys, and five open transactions.
        keys: [3, 30, 400][rng.usize(..3)],
        producers: [2, 4, 16][rng.usize(..3)],
        written: Contents::default(),
        durable: 0,
        deleted: 0,
        is_compacting: false,
        rng,
    };
    run.disk.set_like_ext4(run.rng.bool());
    for _ in 0..run.rng.u8(1..6) {
        match run.live() {
            Ok(()) | Err(LogError::Stopped(_) | LogError::Storage(_)) => {}
            Err(error) => panic!("a compacted log has failed by itself: {error}"),
        }
        run.disk.fail_after(u64::MAX);
        run.disk.set_capacity(None);
        if run.rng.u8(..3) > 0 {
            run.tally.cut_compactions += u64::from(run.is_compacting);
            run.disk = run.disk.after_power_cut(run.rng.u64(..));
        } else if run.is_compacting {
            run.check_without_opening();
        }
    }
    run.disk = run.disk.after_power_cut(run.rng.u64(..));
    run.finish().expect("a disk that works");
}

impl Run<'_> {
    /// What one writer does, from opening the log until it dies or is stopped.
    fn live(&mut self) -> Result<(), LogError> {
        self.is_compacting = false;
        if self.rng.u8(..8) == 0 {
            self.disk.fail_after(self.rng.u64(..30));
        }
        let mut log = self.open()?;
        for _ in 0..self.rng.u8(..50) {
            match self.rng.u8(..40) {
                0..4 => self.compact(&mut log)?,
                4 => log.roll()?,
                5 if self.rng.u8(..4) == 0 => {
                    let offset =
                        self.rng.u64(log.extent().start_offset()..=log.extent().end_offset());
                    self.deleted = self.deleted.max(offset);
                    log.delete_before(offset)?;
                }
                _ => self.append(&mut log)?,
            }
            self.durable = log.durable_offset();
        }
        Ok(())
    }

    fn compact(&mut self, log: &mut OpenLog) -> Result<(), LogError> {
        match self.rng.u8(..8) {
            0..3 => self.disk.fail_after(self.rng.u64(..80)),
            3 => self.disk.fail_one_sync_after(self.rng.u64(..20)),
            4 => {
                let used: usize = self.disk.files().values().map(Vec::len).sum();
                self.disk.set_capacity(Some(used + self.rng.usize(..3000)));
            }
            _ => {}
        }
        let mut map = [0; CompactionConfig::MAP_BYTES_MIN];
        let mut buffer = [0; 4 * BATCH_BYTES_MAX];
        let mut compaction =
            log.begin_compaction(&self.compaction, self.now, &mut map, &mut buffer)?;
        self.durable = log.durable_offset();
        self.is_compacting = true;
        while let Some(cleaned) = compaction.run(&self.disk, &mut NoCodecs, &|| false)? {
            if self.rng.u8(..4) == 0 {
                self.append(log)?;
            }
            log.install(&cleaned)?;
        }
        self.is_compacting = false;
        self.disk.set_capacity(None);
        self.tally.compacted_records += compaction.outcome().records_removed;
        self.check(log.view(), log.extent()).check_is_clean(compaction.outcome().end_offset);
        Ok(())
    }

    fn append(&mut self, log: &mut OpenLog) -> Result<(), LogError> {
        self.now += self.rng.i64(0..4);
        let id = self.rng.i64(-2..self.producers);
        let is_transactional = id >= self.producers / 2;
        if is_transactional && self.rng.u8(..5) < 2 {
            let marker = if self.rng.bool() { Marker::Commit } else { Marker::Abort };
            return self.end_transaction(log, id, marker);
        }
        let mut builder = BatchBuilder::new([0; BATCH_BYTES_MAX]);
        if id >= 0 {
            builder.producer(ProducerStamp { id, epoch: 0, sequence: 0 });
        }
        if is_transactional {
            builder.transactional();
        }
        for _ in 0..self.rng.u16(1..=(self.keys / 10).clamp(3, 30)) {
            let key = self.rng.u16(..self.keys).to_be_bytes();
            let value = self.rng.u64(..).to_be_bytes();
            let mut record = NewRecord::default().timestamp(self.now);
            record.key = (self.rng.u8(..30) > 0).then_some(&key[..]);
            record.value = (self.rng.u8(..5) > 0).then_some(&value[..]);
            builder.push(&record)?;
        }
        self.store(log, &mut builder)
    }

    fn end_transaction(
        &mut self,
        log: &mut OpenLog,
        id: i64,
        marker: Marker,
    ) -> Result<(), LogError> {
        let mut builder = BatchBuilder::new([0; BATCH_BYTES_MAX]);
        builder
            .producer(ProducerStamp { id, epoch: 0, sequence: -1 })
            .push_marker(marker, self.now)?;
        self.store(log, &mut builder)
    }

    /// The batch is noted first, because an append that fails may still leave it on the disk.
    fn store(
        &mut self,
        log: &mut OpenLog,
        builder: &mut BatchBuilder<[u8; BATCH_BYTES_MAX]>,
    ) -> Result<(), LogError> {
        let batch = builder.base_offset(log.extent().end_offset()).finish()?;
        self.written.add(&batch, 0);
        log.append(&batch, self.now, &mut NoCodecs).map(drop)
    }

    fn open(&mut self) -> Result<OpenLog, LogError> {
        let log = Log::open(Box::new(self.disk.clone()), self.config, &mut [0; 1024])?;
        let start = log.extent().start_offset();
        let end = log.extent().end_offset();
        assert!(start <= self.deleted && end >= self.durable, "what was synced is gone");
        self.written.keep_only(0..end);
        self.durable = log.durable_offset();
        self.check(log.view(), log.extent());
        Ok(log)
    }

    /// A reader in another process must find the log sound, wherever in a compaction its writer has died.
    fn check_without_opening(&mut self) {
        let disk = self.disk.clone();
        let extent = Extent::discover(&disk, &mut [0; 1024]).expect("a log");
        self.check(View::new(&disk, &extent), &extent);
    }

    fn check(&mut self, view: View<'_>, extent: &Extent) -> Contents {
        assert_eq!(verify(view), [], "a compacted log is damaged");
        let read = Contents::read(view, extent.start_offset());
        let mut expected = self.written.clone();
        expected.keep_only(extent.start_offset()..extent.end_offset());
        expected.check(&read, &self.compaction, self.now);
        self.tally.records += read.entries.len() as u64;
        read
    }

    /// With every transaction ended, compaction must reach the log's end.
    fn finish(&mut self) -> Result<(), LogError> {
        let mut log = self.open()?;
        for id in self.producers / 2..self.producers {
            self.end_transaction(&mut log, id, Marker::Abort)?;
        }
        log.roll()?;
        let mut map = [0; 2 * CompactionConfig::MAP_BYTES_MIN];
        let buffer = &mut [0; 4 * BATCH_BYTES_MAX];
        let done = log.compact(&self.compaction, self.now, &mut map, buffer, &mut NoCodecs)?;
        assert_eq!(done.end_offset, log.extent().end_offset(), "compaction is stuck");
        self.check(log.view(), log.extent()).check_is_clean(done.end_offset);
        Ok(())
    }
}
