//! Working out from the flash where a log has got to, and whether a power cut has left doubt.
//!
//! Bits that were half written or half erased may read differently at each mount. So wherever a cut
//! shows, the log writes down what it has decided before it serves anything.

use embedded_storage_async::nor_flash::NorFlash;

use super::writer::{State, Tail};
use crate::config::Config;
use crate::device::Device;
use crate::error::Error;
use crate::format::header::{Foreign, Header, body};
use crate::format::scanner::{Entry, Scanner};

/// Returns the state of the log, and how many bytes at its end could not be read.
pub(crate) async fn find_state<F: NorFlash>(
    device: &mut Device<F>,
    config: &Config,
) -> Result<(State, u32), Error<F::Error>> {
    let Some(head) = newest_header(device).await? else {
        // Nothing is written before the first record, whose time the first block should have.
        let block = device.blocks() - 1;
        let head =
            Header { block, epoch: 0, identity: config.identity, base: 0, start: 0, time: 0 };
        return Ok((State::after(head), 0));
    };

    let mut state = State::after(head);
    let mut scanner = Scanner::new::<F>(head);
    while let Some(entry) = scanner.next(device, &mut []).await? {
        match entry {
            Entry::Record { time, .. } => state.last_time = time,
            Entry::Start(start) => state.start = state.start.max(start),
        }
        state.is_start_in_doubt = matches!(entry, Entry::Start(_));
    }
    state.end = scanner.next_offset();
    let unreadable = scanner.unreadable();

    // A header that is half written may have failed its check above, and pass it now.
    let next = Header::read(device, head.block + 1).await?;
    let is_empty = unreadable == 0 && scanner.position() == body::<F>().start;
    // Of two blocks, the other is erased only once the head's header is whole. The log then has no
    // other header, and must not erase this one.
    let is_last_header = device.blocks() == 2 && head.block > 2 && next.header.is_none();
    state.tail = if is_empty && !is_last_header {
        // No block may be begun on the word of headers that might not read as sound again.
        Tail::Unfinished
    } else if next.has_garbage || next.header.is_some_and(|it| it.block > head.block) {
        // A newer block was being begun, or has lost both headers. Were it to read as sound later,
        // it would hide whatever is added to this one. It may have raised the epoch itself.
        Tail::Cut { epochs: 2 }
    } else if unreadable > 0 {
        // This may once have read as a record, whose offset the next one is about to get.
        Tail::Cut { epochs: 1 }
    } else if config.new_block_on_mount {
        Tail::Closed
    } else {
        Tail::Resumed(scanner.position())
    };
    Ok((state, unreadable))
}

async fn newest_header<F: NorFlash>(
    device: &mut Device<F>,
) -> Result<Option<Header>, Error<F::Error>> {
    let mut newest: Option<Header> = None;
    for place in 0..device.blocks() {
        let found = Header::read(device, place).await?;
        match found.foreign {
            Some(Foreign::LaterVersion) => return Err(Error::LaterVersion),
            Some(Foreign::OtherRange) => return Err(Error::OtherRange),
            None => {}
        }
        if let Some(header) = found.header
            && newest.is_none_or(|newest| newest.block < header.block)
        {
            newest = Some(header);
        }
    }
    Ok(newest)
}
