//! How a log lies in its blocks. `docs/flash.md` gives the layout for someone who reads a dump.
//!
//! ```text
//! block:  | header | entry | entry | ...  blank  ... | the header again |
//! ```

pub(crate) mod entry;
pub(crate) mod header;
pub(crate) mod scanner;

use crc::{CRC_32_ISCSI, Crc, NoTable};

/// Without a table, this is fast enough for a flash, and a KiB smaller.
static CRC_32C: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);
