//! Threads that work together, where the first failure ends the command.
//!
//! The others are not waited for: they may be blocked on a pipe for ever.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::{panic, thread};

use anyhow::{Context, Error, Result, anyhow};

/// Keeps the error that came first, since the later ones are its echoes.
#[derive(Clone, Default)]
pub(crate) struct FirstError(Arc<Mutex<Option<Error>>>);

impl FirstError {
    /// Records the error in `result`, if any, and only then lets `spread` tell the other side.
    pub(crate) fn check<T, H>(
        &self,
        result: Result<T>,
        handle: H,
        spread: impl FnOnce(H, &str),
    ) -> Result<(T, H)> {
        let error = match result {
            Ok(value) => return Ok((value, handle)),
            Err(error) => error,
        };
        let reason = format!("{error:#}");
        self.record(error);
        spread(handle, &reason);
        Err(anyhow!(reason))
    }

    fn record(&self, error: Error) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
    }

    fn take(&self) -> Option<Error> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

pub(crate) struct Workers<T> {
    first_error: FirstError,
    report: mpsc::Sender<Result<T>>,
    reports: mpsc::Receiver<Result<T>>,
}

impl<T: Send + 'static> Workers<T> {
    pub(crate) fn new() -> Self {
        let (report, reports) = mpsc::channel();
        Self { first_error: FirstError::default(), report, reports }
    }

    pub(crate) fn spawn(
        &self,
        work: impl FnOnce(&FirstError) -> Result<T> + Send + 'static,
    ) -> Result<()> {
        let (first_error, report) = (self.first_error.clone(), self.report.clone());
        let worker = move || {
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| work(&first_error)));
            // Sending fails only if the command has failed already.
            let _ = report.send(outcome.unwrap_or_else(|_| Err(anyhow!("a thread panicked"))));
        };
        thread::Builder::new().spawn(worker).map(drop).context("cannot start a thread")
    }

    /// What every thread returned, or the first failure as soon as there is one.
    pub(crate) fn wait(self) -> Result<Vec<T>> {
        drop(self.report);
        let outcomes: Result<_> = self.reports.iter().collect();
        outcomes.map_err(|echo| self.first_error.take().unwrap_or(echo))
    }
}
