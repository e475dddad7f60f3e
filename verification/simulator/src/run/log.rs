//! One log by itself, whose syncs fail, whose writer dies, whose power goes and whose files are lost.

use std::ops::Range;

use fastrand::Rng;
use penstock_core::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};
use penstock_core::log::{
    Damage, Extent, FetchRequest, FileKind, Log, LogConfig, LogError, Start, View, repair,
};

use super::Tally;
use crate::Disk;

type OpenLog = Log<Box<Disk>>;

struct Run<'a> {
    rng: Rng,
    tally: &'a mut Tally,
    disk: Disk,
    config: LogConfig,
    /// The value at each offset. Each batch has one record.
    written: Vec<Vec<u8>>,
    /// The log has called the records below this offset durable.
    durable: u64,
    /// It has been told to delete those below this one.
    deleted: u64,
}

pub(super) fn run(mut rng: Rng, tally: &mut Tally) {
    let disk = Disk::new();
    disk.set_like_ext4(rng.bool());
    let mut config = LogConfig::new(1);
    config.segment_bytes = rng.u32(1..4000);
    config.index_interval = 200;
    let mut run = Run { rng, tally, disk, config, written: Vec::new(), durable: 0, deleted: 0 };
    for _ in 0..run.rng.u8(1..6) {
        if run.rng.bool() {
            run.disk.fail_one_sync_after(run.rng.u64(..25));
        }
        match run.live() {
            Ok(()) => {}
            Err(LogError::Stopped(_) | LogError::Storage(_)) => run.tally.failed_syncs += 1,
            Err(error) => panic!("what was synced is gone: {error}"),
        }
        if run.rng.u8(..3) == 0 {
            run.cut_power();
        }
    }
    run.cut_power();
    run.open().and_then(|mut log| log.close()).expect("what was synced is gone");
    run.lose_a_file();
}

