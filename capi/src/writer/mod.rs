//! The writer's handle, and its end.

pub mod open;

pub mod records;

pub mod bulk;
pub mod events;

mod output;
mod settings;

use std::ffi::c_char;

use output::Output;
use penstock::{InFlight, Node};

use crate::boundary::{Kind, Opaque, Slot, call, exclusive, free, text};
use crate::code::penstock_code;
use crate::error::Failure;
use crate::timeout::wait;
use crate::watch::penstock_watch;

/// Writes records to the subpartitions of one partition, each of which one consumer reads in order.
/// One thread at a time may use it.
pub struct penstock_writer {
    output: Output,
    /// This is lent to the caller.
    in_flight: InFlight,
    barriers: events::Barriers,
    node: Node,
}

impl Opaque for penstock_writer {
    const KIND: Kind = Kind::Writer;
}

/// Sends what has been written on its way, without waiting for it to arrive. It fails if any
/// subpartition has, after flushing the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_flush(writer: *mut penstock_writer) -> penstock_code {
    call(|| Ok(exclusive(writer, "writer")?.output.writer()?.flush()?))
}

/// Ends every subpartition at once, and then waits until the consumers have everything or, on an
/// edge on disk, until the files have. It fails as soon as any subpartition has. Call it again to
/// wait longer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_finish(
    writer: *mut penstock_writer,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        wait(&*node, timeout_ms, || output.try_finish())
    })
}

/// Fails every subpartition, and tells the consumers why. Records that they have not read may be
/// dropped. It may be called with a record reserved or partly written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_fail(
    writer: *mut penstock_writer,
    reason: *const c_char,
) -> penstock_code {
    call(|| exclusive(writer, "writer")?.output.fail(text(reason, "reason")?))
}

/// Makes a watch, by which another thread can learn of a failure while the writer is busy or quiet.
/// A writer has one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_watch(
    writer: *mut penstock_writer,
    watch: *mut *mut penstock_watch,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(watch, "watch")?;
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        let watch = output.writer()?.watch();
        let watch = watch.ok_or_else(|| Failure::misuse("the writer has a watch already"))?;
        slot.fill(penstock_watch::of_channels(watch, node));
        Ok(())
    })
}

/// Frees the writer. Unless it has been finished, that fails its channels. What a finished writer
/// wrote can still be read for as long as its node runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_free(writer: *mut penstock_writer) {
    free(writer);
}
