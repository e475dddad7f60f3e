//! Opening a serial device: checking what it is, locking it, and setting it up.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;

use penstock_core::transport::TransportError;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::ControlModes;
use serial2::SerialPort;

use crate::address::Address;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("the port is not there: {0}")]
    Absent(io::Error),
    #[error("that path is not a serial port; name one such as /dev/ttyUSB0")]
    NotSerial,
    #[error("no permission to open the port; join the group that owns it, often dialout")]
    Forbidden,
    #[error("the port is in use by another process or node; stop that one first")]
    InUse,
    #[error("the port cannot be set to {0} baud; try another rate: {1}")]
    Unsupported(u32, io::Error),
    #[error("cannot open the port: {0}")]
    Other(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            // A device that is being unplugged keeps its name for a moment.
            Some(Errno::NOENT | Errno::NODEV | Errno::NXIO | Errno::IO) => Self::Absent(error),
            Some(Errno::NOTDIR) => Self::NotSerial,
            Some(Errno::ACCESS | Errno::PERM) => Self::Forbidden,
            Some(Errno::BUSY) => Self::InUse,
            _ => Self::Other(error),
        }
    }
}

impl From<OpenError> for TransportError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::NotSerial | OpenError::Forbidden | OpenError::Unsupported(..) => {
                Self::permanent(error)
            }
            OpenError::Absent(_) | OpenError::InUse | OpenError::Other(_) => Self::new(error),
        }
    }
}

/// Opens the device without blocking, in raw mode and with nothing left over in its buffers.
pub(crate) fn open(address: &Address) -> Result<SerialPort, OpenError> {
    if !fs::metadata(&address.path)?.file_type().is_char_device() {
        return Err(OpenError::NotSerial);
    }
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let descriptor = rustix::fs::open(&address.path, flags, Mode::empty());
    let file = File::from(descriptor.map_err(io::Error::from)?);
    match rustix::termios::tcgetattr(&file) {
        Ok(_) => {}
        Err(Errno::IO) => return Err(OpenError::Absent(Errno::IO.into())),
        Err(_) => return Err(OpenError::NotSerial),
    }
    // The lock comes before any change, which would disturb the port's owner. It is `flock`, because
    // `TIOCEXCL` does not stop root, and on a pseudo-terminal outlives a process that was killed.
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(OpenError::InUse),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    let mut device = SerialPort::from(OwnedFd::from(file));
    // Changing the settings would wait for old output to leave.
    device.discard_output_buffer()?;
    configure(&mut device, address.baud).map_err(|error| match Errno::from_io_error(&error) {
        None | Some(Errno::INVAL) => OpenError::Unsupported(address.baud, error),
        Some(_) => error.into(),
    })?;
    device.discard_input_buffer()?;
    Ok(device)
}

/// Sets eight data bits, no parity, one stop bit and no flow control.
fn configure(device: &mut SerialPort, baud: u32) -> io::Result<()> {
    let mut settings = device.get_configuration()?;
    settings.set_raw();
    settings.set_baud_rate(baud)?;
    // A line of three wires has no carrier signal, whose absence must not hang it up.
    settings.as_termios_mut().c_cflag |= (ControlModes::CLOCAL | ControlModes::CREAD).bits();
    device.set_configuration(&settings)
}
