//! The objects that C holds by an opaque pointer.
//!
//! Such a pointer is typed as the value, but points to a [`Handle`], which begins with one word of
//! state. So a single comparison finds a handle of another type, a call from within a callback, and
//! a handle that has panicked. The word is only loaded and stored. It is no lock, and keeping
//! threads apart is the caller's duty.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, thread};

use super::call;
use super::pointer::{check, output};
use crate::code::PENSTOCK_PANIC;
use crate::error::{Failure, Result};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Options,
    Node,
    Writer,
    Gate,
    Watch,
    Stored,
    SavedEdge,
    Log,
    LogReader,
    Metrics,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    InCall,
    Panicked,
}

/// A type that C knows only by name.
pub(crate) trait Opaque {
    const KIND: Kind;
}

/// The high half makes it unlikely that other memory passes for a handle.
const fn word(kind: Kind, state: State) -> u32 {
    0x7053_0000 | (kind as u32) << 8 | state as u32
}

#[repr(C)]
struct Handle<T> {
    word: AtomicU32,
    value: UnsafeCell<T>,
}

/// Where a new handle goes. It holds null until then.
pub(crate) struct Slot<'a, T>(&'a mut MaybeUninit<*mut T>);

impl<T: Opaque> Slot<'_, T> {
    /// # Safety
    ///
    /// As for [`output`].
    pub(crate) unsafe fn new(pointer: *mut *mut T, name: &str) -> Result<Self> {
        // SAFETY: the contract is the same.
        let place = unsafe { output(pointer, name) }?;
        place.write(ptr::null_mut());
        Ok(Self(place))
    }

    pub(crate) fn fill(self, value: T) {
        let word = AtomicU32::new(word(T::KIND, State::Idle));
        let handle = Box::new(Handle { word, value: UnsafeCell::new(value) });
        self.0.write(Box::into_raw(handle).cast());
    }
}

/// # Safety
///
/// `pointer` is null, or is a handle of any type that is not freed during the call.
#[inline(always)]
unsafe fn load_word<T>(pointer: *const T, name: &str) -> Result<u32> {
    let pointer = pointer.cast::<AtomicU32>();
    check(pointer, name)?;
    // SAFETY: every handle begins with its word, whatever its type.
    Ok(unsafe { &*pointer }.load(Ordering::Relaxed))
}

/// # Safety
///
/// As for [`load_word`].
#[inline(always)]
unsafe fn idle<'a, T: Opaque>(pointer: *const T, name: &str) -> Result<&'a Handle<T>> {
    // SAFETY: the contract is the same.
    let found = unsafe { load_word(pointer, name) }?;
    if found != word(T::KIND, State::Idle) {
        return Err(refuse(found, T::KIND, name));
    }
    // SAFETY: the word shows that `Slot::fill` made it, for this type.
    Ok(unsafe { &*pointer.cast() })
}

#[cold]
#[inline(never)]
fn refuse(found: u32, kind: Kind, name: &str) -> Failure {
    if found == word(kind, State::InCall) {
        Failure::misuse(format_args!("`{name}` is in use by a call that has not returned"))
    } else if found == word(kind, State::Panicked) {
        Failure::new(PENSTOCK_PANIC, format_args!("`{name}` has panicked, and can only be freed"))
    } else {
        Failure::invalid(format_args!("`{name}` is not a handle of the right type"))
    }
}

/// A handle that other threads may be using too.
pub(crate) struct Shared<'a, T: Opaque>(&'a Handle<T>);

/// # Safety
///
/// As for [`load_word`], and no other thread passes it to [`exclusive`] during the call.
pub(crate) unsafe fn shared<'a, T: Opaque>(pointer: *const T, name: &str) -> Result<Shared<'a, T>> {
    // SAFETY: the contract includes that one.
    unsafe { idle(pointer, name) }.map(Shared)
}

impl<T: Opaque> Deref for Shared<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it was idle, and nothing takes it exclusively while it is shared.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Opaque> Drop for Shared<'_, T> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.word.store(word(T::KIND, State::Panicked), Ordering::Relaxed);
        }
    }
}

/// A handle that this call has to itself.
pub(crate) struct Exclusive<'a, T: Opaque>(&'a Handle<T>);

