//! Waits for the connection manager and for name lookups on other threads, so that the I/O thread
//! needs no system call to learn of either.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::verbs::{CmEvent, EventChannel};

pub(crate) enum News {
    Cm(CmEvent),
    Resolved(io::Result<Vec<SocketAddr>>),
}

pub(crate) struct Manager {
    pub(crate) channel: Arc<EventChannel>,
    news: mpsc::Receiver<(u32, News)>,
    messenger: Messenger,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone)]
struct Messenger {
    news: mpsc::Sender<(u32, News)>,
    waker: Arc<Mutex<Waker>>,
}

impl Messenger {
    fn tell(&self, token: u32, news: News) {
        // This fails only once the transport is gone.
        let _ = self.news.send((token, news));
        let waker = self.waker.lock().unwrap_or_else(PoisonError::into_inner).clone();
        waker.wake();
    }
}

pub(crate) fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(address.to_socket_addrs()?.collect())
}

impl Manager {
    pub(crate) fn start() -> io::Result<Self> {
        let channel = EventChannel::open()?;
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (sender, news) = mpsc::channel();
        let messenger =
            Messenger { news: sender, waker: Arc::new(Mutex::new(Waker::noop().clone())) };
        let thread = thread::Builder::new().name("penstock-rdma".into()).spawn({
            let channel = channel.clone();
            let stop = stop.clone();
            let messenger = messenger.clone();
            move || watch(&channel, &stop, &messenger)
        })?;
        Ok(Self { channel, news, messenger, stop, thread: Some(thread) })
    }

    pub(crate) fn next(&self, waker: &Waker) -> Option<(u32, News)> {
        self.messenger.waker.lock().unwrap_or_else(PoisonError::into_inner).clone_from(waker);
        self.news.try_recv().ok()
    }

    pub(crate) fn look_up(&self, token: u32, address: &str) -> io::Result<()> {
        let messenger = self.messenger.clone();
        let name = address.to_owned();
        let look_up = move || messenger.tell(token, News::Resolved(resolve(&name)));
        match address.parse::<SocketAddr>() {
            Ok(_) => look_up(),
            Err(_) => {
                thread::Builder::new().name("penstock-resolve".into()).spawn(look_up).map(drop)?
            }
        }
        Ok(())
    }
}

fn watch(channel: &Arc<EventChannel>, stop: &OwnedFd, messenger: &Messenger) {
    let mut descriptors =
        [PollFd::new(&**channel, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
    while descriptors[1].revents().is_empty() {
        while let Ok((token, event)) = channel.next() {
            messenger.tell(token, News::Cm(event));
        }
        // Only a signal makes this fail, and then it is called again.
        let _ = poll(&mut descriptors, None);
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let stopped = rustix::io::write(&*self.stop, &1_u64.to_ne_bytes());
        if stopped.is_ok()
            && let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            // If the thread panicked, its panic has been reported already.
            let _ = thread.join();
        }
    }
}
