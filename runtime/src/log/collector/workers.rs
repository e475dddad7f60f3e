//! A fixed number of threads that run any number of tasks. A task may block its thread on the disk.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use crate::io::lock;

/// The threads mostly wait for syncs, which a file system can do together, so they outnumber cores.
const THREADS: usize = 8;

type BoxedFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Dropping this ends the threads, once no task is ready to run.
pub(super) struct Workers {
    queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    ready: Mutex<Ready>,
    has_work: Condvar,
}

#[derive(Default)]
struct Ready {
    tasks: VecDeque<(Arc<Task>, BoxedFuture)>,
    is_closed: bool,
}

struct Task {
    state: Mutex<State>,
    queue: Arc<Queue>,
}

enum State {
    Waiting(BoxedFuture),
    /// The queue or a thread has the future, or it has ended.
    Active,
    /// As `Active`, and the task has been woken since its poll began.
    Woken,
}

impl Workers {
    pub(super) fn start() -> io::Result<Self> {
        let mut workers = Self { queue: Arc::default(), threads: Vec::new() };
        for _ in 0..THREADS {
            let queue = workers.queue.clone();
            let thread = thread::Builder::new().name("penstock-copy".into());
            workers.threads.push(thread.spawn(move || queue.work())?);
        }
        Ok(workers)
    }

    /// Returns the task's waker.
    pub(super) fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) -> Waker {
        let task = Arc::new(Task { state: Mutex::new(State::Active), queue: self.queue.clone() });
        self.queue.push(task.clone(), Box::pin(future));
        task.into()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        lock(&self.queue.ready).is_closed = true;
        self.queue.has_work.notify_all();
        for thread in self.threads.drain(..) {
            // If the thread panicked, its panic has been reported already.
            let _ = thread.join();
        }
    }
}

impl Queue {
    fn push(&self, task: Arc<Task>, future: BoxedFuture) {
        lock(&self.ready).tasks.push_back((task, future));
        self.has_work.notify_one();
    }

    fn work(&self) {
        while let Some((task, future)) = self.pop() {
            task.run(future);
        }
    }

    fn pop(&self) -> Option<(Arc<Task>, BoxedFuture)> {
        let is_idle = |ready: &mut Ready| ready.tasks.is_empty() && !ready.is_closed;
        let waited = self.has_work.wait_while(lock(&self.ready), is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).tasks.pop_front()
    }
}

impl Task {
    fn run(self: Arc<Self>, mut future: BoxedFuture) {
        *lock(&self.state) = State::Active;
        let waker = Waker::from(self.clone());
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        // A task that panics is dropped, and its thread goes on with the others.
        let Ok(Poll::Pending) = panic::catch_unwind(AssertUnwindSafe(poll)) else { return };
        let mut state = lock(&self.state);
        if let State::Woken = *state {
            drop(state);
            self.queue.push(self.clone(), future);
        } else {
            *state = State::Waiting(future);
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let before = mem::replace(&mut *lock(&self.state), State::Woken);
        if let State::Waiting(future) = before {
            self.queue.push(self.clone(), future);
        }
    }
}

/// Lets the other tasks that are ready run first.
pub(super) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
