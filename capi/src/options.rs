//! Named settings, which the call that opens something reads.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use penstock::batch::Compression;
use penstock::log::StandardCodecs;

use crate::boundary::{Kind, Opaque, Slot, c_text, call, exclusive, free, shared, text};
use crate::code::penstock_code;
use crate::error::{Failure, Result};

/// These may be set more than once.
const LISTS: [&str; 3] = ["listen", "listener_fd", "keep_connected"];

/// Named settings. The call that is given them checks them, refuses any name that it does not know,
/// and keeps nothing of them. NULL stands for the defaults. Any number of threads may pass them to
/// calls at once, while none sets one.
pub struct penstock_options {
    settings: Vec<Setting>,
}

impl Opaque for penstock_options {
    const KIND: Kind = Kind::Options;
}

impl penstock_options {
    fn set(&mut self, name: &str, value: Vec<u8>) {
        if !LISTS.contains(&name) {
            self.settings.retain(|setting| setting.name != name);
        }
        self.settings.push(Setting { name: name.into(), value });
    }
}

#[derive(Clone)]
pub(crate) struct Setting {
    name: String,
    value: Vec<u8>,
}

pub(crate) unsafe fn settings(options: *const penstock_options) -> Result<Vec<Setting>> {
    if options.is_null() {
        return Ok(Vec::new());
    }
    Ok(shared(options, "options")?.settings.clone())
}

impl Setting {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.value
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }

    pub(crate) fn text(&self) -> Result<&str> {
        str::from_utf8(&self.value).map_err(|_| self.must_be("UTF-8"))
    }

    pub(crate) fn number<T: FromStr>(&self) -> Result<T> {
        self.text()?.parse().map_err(|_| self.must_be("a whole number within its range"))
    }

    pub(crate) fn millis(&self) -> Result<Duration> {
        self.number().map(Duration::from_millis)
    }

    /// A negative time is for ever.
    #[cfg(any(target_os = "linux", feature = "rdma", feature = "rdma-mummy"))]
    pub(crate) fn micros(&self) -> Result<Duration> {
        Ok(u64::try_from(self.number::<i64>()?).map_or(Duration::MAX, Duration::from_micros))
    }

    /// Applies `turn_on` to `options` if the value is 1.
    pub(crate) fn switch<T>(&self, options: T, turn_on: impl FnOnce(T) -> T) -> Result<T> {
        Ok(if self.flag()? { turn_on(options) } else { options })
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        match self.bytes() {
            b"0" => Ok(false),
            b"1" => Ok(true),
            _ => Err(self.must_be("0 or 1")),
        }
    }

    pub(crate) fn compression(&self) -> Result<Compression> {
        let name = self.text()?;
        let compression = match name {
            "none" => Compression::None,
            "gzip" => Compression::Gzip,
            "snappy" => Compression::Snappy,
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => return Err(self.must_be("none, gzip, snappy, lz4 or zstd")),
        };
        if !StandardCodecs::supports(compression) {
            return Err(Failure::unsupported(name));
        }
        Ok(compression)
    }

    /// The message leaves out the value, which may be a secret.
    pub(crate) fn must_be(&self, what: &str) -> Failure {
        Failure::invalid(format_args!("the option `{}` must be {what}", self.name))
    }

    pub(crate) fn unknown_to(&self, what: &str) -> Failure {
        Failure::invalid(format_args!("{what} has no option `{}`", self.name.escape_debug()))
    }
}

/// Makes a set of options in which none is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_options_new(
    options: *mut *mut penstock_options,
) -> penstock_code {
    call(|| {
        Slot::new(options, "options")?.fill(penstock_options { settings: Vec::new() });
        Ok(())
    })
}

/// Sets an option, in place of any earlier value. Only `listen`, `listener_fd` and `keep_connected`
/// add to theirs. A number is given in decimal, and a switch as "0" or "1".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_options_set(
    options: *mut penstock_options,
    name: *const c_char,
    value: *const c_char,
) -> penstock_code {
    call(|| {
        let value = c_text(value, "value")?.to_bytes().to_vec();
        exclusive(options, "options")?.set(text(name, "name")?, value);
        Ok(())
    })
}

/// As penstock_options_set(), for a number or a switch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_options_set_int(
    options: *mut penstock_options,
    name: *const c_char,
    value: i64,
) -> penstock_code {
    call(|| {
        exclusive(options, "options")?.set(text(name, "name")?, value.to_string().into_bytes());
        Ok(())
    })
}

/// Frees the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_options_free(options: *mut penstock_options) {
    free(options);
}
