//! Short strings kept inline, for names and error messages.

use core::fmt::{self, Write};

/// Whether errors have no text, and names are short. A host always has both in full, so that turning
/// the feature on for a workspace's firmware cannot break its other programs.
pub(crate) const IS_COMPACT: bool = cfg!(all(feature = "compact", not(feature = "std")));

/// The fixed text of an error, or none in a compact build.
#[inline(always)]
pub(crate) const fn reason(text: &'static str) -> &'static str {
    if IS_COMPACT { "" } else { text }
}

/// Up to `N` bytes of UTF-8, where `N` is at most 255.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Text<const N: usize> {
    len: u8,
    bytes: [u8; N],
}

impl<const N: usize> Text<N> {
    pub(crate) const EMPTY: Self = Self { len: 0, bytes: [0; N] };

    /// Returns `None` if `text` is too long.
    pub(crate) const fn new(text: &str) -> Option<Self> {
        if text.len() > N {
            return None;
        }
        let mut bytes = [0; N];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Some(Self { len: text.len() as u8, bytes })
    }

    /// Returns the empty text if `text` is too long.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub(crate) fn or_empty(text: &str) -> Self {
        Self::new(text).unwrap_or(Self::EMPTY)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

impl<const N: usize> Write for Text<N> {
    /// Keeps the characters that fit, and fails if any did not.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let start = usize::from(self.len);
        let fitting = text.floor_char_boundary(N - start);
        self.bytes[start..start + fitting].copy_from_slice(&text.as_bytes()[..fitting]);
        self.len += fitting as u8;
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    /// Escapes control characters: the text may come from a peer and end on a terminal.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(feature = "defmt")]
impl<const N: usize> defmt::Format for Text<N> {
    fn format(&self, f: defmt::Formatter<'_>) {
        self.as_str().format(f);
    }
}

/// The free text of an error, cut to [`Detail::LEN_MAX`] bytes so that it needs no allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Detail(Text<{ Detail::LEN_MAX }>);

impl Detail {
    /// The most bytes that are kept. With the `compact` feature that is none.
    pub const LEN_MAX: usize = if IS_COMPACT { 0 } else { 100 };

    /// Formats `message`, keeping as much as fits.
    #[inline]
    pub fn new(message: impl fmt::Display) -> Self {
        let mut text = Text::EMPTY;
        if !IS_COMPACT {
            // The only error is that the text was cut.
            let _ = write!(text, "{message}");
        }
        Self(text)
    }

    /// The text as it was given. `Display` escapes control characters; this does not.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::*;

    #[test]
    fn a_long_detail_is_cut_between_characters() {
        let detail = Detail::new(format_args!("{}{}", "€".repeat(40), "x"));
        assert_eq!(detail.as_str(), "€".repeat(33));
    }

    #[test]
    fn control_characters_do_not_reach_a_terminal() {
        assert_eq!(Detail::new("a\x1b[2J\nb").to_string(), r"a\u{1b}[2J\nb");
    }
}
