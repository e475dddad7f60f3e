//! Reading a log, here or on another node.

use std::ffi::c_char;

use penstock::Node;
use penstock::batch::{Header, NO_TIMESTAMP};
use penstock::log::{ReadOptions, Reader, Start};

use super::append::{penstock_header, penstock_log_record};
use super::penstock_log;
use crate::boundary::{Kind, Opaque, Slot, call, exclusive, free, optional, output, shared, text};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::names::penstock_position;
use crate::node::penstock_node;
use crate::options::{Setting, penstock_options, settings};
use crate::timeout::{ready, wait};

/// Reads a log's records in order, and checks every CRC. One thread at a time may use it.
pub struct penstock_log_reader {
    reader: Reader,
    /// These two are lent to the caller.
    record: penstock_log_record,
    headers: Vec<penstock_header>,
    /// A remote log is fetched through this.
    node: Option<Node>,
}

impl Opaque for penstock_log_reader {
    const KIND: Kind = Kind::LogReader;
}

impl penstock_log_reader {
    fn new(reader: Reader, node: Option<Node>) -> Self {
        Self { reader, record: penstock_log_record::default(), headers: Vec::new(), node }
    }
}

unsafe fn read_options(
    resume: *const penstock_position,
    options: *const penstock_options,
) -> Result<ReadOptions> {
    let options = settings(options)?.iter().try_fold(ReadOptions::new(), apply)?;
    Ok(match optional(resume, "resume")? {
        Some(&position) => options.start(Start::Resume(position.into())),
        None => options,
    })
}

fn apply(options: ReadOptions, setting: &Setting) -> Result<ReadOptions> {
    Ok(match setting.name() {
        "start_offset" => options.start(Start::Offset(setting.number()?)),
        "start_time" => options.start(Start::Time(setting.number()?)),
        "start_at_end" => setting.switch(options, |options| options.start(Start::End))?,
        "follow" => setting.switch(options, ReadOptions::follow)?,
        "committed" => setting.switch(options, ReadOptions::committed)?,
        "min_bytes" => options.min_bytes(setting.number()?),
        "max_bytes" => options.max_bytes(setting.number()?),
        "max_wait_ms" => options.max_wait(setting.millis()?),
        _ => return Err(setting.unknown_to("a log's reader")),
    })
}

/// Opens a reader of a local log. It starts at `resume` unless that is NULL, or else where the
/// options say, or else at the first record.
///
/// Options: start_offset, start_time, start_at_end, follow, committed, min_bytes, max_bytes,
/// max_wait_ms.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_reader_open(
    log: *const penstock_log,
    resume: *const penstock_position,
    options: *const penstock_options,
    reader: *mut *mut penstock_log_reader,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(reader, "reader")?;
        let reader = shared(log, "log")?.readable().reader(read_options(resume, options)?);
        slot.fill(penstock_log_reader::new(reader, None));
        Ok(())
    })
}

/// The same for the log that the node at `url` serves as `name`. It connects when it is first read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_reader_open_remote(
    node: *const penstock_node,
    url: *const c_char,
    name: *const c_char,
    resume: *const penstock_position,
    options: *const penstock_options,
    reader: *mut *mut penstock_log_reader,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(reader, "reader")?;
        let node = shared(node, "node")?;
        let options = read_options(resume, options)?;
        let reader = node.get().log_reader(text(url, "url")?, text(name, "name")?, options);
        slot.fill(penstock_log_reader::new(reader, Some(node.get().clone())));
        Ok(())
    })
}

/// Waits for the next record, or returns PENSTOCK_END at the end of a log that is not followed. The
/// record and all that it points to are lent until the reader is read again or freed.
///
/// After an error, reading again tries again from the same place. If retention has overtaken the
/// reader, it reports PENSTOCK_CAUSE_OUT_OF_RANGE once, and goes on at the log's first offset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_reader_next(
    reader: *mut penstock_log_reader,
    record: *mut *const penstock_log_record,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let lent = output(record, "record")?;
        let penstock_log_reader { reader, record, headers, node } =
            &mut *exclusive(reader, "reader")?;
        wait(node.as_ref(), timeout_ms, || {
            let found = ready(reader.try_next_record()?)?.ok_or(Failure::END)?;
            headers.clear();
            headers.extend(found.headers.iter().map(|Header { key, value }| penstock_header {
                key: key.into(),
                value: value.into(),
            }));
            *record = penstock_log_record {
                key: found.key.into(),
                value: found.value.into(),
                headers: headers.as_ptr(),
                header_count: headers.len(),
                offset: found.offset,
                timestamp: found.timestamp,
                has_timestamp: (found.timestamp != NO_TIMESTAMP).into(),
                reserved: [0; 2],
            };
            Ok(())
        })?;
        lent.write(record);
        Ok(())
    })
}

/// Where to resume after what has been read. There is no such place before the first read has
/// given a record or the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_reader_position(
    reader: *mut penstock_log_reader,
    position: *mut penstock_position,
) -> penstock_code {
    call(|| {
        let found = exclusive(reader, "reader")?.reader.position();
        let found = found.ok_or_else(|| Failure::misuse("the reader has not read yet"))?;
        output(position, "position")?.write(found.into());
        Ok(())
    })
}

/// Frees the reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_reader_free(reader: *mut penstock_log_reader) {
    free(reader);
}
