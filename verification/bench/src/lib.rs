//! The work that every contender does.

use std::hint::black_box;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

/// About how much is written between two looks at the clock.
const BURST_BYTES: usize = 64 << 10;

/// The value of each record in a batch, and how many of them make one of just under 16 KiB.
pub const VALUE: [u8; 100] = [7; 100];
pub const RECORDS_PER_BATCH: usize = 148;
pub const TIMESTAMP: i64 = 1_800_000_000_000;

/// What was written, or read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: u64,
    pub sum: u64,
}

impl Tally {
    /// Adds up every whole eight bytes.
    #[inline]
    pub fn add(&mut self, record: &[u8]) {
        let words = record.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        (self.records, self.sum) = (self.records + 1, words.fold(self.sum, u64::wrapping_add));
    }

    pub fn and(self, other: Self) -> Self {
        Self { records: self.records + other.records, sum: self.sum.wrapping_add(other.sum) }
    }
}

/// Emits records of `len` bytes, each with its number in the first eight, for that long.
#[inline(never)]
pub fn write_records(len: usize, time: Duration, mut emit: impl FnMut(u64, &[u8])) -> Tally {
    let mut record = filler(len);
    let burst = BURST_BYTES.div_ceil(len) as u64;
    let (start, mut records, record) = (Instant::now(), 0, black_box(&mut record[..]));
    while start.elapsed() < time {
        for number in records..records + burst {
            record[..8].copy_from_slice(&u64::to_le_bytes(number));
            emit(number, record);
        }
        records += burst;
    }
    tally_of(len, records)
}

/// The same records, `count` at a time in one buffer. `emit` also gets the first one's number.
#[inline(never)]
pub fn write_columns(
    len: usize,
    count: usize,
    time: Duration,
    mut emit: impl FnMut(u64, &[u8]),
) -> Tally {
    let record = filler(len);
    let mut column = record.repeat(count);
    let start = Instant::now();
    let mut records = 0;
    while start.elapsed() < time {
        if len == 8 {
            for (index, value) in column.as_chunks_mut().0.iter_mut().enumerate() {
                *value = (records + index as u64).to_le_bytes();
            }
        } else {
            for (index, value) in column.chunks_exact_mut(len).enumerate() {
                value[..8].copy_from_slice(&(records + index as u64).to_le_bytes());
            }
        }
        emit(records, &column);
        records += count as u64;
    }
    tally_of(len, records)
}

fn filler(len: usize) -> Vec<u8> {
    [0; 8].into_iter().chain((1..=251).cycle()).take(len).collect()
}

/// What that many numbered records add up to.
fn tally_of(len: usize, records: u64) -> Tally {
    let mut one = Tally::default();
    one.add(&filler(len));
    let numbers = (u128::from(records) * u128::from(records - 1) / 2) as u64;
    Tally { records, sum: one.sum.wrapping_mul(records).wrapping_add(numbers) }
}

/// Runs the two ends on a thread each, checks that they agree, and returns the records per second.
pub fn transfer(write: impl FnOnce() -> Tally + Send, read: impl FnOnce() -> Tally) -> f64 {
    rate(|| {
        std::thread::scope(|scope| {
            let (writer, read) = (scope.spawn(write), read());
            assert_eq!(read, writer.join().unwrap(), "records were lost or damaged");
            read.records
        })
    })
}

/// Runs `work`, which returns how much it did, and returns that per second.
pub fn rate(work: impl FnOnce() -> u64) -> f64 {
    let start = Instant::now();
    work() as f64 / start.elapsed().as_secs_f64()
}

/// The same for work that is repeated for a time.
pub fn rate_over(time: Duration, mut work: impl FnMut() -> u64) -> f64 {
    let start = Instant::now();
    rate(|| std::iter::from_fn(|| (start.elapsed() < time).then(&mut work)).sum())
}

/// Measures for `time`, after a shorter run that pays for touching the memory and filling the caches.
pub fn warmed<T>(time: Duration, mut measure: impl FnMut(Duration) -> T) -> T {
    measure(time / 4);
    measure(time)
}

pub fn socket_pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [near, listener.accept().unwrap().0]
        .map(|socket| socket.set_nodelay(true).map(|()| socket).unwrap())
}

pub fn number(word: &str) -> usize {
    word.parse().expect("a whole number")
}

/// Gives `case` the first argument as its time in seconds, and the others. Prints its figures.
pub fn run(case: fn(Duration, &[&str]) -> Vec<f64>) {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let time = Duration::from_secs_f64(words[0].parse().expect("seconds"));
    let figures: Vec<_> = case(time, &words[1..]).iter().map(f64::to_string).collect();
    println!("{}", figures.join(" "));
}
