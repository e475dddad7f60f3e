//! Sockets: who is let in, and how requests and responses cross.

mod budget;
mod connection;
mod listener;
mod platform;
mod socket;

pub(crate) use budget::{Budget, Lease};
pub(crate) use listener::{Advertised, listen};
