//! The calls that only Linux has.

use std::io;
use std::os::fd::AsFd;

use penstock_core::log::FileRange;

/// The flag that keeps a write to a broken connection from raising SIGPIPE. On macOS, `socket2` sets
/// an option to that effect on each socket that it makes or accepts.
#[cfg(target_os = "linux")]
pub(crate) const NO_SIGNAL: i32 = libc::MSG_NOSIGNAL;
#[cfg(not(target_os = "linux"))]
pub(crate) const NO_SIGNAL: i32 = 0;

/// Sends the first bytes of `range` straight from the page cache. It never raises SIGPIPE.
#[cfg(target_os = "linux")]
pub fn send_file(socket: impl AsFd, range: &FileRange) -> io::Result<usize> {
    let file = range.file().descriptor().ok_or(io::ErrorKind::Unsupported)?;
    let blocked = crate::sigpipe::Blocked::new();
    let sent = rustix::fs::sendfile(socket, file, Some(&mut range.position()), range.size());
    // A connection that breaks part of the way raises the signal too, and gives only a short count.
    if sent != Ok(range.size()) && sent != Err(rustix::io::Errno::AGAIN) {
        blocked.discard_signal();
    }
    Ok(sent?)
}

/// Always fails, so that the caller copies.
#[cfg(not(target_os = "linux"))]
pub fn send_file(_: impl AsFd, _: &FileRange) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
