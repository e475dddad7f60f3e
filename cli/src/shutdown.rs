//! SIGTERM and SIGINT: channels are failed and logs are synced before the process ends.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, process, thread};

use penstock::Node;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

type Step = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

/// Held from a signal until the process ends.
static STEPS: Mutex<Vec<Step>> = Mutex::new(Vec::new());

fn steps() -> MutexGuard<'static, Vec<Step>> {
    STEPS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn watch() -> io::Result<()> {
    let is_ending = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal does not wait for the steps.
        flag::register_conditional_shutdown(signal, 128 + signal, is_ending.clone())?;
        flag::register(signal, is_ending.clone())?;
    }
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let watch = move || {
        let Some(signal) = signals.forever().next() else { return };
        let mut steps = steps();
        for error in steps.drain(..).filter_map(|step| step().err()) {
            crate::report::note(&format!("penstock: {error:#}"));
        }
        // The first process of a container cannot die of a signal.
        if process::id() != 1 {
            // This returns only if it has failed to end the process.
            let _ = low_level::emulate_default_handler(signal);
        }
        low_level::exit(128 + signal);
    };
    thread::Builder::new().name("penstock-signals".into()).spawn(watch).map(drop)
}

/// Steps run in the order that they were added.
pub(crate) fn then(step: impl FnOnce() -> anyhow::Result<()> + Send + 'static) {
    steps().push(Box::new(step));
}

pub(crate) fn close(node: &Node) {
    let node = node.clone();
    then(move || {
        node.close();
        Ok(())
    });
}

/// Lets go of what the steps hold. After a signal it never returns, so the errors that the steps
/// cause are not reported, and the process does not end before they do.
pub(crate) fn finish() {
    let unused = std::mem::take(&mut *steps());
    // The lock has been released by now.
    drop(unused);
}
