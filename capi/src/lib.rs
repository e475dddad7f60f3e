//! Penstock's C interface. `include/penstock.h` is made from this crate by `cbindgen`, so the
//! comments on public items are written for C programmers. `docs/c.md` is the manual.
//!
//! # Safety
//!
//! Every exported function has the same contract, which opens the header: a pointer is null, or is
//! what its comment says for as long as that says. A function meets the contracts of the helpers in
//! `boundary` by passing its caller's pointers on to them, and nothing else follows a pointer.

#![expect(unsafe_code, reason = "C passes raw pointers")]
#![expect(
    unsafe_op_in_unsafe_fn,
    clippy::missing_safety_doc,
    reason = "the one contract and the one argument are given above"
)]
#![expect(non_camel_case_types, reason = "types have the names that C sees")]
#![expect(missing_debug_implementations, reason = "no Rust program can link this crate")]

// The header follows this order, and blank lines keep rustfmt from sorting it.
mod boundary;

pub mod version;

pub mod code;
pub mod error;
pub mod options;
pub mod timeout;

pub mod node;

pub mod column;
pub mod event;
pub mod key;
pub mod names;
pub mod route;

pub mod writer;

pub mod gate;

pub mod rescale;
pub mod stored;
pub mod watch;

pub mod log;
pub mod metrics;

mod failures;
mod fingerprint;
