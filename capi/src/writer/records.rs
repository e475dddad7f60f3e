//! Writing one record, by copy or in place.

use std::ffi::c_void;

use super::penstock_writer;
use crate::boundary::{bytes, call, exclusive, optional_if_aligned, output, unmarked, valid_bytes};
use crate::code::{PENSTOCK_OK, penstock_code};
use crate::error::Result;
use crate::key::{Target, penstock_key, select};
use crate::timeout::wait;

/// Copies one record to where the route puts `key`, which may be NULL. It waits for room.
///
/// A record that fits a segment is written wholly or, with PENSTOCK_AGAIN, not at all. If the
/// timeout passes during a larger one, the call returns PENSTOCK_PARTIAL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_write(
    writer: *mut penstock_writer,
    key: *const penstock_key,
    data: *const c_void,
    len: usize,
    timeout_ms: i32,
) -> penstock_code {
    if write_quickly(writer, key, data, len) == Some(true) {
        return PENSTOCK_OK;
    }
    write_guarded(writer, key, data, len, timeout_ms)
}

/// A small record needs only to be copied. Guarding against a panic and marking the handle would double
/// the stores that this takes, and those queue behind the record's own, which miss the cache.
#[inline(always)]
unsafe fn write_quickly(
    writer: *mut penstock_writer,
    key: *const penstock_key,
    data: *const c_void,
    len: usize,
) -> Option<bool> {
    let writer = unmarked(writer)?.output.ready_writer()?;
    let key = match optional_if_aligned(key)? {
        None => None,
        Some(key) => Some(key.as_i64()?),
    };
    Some(writer.try_emit_quickly(key, valid_bytes(data, len)?))
}

#[inline(never)]
unsafe extern "C" fn write_guarded(
    writer: *mut penstock_writer,
    key: *const penstock_key,
    data: *const c_void,
    len: usize,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let mut handle = exclusive(writer, "writer")?;
        let record = bytes(data, len, "data")?;
        if timeout_ms >= 0 || handle.output.is_mid_record() {
            return write_within(&mut handle, key, record, timeout_ms);
        }
        let writer = handle.output.writing()?;
        let subpartition = select(key, writer, record)?;
        Ok(writer.emit_to(subpartition, record)?)
    })
}

/// This is apart so that each of the two paths stays short.
#[inline(never)]
unsafe fn write_within(
    penstock_writer { output, node, .. }: &mut penstock_writer,
    key: *const penstock_key,
    record: &[u8],
    timeout_ms: i32,
) -> Result {
    let target = Target::of(key)?;
    wait(
        &*node,
        timeout_ms,
        #[inline(always)]
        move || output.try_write(target, record),
    )
}

/// Picks the subpartition of the next record, for penstock_writer_reserve(), and moves the route on.
/// `key` may be NULL, and a custom route is then given no bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_select(
    writer: *mut penstock_writer,
    key: *const penstock_key,
    subpartition: *mut u32,
) -> penstock_code {
    call(|| {
        let mut handle = exclusive(writer, "writer")?;
        let subpartition = output(subpartition, "subpartition")?;
        subpartition.write(select(key, handle.output.writer()?, &[])? as u32);
        Ok(())
    })
}

/// Waits for room for a record of up to `len` bytes, and lends it: in the segment, zeroed and at the
/// writer's alignment. More than a segment is PENSTOCK_TOO_LARGE.
///
/// The room is yours until you commit, unreserve, fail or free. The writer takes no other call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_reserve(
    writer: *mut penstock_writer,
    subpartition: u32,
    len: usize,
    data: *mut *mut c_void,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let data = output(data, "data")?;
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        let room = wait(
            &*node,
            timeout_ms,
            #[inline(always)]
            move || output.try_reserve(subpartition as usize, len),
        )?;
        data.write(room.cast());
        Ok(())
    })
}

/// Writes the first `len` reserved bytes as a record. If that is more than was reserved, the call
/// fails and the reservation stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_commit(
    writer: *mut penstock_writer,
    len: usize,
) -> penstock_code {
    call(|| exclusive(writer, "writer")?.output.commit(len))
}

/// Gives up the reservation, and writes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_unreserve(writer: *mut penstock_writer) -> penstock_code {
    call(|| exclusive(writer, "writer")?.output.unreserve())
}
