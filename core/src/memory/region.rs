//! The region that the caller hands in, the tables carved from it, and the count that keeps it.

#![allow(unsafe_code)]

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::Recycler;
use crate::sync::{AtomicUsize, Ordering, fence};

/// All the memory that a node will ever use. [`Limits::bytes`](crate::Limits::bytes) gives its size.
pub struct Region {
    bytes: NonNull<[u8]>,
    release: Option<unsafe fn(NonNull<[u8]>)>,
}

// SAFETY: a region owns its bytes, and its hook may run on any thread.
unsafe impl Send for Region {}

impl Region {
    /// Uses `bytes` for good.
    pub fn new(bytes: &'static mut [u8]) -> Self {
        Self { bytes: NonNull::from(bytes), release: None }
    }

    /// Uses `bytes` until the last handle and buffer are dropped, and then calls `release`.
    ///
    /// # Safety
    ///
    /// Until `release` is called, `bytes` must be initialised, valid for reads and writes, and
    /// used by nothing else. Calling `release` with them once, from any thread, must be sound.
    /// By then they may no longer be initialised.
    pub unsafe fn with_release(bytes: NonNull<[u8]>, release: unsafe fn(NonNull<[u8]>)) -> Self {
        Self { bytes, release: Some(release) }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Builds the shared `T` in the region, and a second value `U` that has tables there too.
    ///
    /// Whatever `build` carves must end up in `T`, or in a handle that drops it before its
    /// `Counted<T>`. The other files of the core rely on this and keep to it.
    pub(crate) fn share<T, U>(self, build: impl FnOnce(&mut Carver) -> (T, U)) -> (Counted<T>, U) {
        let mut carver = Carver { rest: self.bytes };
        let home = carver.carve::<Home<T>>(1).cast::<Home<T>>();
        let (value, other) = build(&mut carver);
        // SAFETY: `home` is aligned, large enough and part of no table.
        unsafe { home.write(Home { count: AtomicUsize::new(1), region: Some(self), value }) };
        (Counted { home }, other)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: promised to `with_release`; nothing points into the region any more.
            unsafe { release(self.bytes) }
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Cuts disjoint, aligned pieces from the front of a region.
pub(crate) struct Carver {
    rest: NonNull<[u8]>,
}

impl Carver {
    /// Room for `len` values, still holding the region's bytes. Panics if the region is too small.
    pub(super) fn carve<T>(&mut self, len: usize) -> NonNull<[T]> {
        let start = self.rest.cast::<u8>();
        let padding = start.addr().get().wrapping_neg() % align_of::<T>();
        let used = size_of::<T>().checked_mul(len).and_then(|size| size.checked_add(padding));
        let used = used.filter(|&used| used <= self.rest.len()).expect("the size was checked");
        // SAFETY: both offsets are within `rest`.
        let (piece, rest) = unsafe { (start.add(padding), start.add(used)) };
        self.rest = NonNull::slice_from_raw_parts(rest, self.rest.len() - used);
        NonNull::slice_from_raw_parts(piece.cast(), len)
    }

    pub(crate) fn table<T>(&mut self, len: u32, mut init: impl FnMut(u32) -> T) -> Table<T> {
        let items = self.carve::<T>(len as usize);
        for index in 0..len {
            // SAFETY: `items` is aligned and has room for `len` values.
            unsafe { items.cast::<T>().add(index as usize).write(init(index)) };
        }
        Table { items }
    }
}

/// An owned slice inside a region.
pub(crate) struct Table<T> {
    items: NonNull<[T]>,
}

// SAFETY: a table owns its items, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Table<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T> Table<T> {
    /// The most that carving a table of `len` items can take, wherever it starts.
    pub(crate) const fn bytes(len: u32) -> u64 {
        size_of::<T>() as u64 * len as u64 + align_of::<T>() as u64
    }

    /// Points at an item without borrowing the others, which may be in use elsewhere.
    pub(super) fn pointer(&self, index: u32) -> NonNull<T> {
        assert!((index as usize) < self.items.len());
        // SAFETY: in bounds, as just checked.
        unsafe { self.items.cast::<T>().add(index as usize) }
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the items are initialised and owned, and the region outlives its tables.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.items.as_mut() }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: as for `deref`; the items are not used again.
        unsafe { self.items.drop_in_place() }
    }
}

struct Home<T: ?Sized> {
    count: AtomicUsize,
    region: Option<Region>,
    value: T,
}

/// A counted reference to the value that owns a region. The last one releases the region.
pub(crate) struct Counted<T: ?Sized> {
    home: NonNull<Home<T>>,
}

// SAFETY: the bounds of `Arc`, for the same reasons.
unsafe impl<T: ?Sized + Send + Sync> Send for Counted<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for Counted<T> {}

impl<T> Counted<T> {
    pub(crate) const BYTES: u64 = Table::<Home<T>>::bytes(1);

    pub(crate) fn to_recycler(&self) -> Counted<dyn Recycler>
    where
        T: Recycler + 'static,
    {
        Counted { home: core::mem::ManuallyDrop::new(self.clone()).home }
    }
}

impl<T: ?Sized> Counted<T> {
    pub(crate) fn is<U: ?Sized>(&self, other: &Counted<U>) -> bool {
        self.home.cast::<u8>() == other.home.cast()
    }

    fn count(&self) -> &AtomicUsize {
        // SAFETY: the home lives while any reference to it is counted.
        unsafe { &(*self.home.as_ptr()).count }
    }
}

impl<T: ?Sized> Clone for Counted<T> {
    fn clone(&self) -> Self {
        // Forgotten handles must not wrap the count round to an early release.
        if self.count().fetch_add(1, Ordering::Relaxed) > usize::MAX / 2 {
            self.count().fetch_sub(1, Ordering::Relaxed);
            panic!("too many handles to one node");
        }
        Self { home: self.home }
    }
}

impl<T: ?Sized> Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: as for `count`.
        unsafe { &(*self.home.as_ptr()).value }
    }
}

impl<T: ?Sized> Drop for Counted<T> {
    fn drop(&mut self) {
        if self.count().fetch_sub(1, Ordering::Release) != 1 {
            return;
        }
        fence(Ordering::Acquire);
        // SAFETY: this was the last reference. The region is moved out first, so that it is
        // released after everything in it has been dropped.
        unsafe {
            let _region = (*self.home.as_ptr()).region.take();
            self.home.drop_in_place();
        }
    }
}
