//! One module for each command.

pub(crate) mod bench;
mod parts;
pub(crate) mod recv;
pub(crate) mod send;
pub(crate) mod shuffle;
