//! The memory of all pending requests and responses.
//!
//! Bytes are charged as they arrive, so announcing a large request holds nothing. Beyond half of
//! the limit memory is *short*: large requests are not read on, and the largest of those that have
//! been pending for a while lose their connections. So whoever stalls cannot keep it from others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::lock;
use crate::wire::Dismissal;

/// Each connection has this much of its own, so small requests never wait for memory.
const ALLOWANCE: usize = 8 << 10;
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Budget {
    limit: usize,
    state: Mutex<State>,
    room: Notify,
}

#[derive(Default)]
struct State {
    used: usize,
    holders: BTreeMap<u64, Holder>,
    next_ticket: u64,
}

struct Holder {
    since: Instant,
    bytes: usize,
    evicted: Arc<Notify>,
}

/// What one request and its response hold.
pub(crate) struct Lease<'a> {
    budget: &'a Budget,
    evicted: &'a Arc<Notify>,
    free: usize,
    ticket: Option<u64>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default(), room: Notify::new() }
    }

    /// Small enough that such a request alone leaves memory plentiful.
    pub(super) fn request_size_max(&self) -> usize {
        self.limit / 5 * 2
    }

    pub(super) fn lease<'a>(&'a self, evicted: &'a Arc<Notify>) -> Lease<'a> {
        Lease { budget: self, evicted, free: ALLOWANCE, ticket: None }
    }

    pub(crate) fn evict_laggards(&self) {
        let state = lock(&self.state);
        let mut used = state.used;
        if !self.is_short(used) {
            return;
        }
        let mut holders: Vec<_> = state.holders.values().collect();
        holders.sort_by_key(|holder| holder.bytes);
        // A large one that is still young will finish or be evicted, so no small one pays for it.
        while self.is_short(used)
            && let Some(largest) = holders.pop()
        {
            used -= largest.bytes;
            if largest.since.elapsed() >= GRACE {
                largest.evicted.notify_one();
            }
        }
    }

    fn is_short(&self, used: usize) -> bool {
        used > self.limit / 2
    }
}

impl Lease<'_> {
    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), Dismissal> {
        let excess = bytes.saturating_sub(self.free);
        self.free -= bytes - excess;
        if excess == 0 {
            return Ok(());
        }
        let State { used, holders, next_ticket } = &mut *lock(&self.budget.state);
        if *used + excess > self.budget.limit {
            return Err(Dismissal("the memory for requests is used up"));
        }
        *next_ticket += 1;
        let new = || Holder { since: Instant::now(), bytes: 0, evicted: self.evicted.clone() };
        holders.entry(*self.ticket.get_or_insert(*next_ticket)).or_insert_with(new).bytes += excess;
        *used += excess;
        Ok(())
    }

    /// Waits until up to `wanted` more bytes may be read, and returns how many.
    pub(super) async fn room_for(&self, wanted: usize) -> usize {
        if wanted <= self.free {
            return wanted;
        }
        loop {
            let room = self.budget.room.notified();
            if !self.budget.is_short(lock(&self.budget.state).used) {
                return wanted.min(self.budget.limit / 64 + 1);
            }
            room.await;
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = lock(&self.budget.state);
        let was_short = self.budget.is_short(state.used);
        state.used -= state.holders.remove(&ticket).map_or(0, |holder| holder.bytes);
        drop(state);
        if was_short {
            self.budget.room.notify_waiters();
        }
    }
}
