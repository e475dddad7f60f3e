//! Futures over the core's `poll_` calls. They need no allocator, and no particular executor.

mod driver;
mod handles;
#[cfg(feature = "embedded-io-async")]
mod link;
#[cfg(feature = "embedded-io-async")]
mod pipe;

pub use driver::Timer;
#[cfg(feature = "embedded-io-async")]
pub use link::Connect;
