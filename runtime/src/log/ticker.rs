//! Wakes those who must try again shortly, because nothing would tell them when to: readers that
//! follow a log which another process writes, and fetches that wait for a slot or a partition.

use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use crate::io::{Waiters, lock};

const TICK: Duration = Duration::from_millis(20);

/// The wakers to wake at the next tick. It is `None` while no thread is ticking.
static WAITERS: Mutex<Option<Waiters>> = Mutex::new(None);

pub(crate) fn wake_soon(waker: &Waker) {
    let mut waiters = lock(&WAITERS);
    if waiters.is_none() && thread::Builder::new().name("penstock-tick".into()).spawn(tick).is_err()
    {
        drop(waiters);
        return waker.wake_by_ref();
    }
    waiters.get_or_insert_default().add(waker);
}

fn tick() {
    loop {
        thread::sleep(TICK);
        let mut waiters = lock(&WAITERS);
        waiters.take_if(|waiters| waiters.is_empty());
        let Some(due) = waiters.as_mut().map(mem::take) else { return };
        drop(waiters);
        due.wake();
    }
}
