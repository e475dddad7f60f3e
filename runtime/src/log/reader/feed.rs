//! The bytes of one fetch after another, from a file or from another node.

use std::fmt;
use std::task::{Context, Poll, ready};

use penstock_core::{Fetch, Fetcher, GateOptions, OpenError};

use crate::Node;
use crate::log::{Error, FetchInfo, FetchRequest, FileRange, ReadOnlyLog};

/// A piece of this size stays in the cache between being read and being checked.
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
        /// Whether the node is known to have started. If it has, a failure to reach it means that
        /// it is lost.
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
    /// Makes the fetches of a remote origin, and holds their segment.
    fetcher: Option<Fetcher>,
    /// What is left of a local answer, and how much of `buffer` its current piece fills.
    rest: Option<FileRange>,
    filled: usize,
    /// Whether the last fetch was answered, which shows that the node has started.
    was_answered: bool,
    buffer: Vec<u8>,
}

impl Feed {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            origin,
            fetcher: None,
            rest: None,
            filled: 0,
            was_answered: false,
            buffer: Vec::new(),
        }
    }

    /// Sets aside the segment that a remote origin needs, which the first fetch would otherwise do.
    pub(super) fn reserve(&mut self) -> Result<(), OpenError> {
        let Origin::Remote { node, .. } = &self.origin else { return Ok(()) };
        self.fetcher.get_or_insert_with(|| Fetcher::new(node.exchange())).reserve()
    }

    /// Gives back the segment that was set aside, when nothing more will be fetched.
    pub(super) fn release(&mut self) {
        self.fetcher = None;
    }

    /// Drops the answer, or the fetch that waits for one.
    pub(super) fn cancel(&mut self) {
        if let Some(fetcher) = &mut self.fetcher {
            fetcher.cancel();
        }
        self.rest = None;
        self.filled = 0;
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
                let fetcher = self.fetcher.get_or_insert_with(|| Fetcher::new(node.exchange()));
                if fetcher.fetch().is_none() {
                    let mut options = GateOptions::new();
                    if *has_started || self.was_answered {
                        options = options.dial_once();
                    }
                    fetcher.start(url, log, request, options)?;
                }
                ready!(self.poll_piece(cx))?;
                let info = self.remote_fetch().and_then(Fetch::info);
                return Poll::Ready(Ok(*info.expect("a fetch that has advanced")));
            }
        };
        let plan = ready!(plan).map_err(|error| Error::of(&self.origin, error))?;
        if let Origin::Served { node, log } = &self.origin {
            node.catalog().note_acknowledgement(log, request, &plan.info);
        }
        self.rest = plan.range;
        self.poll_piece(cx).map_ok(|()| plan.info)
    }

    /// Moves to the next piece, which is empty at the answer's end.
    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.filled = 0;
        if let Some(fetcher) = &mut self.fetcher {
            let advanced = ready!(fetcher.poll_advance(cx));
            self.was_answered = advanced.is_ok();
            advanced.map_err(|cause| Error::of_fetch(&self.origin, cause))?;
        } else if let Some(mut range) = self.rest.take() {
            self.buffer.resize(range.size().min(READ_SIZE).max(self.buffer.len()), 0);
            let read = range.read(&mut self.buffer);
            self.filled = read.map_err(|error| Error::of(&self.origin, error))?;
            range.advance(self.filled);
            // A reader that pauses should not keep the file open.
            self.rest = Some(range).filter(|range| range.size() > 0);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(super) fn piece(&self) -> &[u8] {
        match self.remote_fetch() {
            Some(fetch) => fetch.bytes(),
            None => &self.buffer[..self.filled],
        }
    }

    #[inline]
    fn remote_fetch(&self) -> Option<&Fetch> {
        self.fetcher.as_ref()?.fetch()
    }
}
