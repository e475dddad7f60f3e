//! Looking up the blocks of one log by their headers.

use core::ops::Range;

use embedded_storage_async::nor_flash::NorFlash;

use crate::device::Device;
use crate::format::header::Header;

/// The numbers of the blocks before the head that may hold records, oldest first.
pub(super) fn older<F: NorFlash>(device: &Device<F>, head: &Header) -> Range<u32> {
    head.block + 1 - device.blocks()..head.block
}

/// Whether the header is that of `block`, and not of another lap or log.
pub(super) fn is_current(header: &Header, block: u32, head: &Header) -> bool {
    header.block == block && header.identity == head.identity
}

/// The first offset of the oldest block that has at least this epoch, apart from `skipped` blocks.
/// A block that was never begun, or has lost both headers, is passed over.
pub(super) async fn first_base<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    skipped: u32,
    epoch: u32,
) -> Result<u64, F::Error> {
    for block in older(device, head).start + skipped..head.block {
        if let Some(header) = &Header::read(device, block).await?.header
            && is_current(header, block, head)
            && header.epoch >= epoch
        {
            return Ok(header.base.min(head.base));
        }
    }
    Ok(head.base)
}
