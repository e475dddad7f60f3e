//! Keeping SIGPIPE from the program during `sendfile`, which has no flag for that.
//!
//! The signal goes to the thread that writes. So that thread blocks it for the call, and takes it
//! back out if it came. No handler is installed, and the program's own SIGPIPEs reach it as before.

#![expect(unsafe_code, reason = "only the C library can change a thread's signal mask")]

use std::{mem, ptr};

/// SIGPIPE is blocked on this thread while this exists.
pub(crate) struct Blocked {
    pipe: libc::sigset_t,
    /// Whether the program had blocked it already, and whether one of its own was waiting then.
    was_blocked: bool,
    was_pending: bool,
}

impl Blocked {
    pub(crate) fn new() -> Self {
        // SAFETY: a signal set is plain bytes, and each call gets pointers to live ones.
        unsafe {
            let [mut pipe, mut before, mut pending]: [libc::sigset_t; 3] = mem::zeroed();
            libc::sigemptyset(&mut pipe);
            libc::sigaddset(&mut pipe, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
            let was_blocked = libc::sigismember(&before, libc::SIGPIPE) == 1;
            let was_pending = was_blocked
                && libc::sigpending(&mut pending) == 0
                && libc::sigismember(&pending, libc::SIGPIPE) == 1;
            Self { pipe, was_blocked, was_pending }
        }
    }

    /// Drops the signal, if one has been raised since this was made.
    pub(crate) fn discard_signal(&self) {
        if !self.was_pending {
            // SAFETY: zeroes are a timeout that does not wait, and the set is initialised.
            unsafe { libc::sigtimedwait(&self.pipe, ptr::null_mut(), &mem::zeroed()) };
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        if !self.was_blocked {
            // SAFETY: the set is initialised, and the old mask is not asked for.
            unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.pipe, ptr::null_mut()) };
        }
    }
}
