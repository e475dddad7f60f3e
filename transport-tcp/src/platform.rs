//! The calls that only Linux has.

use std::io;
use std::os::fd::AsFd;

use penstock_core::log::FileRange;

/// Sends the first bytes of `range` straight from the page cache.
#[cfg(target_os = "linux")]
pub fn send_file(socket: impl AsFd, range: &FileRange) -> io::Result<usize> {
    let file = range.file().descriptor().ok_or(io::ErrorKind::Unsupported)?;
    Ok(rustix::fs::sendfile(socket, file, Some(&mut range.position()), range.size())?)
}

/// Always fails, so that the caller copies.
#[cfg(not(target_os = "linux"))]
pub fn send_file(_: impl AsFd, _: &FileRange) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
