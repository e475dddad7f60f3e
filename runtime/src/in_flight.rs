//! Data that an unaligned barrier has overtaken, in the form in which it is saved.
//!
//! ```text
//! | version: 1 | checkpoint + 1, or 0: u64 | size of the pieces u64 | piece ... |
//! piece: | channel u32 | length u32 | address modulo 64 u8 | bytes |
//! ```

use std::{fmt, iter};

use bytes::{Buf, Bytes};
use penstock_core::ALIGNMENT_MAX;

use crate::aligned;

const VERSION: u8 = 1;
const HEADER_SIZE: usize = 17;

/// What one writer or gate adds to a checkpoint. Store it with the task's state, and give it to the
/// `restore` of a writer or gate with the same channels. It is empty after an aligned barrier.
///
/// ```
/// # use penstock::InFlight;
/// let stored = InFlight::default().as_bytes().to_vec();
/// assert!(InFlight::from_bytes(stored)?.is_empty());
/// # Ok::<(), penstock::OpenError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct InFlight(Vec<u8>);

struct Piece<'a> {
    channel: usize,
    misalignment: usize,
    bytes: &'a [u8],
}

impl InFlight {
    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, crate::OpenError> {
        let bytes = bytes.into();
        let mut rest = &bytes[..];
        let header = (rest.try_get_u8(), rest.try_get_u64_le().and(rest.try_get_u64_le()));
        let is_whole = header == (Ok(VERSION), Ok(rest.len() as u64));
        while take_piece(&mut rest).is_some() {}
        if is_whole && rest.is_empty() {
            return Ok(Self(bytes));
        }
        Err(crate::OpenError::Invalid("the in-flight data is cut, damaged or of a later version"))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether nothing was in flight.
    pub fn is_empty(&self) -> bool {
        self.0.len() == HEADER_SIZE
    }

    pub(crate) fn of(checkpoint: u64) -> Self {
        let mut empty = Self::default();
        empty.0[1..9].copy_from_slice(&checkpoint.wrapping_add(1).to_le_bytes());
        empty
    }

    pub(crate) fn checkpoint(&self) -> Option<u64> {
        (&self.0[1..]).get_u64_le().checked_sub(1)
    }

    pub(crate) fn push(&mut self, channel: usize, bytes: &[u8]) {
        self.0.extend((channel as u32).to_le_bytes());
        self.0.extend((bytes.len() as u32).to_le_bytes());
        self.0.push((bytes.as_ptr().addr() % ALIGNMENT_MAX) as u8);
        self.0.extend_from_slice(bytes);
        let size = (self.0.len() - HEADER_SIZE) as u64;
        self.0[9..HEADER_SIZE].copy_from_slice(&size.to_le_bytes());
    }

    /// Each piece with its channel, copied to the alignment that it had.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (usize, Bytes)> {
        let mut rest = &self.0[HEADER_SIZE..];
        iter::from_fn(move || take_piece(&mut rest)).map(
            |Piece { channel, misalignment, bytes }| {
                let mut copy = aligned::with_capacity(misalignment + bytes.len(), ALIGNMENT_MAX);
                copy.resize(misalignment, 0);
                copy.extend_from_slice(bytes);
                (channel, copy.freeze().slice(misalignment..))
            },
        )
    }
}

fn take_piece<'a>(from: &mut &'a [u8]) -> Option<Piece<'a>> {
    let mut rest = *from;
    let (channel, len) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
    let misalignment = usize::from(rest.try_get_u8().ok()?) % ALIGNMENT_MAX;
    let bytes = rest.split_off(..len as usize)?;
    *from = rest;
    Some(Piece { channel: channel as usize, misalignment, bytes })
}

impl Default for InFlight {
    fn default() -> Self {
        let mut header = vec![0; HEADER_SIZE];
        header[0] = VERSION;
        Self(header)
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight").field("bytes", &self.0.len()).finish()
    }
}
