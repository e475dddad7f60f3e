//! Each module is one target: `run` takes an input, and `seeds` makes some with Penstock's own encoders.

pub mod batch_files;
pub mod batches;
pub mod flash_mount;
pub mod kafka_requests;
pub mod link_conversation;
pub mod link_frames;
pub mod log_recovery;
pub mod record_framing;
pub mod shm_scribbles;

use std::task::{Context, Waker};

fn no_waker() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
