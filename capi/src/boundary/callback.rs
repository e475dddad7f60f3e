//! Calling the caller's functions.

use std::ffi::c_void;

use crate::error::{Failure, Result};
use crate::key::penstock_key;
use crate::rescale::penstock_key_fn;
use crate::route::penstock_choose_fn;

/// The function of a custom route, with its context.
pub(crate) struct Partitioner {
    choose: unsafe extern "C" fn(*mut c_void, *const c_void, usize, u32) -> u32,
    context: *mut c_void,
}

// SAFETY: it is called only within a call on its writer, on whichever thread C makes that.
unsafe impl Send for Partitioner {}
// SAFETY: nothing can be done with a shared reference to it.
unsafe impl Sync for Partitioner {}

impl Partitioner {
    /// # Safety
    ///
    /// `choose` is null, or may be called with `context` for as long as this exists.
    pub(crate) unsafe fn new(choose: penstock_choose_fn, context: *mut c_void) -> Result<Self> {
        let choose = choose.ok_or_else(|| Failure::invalid("a custom route's `choose` is NULL"))?;
        Ok(Self { choose, context })
    }

    pub(crate) fn choose(&mut self, bytes: &[u8], consumers: usize) -> usize {
        let data = bytes.as_ptr().cast();
        // SAFETY: the caller of `new` vouched for it, and the bytes outlive the call.
        unsafe { (self.choose)(self.context, data, bytes.len(), consumers as u32) as usize }
    }
}

/// # Safety
///
/// `key_of` is null, or may be called with `context`.
pub(crate) unsafe fn find_key(
    key_of: penstock_key_fn,
    context: *mut c_void,
    record: &[u8],
) -> Result<penstock_key> {
    let key_of = key_of.ok_or_else(|| Failure::invalid("`key_of` is NULL"))?;
    let mut key = penstock_key::default();
    // SAFETY: the caller vouches for it, and the record and the key outlive the call.
    unsafe { key_of(context, record.as_ptr().cast(), record.len(), &mut key) };
    Ok(key)
}
