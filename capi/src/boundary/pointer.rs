//! Turning the caller's pointers into references.
//!
//! Each function refuses what can be seen to be wrong: null, misalignment and impossible lengths.
//! `name` is the argument's name in the header, for the message. The lifetime that is returned is
//! that of the exported call, and nothing keeps such a reference beyond it.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

use crate::code::PENSTOCK_SYSTEM;
use crate::error::{Failure, Result};

#[inline(always)]
pub(super) fn check<T>(pointer: *const T, name: &str) -> Result {
    if pointer.is_null() || !pointer.is_aligned() {
        return Err(refuse(pointer.is_null(), name));
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn refuse(is_null: bool, name: &str) -> Failure {
    let fault = if is_null { "NULL" } else { "not aligned for its type" };
    Failure::invalid(format_args!("`{name}` is {fault}"))
}

#[cold]
#[inline(never)]
fn refuse_length(name: &str) -> Failure {
    Failure::invalid(format_args!("`{name}` is longer than any object can be"))
}

/// # Safety
///
/// `pointer` is null, or points to an initialised value that does not change during the call.
#[inline(always)]
pub(crate) unsafe fn input<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    check(pointer, name)?;
    // SAFETY: it is aligned and not null, and the caller vouches for the rest.
    Ok(unsafe { &*pointer })
}

/// # Safety
///
/// As for [`input`].
#[inline(always)]
pub(crate) unsafe fn optional<'a, T>(pointer: *const T, name: &str) -> Result<Option<&'a T>> {
    if pointer.is_null() {
        return Ok(None);
    }
    // SAFETY: the contract is the same.
    unsafe { input(pointer, name) }.map(Some)
}

/// # Safety
///
/// `pointer` is null, or points to room for a value that nothing else uses during the call.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    check(pointer, name)?;
    // SAFETY: it is aligned and not null, the room is ours, and it need not be initialised.
    Ok(unsafe { &mut *pointer.cast() })
}

/// # Safety
///
/// As for [`output`].
#[inline(always)]
pub(crate) unsafe fn optional_output<'a, T>(
    pointer: *mut T,
    name: &str,
) -> Result<Option<&'a mut MaybeUninit<T>>> {
    if pointer.is_null() {
        return Ok(None);
    }
    // SAFETY: the contract is the same.
    unsafe { output(pointer, name) }.map(Some)
}

/// # Safety
///
/// As for [`output`], and the value is initialised.
pub(crate) unsafe fn input_output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller vouches for both the room and the value.
    unsafe { Ok(output(pointer, name)?.assume_init_mut()) }
}

/// # Safety
///
/// `pointer` is null, or points to `count` initialised values that do not change during the call.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(pointer, name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(refuse_length(name));
    }
    // SAFETY: it is aligned, not null and of a possible size, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

/// # Safety
///
/// As for [`array()`].
#[inline(always)]
pub(crate) unsafe fn bytes<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the contract is the same.
    unsafe { array(pointer.cast(), len, name) }
}

/// For the fields of a log's record, where null differs from empty.
///
/// # Safety
///
/// As for [`array()`].
pub(crate) unsafe fn nullable_bytes<'a, T>(
    pointer: *const T,
    len: usize,
    name: &str,
) -> Result<Option<&'a [u8]>> {
    // SAFETY: the contract is the same.
    let bytes = unsafe { bytes(pointer, len, name) }?;
    Ok((!pointer.is_null()).then_some(bytes))
}

/// # Safety
///
/// `pointer` is null, or points to bytes that end in a zero and do not change during the call.
pub(crate) unsafe fn c_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    check(pointer, name)?;
    // SAFETY: it is not null, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

/// # Safety
///
/// As for [`c_text`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the contract is the same.
    let text = unsafe { c_text(pointer, name) }?;
    text.to_str().map_err(|_| Failure::invalid(format_args!("`{name}` is not UTF-8")))
}

/// # Safety
///
/// As for [`c_text`].
pub(crate) unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the contract is the same.
    let text = unsafe { c_text(pointer, name) }?;
    Ok(Path::new(OsStr::from_bytes(text.to_bytes())))
}

/// # Safety
///
/// `descriptor` is negative, or the caller keeps it open during the call.
pub(crate) unsafe fn duplicate(descriptor: RawFd) -> Result<OwnedFd> {
    if descriptor < 0 {
        return Err(Failure::invalid("a file descriptor cannot be negative"));
    }
    // SAFETY: it is not -1, and the caller vouches for the rest.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned().map_err(|error| {
        Failure::new(PENSTOCK_SYSTEM, format_args!("cannot use descriptor {descriptor}: {error}"))
    })
}

/// As [`optional`], for a short cut that leaves saying what is wrong to the long way.
///
/// # Safety
///
/// As for [`input`].
#[inline(always)]
pub(crate) unsafe fn optional_if_aligned<'a, T>(pointer: *const T) -> Option<Option<&'a T>> {
    if !pointer.is_aligned() {
        return None;
    }
    // SAFETY: it is aligned, and the caller vouches for the rest.
    Some(unsafe { pointer.as_ref() })
}

/// As [`bytes`], for the same short cut.
///
/// # Safety
///
/// As for [`bytes`].
#[inline(always)]
pub(crate) unsafe fn valid_bytes<'a, T>(pointer: *const T, len: usize) -> Option<&'a [u8]> {
    let is_valid = !pointer.is_null() && len <= isize::MAX as usize;
    // SAFETY: bytes need no alignment, and the caller vouches that there are so many.
    is_valid.then(|| unsafe { slice::from_raw_parts(pointer.cast(), len) })
}
