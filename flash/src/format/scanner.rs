//! Finding the sound entries of a block, whatever lies between them.

use embedded_storage_async::nor_flash::NorFlash;

use super::entry::{SEAL_SIZE, SIZE_MIN, TAG_SIZE, Tag, checksum_from, count_in};
use super::header::{Header, body};
use crate::device::{BLANK, CHUNK, Device};

pub(crate) enum Entry {
    Record {
        offset: u64,
        time: i64,
        len: usize,
    },
    /// The log's first offset.
    Start(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Scanner {
    header: Header,
    /// Where the last sound entry ends, and how many of the block's offsets come before that.
    position: u32,
    count: u32,
    /// How far beyond `position` the last search found bytes that are not blank.
    unreadable: u32,
}

impl Scanner {
    pub(crate) fn new<F: NorFlash>(header: Header) -> Self {
        Self { header, position: body::<F>().start, count: 0, unreadable: 0 }
    }

    pub(crate) fn position(&self) -> u32 {
        self.position
    }

    /// The offset of the next record, unless that is damaged.
    pub(crate) fn next_offset(&self) -> u64 {
        self.header.base + u64::from(self.count)
    }

    /// Once the entries have run out, this is how many bytes follow them before the block is blank.
    pub(crate) fn unreadable(&self) -> u32 {
        self.unreadable
    }

    /// The next sound entry. As much of a record's value as fits is left in `value`.
    pub(crate) async fn next<F: NorFlash>(
        &mut self,
        device: &mut Device<F>,
        value: &mut [u8],
    ) -> Result<Option<Entry>, F::Error> {
        let end = body::<F>().end;
        let mut position = self.position;
        self.unreadable = 0;
        while position + SIZE_MIN <= end {
            let address = device.address(self.header.block, position);
            let mut front = [0; CHUNK as usize];
            let front = &mut front[..Device::<F>::padded(TAG_SIZE) as usize];
            device.read(address, front).await?;
            if front.iter().all(|&byte| byte == BLANK) {
                position += front.len() as u32;
                continue;
            }
            let word = u32::from_le_bytes([front[0], front[1], front[2], front[3]]);
            let tag = Tag::decode(word, &self.header, position);
            let mut step = Device::<F>::UNIT;
            if let Some(tag) = tag.filter(|tag| position + tag.entry_size() <= end) {
                let size = Device::<F>::padded(tag.entry_size());
                let (time, count) = self.read_rest(device, position, tag, value).await?;
                // No more records can have been skipped than would have fitted.
                if count.wrapping_sub(self.count) <= (position - self.position) / SIZE_MIN {
                    self.position = position + size;
                    self.count = count;
                    return Ok(Some(self.accept(tag, time)));
                }
                if let Tag::Long { .. } = tag {
                    step = size;
                }
            }
            position += step;
            self.unreadable = position - self.position;
        }
        Ok(None)
    }

    /// Reads what follows a tag. Returns a long record's time, and the count that the seal gives.
    async fn read_rest<F: NorFlash>(
        &self,
        device: &mut Device<F>,
        position: u32,
        tag: Tag,
        value: &mut [u8],
    ) -> Result<(i64, u32), F::Error> {
        let mut checksum =
            checksum_from(&self.header, position, tag.encode(&self.header, position));
        let address = device.address(self.header.block, position + TAG_SIZE);
        let checked = tag.time_len() + tag.value_len();
        let mut time = [0; 8];
        let mut places = time[..tag.time_len() as usize].iter_mut().chain(value);
        for index in 0..checked {
            let mut byte = [0];
            device.read(address + index, &mut byte).await?;
            checksum.update(&byte);
            if let Some(place) = places.next() {
                *place = byte[0];
            }
        }
        let mut seal = [0; SEAL_SIZE as usize];
        device.read(address + checked, &mut seal).await?;
        Ok((i64::from_le_bytes(time), count_in(u32::from_le_bytes(seal), checksum)))
    }

    fn accept(&mut self, tag: Tag, long_time: i64) -> Entry {
        let offset = self.next_offset();
        let time = match tag {
            Tag::Start { kept } => return Entry::Start(offset.saturating_sub(kept.into())),
            Tag::Short { delay, .. } => self.header.time.wrapping_add(delay.into()),
            Tag::Long { .. } => long_time,
        };
        self.count += 1;
        Entry::Record { offset, time, len: tag.value_len() as usize }
    }
}
