//! Events and checkpoints on the writer's side.

use std::ffi::c_void;

use penstock::Event;

use super::penstock_writer;
use crate::boundary::{bytes, call, exclusive, input, output};
use crate::code::penstock_code;
use crate::error::Failure;
use crate::event::penstock_event;
use crate::names::penstock_bytes;
use crate::timeout::{ready, wait};

/// What the order of a writer's checkpoint calls is checked against.
#[derive(Default)]
pub(super) struct Barriers {
    last_checkpoint: Option<u64>,
    can_take_in_flight: bool,
}

/// Writes an event to every subpartition that has not failed or, with PENSTOCK_AGAIN, to none.
///
/// A barrier or a cancel marker needs no room, and sends everything before it on its way. Other
/// events wait for room and for a flush, as records do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_write_event(
    writer: *mut penstock_writer,
    event: *const penstock_event,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_writer { output, barriers, node, .. } = &mut *exclusive(writer, "writer")?;
        let event = input(event, "event")?.event()?;
        let writer = output.writing()?;
        if let Event::Barrier(barrier) = event
            && barriers.last_checkpoint >= Some(barrier.checkpoint)
        {
            return Err(Failure::misuse("a barrier's checkpoint must be above the last one's"));
        }
        if timeout_ms < 0 {
            writer.emit_event(event)?;
        } else {
            wait(&*node, timeout_ms, || Ok(writer.try_emit_event(event)?))?;
            if matches!(event, Event::Barrier(_) | Event::Cancel(_)) {
                // A `try_` call sends nothing itself. A failed subpartition is no error of an event.
                let _ = writer.flush();
            }
        }
        if let Event::Barrier(barrier) = event {
            barriers.last_checkpoint = Some(barrier.checkpoint);
            barriers.can_take_in_flight = true;
        }
        Ok(())
    })
}

/// The data in flight that the last barrier has overtaken here, as bytes to store with the
/// checkpoint. Take it once, before the next barrier and before finishing. It waits only for a
/// barrier that is aligned for a time. The bytes are lent until this is called again or the writer
/// is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_take_in_flight(
    writer: *mut penstock_writer,
    in_flight: *mut penstock_bytes,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let lent = output(in_flight, "in_flight")?;
        let penstock_writer { output, in_flight, barriers, node } =
            &mut *exclusive(writer, "writer")?;
        let writer = output.writer()?;
        if !barriers.can_take_in_flight {
            return Err(Failure::misuse("data in flight is taken once after each barrier"));
        }
        *in_flight = wait(&*node, timeout_ms, || ready(writer.try_take_in_flight()))?;
        barriers.can_take_in_flight = false;
        lent.write(in_flight.as_bytes().into());
        Ok(())
    })
}

/// Writes again what a writer with the same route saved. Call it once, before writing anything.
/// It waits for room, so the consumers must run. If the timeout passes, it returns PENSTOCK_PARTIAL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_restore(
    writer: *mut penstock_writer,
    data: *const c_void,
    len: usize,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        let saved = bytes(data, len, "data")?;
        wait(&*node, timeout_ms, || output.try_restore(saved))
    })
}

/// Waits until none of the writer's `overdraft` is in use, so that that many segments can be written
/// without waiting. With no overdraft, it waits until no subpartition is out of room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_wait_available(
    writer: *mut penstock_writer,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        let writer = output.writer()?;
        wait(&*node, timeout_ms, || writer.is_available().then_some(()).ok_or(Failure::AGAIN))
    })
}
