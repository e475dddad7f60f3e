//! Each thread's last error.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::num::NonZeroI32;

use penstock::Cause;

use crate::code::{
    PENSTOCK_AGAIN, PENSTOCK_CAUSE_NONE, PENSTOCK_END, PENSTOCK_INVALID, PENSTOCK_MISUSE,
    PENSTOCK_OK, PENSTOCK_PANIC, PENSTOCK_PARTIAL, PENSTOCK_UNSUPPORTED, number_of, penstock_code,
};

/// What a program can act on in an error. The library lends it, and may add fields at its end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct penstock_failure {
    /// What the call returned.
    pub code: penstock_code,
    /// One of PENSTOCK_CAUSE_*. Both ends of a channel learn the same one.
    pub cause: i32,
    /// The index of the gate's source, or of the writer's subpartition, that failed. Otherwise -1.
    pub channel: i64,
    /// With PENSTOCK_NO_ROOM, how much to add to the option `memory`, if that is what is short.
    pub missing_bytes: u64,
    /// With PENSTOCK_CAUSE_OUT_OF_RANGE, the log's first offset.
    pub start_offset: u64,
    /// With PENSTOCK_CAUSE_OUT_OF_RANGE, the log's end. With PENSTOCK_CAUSE_LOG_TRUNCATED, the offset
    /// that it was cut back to.
    pub end_offset: u64,
}

impl penstock_failure {
    pub(crate) const fn new(code: penstock_code) -> Self {
        Self {
            code,
            cause: PENSTOCK_CAUSE_NONE,
            channel: -1,
            missing_bytes: 0,
            start_offset: 0,
            end_offset: 0,
        }
    }

    pub(crate) fn caused_by(self, cause: &Cause) -> Self {
        let offsets = match *cause {
            Cause::OutOfRange { start, end } => start..end,
            Cause::LogTruncated { offset } => 0..offset,
            _ => 0..0,
        };
        Self {
            cause: number_of(cause),
            start_offset: offsets.start,
            end_offset: offsets.end,
            ..self
        }
    }

    pub(crate) fn on_channel(self, channel: usize) -> Self {
        Self { channel: channel as i64, ..self }
    }

    /// Makes this the thread's last error.
    #[cold]
    pub(crate) fn report(self, message: impl Display) -> Failure {
        DETAILS.set(self);
        let message = CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default();
        // A thread that is exiting may have lost its message already, and gets only the details.
        let _ = MESSAGE.try_with(|last| last.replace(message));
        Failure::of_code(self.code)
    }
}

thread_local! {
    static DETAILS: Cell<penstock_failure> = const { Cell::new(penstock_failure::new(PENSTOCK_OK)) };
    static MESSAGE: RefCell<CString> = RefCell::default();
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// Any code but success. An error's details went to the thread's last error when this was made, so
/// that a result is as small as its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) struct Failure(NonZeroI32);

/// cbindgen:ignore
impl Failure {
    pub(crate) const AGAIN: Self = Self::of_code(PENSTOCK_AGAIN);
    pub(crate) const END: Self = Self::of_code(PENSTOCK_END);
    pub(crate) const PARTIAL: Self = Self::of_code(PENSTOCK_PARTIAL);

    const fn of_code(code: penstock_code) -> Self {
        Self(NonZeroI32::new(code).expect("success is no failure"))
    }

    #[cold]
    pub(crate) fn new(code: penstock_code, message: impl Display) -> Self {
        penstock_failure::new(code).report(message)
    }

    #[cold]
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(PENSTOCK_INVALID, message)
    }

    #[cold]
    pub(crate) fn misuse(message: impl Display) -> Self {
        Self::new(PENSTOCK_MISUSE, message)
    }

    #[cold]
    pub(crate) fn unsupported(feature: impl Display) -> Self {
        Self::new(PENSTOCK_UNSUPPORTED, format_args!("this build lacks the feature `{feature}`"))
    }

    /// The caller gave a number that is none of the constants that begin with `prefix`.
    #[cold]
    #[inline(never)]
    pub(crate) fn unknown(prefix: &str, number: i32) -> Self {
        Self::invalid(format_args!("{number} is not one of {prefix}*"))
    }

    #[cold]
    pub(crate) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref().copied()).unwrap_or("it left no message");
        Self::new(PENSTOCK_PANIC, format_args!("Penstock has a bug, and panicked: {message}"))
    }

    pub(crate) fn code(self) -> penstock_code {
        self.0.get()
    }

    /// Whether waiting could let the call complete.
    pub(crate) fn is_pending(self) -> bool {
        self == Self::AGAIN || self == Self::PARTIAL
    }
}

/// Later versions give these words a meaning, and this one must not ignore it.
pub(crate) fn check_reserved(reserved: &[u64], name: &str) -> Result {
    if reserved.iter().any(|&word| word != 0) {
        return Err(Failure::invalid(format_args!("the `reserved` field of {name} is not zero")));
    }
    Ok(())
}

/// Describes this thread's last error, in UTF-8. It is never NULL, and is empty before the first.
/// The text is lent to this thread until its next error.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The details of this thread's last error. It is never NULL, and is lent to this thread until its
/// next error.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_last_failure() -> *const penstock_failure {
    DETAILS.with(Cell::as_ptr)
}
