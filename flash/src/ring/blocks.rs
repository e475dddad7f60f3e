//! Looking up the blocks of one log by their headers.

use core::ops::Range;

use embedded_storage_async::nor_flash::NorFlash;

use crate::device::Device;
use crate::format::entry::SIZE_MIN;
use crate::format::header::Header;

/// The numbers of the blocks before the head that may hold records, oldest first.
pub(super) fn older<F: NorFlash>(device: &Device<F>, head: &Header) -> Range<u32> {
    head.block + 1 - device.blocks()..head.block
}

/// Whether the header is that of `block`, and not of another lap or log.
pub(super) fn is_current(header: &Header, block: u32, head: &Header) -> bool {
    header.block == block && header.identity == head.identity
}

/// The first offset of the oldest block that has at least this epoch, which the head must have.
pub(super) async fn first_base<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    epoch: u32,
) -> Result<u64, F::Error> {
    for block in older(device, head) {
        if let Some(header) = &Header::read(device, block).await?.header
            && is_current(header, block, head)
            && header.epoch >= epoch
        {
            return Ok(header.base.min(head.base));
        }
    }
    Ok(head.base)
}

/// An offset from which on `block`, which is before the head, has no record that can be read.
pub(super) async fn end_of<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    block: u32,
) -> Result<u64, F::Error> {
    let mut end = 0;
    for place in [block, block + 1] {
        match &Header::read(device, place).await?.header {
            Some(header) if is_current(header, place, head) => end = header.base,
            _ => break,
        }
        // This holds if the next block, which would say more, has lost both headers.
        if place == block {
            end += u64::from(Device::<F>::BLOCK / SIZE_MIN);
        }
    }
    Ok(end.min(head.base))
}
