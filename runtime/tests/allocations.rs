//! A running node allocates nothing. The count covers the whole process, so this has no harness.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use penstock::{Node, NodeBuilder, PartitionId, Route};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Sends a round to connect and to start the threads, and counts what a second round allocates.
fn allocations(a: &Node, b: &Node) -> usize {
    const RECORDS: usize = 30_000;
    let id = PartitionId::new("edge", 0);
    let mut writer = a.writer(id, Route::by_key(3)).unwrap();
    let gates = (0..3).map(|index| b.gate([(a.url(), id)], index).unwrap());
    let mut gate = gates.reduce(|all, gate| all.union(gate).unwrap()).unwrap();
    let bytes = vec![1; a.limits().segment_size as usize];
    let rounds_read = AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..2 {
                for number in 0..RECORDS {
                    let record = &bytes[..[0, 8, 100, 5000, bytes.len()][number % 5]];
                    let to = writer.select_keyed(number as u64);
                    match number % 3 {
                        0 => writer.emit_to(to, record).unwrap(),
                        1 => writer.emit_with(to, record.len(), |out| out.fill(1)).unwrap(),
                        _ => writer.serialize(to, |out| out.write_all(record)).unwrap(),
                    }
                }
                // The flush timer sends the last records.
                while rounds_read.load(Ordering::Acquire) == round {
                    a.poll(Duration::from_millis(1));
                }
            }
        });
        let [first, second] = [(); 2].map(|()| {
            (0..RECORDS).for_each(|_| assert!(gate.next_record().unwrap().is_some()));
            let count = ALLOCATIONS.load(Ordering::Relaxed);
            rounds_read.fetch_add(1, Ordering::Release);
            count
        });
        assert!(first > 0, "the allocator counts");
        second - first
    })
}

fn main() {
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(120));
        std::process::abort()
    });
    for node in [Node::builder as fn() -> NodeBuilder, || Node::builder().caller_driven()] {
        let (a, b) = (node().listen("tcp://127.0.0.1:0").start().unwrap(), node().start().unwrap());
        assert_eq!(allocations(&a, &b), 0, "over TCP");
        assert_eq!(allocations(&b, &b), 0, "locally");
    }
    println!("no allocation in a running node, locally or over TCP");
}
