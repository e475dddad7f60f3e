//! What follows `serial://` in a URL: `PATH`, or `PATH?baud=N`.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use penstock_core::transport::TransportError;

const BAUD_DEFAULT: u32 = 115_200;

/// A byte travels between a start bit and a stop bit.
const BITS_PER_BYTE: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) path: PathBuf,
    pub(crate) baud: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("the URL must have the form serial:///dev/ttyUSB0?baud=115200")]
    NoPath,
    #[error("the baud rate must be a positive number, such as baud=115200, and not {0:?}")]
    BadBaud(String),
    #[error("the baud rate is given twice; give it once")]
    RepeatedBaud,
    #[error("the only parameter of serial:// is baud, and not {0:?}")]
    UnknownParameter(String),
}

impl From<AddressError> for TransportError {
    fn from(error: AddressError) -> Self {
        Self::permanent(error)
    }
}

impl Address {
    /// How long the line takes to carry that many bytes.
    pub(crate) fn time_for(&self, bytes: u32) -> Duration {
        Duration::from_secs(1) * bytes * BITS_PER_BYTE / self.baud
    }

    pub(crate) fn bytes_per_second(&self) -> usize {
        self.baud.div_ceil(BITS_PER_BYTE) as usize
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (path, baud) = match text.split_once('?') {
            Some((path, query)) => (path, baud_in(query)?),
            None => (text, BAUD_DEFAULT),
        };
        if path.is_empty() {
            return Err(AddressError::NoPath);
        }
        Ok(Self { path: path.into(), baud })
    }
}

fn baud_in(query: &str) -> Result<u32, AddressError> {
    let mut baud = None;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        if name != "baud" {
            return Err(AddressError::UnknownParameter(name.to_owned()));
        }
        if baud.is_some() {
            return Err(AddressError::RepeatedBaud);
        }
        // To a terminal, a rate of zero means "hang up".
        match value.parse() {
            Ok(0) | Err(_) => return Err(AddressError::BadBaud(value.to_owned())),
            Ok(rate) => baud = Some(rate),
        }
    }
    Ok(baud.unwrap_or(BAUD_DEFAULT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_baud_rate_is_optional() {
        assert_eq!("/a/b".parse(), Ok(Address { path: "/a/b".into(), baud: 115_200 }));
        assert_eq!("/a/b?baud=9600".parse(), Ok(Address { path: "/a/b".into(), baud: 9600 }));
    }

    #[test]
    fn each_mistake_has_its_error() {
        let mistakes = [
            ("", AddressError::NoPath),
            ("?baud=9600", AddressError::NoPath),
            ("/a?baud", AddressError::BadBaud(String::new())),
            ("/a?baud=", AddressError::BadBaud(String::new())),
            ("/a?baud=0", AddressError::BadBaud("0".into())),
            ("/a?baud=fast", AddressError::BadBaud("fast".into())),
            ("/a?baud=4294967296", AddressError::BadBaud("4294967296".into())),
            ("/a?baud=300&baud=300", AddressError::RepeatedBaud),
            ("/a?baud=300&parity=odd", AddressError::UnknownParameter("parity".into())),
        ];
        for (text, error) in mistakes {
            assert_eq!(text.parse::<Address>(), Err(error), "{text}");
        }
    }
}
