//! Logs and logged edges by the hundred, in a process of their own whose threads and files are counted.
#![cfg(target_os = "linux")]

use std::fs;
use std::time::Duration;

use penstock::batch::NewRecord;
use penstock::log::{Durability, Error, Log};
use penstock::logged::{LoggedOptions, Restore};
use penstock::{Node, PartitionId, Route};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn count(kind: &str) -> usize {
    fs::read_dir(format!("/proc/self/{kind}")).unwrap().count()
}

#[test]
fn they_take_a_few_threads_and_no_descriptor_each_and_still_keep_other_writers_out() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let root = tempfile::tempdir().unwrap();
    let node = Node::builder().segment_size(1024).start().unwrap();
    let threads_before = count("task");

    let settings = Log::builder(Durability::Every(Duration::from_millis(10)));
    let path = |index| root.path().join(format!("t-{index}"));
    let logs: Vec<_> = (0..150).map(|index| settings.open(path(index)).unwrap()).collect();
    let open_edge = |producer| {
        let options = LoggedOptions::new(root.path(), Restore::Nothing);
        node.logged_writer(PartitionId::new("edge", producer), Route::forward(), options).unwrap()
    };
    let edges: Vec<_> = (0..20).map(open_edge).collect();
    for log in &logs {
        log.append(&[NewRecord::new(b"v")]).unwrap();
    }
    for log in &logs {
        log.wait_durable(1).unwrap();
    }
    assert!(count("task") <= threads_before + 8);
    for (mut writer, logs) in edges {
        writer.emit(b"v").unwrap();
        writer.finish().unwrap().wait().unwrap();
        assert_eq!(logs.end_offset(0), 1);
    }

    for index in [0, 149] {
        assert!(matches!(settings.open(path(index)), Err(Error::Locked(_))));
        assert!(matches!(settings.repair(path(index)), Err(Error::Locked(_))));
    }
    assert!(path(149).join(".lock").exists());
    drop(logs);
    assert!(!path(149).join(".lock").exists());

    // A writer that is killed leaves the file, but not its lock.
    fs::write(path(149).join(".lock"), "").unwrap();
    assert_eq!(settings.open(path(149)).unwrap().durable_offset(), 1);
    assert!(!path(149).join(".lock").exists());
}
