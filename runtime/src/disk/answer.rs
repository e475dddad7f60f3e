//! The answer to one fetch, which never waits for the disk on the caller's thread.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use penstock_core::Outline;

use super::changes::{Changes, Counters};
use super::threads::{Task, Threads};
use super::window::Window;
use crate::Cause;
use crate::catalog::Catalog;
use crate::log::{FetchRequest, FileRange};

/// What a node serves, and the threads that read it.
pub(crate) struct Disk {
    catalog: Arc<Catalog>,
    threads: Threads,
    counters: Counters,
}

impl Disk {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self { catalog: Arc::new(catalog), threads: Threads::default(), counters: Counters::new() }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }
}

/// The bytes that answer a fetch, in the order in which they are sent.
pub(crate) struct Planned {
    pub(crate) outline: Outline,
    pub(crate) ranges: VecDeque<FileRange>,
}

/// A plan whose first window has been loaded with it, which saves a small answer a change of threads.
struct Begun {
    outline: Outline,
    size: u64,
    first: Window,
    rest: VecDeque<FileRange>,
}

impl From<Planned> for Begun {
    fn from(Planned { outline, mut ranges }: Planned) -> Self {
        let size = ranges.iter().map(|range| range.size() as u64).sum();
        Self { outline, size, first: Window::cut_from(&mut ranges).load(), rest: ranges }
    }
}

enum Plan {
    NotMade,
    Making(Task<Poll<Result<Begun, Cause>>>),
    /// The log could not be read at that moment.
    Postponed,
    Made(Outline),
}

pub(crate) struct Answer {
    disk: Arc<Disk>,
    name: Arc<str>,
    plan: Plan,
    changes: Arc<Changes>,
    /// The count of changes before the plan was begun.
    changes_seen: u64,
    remaining: u64,
    /// The window that is being sent, those that are being loaded behind it, and all the rest.
    window: Window,
    loading: VecDeque<Task<Window>>,
    rest: VecDeque<FileRange>,
    has_waited: bool,
}

impl Answer {
    pub(crate) fn new(disk: Arc<Disk>, name: &str) -> Self {
        Self {
            changes: disk.counters.of(name),
            disk,
            name: name.into(),
            plan: Plan::NotMade,
            changes_seen: 0,
            remaining: 0,
            window: Window::default(),
            loading: VecDeque::new(),
            rest: VecDeque::new(),
            has_waited: false,
        }
    }

    /// If the answer may grow, `cx` is woken when it is worth calling this again.
    pub(crate) fn poll_plan(
        &mut self,
        cx: &mut Context<'_>,
        request: &FetchRequest,
    ) -> Poll<Result<Outline, Cause>> {
        // A producer may close its node as soon as it has the last acknowledgement. The answer to
        // that is still sent only if the driver makes it itself, and it needs no disk.
        if let Some(answered) = self.disk.catalog.poll_acknowledge(cx, &self.name, request) {
            return answered;
        }
        loop {
            match &self.plan {
                Plan::Making(task) => match ready!(task.poll(cx)) {
                    Poll::Ready(begun) => {
                        let outline = self.accept(cx, begun?);
                        // The owner hears only now, so that the answer leaves even if it then
                        // closes its node.
                        self.disk.catalog.note_acknowledgement(&self.name, request, &outline.info);
                        return Poll::Ready(Ok(outline));
                    }
                    Poll::Pending => self.plan = Plan::Postponed,
                },
                Plan::Postponed if !self.has_changed(cx) => return Poll::Pending,
                Plan::Made(outline) if !self.has_changed(cx) => return Poll::Ready(Ok(*outline)),
                _ => self.begin_planning(*request),
            }
        }
    }

    /// How many of the planned bytes have yet to be taken.
    pub(crate) fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The next bytes, which can be read without waiting. Some must remain.
    pub(crate) fn poll_piece(&mut self, cx: &mut Context<'_>, len_max: usize) -> Poll<FileRange> {
        loop {
            if self.loading.is_empty() && !self.rest.is_empty() {
                let next = Window::cut_from(&mut self.rest);
                self.loading.push_back(self.load(next));
            }
            if let Some(piece) = self.window.take(len_max) {
                self.remaining -= piece.size() as u64;
                return Poll::Ready(piece);
            }
            if !self.window.is_empty() {
                let stale = mem::take(&mut self.window);
                self.loading.push_front(self.load(stale));
            }
            let Poll::Ready(window) = self.loading[0].poll(cx) else {
                self.has_waited = true;
                return Poll::Pending;
            };
            self.loading.pop_front();
            self.window = window;
            // A node that is seldom polled would otherwise find every window stale.
            if mem::take(&mut self.has_waited) {
                self.window.renew();
            }
        }
    }

    fn has_changed(&self, cx: &Context<'_>) -> bool {
        self.changes.has_changed_since(self.changes_seen, cx.waker())
    }

    fn begin_planning(&mut self, request: FetchRequest) {
        self.changes_seen = self.changes.count();
        let catalog = self.disk.catalog.clone();
        let name = self.name.clone();
        let changes = Waker::from(self.changes.clone());
        self.plan = Plan::Making(self.disk.threads.run(0, move || {
            let cx = &mut Context::from_waker(&changes);
            catalog.poll_answer(cx, &name, &request).map_ok(Begun::from)
        }));
    }

    fn accept(&mut self, cx: &Context<'_>, Begun { outline, size, first, rest }: Begun) -> Outline {
        self.plan = Plan::Made(outline);
        self.remaining = size;
        self.window = first;
        self.rest = rest;
        if outline.may_grow && self.has_changed(cx) {
            cx.waker().wake_by_ref();
        }
        outline
    }

    fn load(&self, window: Window) -> Task<Window> {
        self.disk.threads.run(window.position(), || window.load())
    }
}
