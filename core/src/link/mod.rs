//! Links to other nodes. A link is one connection, and carries any number of channels both ways.
//!
//! `event_loop` is the only module that calls transports. The others are state machines that are
//! given frames and the time, and say what to send.

mod connections;
mod dialer;
mod driver;
mod ending;
mod event_loop;
mod fetches;
mod frame;
mod multiplexer;
mod refusals;
mod requests;
mod responder;
mod served;
mod settings;
mod state;
mod subscriptions;
mod token;

pub use driver::Driver;
#[cfg(feature = "std")]
pub use responder::{Outline, Responder, Responders};
pub(crate) use settings::Settings;
pub use token::Token;
