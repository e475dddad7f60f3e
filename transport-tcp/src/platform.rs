//! The calls that only Linux has.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;

use penstock_core::log::FileRange;

/// Sends the first bytes of `range` straight from the page cache.
#[cfg(target_os = "linux")]
pub(crate) fn send_file(socket: impl AsFd, range: &FileRange) -> io::Result<usize> {
    let descriptor =
        range.file().os_handle().filter(|&it| it >= 0).ok_or(io::ErrorKind::Unsupported)?;
    // SAFETY: the range keeps its file open for the call, which only reads from the descriptor.
    let file = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    Ok(rustix::fs::sendfile(socket, file, Some(&mut range.position()), range.size())?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn send_file(_: impl AsFd, _: &FileRange) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
