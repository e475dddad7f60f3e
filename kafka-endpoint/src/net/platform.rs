//! The calls that only Linux has.

use std::io;
use std::os::fd::AsFd;

use rustix::net::SendFlags;

/// Sends bytes that are to share a packet with what comes next.
pub(super) fn send_more(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
    #[cfg(not(target_os = "linux"))]
    let flags = SendFlags::empty();
    Ok(rustix::net::send(socket, bytes, flags)?)
}
