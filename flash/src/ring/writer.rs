//! The state of a mounted log, and adding to it.
//!
//! Any write may fail, or its future may be dropped. So the head is closed before each one and
//! opened again after it, and the log's bounds change only once the flash has them.

use embedded_storage_async::nor_flash::NorFlash;

use super::blocks::{end_of, first_base, older};
use super::reader::{Located, Reader};
use crate::config::{Config, WhenFull};
use crate::device::{CHUNK, Device};
use crate::error::Error;
use crate::format::entry::{SIZE_MIN, TAG_SIZE, TIME_SIZE, Tag, VALUE_MAX, checksum_from, seal};
use crate::format::header::{Header, body};

/// Whether the head takes more entries, and where.
#[derive(Clone, Copy)]
pub(super) enum Tail {
    Open(u32),
    /// The head's entries ended here when it was mounted.
    Resumed(u32),
    Closed,
    /// The head is closed, and may have held records beyond the log's end. The next block raises
    /// the epoch by this much, so that a reader who has seen those can tell.
    Cut {
        epochs: u32,
    },
    /// The head has no entry, so its erase or its headers may not have been finished.
    Unfinished,
}

pub(crate) struct State {
    pub(super) head: Header,
    pub(super) tail: Tail,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) last_time: i64,
    /// Whether `start` is known only from the last entry before the mount, which may be half written.
    pub(super) is_start_in_doubt: bool,
}

impl State {
    /// What a log is while its head has nothing but this header.
    pub(super) fn after(head: Header) -> Self {
        Self {
            head,
            tail: Tail::Closed,
            start: head.start,
            end: head.base,
            last_time: head.time,
            is_start_in_doubt: false,
        }
    }
}

/// What a reader is told about the log.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) identity: u64,
    pub(crate) epoch: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

pub(crate) struct Ring<F> {
    device: Device<F>,
    when_full: WhenFull,
    state: State,
    /// The block after the head is free once the log starts at this offset.
    spare_from: u64,
    reader: Reader,
}

impl<F: NorFlash> Ring<F> {
    /// The longest value that an empty block can hold.
    pub(crate) const VALUE_MAX: u32 = {
        let room = (body::<F>().end - body::<F>().start).saturating_sub(SIZE_MIN + TIME_SIZE);
        if room < VALUE_MAX { room } else { VALUE_MAX }
    };

    /// What the first entry after a mount leaves free before it: a write that may have been cut
    /// without a trace, and then the zeroes that show a later mount that it has been passed.
    const GUARD: u32 = CHUNK + Device::<F>::padded(TAG_SIZE);

    pub(crate) fn new(device: Device<F>, config: Config, state: State) -> Self {
        Self {
            device,
            when_full: config.when_full,
            state,
            spare_from: 0,
            reader: Reader::default(),
        }
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let State { head, start, end, .. } = self.state;
        Bounds { identity: head.identity, epoch: head.epoch, start, end }
    }

    /// Settles what a power cut has left in doubt. If no block is free for that, then the head holds
    /// no record, and the next acknowledgement that frees one does it.
    pub(crate) async fn recover(&mut self) -> Result<(), Error<F::Error>> {
        self.spare_from = self.end_of_oldest(1).await?;
        let is_in_doubt = match self.state.tail {
            Tail::Unfinished => true,
            Tail::Cut { .. } => self.has_spare(),
            _ => false,
        };
        if is_in_doubt { self.write_start(self.state.start).await } else { Ok(()) }
    }

    /// The value must have at most [`VALUE_MAX`](Self::VALUE_MAX) bytes.
    pub(crate) async fn append(&mut self, time: i64, value: &[u8]) -> Result<u64, Error<F::Error>> {
        let len = value.len() as u32;
        let tag = Tag::of_record(&self.state.head, time, len);
        // Behind a record, a half-written start would no longer look doubtful to the next mount.
        if self.has_room(tag) && (!self.has_spare() || self.state.is_start_in_doubt) {
            if !self.has_spare() {
                self.check_may_drop()?;
            }
            self.write_start(self.spare_from.max(self.state.start)).await?;
        }
        if !self.has_room(tag) {
            let start = self.end_of_oldest(2).await?.max(self.state.start);
            if start > self.state.start {
                self.check_may_drop()?;
            }
            self.begin_block(start, time).await?;
        }
        self.write_entry(Tag::of_record(&self.state.head, time, len), time, value).await?;
        self.state.last_time = time;
        self.state.end += 1;
        Ok(self.state.end - 1)
    }

