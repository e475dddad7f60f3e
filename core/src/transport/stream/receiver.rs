//! Taking a train apart, and reading its payloads straight into segments.

use core::ops::Range;
use core::task::{Poll, ready};

use heapless::{Deque, Vec};
use zerocopy::FromBytes;

use super::byte_stream::ByteStream;
use super::train::{
    CHECKED, CRC_SIZE, Entry, FIRST_BYTES, FRONT_MAX, MAGIC, MANIFEST_MAX, PAYLOADS_MAX, Preamble,
    is_first_train,
};
use crate::batch::crc32c;
use crate::memory::ReceiveBuffer;
use crate::text::IS_COMPACT;
use crate::transport::error::TransportError;
use crate::transport::frame::Head;

/// With room for two fronts, the next one is read along with the last payloads of this train. That
/// saves a host a system call, and is not worth the memory on a chip.
const READ_SIZE: usize = if cfg!(feature = "std") { 2 * FRONT_MAX } else { FRONT_MAX };

pub(super) struct Receiver {
    /// This holds the manifest of the current train, and behind it the bytes that were read in the
    /// hope of the next front. A short train fits whole, and its payloads are copied from here.
    bytes: [u8; READ_SIZE],
    /// The entries of the manifest that have not been delivered, and where the last that was begins.
    manifest: Range<usize>,
    last_entry: usize,
    /// The bytes that have been read ahead and not used.
    ahead: Range<usize>,
    /// Buffers for the next payloads, in order.
    buffers: Deque<ReceiveBuffer, PAYLOADS_MAX>,
    /// Once one train has had CRCs, every train must.
    has_seen_checks: bool,
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            bytes: [0; READ_SIZE],
            manifest: 0..0,
            last_entry: 0,
            ahead: 0..0,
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

impl Receiver {
    pub(super) fn reset(&mut self) {
        self.buffers.clear();
        self.manifest = 0..0;
        self.ahead = 0..0;
        self.has_seen_checks = false;
    }

    /// Drops the buffers, and delivers the frame that has just been delivered once more. That frame
    /// must have had no payload.
    pub(super) fn rewind(&mut self) {
        self.buffers.clear();
        self.manifest.start = self.last_entry;
    }

    pub(super) fn has_seen_checks(&self) -> bool {
        self.has_seen_checks
    }

    pub(super) fn lend(&mut self, buffer: ReceiveBuffer) {
        // If the queue is full, the buffer is dropped, which gives it back to the pool.
        let _ = self.buffers.push_back(buffer);
    }

    /// The head of the frame that has just been received.
    pub(super) fn head(&self, place: Range<usize>) -> &[u8] {
        &self.bytes[place]
    }

    pub(super) fn poll_frame(
        &mut self,
        stream: &mut impl ByteStream,
    ) -> Poll<Result<Progress, TransportError>> {
        while self.manifest.is_empty() && !self.take_manifest()? {
            ready!(self.read(stream))?;
        }
        let unread = &self.bytes[self.manifest.clone()];
        let (head_len, payload_len) =
            entries(unread).next().ok_or_else(|| malformed("a cut manifest"))?;
        let mut payload = None;
        if payload_len > 0 {
            if self.buffers.is_empty() {
                return Poll::Ready(Ok(Progress::NeedsBuffers(
                    payload_lens(unread).count().min(PAYLOADS_MAX),
                )));
            }
            while !self.fill_first_buffer(payload_len)? {
                ready!(self.read(stream))?;
            }
            payload = self.buffers.pop_front();
        }
        self.last_entry = self.manifest.start;
        let head_start = self.manifest.start + size_of::<Entry>();
        let mut head = head_start..head_start + head_len;
        self.manifest.start = head.end;
        if self.has_seen_checks {
            let crc = crc32c(payload.as_ref().map_or(&[], ReceiveBuffer::bytes));
            self.bytes[head.clone()]
                .strip_suffix(&crc.to_le_bytes())
                .ok_or_else(TransportError::damage)?;
            head.end -= CRC_SIZE;
        }
        if head.len() > Head::LEN_MAX {
            return Poll::Ready(Err(malformed("an oversized head")));
        }
        Poll::Ready(Ok(Progress::Frame { head, payload }))
    }

