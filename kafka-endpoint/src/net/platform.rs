//! The calls that only Linux has.

use std::io;
use std::os::fd::AsFd;

use penstock::log::FileRange;
use rustix::net::SendFlags;

/// Sends bytes that are to share a packet with what comes next.
pub(super) fn send_more(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
    #[cfg(not(target_os = "linux"))]
    let flags = SendFlags::empty();
    Ok(rustix::net::send(socket, bytes, flags)?)
}

/// Sends the first bytes of `range` straight from the page cache.
#[cfg(target_os = "linux")]
pub(super) fn send_file(socket: impl AsFd, range: &FileRange) -> io::Result<usize> {
    let file = range.file().descriptor().ok_or(io::ErrorKind::Unsupported)?;
    Ok(rustix::fs::sendfile(socket, file, Some(&mut range.position()), range.size())?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn send_file(_: impl AsFd, _: &FileRange) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