    pub(crate) async fn acknowledge(&mut self, offset: u64) -> Result<(), Error<F::Error>> {
        let State { start, end, is_start_in_doubt, .. } = self.state;
        if offset > end {
            return Err(Error::BeyondEnd { end });
        }
        if offset > start || is_start_in_doubt {
            self.write_start(offset.max(start)).await?;
        }
        Ok(())
    }

    /// Returns `None` at the log's end. As much of the value as fits is left in `value`.
    pub(crate) async fn read(
        &mut self,
        offset: u64,
        value: &mut [u8],
    ) -> Result<Option<Located>, Error<F::Error>> {
        let State { ref head, start, end, .. } = self.state;
        if offset < start {
            return Err(Error::Gone { next: start });
        }
        if offset >= end {
            return Ok(None);
        }
        self.reader.read(&mut self.device, head, end, offset, value).await.map(Some)
    }

    /// Records below this offset are those that they were in `epoch`.
    pub(crate) async fn unchanged_since(&mut self, epoch: u32) -> Result<u64, F::Error> {
        let State { ref head, tail, end, .. } = self.state;
        if epoch >= head.epoch {
            return Ok(if let Tail::Cut { .. } = tail { end } else { u64::MAX });
        }
        first_base(&mut self.device, head, epoch + 1).await
    }

    fn check_may_drop(&self) -> Result<(), Error<F::Error>> {
        if self.when_full == WhenFull::Refuse { Err(Error::Full) } else { Ok(()) }
    }

    fn has_spare(&self) -> bool {
        self.state.start >= self.spare_from
    }

    fn has_room(&self, tag: Tag) -> bool {
        let position = match self.state.tail {
            Tail::Open(position) => position,
            Tail::Resumed(position) => position + Self::GUARD,
            _ => return false,
        };
        position + tag.entry_size() <= body::<F>().end
    }

    /// The offset at which the log must start for that many of the oldest blocks, 1 or 2, to be free.
    async fn end_of_oldest(&mut self, blocks: u32) -> Result<u64, F::Error> {
        if blocks == self.device.blocks() {
            return Ok(self.state.end);
        }
        let block = older(&self.device, &self.state.head).start + blocks - 1;
        Ok(end_of(&mut self.device, &self.state.head, block).await?.max(self.spare_from))
    }

    async fn write_start(&mut self, start: u64) -> Result<(), Error<F::Error>> {
        let tag = Tag::Start { kept: (self.state.end - start) as u32 };
        if !self.has_room(tag) {
            if start < self.spare_from && !matches!(self.state.tail, Tail::Unfinished) {
                return Err(Error::Full);
            }
            self.begin_block(start, self.state.last_time).await?;
        }
        self.write_entry(tag, 0, &[]).await?;
        self.state.start = start;
        self.state.is_start_in_doubt = false;
        Ok(())
    }

    async fn begin_block(&mut self, start: u64, time: i64) -> Result<(), F::Error> {
        let mut header = Header { base: self.state.end, start, time, ..self.state.head };
        let mut spare_from = self.spare_from;
        if !matches!(self.state.tail, Tail::Unfinished) {
            header.block += 1;
            spare_from = self.end_of_oldest(2).await?;
        }
        match self.state.tail {
            Tail::Cut { epochs } => header.epoch += epochs,
            Tail::Unfinished => {}
            _ => self.state.tail = Tail::Closed,
        }
        self.reader.forget();
        header.write(&mut self.device).await?;
        self.state = State { tail: Tail::Open(body::<F>().start), ..State::after(header) };
        self.spare_from = spare_from;
        Ok(())
    }

    /// The head must have room.
    async fn write_entry(&mut self, tag: Tag, time: i64, value: &[u8]) -> Result<(), F::Error> {
        let block = self.state.head.block;
        let position = match core::mem::replace(&mut self.state.tail, Tail::Closed) {
            Tail::Open(position) => position,
            Tail::Resumed(position) => {
                let address = self.device.address(block, position + CHUNK);
                let zeroes = &[0; CHUNK as usize][..(Self::GUARD - CHUNK) as usize];
                self.device.write(address, &[zeroes]).await?;
                position + Self::GUARD
            }
            _ => unreachable!(),
        };
        let head = &self.state.head;
        let word = tag.encode(head, position);
        let time = &time.to_le_bytes()[..tag.time_len() as usize];
        let seal = {
            let mut checksum = checksum_from(head, position, word);
            checksum.update(time);
            checksum.update(value);
            seal((self.state.end - head.base) as u32, checksum)
        };
        let parts = [&word.to_le_bytes(), time, value, &seal.to_le_bytes()];
        self.device.write(self.device.address(block, position), &parts).await?;
        self.state.tail = Tail::Open(position + Device::<F>::padded(tag.entry_size()));
        Ok(())
    }
}
