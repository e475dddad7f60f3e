//! The interface between a log and whatever keeps its files.

mod error;
mod file;
mod interface;
mod name;
#[cfg(not(loom))]
mod ram;

pub use error::StorageError;
pub use file::{File, FileRange, ReadAt};
pub use interface::{Foreign, Storage};
pub(super) use interface::{file_size, open_existing, sealed_segments, segments_from};
pub use name::{FileKind, FileName};
#[cfg(not(loom))]
pub use ram::{RamFile, RamStorage};
