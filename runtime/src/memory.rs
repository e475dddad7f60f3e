//! Memory that is mapped from the operating system: a node's region, the pages of a batch writer or
//! of a compaction, and the mappings that hold locks.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr::{self, NonNull};

use penstock_core::Region;
use rustix::mm::{self, MapFlags, ProtFlags};

/// The region is unmapped with its last buffer.
pub(crate) fn map(len: usize) -> io::Result<Region> {
    // SAFETY: the mapping is zeroed, writable and unshared, and `unmap` suits any thread.
    Ok(unsafe { Region::with_release(map_pages(len, 0)?, unmap) })
}

/// Zeroes that cost memory only once they are written.
pub(crate) struct Pages(NonNull<[u8]>);

// SAFETY: it owns its bytes, as a `Box` does.
unsafe impl Send for Pages {}

impl Pages {
    /// A writer with few records should not cost a huge page, so the first bytes get small ones.
    const SMALL_PAGES_BELOW: usize = 2 << 20;

    pub(crate) fn new(len: usize) -> io::Result<Self> {
        map_pages(len, Self::SMALL_PAGES_BELOW).map(Self)
    }
}

impl AsMut<[u8]> for Pages {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is initialised and writable, and only this value leads to it.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they come from `map_pages`, and nothing borrows them any more.
        unsafe { unmap(self.0) }
    }
}

/// A mapping that nothing can read or write. It keeps its file open, and so locked, with no descriptor.
pub(crate) struct Anchor(NonNull<[u8]>);

// SAFETY: the address is only ever given back to the kernel.
unsafe impl Send for Anchor {}
// SAFETY: a shared reference allows nothing at all.
unsafe impl Sync for Anchor {}

impl Anchor {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: a new mapping, wherever the kernel likes, disturbs nothing, and it is never accessed.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), 1, ProtFlags::empty(), MapFlags::PRIVATE, file, 0)
        }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, 1)))
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing else knows of it.
        unsafe { unmap(self.0) }
    }
}

/// `huge_from` is a multiple of the page size.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux takes advice"))]
fn map_pages(len: usize, huge_from: usize) -> io::Result<NonNull<[u8]>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new anonymous mapping, wherever the kernel likes, disturbs nothing.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
    // With many channels, small pages cost a TLB miss for each record.
    // This is only advice, so a failure does not matter.
    #[cfg(target_os = "linux")]
    if let Some(rest) = len.checked_sub(huge_from) {
        // SAFETY: the advice is about a mapping of our own, and leaves its contents alone.
        let _ = unsafe { mm::madvise(start.byte_add(huge_from), rest, mm::Advice::LinuxHugepage) };
    }
    let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// # Safety
///
/// `bytes` must be a whole mapping that this file has made, and not be used again.
unsafe fn unmap(bytes: NonNull<[u8]>) {
    // SAFETY: promised by the caller.
    let unmapped = unsafe { mm::munmap(bytes.as_ptr().cast(), bytes.len()) };
    debug_assert!(unmapped.is_ok());
}
