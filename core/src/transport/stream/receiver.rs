//! Taking a train apart, and reading its payloads straight into segments.

use core::ops::Range;
use core::task::{Poll, ready};

use heapless::{Deque, Vec};
use zerocopy::FromBytes;

use super::{
    ByteStream, CHECKED, CRC_SIZE, Entry, FIRST_BYTES, FRONT_MAX, MAGIC, MANIFEST_MAX,
    PAYLOADS_MAX, Preamble, SLICES_MAX, is_first_train,
};
use crate::batch::crc32c;
use crate::transport::{Event, Head, ReceiveBuffer, TransportError};

pub(super) struct Receiver {
    /// Bytes read in the hope of a train's front. A short train fits whole, and is copied from here.
    ahead: [u8; FRONT_MAX],
    ahead_unread: Range<usize>,
    manifest: [u8; MANIFEST_MAX],
    /// The entries that have not been delivered.
    manifest_unread: Range<usize>,
    /// Buffers for the next payloads, in order.
    buffers: Deque<ReceiveBuffer, PAYLOADS_MAX>,
    /// From then on, every train must be checked.
    pub(super) has_seen_checks: bool,
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            ahead: [0; FRONT_MAX],
            ahead_unread: 0..0,
            manifest: [0; MANIFEST_MAX],
            manifest_unread: 0..0,
            buffers: Deque::new(),
            has_seen_checks: false,
        }
    }
}

/// The length of the head and of the payload, for each whole entry of a manifest.
fn entries(mut manifest: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    core::iter::from_fn(move || {
        let (entry, rest) = Entry::ref_from_prefix(manifest).ok()?;
        manifest = rest.get(usize::from(entry.head_len)..)?;
        Some((entry.head_len.into(), entry.payload_len.get() as usize))
    })
}

fn payload_lens(manifest: &[u8]) -> impl Iterator<Item = usize> {
    entries(manifest).map(|(_, payload_len)| payload_len).filter(|&len| len > 0)
}

fn malformed(what: &str) -> TransportError {
    TransportError::permanent(format_args!("the peer does not speak Penstock's protocol: {what}"))
}

fn damaged() -> TransportError {
    TransportError::new("a frame was damaged on the line")
}

impl Receiver {
    pub(super) fn reset(&mut self) {
        self.buffers.clear();
        (self.ahead_unread, self.manifest_unread, self.has_seen_checks) = (0..0, 0..0, false);
    }

    pub(super) fn lend(&mut self, buffer: ReceiveBuffer) {
        // One too many goes back to the pool.
        let _surplus = self.buffers.push_back(buffer);
    }

    pub(super) fn poll(
        &mut self,
        stream: &mut impl ByteStream,
    ) -> Poll<Result<Event, TransportError>> {
        while self.manifest_unread.is_empty() && !self.take_manifest()? {
            ready!(self.read(stream))?;
        }
        let unread = &self.manifest[self.manifest_unread.clone()];
        let (head_len, payload_len) =
            entries(unread).next().ok_or_else(|| malformed("a cut manifest"))?;
        let mut payload = None;
        if payload_len > 0 {
            if self.buffers.is_empty() {
                let wanted = payload_lens(unread).count().min(PAYLOADS_MAX);
                return Poll::Ready(Ok(Event::NeedsBuffers(wanted)));
            }
            while !self.fill_first_buffer(payload_len)? {
                ready!(self.read(stream))?;
            }
            payload = self.buffers.pop_front();
        }
        let head_start = self.manifest_unread.start + size_of::<Entry>();
        self.manifest_unread.start = head_start + head_len;
        let mut head = &self.manifest[head_start..][..head_len];
        if self.has_seen_checks {
            let crc = crc32c(payload.as_ref().map_or(&[], ReceiveBuffer::bytes));
            head = head.strip_suffix(&crc.to_le_bytes()).ok_or_else(damaged)?;
        }
        let head = Head::new(head);
        Poll::Ready(Ok(Event::Received {
            head: head.ok_or_else(|| malformed("an oversized head"))?,
            payload,
        }))
    }

    /// Returns whether a whole manifest had been read ahead.
    fn take_manifest(&mut self) -> Result<bool, TransportError> {
        let ahead = &self.ahead[self.ahead_unread.clone()];
        let Ok((preamble, rest)) = Preamble::ref_from_prefix(ahead) else { return Ok(false) };
        let len = usize::from(preamble.manifest_len);
        if preamble.magic != MAGIC || preamble.flags > CHECKED || !(1..=MANIFEST_MAX).contains(&len)
        {
            return Err(if self.has_seen_checks { damaged() } else { malformed("a bad preamble") });
        }
        let Some(mut manifest) = rest.get(..len) else { return Ok(false) };
        if preamble.flags == CHECKED {
            let covered = &ahead[..size_of::<Preamble>() + len.saturating_sub(CRC_SIZE)];
            manifest = manifest.strip_suffix(&crc32c(covered).to_le_bytes()).ok_or_else(damaged)?;
        } else if self.has_seen_checks && !ahead.get(..FIRST_BYTES).is_some_and(is_first_train) {
            // Only a peer that starts a new link has an excuse.
            return Err(damaged());
        }
        self.has_seen_checks = preamble.flags == CHECKED;
        self.manifest[..manifest.len()].copy_from_slice(manifest);
        self.manifest_unread = 0..manifest.len();
        self.ahead_unread.start += size_of::<Preamble>() + len;
        Ok(true)
    }

    /// Gives the next payload what was read ahead of it, and returns whether it is complete.
    fn fill_first_buffer(&mut self, len: usize) -> Result<bool, TransportError> {
        let buffer = self.buffers.front_mut().expect("a buffer was lent");
        let room = room_for(buffer, len)?;
        let copied = room.len().min(self.ahead_unread.len());
        room[..copied].copy_from_slice(&self.ahead[self.ahead_unread.start..][..copied]);
        buffer.advance(copied);
        self.ahead_unread.start += copied;
        Ok(buffer.filled() == len)
    }

    /// Reads the payloads that have buffers and, if that is all of them, the next train's front.
    fn read(&mut self, stream: &mut impl ByteStream) -> Poll<Result<(), TransportError>> {
        self.ahead.copy_within(self.ahead_unread.clone(), 0);
        self.ahead_unread = 0..self.ahead_unread.len();
        let manifest = &self.manifest[self.manifest_unread.clone()];

        let mut lens = payload_lens(manifest);
        let mut slices = Vec::<&mut [u8], SLICES_MAX>::new();
        for (buffer, len) in self.buffers.iter_mut().zip(&mut lens) {
            slices.extend([room_for(buffer, len)?]);
        }
        if lens.next().is_none() {
            slices.extend([&mut self.ahead[self.ahead_unread.end..]]);
        }
        let mut left = match ready!(stream.read(&mut slices))? {
            0 => return Poll::Ready(Err(TransportError::new("the peer closed the connection"))),
            read => read,
        };
        drop(slices);

        for (buffer, len) in self.buffers.iter_mut().zip(payload_lens(manifest)) {
            let share = left.min(len - buffer.filled());
            buffer.advance(share);
            left -= share;
        }
        self.ahead_unread.end += left;
        Poll::Ready(Ok(()))
    }
}

/// Where the rest of a payload of `len` bytes goes.
fn room_for(buffer: &mut ReceiveBuffer, len: usize) -> Result<&mut [u8], TransportError> {
    let missing = len - buffer.filled();
    buffer.unfilled().get_mut(..missing).ok_or_else(|| malformed("a payload larger than a segment"))
}
