//! Waiting for an outcome.

use std::task::Poll;

use penstock::{Acknowledgement, Node, Watch, log};

use crate::boundary::{Kind, Opaque, call, exclusive, free};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::timeout::{ready, wait};

/// Tells how a writer, a gate or an acknowledgement turns out. One thread at a time may use it,
/// which need not be the one that uses the writer or gate.
pub struct penstock_watch {
    awaited: Awaited,
    node: Node,
}

enum Awaited {
    Channels(Watch),
    Acknowledgement(Acknowledgement),
    /// An acknowledgement gives its failure only once, and would then seem to have succeeded.
    Refusal(log::Error),
}

impl Opaque for penstock_watch {
    const KIND: Kind = Kind::Watch;
}

impl penstock_watch {
    pub(crate) fn of_channels(watch: Watch, node: &Node) -> Self {
        Self { awaited: Awaited::Channels(watch), node: node.clone() }
    }

    pub(crate) fn of_acknowledgement(acknowledgement: Acknowledgement, node: &Node) -> Self {
        Self { awaited: Awaited::Acknowledgement(acknowledgement), node: node.clone() }
    }
}

impl Awaited {
    fn try_wait(&mut self) -> Result<Poll<()>> {
        match self {
            Self::Channels(watch) => Ok(watch.try_wait()?),
            Self::Acknowledgement(acknowledgement) => acknowledgement.try_wait().or_else(|error| {
                *self = Self::Refusal(error);
                self.try_wait()
            }),
            Self::Refusal(error) => Err(Failure::from(&*error)),
        }
    }
}

/// Waits for the outcome, and gives the same one each time. A writer's or a gate's watch succeeds
/// when every channel has been read to its end and acknowledged, and fails as soon as any does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_watch_wait(
    watch: *mut penstock_watch,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_watch { awaited, node } = &mut *exclusive(watch, "watch")?;
        wait(&*node, timeout_ms, || ready(awaited.try_wait()?))
    })
}

/// Frees the watch. That changes no channel, but cancels acknowledgements that have not been sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_watch_free(watch: *mut penstock_watch) {
    free(watch);
}
