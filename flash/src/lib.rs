//! A log on NOR flash, which keeps a device's readings until a gateway has them.
//!
//! A [`FlashLog`] is a ring of erase blocks. A record has a time and a value, and survives a power
//! cut once its append has returned. It stays until it is *acknowledged*, which says that it is
//! safe elsewhere.
//!
//! ```
//! use penstock_flash::{Blocking, Config, FlashLog, WhenFull};
//!
//! # embassy_futures::block_on(async {
//! # let (flash, random_number) = (penstock_simulator::Flash::<4, 1024>::new(8, 1), 0x5eed);
//! // `flash` has the blocking `NorFlash` trait. One with the async trait needs no wrapper.
//! let config = Config::new(random_number, WhenFull::Refuse);
//! let log = FlashLog::mount(Blocking(flash), 0..8192, config).await?;
//! let offset = log.append(1_700_000_000_000, b"21.5").await?;
//!
//! let mut buffer = [0; 16];
//! let record = log.read(offset, &mut buffer).await?.expect("it is there");
//! assert_eq!(record.value, b"21.5");
//!
//! log.acknowledge(offset + 1).await?;
//! assert!(log.offsets().is_empty());
//! # Ok::<(), penstock_flash::Error<penstock_simulator::PowerCut>>(()) }).unwrap();
//! ```
//!
//! A [`Server`] lets a node of [`penstock_core`] answer fetches from the log, so that
//! `penstock serve --collect` copies and acknowledges it. The program must link an implementation
//! of the `critical-section` crate. The flash is never touched inside a critical section.
//!
//! The feature `defmt` implements `defmt::Format` for errors, settings and records.

#![no_std]

mod blocking;
mod config;
mod device;
mod error;
mod fetch_buffer;
mod format;
mod log;
mod ring;
mod server;

pub use blocking::Blocking;
pub use config::{Config, WhenFull};
pub use error::{Error, ServerError};
pub use fetch_buffer::FetchBuffer;
pub use log::{FlashLog, Record};
pub use server::Server;
