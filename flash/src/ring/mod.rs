//! The log as a ring of blocks, of which the newest is the *head*.
//!
//! A block is erased only just before it is begun, and blocks are begun strictly in turn, so they
//! wear evenly. Records leave the block after the head free: a full log must still be able to note
//! an acknowledgement, and to recover from a power cut.

mod blocks;
mod mount;
mod reader;
mod writer;

pub(crate) use mount::find_state;
pub(crate) use reader::Located;
pub(crate) use writer::{Bounds, Ring};