impl Run<'_> {
    fn cut_power(&mut self) {
        self.disk = self.disk.after_power_cut(self.rng.u64(..));
        self.tally.recoveries += 1;
    }

    /// What one writer does, from opening the log until it closes it, dies or is stopped.
    fn live(&mut self) -> Result<(), LogError> {
        let mut log = self.open()?;
        for _ in 0..self.rng.u8(..15) {
            let kept = log.extent().start_offset()..=log.extent().end_offset();
            match self.rng.u8(..20) {
                0..5 => log.sync()?,
                5 => {
                    let offset = self.rng.u64(kept);
                    self.durable = self.durable.min(offset);
                    log.truncate(offset, &mut [0; 1024])?;
                    self.written.truncate(offset as usize);
                }
                6 => {
                    let offset = self.rng.u64(kept);
                    self.deleted = self.deleted.max(offset);
                    log.delete_before(offset)?;
                }
                _ => self.append(&mut log)?,
            }
            self.durable = log.durable_offset();
        }
        if self.rng.bool() {
            log.close()?;
            self.durable = log.durable_offset();
        }
        Ok(())
    }

    fn append(&mut self, log: &mut OpenLog) -> Result<(), LogError> {
        let mut value = vec![0; self.rng.usize(..700)];
        // Zeroes are what a lost write reads as, so some records have nothing else.
        if self.rng.u8(..8) > 0 {
            self.rng.fill(&mut value);
        }
        let mut builder = BatchBuilder::new([0; 1024]);
        builder.push(&NewRecord::new(&value).timestamp(self.written.len() as i64))?;
        log.append(&builder.finish()?, 0, &mut NoCodecs)?;
        self.written.push(value);
        Ok(())
    }

    /// Opens the log, which must hold a prefix of what was written, with all that was durable.
    fn open(&mut self) -> Result<OpenLog, LogError> {
        let log = Log::open(Box::new(self.disk.clone()), self.config, &mut [0; 1024])?;
        let (read, outcome) = self.read(log.view(), log.extent().start_offset());
        assert!(outcome.is_ok(), "what was synced is gone: {outcome:?}");
        assert!(
            read.start <= self.deleted && read.end >= self.durable,
            "what was synced is gone: {read:?} is left of {}..{}",
            self.deleted,
            self.durable
        );
        assert_eq!(verify(log.view()), [], "a log that has just recovered is damaged");
        self.written.truncate(read.end as usize);
        self.durable = log.durable_offset();
        Ok(log)
    }

    /// Checks the records from `start` to the first gap, error or end, and returns their offsets.
    fn read(&mut self, view: View<'_>, start: u64) -> (Range<u64>, Result<(), LogError>) {
        let mut bytes = [0; 1024];
        let mut read = start..start;
        loop {
            let range = match view.plan(&FetchRequest::new(Start::Offset(read.end))) {
                Ok(plan) => plan.range.filter(|_| plan.info.position.offset == read.end),
                Err(error) => return (read, Err(error)),
            };
            let Some(range) = range else { return (read, Ok(())) };
            let len = range.read(&mut bytes).expect("a plan is within its file");
            let batch = match Batch::parse(&bytes[..len]) {
                Ok(batch) => batch.expect("a whole batch"),
                Err(error) => return (read, Err(error.into())),
            };
            let codecs = &mut NoCodecs;
            let record = batch.records(codecs).expect("plain").next().expect("one").expect("sound");
            assert_eq!(record.value, Some(&self.written[read.end as usize][..]), "a wrong record");
            self.tally.records += 1;
            read.end += 1;
        }
    }

    /// Removes or cuts one file of the closed log. That must cost no record, or be reported exactly.
    fn lose_a_file(&mut self) {
        let extent = Extent::discover(&self.disk, &mut [0; 1024]).expect("a closed log");
        let held = extent.start_offset()..extent.end_offset();
        let files = self.disk.files();
        let (&name, bytes) = self.rng.choice(&files).expect("a log has files");
        match self.rng.bool() {
            true => self.disk.lose_file(name),
            false => self.disk.lose_tail(name, self.rng.usize(..=bytes.len())),
        }

        let disk = self.disk.clone();
        let reported = match Extent::discover(&disk, &mut [0; 1024]) {
            Ok(extent) => self.check_reading(View::new(&disk, &extent), held.clone()),
            Err(LogError::Damaged(damage)) => Some(damage),
            Err(error) => panic!("losing {name} is taken for something else: {error}"),
        };
        assert!(reported.is_none() || name.kind == FileKind::Log, "{name} cost a record");
        let missing = reported.and_then(|damage| damage.missing_offsets()).unwrap_or_default();
        self.tally.lost_files += u64::from(!missing.is_empty());

        let mut losses = Vec::new();
        repair(&disk, self.config, &mut [0; 1024], &mut NoCodecs, &mut |loss| losses.push(loss))
            .expect("a repair");
        assert!(missing.is_empty() || !losses.is_empty(), "a repair was silent about {missing:?}");
        let log = Log::open(&disk, self.config, &mut [0; 1024]).expect("a repaired log");
        assert_eq!(verify(log.view()), [], "a repaired log is damaged");
        for offset in held.filter(|offset| !missing.contains(offset)) {
            let plan = log.view().plan(&FetchRequest::new(Start::Offset(offset)));
            let found = plan.map(|plan| (plan.info.position.offset, plan.range.is_some()));
            assert_eq!(found, Ok((offset, true)), "only {missing:?} was said to be missing");
        }
    }

    /// Returns the damage that a reader of `held` meets, which both checks must find too.
    fn check_reading(&mut self, view: View<'_>, held: Range<u64>) -> Option<Damage> {
        let first = view.plan(&FetchRequest::new(Start::First));
        let start = first.map_or(held.start, |plan| plan.info.position.offset);
        let (read, outcome) = self.read(view, start);
        let damage = match outcome {
            Ok(()) if read.start <= held.start && read.end == held.end => return None,
            Err(LogError::Damaged(damage)) => damage,
            outcome => panic!("a loss looks like an end: {read:?} of {held:?}, then {outcome:?}"),
        };
        assert!(verify(view).contains(&damage), "verifying misses that {damage}");
        let mut missing = Vec::new();
        view.find_missing(&mut |found| missing.push(found)).expect("a readable disk");
        assert_eq!(missing, [damage]);
        Some(damage)
    }
}

pub(super) fn verify(view: View<'_>) -> Vec<Damage> {
    let mut found = Vec::new();
    let verified = view.verify(&mut [0; 1024], &mut NoCodecs, &mut |damage| found.push(damage));
    verified.expect("a readable disk");
    found
}
