//! A peer that has gone raises no SIGPIPE. This has a process of its own, for its signal handler.

#![cfg(target_os = "linux")]

use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use penstock::Node;
use penstock::batch::NewRecord;
use penstock::log::{Durability, FetchRequest, Log, Start};
use signal_hook::consts::SIGPIPE;

#[test]
fn neither_a_write_nor_sendfile_raises_the_signal_and_the_programs_own_still_comes() {
    let was_raised = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGPIPE, was_raised.clone()).unwrap();
    let scratch = tempfile::tempdir().unwrap();

    // The node answers a hello that it cannot read with a goodbye, which this peer will not take.
    let path = scratch.path().join("socket");
    let node = Node::builder().caller_driven().listen(format!("unix://{}", path.display()));
    let node = node.start().unwrap();
    let mut peer = UnixStream::connect(&path).unwrap();
    peer.shutdown(Shutdown::Read).unwrap();
    peer.write_all(b"\xB5\0\x07\0\x01\0\0\0\0\0\x01").unwrap();
    for _ in 0..20 {
        node.poll(Duration::from_millis(5));
    }
    assert!(peer.write(&[0]).is_err(), "the node has not ended the link");
    assert!(!was_raised.load(Ordering::Relaxed));

    let log = Log::builder(Durability::OperatingSystem).open(scratch.path().join("log")).unwrap();
    log.append(&[NewRecord::new(b"21.5")]).unwrap();
    let range = log.plan(&FetchRequest::new(Start::First)).unwrap().range.unwrap();
    let (socket, _) = UnixStream::pair().unwrap();
    assert_eq!(penstock_tcp::send_file(&socket, &range).unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert!(!was_raised.load(Ordering::Relaxed));

    signal_hook::low_level::raise(SIGPIPE).unwrap();
    assert!(was_raised.load(Ordering::Relaxed));
}
