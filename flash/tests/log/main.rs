//! The log on a simulated flash, alone and served by a node.

mod basics;
mod damage;
mod pinned;
mod power_cuts;
mod served;
mod support;
