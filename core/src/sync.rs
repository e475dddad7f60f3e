//! Atomics and the short lock, swapped for loom's under `cfg(loom)`.

#[cfg(all(not(loom), target_has_atomic = "32"))]
use core::sync::atomic;
#[cfg(loom)]
use loom::sync::{Mutex, atomic};
#[cfg(all(not(loom), not(target_has_atomic = "32")))]
use portable_atomic as atomic;
#[cfg(all(not(loom), feature = "std"))]
use std::sync::Mutex;

pub(crate) use atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};

/// A lock for short, bounded work. Nothing may nest it, or wake or drop a handle under it.
pub(crate) struct Lock<T> {
    #[cfg(any(loom, feature = "std"))]
    inner: Mutex<T>,
    #[cfg(not(any(loom, feature = "std")))]
    inner: critical_section::Mutex<core::cell::RefCell<T>>,
}

#[cfg(any(loom, feature = "std"))]
impl<T> Lock<T> {
    #[cfg(not(loom))]
    pub(crate) const fn new(value: T) -> Self {
        Self { inner: Mutex::new(value) }
    }

    #[cfg(loom)]
    pub(crate) fn new(value: T) -> Self {
        Self { inner: Mutex::new(value) }
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // Handles lock when dropped, so honouring poison would turn one panic into an abort.
        work(&mut self.inner.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

#[cfg(not(any(loom, feature = "std")))]
impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { inner: critical_section::Mutex::new(core::cell::RefCell::new(value)) }
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        critical_section::with(|section| work(&mut self.inner.borrow_ref_mut(section)))
    }
}
