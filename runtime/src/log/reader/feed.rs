//! The bytes of one fetch after another, from a file or from another node.

use std::fmt;
use std::task::{Context, Poll, ready};

use penstock_core::{Fetch, GateOptions};

use crate::Node;
use crate::log::{Error, FetchInfo, FetchRequest, FileRange, ReadOnlyLog};

/// Small enough to stay in the cache between being read and being checked.
const READ_SIZE: usize = 256 << 10;

#[derive(Clone)]
pub(crate) enum Origin {
    Local(ReadOnlyLog),
    /// Whichever log this node serves by that name.
    Served {
        node: Node,
        log: String,
    },
    Remote {
        node: Node,
        url: String,
        log: String,
        /// If so, a node that cannot be reached is lost, and not still starting.
        has_started: bool,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(log) => log.path().display().fmt(f),
            Self::Served { log, .. } => f.write_str(log),
            Self::Remote { url, log, .. } => write!(f, "{url}/{log}"),
        }
    }
}

pub(crate) struct Feed {
    pub(super) origin: Origin,
    answer: Answer,
    /// Whether the last fetch was, which shows that the node has started.
    was_answered: bool,
    buffer: Vec<u8>,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each fetch an allocation")]
enum Answer {
    None,
    Local { rest: Option<FileRange>, filled: usize },
    Remote(Fetch),
}

impl Feed {
    pub(crate) fn new(origin: Origin) -> Self {
        Self { origin, answer: Answer::None, was_answered: false, buffer: Vec::new() }
    }

    /// Drops the answer, or the fetch that waits for one.
    pub(super) fn cancel(&mut self) {
        self.answer = Answer::None;
    }

    /// Fetches, and moves to the answer's first piece, which is empty if there is none.
    pub(crate) fn poll_fetch(
        &mut self,
        cx: &mut Context<'_>,
        request: &FetchRequest,
    ) -> Poll<Result<FetchInfo, Error>> {
        let plan = match &self.origin {
            Origin::Local(log) => log.poll_plan(cx, request),
            Origin::Served { node, log } => node.catalog().poll_plan(cx, log, request),
            Origin::Remote { node, url, log, has_started } => {
                if let Answer::None = self.answer {
                    let (patient, has_started) =
                        (GateOptions::new(), *has_started || self.was_answered);
                    let options = if has_started { patient.dial_once() } else { patient };
                    self.answer =
                        Answer::Remote(node.exchange().fetch(url, log, request, options)?);
                }
                ready!(self.poll_piece(cx))?;
                let Answer::Remote(fetch) = &self.answer else { unreachable!("a fetch is open") };
                return Poll::Ready(Ok(*fetch.info().expect("a fetch that has advanced")));
            }
        };
        let plan = ready!(plan).map_err(|error| Error::of(&self.origin, error))?;
        self.answer = Answer::Local { rest: plan.range, filled: 0 };
        self.poll_piece(cx).map_ok(|()| plan.info)
    }

    /// Moves to the next piece, which is empty at the answer's end.
    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        match &mut self.answer {
            Answer::Local { rest, filled } => {
                *filled = 0;
                if let Some(mut range) = rest.take() {
                    self.buffer.resize(range.size().min(READ_SIZE).max(self.buffer.len()), 0);
                    let read = range.read(&mut self.buffer);
                    *filled = read.map_err(|error| Error::of(&self.origin, error))?;
                    range.advance(*filled);
                    // A reader that pauses should not keep the file open.
                    *rest = Some(range).filter(|range| range.size() > 0);
                }
            }
            Answer::Remote(fetch) => {
                let advanced = ready!(fetch.poll_advance(cx));
                self.was_answered = advanced.is_ok();
                advanced.map_err(|cause| Error::of_fetch(&self.origin, cause))?;
            }
            _ => {}
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(super) fn piece(&self) -> &[u8] {
        match &self.answer {
            Answer::None => &[],
            Answer::Local { filled, .. } => &self.buffer[..*filled],
            Answer::Remote(fetch) => fetch.bytes(),
        }
    }
}
