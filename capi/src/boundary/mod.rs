//! All that follows a pointer from C, or stops a panic on its way there.

#![deny(unsafe_op_in_unsafe_fn)]

mod callback;
mod handle;
mod pointer;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use callback::{Partitioner, find_key};
pub(crate) use handle::{Kind, Opaque, Slot, exclusive, free, shared, unmarked};
pub(crate) use pointer::{
    array, bytes, c_text, duplicate, input, input_output, nullable_bytes, optional,
    optional_if_aligned, optional_output, output, path, text, valid_bytes,
};

use crate::code::{PENSTOCK_OK, penstock_code};
use crate::error::{Failure, Result};

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result) -> penstock_code {
    // A handle that was in use during a panic refuses every later call, so nobody sees its state.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => PENSTOCK_OK,
        Ok(Err(failure)) => failure.code(),
        Err(payload) => Failure::of_panic(payload).code(),
    }
}
