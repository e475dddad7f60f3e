//! A whole random run from one seed: jobs under faults, and then a calm in which they must finish.

mod batch;
mod compaction;
mod consumer;
mod log;
mod logged;
mod pipeline;
mod producer;
mod rescaled;
mod world;

use std::time::Duration;

use batch::BatchJob;
use fastrand::Rng;
use logged::LoggedJob;
use pipeline::Pipeline;
use rescaled::RescaledJob;
use world::{Demand, World};

/// Longer than any timeout and the retry after it.
const STALL_MAX: Duration = Duration::from_secs(20);
const CALM_ROUNDS_MAX: u32 = 100_000;

/// What happened in one or more runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Records that were read and checked.
    pub records: u64,
    /// Connections that were cut or silenced, and nodes that were restarted.
    pub faults: u64,
    /// Restarts of a job from a checkpoint.
    pub restores: u64,
    /// Those of them that had data in flight.
    pub restores_in_flight: u64,
    /// Times that a log was opened after a power cut.
    pub recoveries: u64,
    /// Times that a reader was told that its log had been cut back.
    pub rollbacks: u64,
    /// Times that a sync failed, and stopped a log.
    pub failed_syncs: u64,
    /// Times that records went with a file that something else removed or cut.
    pub lost_files: u64,
    /// Times that a batch edge's producer was run again, because its output was lost.
    pub reruns: u64,
    /// Times that a durable batch partition was served again after a power cut.
    pub served_again: u64,
    /// Gates that were dealt records in flight when their job was rescaled.
    pub rescales_in_flight: u64,
    /// Records that compaction dropped.
    pub compacted_records: u64,
    /// Times that the power went during a compaction.
    pub cut_compactions: u64,
}

trait Job {
    /// Adds what it needs on each host.
    fn demand(&self, demands: &mut [Demand]);

    fn tasks(&self) -> usize;

    /// Lets one task run if it has been woken. Returns whether it did anything.
    fn step(&mut self, task: usize, world: &mut World) -> bool;

    /// Does something that the job must cope with, such as starting a checkpoint.
    fn disturb(&mut self, world: &mut World);

    fn is_done(&self) -> bool;
}

/// Runs the shipped core through the run that `seed` decides, and adds to `tally`.
///
/// ```
/// let mut tally = penstock_simulator::Tally::default();
/// penstock_simulator::simulate(7, &mut tally);
/// assert!(tally.records > 0);
/// ```
///
/// # Panics
///
/// If a record is lost, repeated, reordered or changed, if credit or a segment goes astray, if
/// something that was synced is gone, if a lost file goes unnoticed, if compaction changes what a key
/// stands for, if a channel fails with no fault, or if a job hangs.
pub fn simulate(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    log::run(rng.fork(), tally);
    compaction::run(Rng::with_seed(!seed), tally);
    let (hosts, mut jobs) = (rng.usize(1..=4), Vec::<Box<dyn Job>>::new());
    let serves_logs = rng.u8(..3) > 0;
    for number in 0..rng.u64(1..=3) {
        jobs.push(match rng.u8(..8) {
            0..3 if hosts > 1 && serves_logs => Box::new(LoggedJob::new(number, hosts, &mut rng)),
            0..5 if hosts > 1 && !serves_logs => Box::new(BatchJob::new(number, hosts, &mut rng)),
            7 => Box::new(RescaledJob::new(number, hosts, &mut rng)),
            _ => Box::new(Pipeline::new(number, hosts, &mut rng)),
        });
    }
    let mut demands = vec![Demand::default(); hosts];
    jobs.iter().for_each(|job| job.demand(&mut demands));
    let mut world = World::new(rng, &demands, serves_logs, *tally);
    storm(&mut world, &mut jobs);
    calm(&mut world, &mut jobs);
    drop(jobs);
    *tally = world.finish();
}

fn storm(world: &mut World, jobs: &mut [Box<dyn Job>]) {
    let (fault_odds, mut stalled) = ([0, 1, 3, 10][world.rng.usize(..4)], None);
    for _ in 0..world.rng.u32(..6000) {
        let job = world.rng.usize(..jobs.len());
        let task = world.rng.usize(..jobs[job].tasks());
        match world.rng.u32(..4000) {
            choice if choice < fault_odds => world.inject_fault(),
            0..20 => stalled = world.rng.bool().then_some((job, task)),
            20..60 => world.check_accounts(),
            60..120 => jobs[job].disturb(world),
            120..300 => world.pass_time(),
            300..1400 => world.poll_one_node(),
            _ if stalled == Some((job, task)) => {}
            _ => _ = jobs[job].step(task, world),
        }
    }
}

fn calm(world: &mut World, jobs: &mut [Box<dyn Job>]) {
    world.end_faults();
    let mut stalled = Duration::ZERO;
    for _ in 0..CALM_ROUNDS_MAX {
        let mut progressed = world.cluster.settle();
        let mut worked = false;
        for job in &mut *jobs {
            worked |= (0..job.tasks()).fold(false, |any, task| job.step(task, world) | any);
        }
        progressed |= worked;
        if jobs.iter().all(|job| job.is_done()) {
            return;
        } else if worked {
            stalled = Duration::ZERO;
        } else if !progressed {
            stalled += world.wait();
            assert!(stalled < STALL_MAX, "a job hangs:\n{}", world.describe());
        }
    }
    panic!("a job is busy for ever:\n{}", world.describe());
}
