//! Real nodes on pseudo-terminals.

mod cable;
mod conformance;
mod lines;
mod opening;
mod outages;
mod probe;
mod support;
