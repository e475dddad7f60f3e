//! A cached gigabyte of 16 KiB batches over loopback, in bytes per second.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::thread;

use penstock::Node;
use penstock::batch::NewRecord;
use penstock::log::{Durability, FileKind, Log, ProducerOptions, ReadOptions};

use crate::support::{rate, socket_pair};

pub(crate) fn run() {
    let directory = tempfile::tempdir().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(directory.path()).unwrap();
    let mut producer = log.producer(ProducerOptions::new()).unwrap();
    (0..9_000_000).for_each(|_| producer.send(&NewRecord::new(&[7; 100]).timestamp(1)).unwrap());
    log.wait_durable(producer.flush().unwrap()).unwrap();
    let file = File::open(directory.path().join(FileKind::Log.of(0).to_string())).unwrap();
    let size = file.metadata().unwrap().len();

    let server = Node::builder().listen("tcp://127.0.0.1:0").start().unwrap();
    server.serve_log("bench", &log);
    let client = Node::builder().caller_driven().start().unwrap();
    let checked = |total: u64| Some(total).filter(|&total| total == size).expect("every byte");
    for _ in 0..3 {
        rate("Penstock", || {
            let mut reader = client.log_reader(server.url(), "bench", ReadOptions::new());
            checked(
                std::iter::from_fn(|| Some(reader.next_batch().unwrap()?.bytes().len() as u64))
                    .sum(),
            )
        });
        rate("sendfile", || checked(send_file(&file, |_| ())));
        rate("sendfile with CRC", || {
            checked(send_file(&file, |bytes| _ = black_box(crc_fast::crc32_iscsi(bytes))))
        });
    }
}

fn send_file(file: &File, check: impl Fn(&[u8])) -> u64 {
    let ([near, mut far], mut buffer, mut total) = (socket_pair(), vec![0; 256 << 10], 0);
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut offset = 0;
            while rustix::fs::sendfile(&near, file, Some(&mut offset), 1 << 20).unwrap() > 0 {}
        });
        while let read @ 1.. = far.read(&mut buffer).unwrap() {
            check(&buffer[..read]);
            total += read as u64;
        }
    });
    total
}
