//! What this build of the library is.

use std::ffi::c_char;

use crate::boundary::{call, text};
use crate::code::penstock_code;
use crate::error::Failure;

/// The version of this header: major * 1000000 + minor * 1000 + patch.
pub const PENSTOCK_VERSION_NUMBER: u32 = 1000;

const FEATURES: [(&str, bool); 8] = [
    ("gzip", cfg!(feature = "gzip")),
    ("lz4", cfg!(feature = "lz4")),
    ("rdma", cfg!(any(feature = "rdma", feature = "rdma-mummy"))),
    ("serial", cfg!(feature = "serial")),
    ("shm", cfg!(target_os = "linux")),
    ("snappy", cfg!(feature = "snappy")),
    ("tls", cfg!(feature = "tls")),
    ("zstd", cfg!(feature = "zstd")),
];

/// The library's version, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The library's PENSTOCK_VERSION_NUMBER, which may be higher than the header's.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_version_number() -> u32 {
    PENSTOCK_VERSION_NUMBER
}

/// Returns PENSTOCK_UNSUPPORTED unless this build has the feature: "gzip", "lz4", "rdma", "serial",
/// "shm", "snappy", "tls" or "zstd".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_check_feature(name: *const c_char) -> penstock_code {
    call(|| {
        let name = text(name, "name")?;
        if FEATURES.contains(&(name, true)) { Ok(()) } else { Err(Failure::unsupported(name)) }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_number_is_the_version_of_the_package() {
        let parts = [
            env!("CARGO_PKG_VERSION_MAJOR"),
            env!("CARGO_PKG_VERSION_MINOR"),
            env!("CARGO_PKG_VERSION_PATCH"),
        ];
        let number = parts.iter().fold(0, |sum, part| sum * 1000 + part.parse::<u32>().unwrap());
        assert_eq!(super::PENSTOCK_VERSION_NUMBER, number);
    }
}
