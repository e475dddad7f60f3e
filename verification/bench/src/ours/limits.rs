//! What the machine does with no protocol on top.

use std::hint::spin_loop;
use std::io::{Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use penstock_bench::{Tally, rate, rate_over, transfer, write_records};

use crate::wire::Wire;

const SEGMENT: usize = 32 << 10;
const RING: usize = 16;
const CHUNK: usize = 8 * SEGMENT;

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// Length-prefixed records per second through a ring of segments between two spinning threads.
/// An empty segment is the end.
pub(crate) fn hand_off(time: Duration, len: usize) -> f64 {
    let ring = [(); RING].map(|()| Padded(Mutex::new(Vec::with_capacity(SEGMENT))));
    let [Padded(head), Padded(tail)]: &[Padded<AtomicUsize>; 2] = &Default::default();
    let write = || {
        let (mut segment, mut sent) = (Vec::with_capacity(SEGMENT), 0);
        let mut send = |full: Vec<u8>| {
            while sent - tail.load(Ordering::Acquire) >= RING {
                spin_loop();
            }
            let mut empty = std::mem::replace(&mut *ring[sent % RING].0.lock().unwrap(), full);
            sent += 1;
            head.store(sent, Ordering::Release);
            empty.clear();
            empty
        };
        let written = write_records(len, time, |_, record| {
            if segment.len() + 4 + record.len() > SEGMENT {
                segment = send(std::mem::take(&mut segment));
            }
            segment.extend_from_slice(&(record.len() as u32).to_le_bytes());
            segment.extend_from_slice(record);
        });
        let empty = send(segment);
        send(empty);
        written
    };
    let read = || {
        let mut read = Tally::default();
        for taken in 0.. {
            while head.load(Ordering::Acquire) == taken {
                spin_loop();
            }
            let segment = ring[taken % RING].0.lock().unwrap();
            if segment.is_empty() {
                break;
            }
            let mut rest = &segment[..];
            while let Some((&len, after)) = rest.split_first_chunk() {
                let record;
                (record, rest) = after.split_at(u32::from_le_bytes(len) as usize);
                read.add(record);
            }
            drop(segment);
            tail.store(taken + 1, Ordering::Release);
        }
        read
    };
    transfer(write, read)
}

/// Bytes per second through a loopback socket, of one block that nobody looks at.
pub(crate) fn socket(time: Duration, polls: bool) -> f64 {
    let block = vec![7; CHUNK];
    let send = |mut socket: Wire| {
        rate_over(time, || socket.write_all(&block).map(|()| 1).unwrap());
    };
    rate(|| drain(polls, send, |_| ()))
}

/// Records per second through one that polls, when they are copied into the block and checked on arrival.
pub(crate) fn socket_with_records(time: Duration, len: usize) -> f64 {
    let [mut near, mut far] = Wire::pair(true);
    let write = move || {
        let mut block = Vec::with_capacity(CHUNK);
        let written = write_records(len, time, |_, record| {
            block.extend_from_slice(record);
            if block.len() >= CHUNK {
                near.write_all(&block).unwrap();
                block.clear();
            }
        });
        near.write_all(&block).map(|()| written).unwrap()
    };
    let read = || {
        let (mut block, mut filled, mut read) = (vec![0; CHUNK], 0, Tally::default());
        while let more @ 1.. = far.read(&mut block[filled..]).unwrap() {
            filled += more;
            block[..filled].chunks_exact(len).for_each(|record| read.add(record));
            block.copy_within(filled - filled % len..filled, 0);
            filled %= len;
        }
        read
    };
    transfer(write, read)
}

/// Shows `check` whatever `send` writes to a loopback socket, and returns how much that was.
pub(crate) fn drain(polls: bool, send: impl FnOnce(Wire) + Send, check: impl Fn(&[u8])) -> u64 {
    let ([near, mut far], mut block, mut total) = (Wire::pair(polls), vec![0; CHUNK], 0);
    thread::scope(|scope| {
        scope.spawn(|| send(near));
        while let read @ 1.. = far.read(&mut block).unwrap() {
            check(&block[..read]);
            total += read as u64;
        }
    });
    total
}
