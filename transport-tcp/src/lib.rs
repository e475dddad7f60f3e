//! Penstock's transports for `tcp://HOST:PORT`, where the host is an IPv4 address, an IPv6 address
//! in brackets, or a name, and for `unix:///PATH`.
//!
//! A node of the `penstock` crate has both already. With the core alone, pass one to the driver:
//!
//! ```
//! use penstock_core::Transport;
//! use penstock_tcp::SocketTransport;
//!
//! let mut tcp = SocketTransport::tcp()?;
//! let mut url = String::from("tcp://");
//! tcp.listen("127.0.0.1:0", &mut url)?;
//! assert!(url.starts_with("tcp://127.0.0.1:") && !url.ends_with(":0"));
//! // driver.poll(cx, now, &mut [&mut tcp])
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod listener;
mod platform;
mod resolve;
mod shard;
#[cfg(target_os = "linux")]
mod sigpipe;
mod socket;
mod sweeps;
#[cfg(feature = "tls")]
mod tls;
mod transport;

#[doc(hidden)]
pub use platform::send_file;
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use transport::SocketTransport;
