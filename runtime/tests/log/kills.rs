//! A writer in another process is killed at random moments.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use penstock::batch::NewRecord;
use penstock::log::*;

use crate::support::*;

const DIRECTORY: &str = "PENSTOCK_TEST_VICTIM";

fn value(offset: u64) -> Vec<u8> {
    record(offset as usize, if offset.is_multiple_of(97) { 300_000 } else { offset as usize % 200 })
}

fn settings(durability: Durability) -> LogBuilder {
    Log::builder(durability).segment_bytes(400_000).retention_bytes(3_000_000)
}

/// Appends, and says how far the log is durable.
fn be_the_victim(directory: &str) {
    println!("durable 0");
    let policies = [
        Durability::EachAppend,
        Durability::Every(Duration::from_millis(1)),
        Durability::OperatingSystem,
    ];
    let (log, start) = (
        settings(policies[std::process::id() as usize % 3]).open(directory).unwrap(),
        Instant::now(),
    );
    for offset in log.extent().unwrap().end_offset().. {
        log.append(&[NewRecord::new(&value(offset))]).unwrap();
        println!("durable {}", log.durable_offset());
        assert!(start.elapsed() < Duration::from_secs(30), "nobody came to kill it");
    }
}

#[test]
fn after_200_kills_the_log_holds_a_prefix_with_all_that_was_durable() {
    if let Ok(directory) = env::var(DIRECTORY) {
        return be_the_victim(&directory);
    }
    let (directory, mut checked) = (tempfile::tempdir().unwrap(), 0);
    for round in 0..200 {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["after_200_kills", "--nocapture", "--quiet"])
            .env(DIRECTORY, directory.path());
        let mut victim = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        let mut reports =
            lines.filter_map(|line| line.unwrap().strip_prefix("durable ")?.parse::<u64>().ok());
        // Some kills land in the recovery from the one before.
        let mut durable = reports.nth(round % 4 * 20).unwrap();
        std::thread::sleep(Duration::from_micros(round as u64 * 7919 % 3000));
        victim.kill().and_then(|()| victim.wait()).unwrap();
        durable = reports.fold(durable, u64::max).max(checked);
        if round % 3 == 0 {
            continue;
        }

        let log = settings(Durability::OperatingSystem).open(directory.path()).unwrap();
        let (extent, mut reader) = (log.extent().unwrap(), log.reader(ReadOptions::new()));
        assert!(extent.end_offset() >= durable);
        for offset in extent.start_offset()..extent.end_offset() {
            let read = reader.next_record().unwrap().unwrap();
            assert!(
                read.offset == offset && (offset < checked || read.value == Some(&value(offset)))
            );
        }
        assert_sound(directory.path());
        checked = extent.end_offset();
    }
    assert!(checked > 4000);
}
