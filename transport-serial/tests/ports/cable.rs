//! Two pseudo-terminals, and a relay that joins them as a null-modem cable would.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions};
use tempfile::TempDir;

/// Gets each piece that passes, with the end that it comes from. It may change or delay it.
type Filter = Arc<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

/// Its ends, 0 and 1, are symbolic links that exist only while it is plugged in.
pub(crate) struct Cable {
    directory: TempDir,
    relay: Option<Relay>,
}

struct Relay {
    is_stopping: Arc<AtomicBool>,
    threads: [JoinHandle<()>; 2],
    /// A master cannot be used while nobody has its terminal open.
    _terminals: [File; 2],
}

impl Cable {
    pub(crate) fn unplugged() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), relay: None }
    }

    pub(crate) fn new() -> Self {
        let mut cable = Self::unplugged();
        cable.plug();
        cable
    }

    pub(crate) fn path(&self, end: usize) -> PathBuf {
        self.directory.path().join(format!("end{end}"))
    }

    pub(crate) fn url(&self, end: usize) -> String {
        format!("serial://{}", self.path(end).display())
    }

    pub(crate) fn plug(&mut self) {
        self.plug_with(|_, _| {});
    }

    /// Makes new pseudo-terminals, and points the ends at them.
    pub(crate) fn plug_with(
        &mut self,
        filter: impl Fn(usize, &mut Vec<u8>) + Send + Sync + 'static,
    ) {
        let filter: Filter = Arc::new(filter);
        let is_stopping = Arc::new(AtomicBool::new(false));
        let masters = Arc::new([master(), master()]);
        let terminals = [0, 1].map(|end| terminal(&masters[end], self.path(end)));
        let threads = [0, 1].map(|from| {
            let masters = masters.clone();
            let filter = filter.clone();
            let is_stopping = is_stopping.clone();
            thread::spawn(move || relay(&masters, from, &filter, &is_stopping))
        });
        self.relay = Some(Relay { is_stopping, threads, _terminals: terminals });
    }

    /// Hangs up both ends.
    pub(crate) fn unplug(&mut self) {
        let Some(relay) = self.relay.take() else { return };
        // The links go first, since the system may give the terminals' names to somebody else.
        for end in [0, 1] {
            fs::remove_file(self.path(end)).unwrap();
        }
        relay.is_stopping.store(true, Ordering::Relaxed);
        for thread in relay.threads {
            thread.join().unwrap();
        }
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.unplug();
    }
}

fn master() -> File {
    // A child that another test starts must not inherit the master. Only Linux has the flag.
    #[cfg(target_os = "linux")]
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    let master = pty::openpt(flags).unwrap();
    rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).unwrap();
    pty::unlockpt(&master).unwrap();
    rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
    master.into()
}

/// The terminal does not echo, as a closed port would not. Raw mode is left to the transport.
fn terminal(master: &File, link: PathBuf) -> File {
    let name = pty::ptsname(master, Vec::new()).unwrap().into_string().unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(&name, flags, Mode::empty()).unwrap();
    let mut settings = termios::tcgetattr(&terminal).unwrap();
    settings.local_modes.remove(LocalModes::ECHO);
    termios::tcsetattr(&terminal, OptionalActions::Now, &settings).unwrap();
    symlink(name, link).unwrap();
    terminal.into()
}

fn relay(masters: &[File; 2], from: usize, filter: &Filter, is_stopping: &AtomicBool) {
    let mut input = &masters[from];
    let mut output = &masters[1 - from];
    let mut piece = Vec::new();
    while !is_stopping.load(Ordering::Relaxed) {
        if piece.is_empty() {
            piece.resize(1024, 0);
            let len = input.read(&mut piece).unwrap_or(0);
            piece.truncate(len);
            if len > 0 {
                filter(from, &mut piece);
            }
        }
        match output.write(&piece) {
            Ok(0) | Err(_) => thread::sleep(Duration::from_micros(500)),
            Ok(len) => drop(piece.drain(..len)),
        }
    }
}
