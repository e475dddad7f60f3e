//! How a log lies in its blocks. `docs/flash.md` gives the layout for someone who reads a dump.
//!
//! ```text
//! block:  | header | entry | entry | ...  blank  ... | the header again |
//! ```

pub(crate) mod entry;
pub(crate) mod header;
pub(crate) mod scanner;
