//! The names of the partition and the peer that a writer's error is about.
//!
//! Errors are `Copy`, and every emit returns room for one, so they cannot hold the names. They hold
//! a number, and the process keeps the names of its latest failures.

use core::fmt;
use std::collections::VecDeque;
use std::format;
use std::string::String;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// An error that is shown after this many others with different names is shown without its own.
const KEPT: usize = 4096;

struct Texts {
    /// The newest is the first.
    kept: VecDeque<String>,
    newest: u32,
}

fn texts() -> MutexGuard<'static, Texts> {
    static TEXTS: Mutex<Texts> = Mutex::new(Texts { kept: VecDeque::new(), newest: 0 });
    TEXTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It displays as the start of a message. The default one displays as nothing.
#[derive(Clone, Copy, Default, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) struct Label(u32);

impl Label {
    pub(crate) fn new(text: fmt::Arguments<'_>) -> Self {
        let text = format!("{text}: ");
        let mut texts = texts();
        if texts.kept.front() != Some(&text) {
            texts.kept.truncate(KEPT - 1);
            texts.kept.push_front(text);
            texts.newest = texts.newest.wrapping_add(1);
        }
        Self(texts.newest)
    }

    pub(crate) fn is_set(self) -> bool {
        self.0 != 0
    }

    fn text(self) -> String {
        let texts = texts();
        let age = texts.newest.wrapping_sub(self.0) as usize;
        texts.kept.get(age).filter(|_| self.is_set()).cloned().unwrap_or_default()
    }
}

/// Two errors are equal if their channels and causes are.
impl PartialEq for Label {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.text().trim_end_matches(": "), f)
    }
}
