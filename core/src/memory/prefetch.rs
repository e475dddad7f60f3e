//! Asking the processor for a cache line before it is written.

#![allow(unsafe_code)]

/// On any other processor a prefetch does nothing, and code that only plans one can be left out.
pub(crate) const CAN_PREFETCH: bool = cfg!(target_arch = "x86_64");

/// Starts fetching the line that is `distance` bytes after the start of `place`.
#[inline]
pub(crate) fn prefetch_for_writing<T: ?Sized>(place: &T, distance: usize) {
    let _ahead = core::ptr::from_ref(place).cast::<u8>().wrapping_add(distance);
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch changes no memory and cannot fault, whatever the address.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _ahead, options(nostack, preserves_flags, readonly));
    }
}