    /// Returns whether a whole manifest had been read ahead.
    fn take_manifest(&mut self) -> Result<bool, TransportError> {
        let ahead = &self.bytes[self.ahead.clone()];
        let Ok((preamble, rest)) = Preamble::ref_from_prefix(ahead) else { return Ok(false) };
        let len = usize::from(preamble.manifest_len);
        if preamble.magic != MAGIC || preamble.flags > CHECKED || !(1..=MANIFEST_MAX).contains(&len)
        {
            return Err(if self.has_seen_checks {
                TransportError::damage()
            } else {
                malformed("a bad preamble")
            });
        }
        let Some(mut manifest) = rest.get(..len) else { return Ok(false) };
        if preamble.flags == CHECKED {
            let covered = &ahead[..size_of::<Preamble>() + len.saturating_sub(CRC_SIZE)];
            manifest = manifest
                .strip_suffix(&crc32c(covered).to_le_bytes())
                .ok_or_else(TransportError::damage)?;
        } else if self.has_seen_checks && !ahead.get(..FIRST_BYTES).is_some_and(is_first_train) {
            // Once trains have had CRCs, only the first train of a new link may lack them.
            return Err(TransportError::damage());
        }
        self.has_seen_checks = preamble.flags == CHECKED;
        let start = self.ahead.start + size_of::<Preamble>();
        self.manifest = start..start + manifest.len();
        self.ahead.start = start + len;
        Ok(true)
    }

    /// Gives the next payload what was read ahead of it, and returns whether it is complete.
    fn fill_first_buffer(&mut self, len: usize) -> Result<bool, TransportError> {
        let buffer = self.buffers.front_mut().expect("a buffer was lent");
        let room = room_for(buffer, len)?;
        let copied = room.len().min(self.ahead.len());
        room[..copied].copy_from_slice(&self.bytes[self.ahead.start..][..copied]);
        buffer.advance(copied);
        self.ahead.start += copied;
        Ok(buffer.filled() == len)
    }

    /// Reads the payloads that have buffers and, if that is all of them, the next train's front.
    fn read(&mut self, stream: &mut impl ByteStream) -> Poll<Result<(), TransportError>> {
        self.move_to_start();
        let (kept, free) = self.bytes.split_at_mut(self.ahead.end);
        let manifest = &kept[self.manifest.clone()];

        let mut lens = payload_lens(manifest);
        let mut slices = Vec::<&mut [u8], { PAYLOADS_MAX + 1 }>::new();
        for (buffer, len) in self.buffers.iter_mut().zip(&mut lens) {
            slices.extend([room_for(buffer, len)?]);
        }
        if lens.next().is_none() {
            // Whatever is read beyond one front is a payload, and would have to be copied.
            let room = free.len().min(FRONT_MAX - self.ahead.len());
            slices.extend([&mut free[..room]]);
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
        self.ahead.end += left;
        Poll::Ready(Ok(()))
    }

    /// Makes all the free room one piece, behind what is still needed.
    fn move_to_start(&mut self) {
        let manifest_len = self.manifest.len();
        let ahead_len = self.ahead.len();
        move_to_front(&mut self.bytes, self.manifest.clone(), 0);
        move_to_front(&mut self.bytes, self.ahead.clone(), manifest_len);
        self.manifest = 0..manifest_len;
        self.ahead = manifest_len..manifest_len + ahead_len;
    }
}

/// An [`Event`](crate::transport::Event) without the copy of its head, which a small stack has
/// little room for.
pub(in crate::transport) enum Progress {
    /// `head` is where the frame's head lies in the receiver's bytes.
    Frame {
        head: Range<usize>,
        payload: Option<ReceiveBuffer>,
    },
    NeedsBuffers(usize),
    Writable,
    Failed(TransportError),
}

/// Where the rest of a payload of `len` bytes goes.
fn room_for(buffer: &mut ReceiveBuffer, len: usize) -> Result<&mut [u8], TransportError> {
    let missing = len - buffer.filled();
    buffer.unfilled().get_mut(..missing).ok_or_else(|| malformed("a payload larger than a segment"))
}

/// Copies the bytes in `from` to the position `to`, which is not after them.
pub(in crate::transport) fn move_to_front(bytes: &mut [u8], from: Range<usize>, to: usize) {
    if !IS_COMPACT {
        return bytes.copy_within(from, to);
    }
    // This spares a chip the 700 bytes of `memmove`.
    for (to, from) in (to..).zip(from) {
        bytes[to] = bytes[from];
    }
}
