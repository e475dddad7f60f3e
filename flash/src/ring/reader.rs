//! Finding a record by its offset.

use embedded_storage_async::nor_flash::NorFlash;

use super::blocks::{is_current, older};
use crate::device::Device;
use crate::error::Error;
use crate::format::header::Header;
use crate::format::scanner::{Entry, Scanner};

/// A record whose value has been left in the caller's buffer.
pub(crate) struct Located {
    pub(crate) time: i64,
    pub(crate) len: usize,
}

/// It keeps its place, so that reading records in order reads each byte once.
#[derive(Default)]
pub(crate) struct Reader {
    /// A place in a block, and the offset at which that block ends.
    place: Option<(Scanner, u64)>,
}

impl Reader {
    /// Call this when a block is begun, since that ends one block and erases another.
    pub(super) fn forget(&mut self) {
        self.place = None;
    }

    /// Reads a record that is below `end`, the log's end.
    pub(super) async fn read<F: NorFlash>(
        &mut self,
        device: &mut Device<F>,
        head: &Header,
        end: u64,
        offset: u64,
        value: &mut [u8],
    ) -> Result<Located, Error<F::Error>> {
        let (mut scanner, limit) = match self.place.take() {
            Some((scanner, limit)) if (scanner.next_offset()..limit).contains(&offset) => {
                (scanner, limit)
            }
            _ => find_block(device, head, offset).await?,
        };
        let mut next = limit.min(end);
        while let Some(entry) = scanner.next(device, value).await? {
            match entry {
                Entry::Record { offset: found, time, len } if found == offset => {
                    self.place = Some((scanner, limit));
                    return Ok(Located { time, len });
                }
                Entry::Record { offset: found, .. } if found > offset => {
                    next = next.min(found);
                    break;
                }
                _ => {}
            }
        }
        Err(Error::Damaged { next })
    }
}

/// Returns the start of the block that has `offset`, and the offset at which that block ends.
async fn find_block<F: NorFlash>(
    device: &mut Device<F>,
    head: &Header,
    offset: u64,
) -> Result<(Scanner, u64), Error<F::Error>> {
    if head.base <= offset {
        return Ok((Scanner::new::<F>(*head), u64::MAX));
    }
    let mut limit = head.base;
    for block in older(device, head).rev() {
        if let Some(header) = &Header::read(device, block).await?.header
            && is_current(header, block, head)
        {
            if header.base <= offset {
                return Ok((Scanner::new::<F>(*header), limit));
            }
            limit = limit.min(header.base);
        }
    }
    Err(Error::Damaged { next: limit })
}
