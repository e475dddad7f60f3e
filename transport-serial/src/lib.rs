//! Penstock's transport for `serial:///dev/ttyUSB0?baud=115200`: the serial ports of a host.
//!
//! Each port carries one link at a time, which the core's
//! [`SerialTransport`](penstock_core::transport::SerialTransport) frames and checks. This crate
//! opens and locks the ports, and opens them again after they have gone.
//!
//! A node of the `penstock` crate has such a transport if its feature `serial` is on. With the core
//! alone, pass one to the driver:
//!
//! ```no_run
//! use penstock_core::Transport;
//! use penstock_serial::SerialPortTransport;
//!
//! let mut serial = SerialPortTransport::new()?;
//! let mut url = String::from("serial://");
//! serial.listen("/dev/ttyUSB0?baud=115200", &mut url)?;
//! // driver.poll(cx, now, &mut [&mut serial])
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod device;
mod line;
mod port;
mod stream;
mod transport;

pub use transport::SerialPortTransport;
