//! One `penstock serve --collect`, with its defaults, and 1,000 senders in this process.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use penstock::Node;
use penstock::batch::NewRecord;
use penstock::log::{Durability, Log, ReadOnlyLog, ReadOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SENDERS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(240);

/// Each sender has one such batch when it dials in, and appends another once all are connected.
const RECORDS_PER_BATCH: usize = 100;

struct Gateway {
    child: Child,
    threads_max: usize,
}

impl Gateway {
    fn start(root: &Path) -> (Self, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.arg("serve").arg(root).env_remove("PENSTOCK_TOKEN").stderr(Stdio::piped());
        command.args(["--collect", "--listen", "tcp://127.0.0.1:0", "--kafka", "127.0.0.1:0"]);
        let mut gateway = Self { child: command.spawn().unwrap(), threads_max: 0 };
        let mut lines = BufReader::new(gateway.child.stderr.take().unwrap()).lines();
        let url = lines.find_map(|it| Some(it.ok()?.strip_prefix("listening on ")?.to_owned()));
        thread::spawn(move || lines.map_while(Result::ok).for_each(|line| println!("{line}")));
        (gateway, url.unwrap())
    }

    fn status(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn count_threads(&mut self) {
        self.threads_max = self.threads_max.max(self.status("Threads:"));
    }

    fn wait_for(&mut self, logs: &[Log], end: usize) {
        let began = Instant::now();
        for log in logs {
            while log.wait_acknowledged(end as u64, Duration::from_millis(10)).is_none() {
                assert!(began.elapsed() < PATIENCE, "{:?} is not collected", log.path());
                self.count_threads();
            }
            self.count_threads();
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn value(sender: usize, offset: usize) -> Vec<u8> {
    format!("{sender:050}{offset:050}").into_bytes()
}

fn append_batch(logs: &[Log], first: usize) {
    for (sender, log) in logs.iter().enumerate() {
        let values: Vec<_> =
            (first..first + RECORDS_PER_BATCH).map(|it| value(sender, it)).collect();
        log.append(&values.iter().map(|it| NewRecord::new(it)).collect::<Vec<_>>()).unwrap();
    }
}

#[test]
#[ignore = "it needs a hard limit of 16,384 open files"]
fn a_gateway_collects_from_1000_senders_with_under_50_threads_and_256_mib() {
    // Each sender has a log and a node, which take about ten descriptors.
    let files = getrlimit(Resource::Nofile);
    assert!(files.maximum.is_none_or(|it| it >= 16_384), "raise the hard limit on open files");
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("root");
    let settings = Log::builder(Durability::OperatingSystem);
    let open = |sender: usize| settings.open(scratch.path().join(sender.to_string())).unwrap();
    let logs: Vec<_> = (0..SENDERS).map(open).collect();
    append_batch(&logs, 0);

    let (mut gateway, url) = Gateway::start(&root);
    let began = Instant::now();
    let dial = |(sender, log): (usize, &Log)| {
        let node = Node::builder().memory(64 << 10).segment_size(1 << 10);
        let node = node.advertise(format!("s{sender}")).keep_connected(&url).start().unwrap();
        node.serve_log(&format!("s{sender}-0"), log);
        gateway.count_threads();
        node
    };
    let _nodes: Vec<_> = logs.iter().enumerate().map(dial).collect();
    gateway.wait_for(&logs, RECORDS_PER_BATCH);
    append_batch(&logs, RECORDS_PER_BATCH);
    gateway.wait_for(&logs, 2 * RECORDS_PER_BATCH);

    let (threads, peak_kib) = (gateway.threads_max, gateway.status("VmHWM:"));
    println!("{threads} threads and {} MiB, in {:.1?}", peak_kib >> 10, began.elapsed());
    assert!(threads < 50 && peak_kib < 256 << 10);
    for sender in 0..SENDERS {
        let copy = ReadOnlyLog::open(root.join(format!("s{sender}-0"))).unwrap();
        let mut reader = copy.reader(ReadOptions::new());
        for offset in 0..2 * RECORDS_PER_BATCH {
            assert_eq!(reader.next_record().unwrap().unwrap().value, Some(&*value(sender, offset)));
        }
        assert!(reader.next_record().unwrap().is_none());
    }
}
