//! Saying once why a peer is not collected, however often it is tried or dials in.

use std::collections::HashMap;

/// Peers choose their names, so beyond this many they must not cost memory or fill the output.
const NAMES_MAX: usize = 10_000;

/// The last warning about each name.
#[derive(Default)]
pub(super) struct Warnings(HashMap<String, String>);

impl Warnings {
    pub(super) fn warn(&mut self, name: &str, text: String) {
        match self.0.get(name) {
            Some(last) if *last == text => {}
            None if self.0.len() >= NAMES_MAX => tracing::debug!("{text}"),
            _ => {
                tracing::warn!("{text}");
                self.0.insert(name.to_owned(), text);
            }
        }
    }

    /// The device has been collected from, so its next failure is news again.
    pub(super) fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }
}
