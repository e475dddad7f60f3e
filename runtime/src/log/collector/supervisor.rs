//! The thread that keeps one session running for each device that has a link.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Collector;
use super::session::{Outcome, Session};
use super::store::Store;
use super::warnings::Warnings;
use super::workers::Workers;
use crate::Node;

/// The pause before a peer that is still linked is tried again. It doubles with each failure.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// The handle of the thread.
pub(super) struct Running {
    inbox: Inbox,
    thread: JoinHandle<()>,
}

enum Event {
    Linked,
    Ended { name: String, outcome: Outcome },
    Stop,
}

#[derive(Clone)]
struct Inbox(mpsc::Sender<Event>);

struct Supervisor {
    node: Node,
    store: Arc<Store>,
    workers: Workers,
    inbox: Inbox,
    devices: HashMap<String, Device>,
    warnings: Warnings,
}

/// A peer that has a sound name, and a link or a session.
struct Device {
    /// The number of its newest link, if it has any.
    link: Option<u64>,
    task: Option<Task>,
    /// When to start a session if none is running, and how long to pause after that one.
    due: Instant,
    pause: Duration,
}

struct Task {
    is_cancelled: Arc<AtomicBool>,
    waker: Waker,
}

/// Tells the supervisor that a session has ended, even if it did so in a panic.
struct Report {
    inbox: Inbox,
    name: String,
    outcome: Option<Outcome>,
}

impl Running {
    pub(super) fn start(node: Node, store: Store) -> io::Result<Self> {
        let (sender, events) = mpsc::channel();
        let inbox = Inbox(sender);
        let supervisor = Supervisor {
            node,
            store: Arc::new(store),
            workers: Workers::start()?,
            inbox: inbox.clone(),
            devices: HashMap::new(),
            warnings: Warnings::default(),
        };
        let thread = thread::Builder::new().name("penstock-collect".into());
        Ok(Self { inbox, thread: thread.spawn(move || supervisor.run(&events))? })
    }

    /// Returns once every session has closed its copy.
    pub(super) fn stop(self) {
        self.inbox.send(Event::Stop);
        // If the thread panicked, its panic has been reported already.
        let _ = self.thread.join();
    }
}

impl Supervisor {
    fn run(mut self, events: &mpsc::Receiver<Event>) {
        let waker = Waker::from(Arc::new(self.inbox.clone()));
        let mut is_stopping = false;
        while !is_stopping {
            self.look_at_links(&waker);
            let first = events.recv_timeout(self.start_sessions()).ok();
            for event in first.into_iter().chain(events.try_iter()) {
                match event {
                    Event::Linked => {}
                    Event::Ended { name, outcome } => self.handle_ended(&name, outcome),
                    Event::Stop => is_stopping = true,
                }
            }
        }
        let tasks = self.devices.values().filter_map(|device| device.task.as_ref());
        let mut running = 0;
        for task in tasks {
            task.cancel();
            running += 1;
        }
        while running > 0 {
            if let Ok(Event::Ended { name, outcome }) = events.recv() {
                self.handle_ended(&name, outcome);
                running -= 1;
            }
        }
    }

    fn look_at_links(&mut self, waker: &Waker) {
        let mut newest = HashMap::<String, u64>::new();
        self.node.exchange().watch_links(waker, |name, number| {
            // A node that is named by a URL is no device, and a fetch from it could dial that URL.
            if !name.is_empty() && !name.contains("://") {
                let known = newest.entry(name.to_owned()).or_default();
                *known = number.max(*known);
            }
        });
        for (name, device) in &mut self.devices {
            device.set_link(newest.remove(name));
        }
        self.devices.retain(|_, device| device.link.is_some() || device.task.is_some());
        for (name, number) in newest {
            match Collector::check_name(&name) {
                Ok(()) => _ = self.devices.insert(name, Device::new(number)),
                Err(error) => {
                    self.warnings.warn(&name, format!("a peer is not collected: {error}"))
                }
            }
        }
    }

    /// Starts the sessions that are due, and returns how long it is until the next is.
    fn start_sessions(&mut self) -> Duration {
        let now = Instant::now();
        let mut wait = Duration::MAX;
        for (name, device) in self.devices.iter_mut().filter(|(_, device)| device.task.is_none()) {
            if device.due > now {
                wait = wait.min(device.due - now);
                continue;
            }
            let session = Session::new(self.node.clone(), name, self.store.clone());
            let report = Report { inbox: self.inbox.clone(), name: name.clone(), outcome: None };
            let is_cancelled = Arc::new(AtomicBool::new(false));
            let waker = self.workers.spawn(run_session(session, is_cancelled.clone(), report));
            device.task = Some(Task { is_cancelled, waker });
        }
        wait
    }

    fn handle_ended(&mut self, name: &str, outcome: Outcome) {
        if let Some(device) = self.devices.get_mut(name) {
            device.handle_ended(outcome.has_progressed);
        }
        if outcome.has_progressed {
            self.warnings.forget(name);
        }
        match outcome.failure {
            Some(failure) if failure.is_ordinary() => tracing::debug!("{name}: {failure}"),
            Some(failure) => {
                self.warnings.warn(name, format!("{name} is not collected: {failure}"))
            }
            None => {}
        }
    }
}

impl Device {
    fn new(link: u64) -> Self {
        Self { link: Some(link), task: None, due: Instant::now(), pause: PAUSE_MIN }
    }

    /// A device that has restarted may leave a dead link behind, on which its session would wait
    /// until the peer timeout. So a new link gets a new session at once.
    fn set_link(&mut self, link: Option<u64>) {
        if link == self.link {
            return;
        }
        self.link = link;
        self.due = Instant::now();
        self.pause = PAUSE_MIN;
        if let Some(task) = &self.task {
            task.cancel();
        }
    }

    fn handle_ended(&mut self, has_progressed: bool) {
        self.task = None;
        if has_progressed {
            self.pause = PAUSE_MIN;
        }
        self.due = Instant::now() + self.pause;
        self.pause = (self.pause * 2).min(PAUSE_MAX);
    }
}

impl Task {
    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
        self.waker.wake_by_ref();
    }
}

async fn run_session(mut session: Session, is_cancelled: Arc<AtomicBool>, mut report: Report) {
    let failure = {
        let mut collecting = pin!(session.collect());
        let until_cancelled = poll_fn(|cx| {
            if is_cancelled.load(Ordering::Acquire) {
                return Poll::Ready(None);
            }
            collecting.as_mut().poll(cx).map(Result::err)
        });
        until_cancelled.await
    };
    report.outcome = Some(session.close(failure));
}

impl Inbox {
    fn send(&self, event: Event) {
        // The node may still have the waker of a supervisor that has stopped.
        let _ = self.0.send(event);
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.send(Event::Linked);
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let outcome =
            self.outcome.take().unwrap_or(Outcome { failure: None, has_progressed: false });
        self.inbox.send(Event::Ended { name: self.name.clone(), outcome });
    }
}
