//! Lines as records: reading them, finding their keys, and routing them.

mod input;
mod key;
mod producer;

pub(crate) use input::Inputs;
pub(crate) use key::KeyField;
pub(crate) use producer::Producer;

/// The edge on which the commands exchange lines. A record is a line with its newline.
pub(crate) const EDGE: &str = "lines";
