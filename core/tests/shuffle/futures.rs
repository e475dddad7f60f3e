//! Writing, reading and driving a node as futures, on an executor that polls only when woken.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use penstock_core::*;
use penstock_simulator::{Cluster, heap_region};

use crate::support::*;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Polls each task when its own waker has been woken, until the first `awaited` have ended.
fn run(tasks: &mut [Pin<&mut dyn Future<Output = ()>>], awaited: usize) {
    let flags: Vec<_> = tasks.iter().map(|_| Arc::new(Woken(true.into()))).collect();
    let mut has_ended = vec![false; tasks.len()];
    while has_ended[..awaited].contains(&false) {
        let mut has_polled = false;
        for ((task, flag), has_ended) in tasks.iter_mut().zip(&flags).zip(&mut has_ended) {
            if !*has_ended && flag.0.swap(false, Ordering::Relaxed) {
                let waker = Waker::from(flag.clone());
                *has_ended = task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
                has_polled = true;
            }
        }
        assert!(has_polled, "every task waits, and none will be woken");
    }
}

/// A clock on which a sleep of up to a second passes at once, and a longer one never ends.
#[derive(Default)]
struct Hasty(std::cell::Cell<Instant>);

impl Timer for Hasty {
    fn now(&self) -> Instant {
        self.0.get()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            if duration > SECOND {
                return Poll::Pending;
            }
            self.0.set(self.now() + duration);
            Poll::Ready(())
        })
    }
}

fn node() -> (Exchange, Driver) {
    let config = Cluster::config(4);
    start(heap_region(config.limits.bytes()), &config).unwrap()
}

#[test]
fn a_writer_and_a_reader_wait_for_each_other() {
    for route in [Route::rebalance(2), Route::broadcast(2), Route::by_key(2)] {
        let (node, _driver) = node();
        let mut partition = node.partition(EDGE, route, UNTIMED).unwrap();
        let mut gate =
            node.gate(&[0, 1].map(|it| Source::local(EDGE, it)), GateOptions::new()).unwrap();
        let writer = pin!(async {
            for number in 0..1000u32 {
                match partition.emit(&number.to_le_bytes()).await {
                    Err(EmitError::KeyRequired) => {
                        partition.emit_keyed(number as i32, &number.to_le_bytes()).await.unwrap()
                    }
                    emitted => emitted.unwrap(),
                }
            }
            partition.finish().unwrap().wait().await.unwrap();
        });
        let mut read = [Vec::new(), Vec::new()];
        let reader = async {
            while gate.advance().await.unwrap() == Step::Record {
                read[gate.channel()].push(u32::from_le_bytes(gate.bytes().try_into().unwrap()));
            }
        };
        run(&mut [writer, pin!(reader)], 2);
        assert!(read.iter().all(|numbers| numbers.is_sorted_by(|a, b| a < b)));
        let all: std::collections::BTreeSet<_> = read.iter().flatten().copied().collect();
        assert!(all.into_iter().eq(0..1000));
    }
}

#[test]
fn a_writer_that_waits_hears_that_its_reader_has_gone() {
    let (node, _driver) = node();
    let mut partition = node.partition(EDGE, Route::forward(), UNTIMED).unwrap();
    let gate = node.gate(&[Source::local(EDGE, 0)], GateOptions::new()).unwrap();
    let writer = pin!(async {
        let mut emitted = Ok(());
        while emitted.is_ok() {
            emitted = partition.emit_to(0, &SEGMENT).await;
        }
        assert_eq!(emit_failure(emitted), Some(Cause::ConsumerDropped));
    });
    run(&mut [writer, pin!(async { drop(gate) })], 2);
}

#[test]
fn a_driver_that_is_run_flushes_on_time() {
    let (node, mut driver) = node();
    let clock = Hasty::default();
    let driving = pin!(async { driver.run::<&mut dyn Transport>(&clock, &mut []).await });
    let work = pin!(async {
        let mut partition =
            node.partition(EDGE, Route::forward(), PartitionOptions::new()).unwrap();
        let mut gate = node.gate(&[Source::local(EDGE, 0)], GateOptions::new()).unwrap();
        partition.emit(b"alone").await.unwrap();
        assert_eq!((gate.advance().await, gate.bytes()), (Ok(Step::Record), &b"alone"[..]));
    });
    run(&mut [work, driving], 1);
    assert!(clock.now() > Instant::ORIGIN);
}
