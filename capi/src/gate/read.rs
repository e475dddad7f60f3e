//! Reading a record, a buffer of records, or an event.

use penstock::Item;

use super::item::penstock_item;
use super::{gone, penstock_gate};
use crate::boundary::{call, exclusive, output};
use crate::code::penstock_code;
use crate::error::Failure;
use crate::names::penstock_bytes;
use crate::timeout::{ready, wait};

/// Yields events and the other kinds of item too. Without this they are skipped.
pub const PENSTOCK_READ_EVENTS: u32 = 1;
/// Yields the next record and all that follow it in its buffer, up to the next event. All of them
/// count as read, also for a position and a checkpoint.
pub const PENSTOCK_READ_BULK: u32 = 2;
/// As PENSTOCK_READ_BULK, but records that have one size and are evenly spaced come strided.
pub const PENSTOCK_READ_STRIDED: u32 = 4;

/// Waits for the next record and lends it, or returns PENSTOCK_END after the last. It skips events.
///
/// Each channel that fails gives PENSTOCK_CHANNEL_FAILED once, and the others can still be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_read(
    gate: *mut penstock_gate,
    record: *mut penstock_bytes,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_gate { gate, has_read, node, .. } = &mut *exclusive(gate, "gate")?;
        let gate = gate.as_mut().ok_or_else(gone)?;
        *has_read = true;
        let record = output(record, "record")?;
        wait(
            &*node,
            timeout_ms,
            #[inline(always)]
            move || {
                let found = ready(gate.try_next_record()?)?.ok_or(Failure::END)?;
                record.write(found.bytes().into());
                Ok(())
            },
        )
    })
}

/// As penstock_gate_read(), but it lends an item, which also says where its records came from.
/// `flags` is 0 for one record, or any of PENSTOCK_READ_* together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_next(
    gate: *mut penstock_gate,
    flags: u32,
    item: *mut *const penstock_item,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_gate { gate, has_read, loan, node, .. } = &mut *exclusive(gate, "gate")?;
        let gate = gate.as_mut().ok_or_else(gone)?;
        *has_read = true;
        let item = output(item, "item")?;
        if flags & !(PENSTOCK_READ_EVENTS | PENSTOCK_READ_BULK | PENSTOCK_READ_STRIDED) != 0 {
            return Err(Failure::invalid("`flags` has a bit that is none of PENSTOCK_READ_*"));
        }
        let wants_events = flags & PENSTOCK_READ_EVENTS != 0;
        let may_stride = flags & PENSTOCK_READ_STRIDED != 0;
        let wants_bulk = may_stride || flags & PENSTOCK_READ_BULK != 0;
        wait(&*node, timeout_ms, || {
            let found = match (wants_events, wants_bulk) {
                (false, false) => ready(gate.try_next_record()?)?.map(Item::Record),
                (false, true) => ready(gate.try_next_records()?)?.map(Item::Records),
                (true, false) => ready(gate.try_next_item()?)?,
                (true, true) => ready(gate.try_next_bulk()?)?,
            };
            item.write(loan.lend(found.ok_or(Failure::END)?, may_stride));
            Ok(())
        })
    })
}

/// Lends the next item that overtakes records: an unaligned barrier, and what completes or cancels
/// its checkpoint. It is for a reader that takes no records while its own writer is not available.
/// It never returns PENSTOCK_END.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_next_urgent(
    gate: *mut penstock_gate,
    item: *mut *const penstock_item,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_gate { gate, has_read, loan, node, .. } = &mut *exclusive(gate, "gate")?;
        let gate = gate.as_mut().ok_or_else(gone)?;
        *has_read = true;
        let item = output(item, "item")?;
        wait(&*node, timeout_ms, || {
            item.write(loan.lend(ready(gate.try_next_urgent()?)?, false));
            Ok(())
        })
    })
}
