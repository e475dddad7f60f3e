//! `penstock bench`. Only its own checks and its output are tested here, never its speed.

use crate::support::{Process, run};

#[test]
fn every_kind_of_run_checks_out_and_prints_json() {
    for (size, options) in [
        (0, "--via local"),
        (8, "--via local --channels 100 --by key"),
        (100, "--channels 10 --io-threads"),
        (100, "--channels 2 --pairs 3 --io-threads 2"),
        (8, "--via local --pairs 4"),
        (100_000, "--by key"),
        (0, "--via local --bulk 100"),
        (3, "--bulk 1"),
        (8, "--channels 100 --by key --bulk 4096"),
        (100_000, "--channels 2 --bulk 3"),
    ] {
        let arguments =
            format!("bench shuffle --seconds 0.05 --json --record-bytes {size} {options}");
        let stdout = run(".".as_ref(), &arguments, "").success().stdout;
        let result: serde_json::Value = serde_json::from_slice(&stdout).unwrap();
        let [records, bytes] =
            ["records_per_second", "bytes_per_second"].map(|name| result[name].as_f64().unwrap());
        assert!(records > 0.0 && (bytes / records - f64::from(size)).abs() < 1e-6);
    }
}

#[test]
fn the_writer_and_the_reader_may_be_separate_processes() {
    let (writer, url) =
        Process::listen("bench shuffle --seconds 0.05 --channels 3 --pairs 2 --json");
    let reader =
        run(".".as_ref(), &format!("bench shuffle --from {url} --channels 3 --pairs 2 --json"), "");
    let [written, read] = [writer.outcome(), reader]
        .map(|it| serde_json::from_slice::<serde_json::Value>(&it.success().stdout).unwrap());
    assert!(written["records"] == read["records"] && read["records"] != 0);
}

/// Returns the two times, after checking that they are in order.
fn half_round_trips(stdout: &[u8]) -> [f64; 2] {
    let result: serde_json::Value = serde_json::from_slice(stdout).unwrap();
    let [p50, p99] = ["p50_seconds", "p99_seconds"].map(|name| result[name].as_f64().unwrap());
    assert!(0.0 < p50 && p50 <= p99, "{result}");
    [p50, p99]
}

#[test]
fn ping_pong_works_every_way_and_with_records_of_every_size() {
    let directory = tempfile::tempdir().unwrap();
    let mut ways = vec!["local", "tcp://127.0.0.1:0", "unix://socket"];
    ways.extend(cfg!(target_os = "linux").then_some("shm://socket"));
    for via in ways {
        for size in [0, 100, 3_000_000] {
            let arguments =
                format!("bench latency --seconds 0.02 --json --record-bytes {size} --via {via}");
            half_round_trips(&run(directory.path(), &arguments, "").success().stdout);
        }
    }
}

#[test]
fn both_ends_of_a_ping_pong_give_its_times() {
    let (sender, url) = Process::listen("bench latency --seconds 0.05 --json");
    let echo = run(".".as_ref(), &format!("bench latency --from {url} --json"), "");
    let [sent, echoed] = [sender.outcome(), echo].map(|it| half_round_trips(&it.success().stdout));
    assert_eq!(sent, echoed);
}
