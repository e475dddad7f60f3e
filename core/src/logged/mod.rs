//! What makes a [`Log`](crate::log::Log) one subpartition of a logged edge.
//!
//! Each record is the value of one Kafka record. Everything else is a [`Control`] batch, which
//! takes one offset and which Kafka's clients skip. A [`LoggedSubpartition`] decides where a
//! restarted producer cuts its log, and what an acknowledgement releases.

mod control;
mod subpartition;

pub use control::Control;
pub use subpartition::{LoggedSubpartition, Restore, start_within};
