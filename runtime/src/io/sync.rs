//! What the bell, the parker and the reactor need of a host. The loom models swap in their own.

pub(super) use std::sync::{Mutex, MutexGuard, atomic};
pub(super) use std::time::Instant;
pub(super) use std::{thread, thread_local};

pub(super) use mio::Waker as Alarm;
