//! Looking up the blocks of one log by their headers.

use core::ops::RangeInclusive;

use embedded_storage_async::nor_flash::NorFlash;

use crate::device::Device;
use crate::error::Error;
use crate::format::header::Header;

/// The numbers of the blocks that may hold records, oldest first.
pub(super) fn lap<F: NorFlash>(device: &Device<F>, head: &Header) -> RangeInclusive<u32> {
    head.block + 1 - device.blocks()..=head.block
}

/// The header of `block`, unless that was never begun, has been erased, or has lost both headers.
pub(super) async fn header_of<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    block: u32,
) -> Result<Option<Header>, Error<F::Error>> {
    if block == head.block {
        return Ok(Some(*head));
    }
    let header = Header::read(device, block).await?.header;
    Ok(header.filter(|it| it.block == block && it.identity == head.identity))
}

/// The oldest block from `block` on that has at least this epoch.
pub(super) async fn first_from<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    block: u32,
    epoch: u32,
) -> Result<Option<Header>, Error<F::Error>> {
    for block in block..=head.block {
        if let Some(header) = header_of(device, head, block).await?.filter(|it| it.epoch >= epoch) {
            return Ok(Some(header));
        }
    }
    Ok(None)
}
