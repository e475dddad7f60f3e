//! The power is cut at every write and erase, and again at every one of the recovery.

use std::collections::BTreeMap;

use crate::support::*;

const BLOCK: usize = 256;
/// The most records of this workload that one block holds.
const RECORDS_MAX: u64 = 10;
const STEPS: u64 = 50;

/// What the log's user knows.
#[derive(Default)]
struct Model {
    durable: BTreeMap<u64, Reading>,
    acknowledged: u64,
    /// Records below this may have been acknowledged or dropped, by a call that may have failed.
    may_be_gone: u64,
    /// What a reader has been shown at each offset, and in which epoch.
    shown: BTreeMap<u64, (Reading, u32)>,
    /// Each append that failed.
    attempts: Vec<Reading>,
    steps: u64,
}

struct Run<const UNIT: usize> {
    flash: Flash<UNIT, BLOCK>,
    config: Config,
    model: Model,
    /// The first cut and the seed.
    case: [usize; 2],
}

impl<const UNIT: usize> Drop for Run<UNIT> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "with units of {UNIT} bytes, the first cut and the seed were {:?}",
                self.case
            );
        }
    }
}

impl<const UNIT: usize> Run<UNIT> {
    /// Mounts the log and works on it. Returns whether the power was cut.
    fn boot(&mut self, cut_after: Option<usize>, steps: u64) -> bool {
        self.flash.restore_power();
        if let Some(calls) = cut_after {
            self.flash.cut_power_after(calls);
        }
        match self.work(steps) {
            Ok(()) => false,
            Err(Error::Flash(PowerCut)) => true,
            Err(error) => panic!("{error}"),
        }
    }

    fn work(&mut self, steps: u64) -> Result<(), Error<PowerCut>> {
        let mut log = self.mount()?;
        for _ in 0..steps {
            self.model.steps += 1;
            let step = self.model.steps;
            let offsets = log.offsets();
            let done = match step % 11 {
                0 => self.mount().map(|again| log = again),
                4 if step.is_multiple_of(3) => self.acknowledge(&log, offsets.end),
                4 | 8 => self.acknowledge(&log, offsets.end.min(offsets.start + step % 4)),
                _ => self.append(&log, varied(step)),
            };
            if done != Err(Error::Full) {
                done?;
            }
        }
        Ok(())
    }

    fn append(&mut self, log: &Log<UNIT, BLOCK>, it: Reading) -> Result<(), Error<PowerCut>> {
        let start = log.offsets().start;
        let appended = append(log, it.clone());
        if self.config.when_full == WhenFull::DropOldest {
            // The append that was cut may have been dropping two blocks.
            let dropped =
                if appended.is_ok() { log.offsets().start } else { start + 2 * RECORDS_MAX };
            self.model.may_be_gone = self.model.may_be_gone.max(dropped.min(log.offsets().end));
        }
        let offset = appended.inspect_err(|_| self.model.attempts.push(it.clone()))?;
        assert_eq!(self.model.durable.insert(offset, it), None, "offset {offset} was given twice");
        Ok(())
    }

    fn acknowledge(&mut self, log: &Log<UNIT, BLOCK>, offset: u64) -> Result<(), Error<PowerCut>> {
        self.model.may_be_gone = self.model.may_be_gone.max(offset);
        block_on(log.acknowledge(offset))?;
        self.model.acknowledged = self.model.acknowledged.max(offset);
        Ok(())
    }

    fn mount(&mut self) -> Result<Log<UNIT, BLOCK>, Error<PowerCut>> {
        let log = try_mount(&self.flash, self.config)?;
        let model = &mut self.model;
        let records = read_all(&log);
        let start = log.offsets().start;
        assert!(start >= model.acknowledged, "acknowledged records have returned");

        for (offset, reading) in model.durable.range(model.may_be_gone..) {
            assert_eq!(records.get(offset), Some(reading), "offset {offset} is lost");
        }
        for (offset, reading) in records {
            let is_known = model.durable.get(&offset).map(|durable| *durable == reading);
            assert!(is_known.unwrap_or_else(|| model.attempts.contains(&reading)));
            if let Some((earlier, epoch)) =
                model.shown.insert(offset, (reading.clone(), log.epoch()))
            {
                assert!(
                    earlier == reading || epoch < log.epoch(),
                    "{offset} has changed unnoticed"
                );
            }
        }
        Ok(log)
    }
}

fn cut_everywhere<const UNIT: usize>(config: Config) {
    let seeds = std::env::var("PENSTOCK_FLASH_SEEDS").map_or(1, |count| count.parse().unwrap());
    let mut first = 0;
    loop {
        let mut was_cut = false;
        for (seed, second) in (0..seeds * 10).zip((0..10).cycle()) {
            let blocks = [4, 3, 2][(first + seed) % 3];
            let flash = Flash::new(blocks, (first * 1_000_000 + seed) as u64);
            if seed % 4 == 3 {
                // This range was not erased before its first use.
                flash.overwrite(0, &vec![0; blocks * BLOCK]);
            }
            if !config.new_block_on_mount {
                flash.allow_zeroes_again();
            }
            let mut run =
                Run::<UNIT> { flash, config, model: Model::default(), case: [first, seed] };
            was_cut |= run.boot(Some(first), STEPS);
            // Recovering takes at most 6 calls, so these reach the first write after it as well.
            run.boot(Some(second), 3);
            run.boot(Some(seed % 7), 3);
            run.boot(None, 0);
            run.boot(None, 12);

            let log = run.mount().unwrap();
            run.acknowledge(&log, log.offsets().end).unwrap();
            run.append(&log, small(0)).unwrap();
            run.mount().unwrap();
        }
        if !was_cut {
            return assert!(first > 30, "the run made only {first} writes and erases");
        }
        first += 1;
    }
}

fn for_each_unit(config: Config) {
    cut_everywhere::<1>(config);
    cut_everywhere::<2>(config);
    cut_everywhere::<4>(config);
    cut_everywhere::<8>(config);
    cut_everywhere::<16>(config);
    cut_everywhere::<32>(config);
}

#[test]
fn a_log_that_refuses_loses_nothing_and_takes_nothing_back() {
    for_each_unit(REFUSE);
}

#[test]
fn a_log_that_drops_loses_only_what_it_says() {
    for_each_unit(DROP);
}

#[test]
fn with_a_new_block_on_each_mount_not_even_zeroes_are_written_twice() {
    let mut config = REFUSE;
    config.new_block_on_mount = true;
    for_each_unit(config);
}

#[test]
fn a_head_that_has_no_entry_is_begun_again_whatever_follows_it() {
    let flash = Flash::<4, BLOCK>::new(4, 0);
    flash.overwrite(0, &[0; 4 * BLOCK]);
    let log = mount(&flash, REFUSE);
    for number in 0..13 {
        append(&log, small(number)).unwrap();
    }
    // The second block is erased and gets its first header, which may be only half written.
    flash.cut_power_after(3);
    assert_eq!(append(&log, small(13)), Err(Error::Flash(PowerCut)));
    flash.restore_power();
    assert_eq!(append(&mount(&flash, REFUSE), small(13)), Ok(13));
    assert_eq!(flash.erases(), [1, 2, 0, 0]);
}