/// # Safety
///
/// As for [`load_word`], and no other thread uses it during the call.
#[inline(always)]
pub(crate) unsafe fn exclusive<'a, T: Opaque>(
    pointer: *mut T,
    name: &str,
) -> Result<Exclusive<'a, T>> {
    // SAFETY: the contract includes that one.
    let handle = unsafe { idle(pointer, name) }?;
    handle.word.store(word(T::KIND, State::InCall), Ordering::Relaxed);
    Ok(Exclusive(handle))
}

/// As [`exclusive`], for a short cut that cannot panic or run a callback, and so need not mark the
/// handle. It is `None` wherever `exclusive` would fail.
///
/// # Safety
///
/// As for [`exclusive`].
#[inline(always)]
pub(crate) unsafe fn unmarked<'a, T: Opaque>(pointer: *mut T) -> Option<&'a mut T> {
    let state = pointer.cast::<AtomicU32>();
    // SAFETY: every handle begins with its word, whatever its type.
    let found = unsafe { if state.is_aligned() { state.as_ref() } else { None } }?;
    let is_idle = found.load(Ordering::Relaxed) == word(T::KIND, State::Idle);
    // SAFETY: the word shows that it is of this type and in no call, and no other thread has it.
    is_idle.then(|| unsafe { &mut *(*pointer.cast::<Handle<T>>()).value.get() })
}

impl<T: Opaque> Deref for Exclusive<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no other thread has it, and its word keeps out this thread's other calls.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Opaque> DerefMut for Exclusive<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T: Opaque> Drop for Exclusive<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let state = if thread::panicking() { State::Panicked } else { State::Idle };
        self.0.word.store(word(T::KIND, state), Ordering::Relaxed);
    }
}

/// It leaves alone a handle of another type, and one whose call has not returned.
///
/// # Safety
///
/// As for [`exclusive`], and nothing uses the handle afterwards.
pub(crate) unsafe fn free<T: Opaque>(pointer: *mut T) {
    if pointer.is_null() {
        return;
    }
    call(|| {
        // SAFETY: the contract includes that one.
        let found = unsafe { load_word(pointer, "handle") }?;
        if found != word(T::KIND, State::Idle) && found != word(T::KIND, State::Panicked) {
            return Err(refuse(found, T::KIND, "handle"));
        }
        // SAFETY: `Slot::fill` boxed it, no call is using it, and the caller gives it up.
        drop(unsafe { Box::from_raw(pointer.cast::<Handle<T>>()) });
        Ok(())
    });
}

/// No input is known to cause a panic, so C cannot test these.
#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::code::PENSTOCK_OK;
    use crate::error::penstock_last_error;

    struct Explosive<'a>(&'a AtomicU32);

    impl Opaque for Explosive<'_> {
        const KIND: Kind = Kind::Writer;
    }

    impl Drop for Explosive<'_> {
        fn drop(&mut self) {
            self.0.fetch_add(1, Ordering::Relaxed);
            panic!("in the destructor");
        }
    }

    #[test]
    fn a_handle_that_has_panicked_can_only_be_freed() {
        let drops = AtomicU32::new(0);
        for is_shared in [false, true] {
            let mut handle = ptr::null_mut();
            // SAFETY: only this thread has the handle, and frees it last.
            unsafe {
                Slot::new(&mut handle, "handle").unwrap().fill(Explosive(&drops));
                assert_eq!(call(|| exclusive(handle, "handle").map(drop)), PENSTOCK_OK);
                let code = call(|| {
                    let _shared = is_shared.then(|| shared(handle, "handle"));
                    let _exclusive = (!is_shared).then(|| exclusive(handle, "handle"));
                    panic!("on purpose")
                });
                assert_eq!(code, PENSTOCK_PANIC);
                let message = CStr::from_ptr(penstock_last_error()).to_str().unwrap();
                assert!(message.ends_with("on purpose"), "{message}");
                assert_eq!(call(|| exclusive(handle, "handle").map(drop)), PENSTOCK_PANIC);
                assert_eq!(call(|| shared(handle, "handle").map(drop)), PENSTOCK_PANIC);
                free(handle);
            }
        }
        assert_eq!(drops.into_inner(), 2);
    }
}
