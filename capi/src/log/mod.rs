//! A durable log, whose files are those of a Kafka partition.

pub mod append;
pub mod reader;
pub mod serve;

use std::ffi::c_char;

use penstock::log::{Durability, Log, LogBuilder, ReadOnlyLog};

use crate::boundary::{Kind, Opaque, Slot, call, free, output, path, shared};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::options::{Setting, penstock_options, settings};

/// A durable log, whose files are those of a Kafka partition. Any number of threads may use it at
/// once. Its calls block on the disk.
pub struct penstock_log {
    access: Access,
}

enum Access {
    Write(Log),
    Read(ReadOnlyLog),
}

impl Opaque for penstock_log {
    const KIND: Kind = Kind::Log;
}

impl penstock_log {
    fn readable(&self) -> &ReadOnlyLog {
        match &self.access {
            Access::Write(log) => log,
            Access::Read(log) => log,
        }
    }

    fn writable(&self) -> Result<&Log> {
        match &self.access {
            Access::Write(log) => Ok(log),
            Access::Read(_) => Err(Failure::misuse("the log is open only to be read")),
        }
    }
}

fn builder(settings: &[Setting]) -> Result<LogBuilder> {
    let durability = match settings.iter().find(|setting| setting.name() == "sync_ms") {
        None => Durability::EachAppend,
        Some(setting) => match setting.number::<i64>()? {
            ..0 => Durability::OperatingSystem,
            0 => Durability::EachAppend,
            _ => Durability::Every(setting.millis()?),
        },
    };
    let mut builder = Log::builder(durability);
    for setting in settings {
        builder = match setting.name() {
            "sync_ms" => builder,
            "segment_bytes" => builder.segment_bytes(setting.number()?),
            "segment_ms" => builder.segment_age(setting.millis()?),
            "index_interval" => builder.index_interval(setting.number()?),
            "retention_bytes" => builder.retention_bytes(setting.number()?),
            "retention_ms" => builder.retention_age(setting.millis()?),
            "log_append_time" => setting.switch(builder, LogBuilder::log_append_time)?,
            "compression" => builder.compression(setting.compression()?),
            _ => return Err(setting.unknown_to("a log")),
        };
    }
    Ok(builder)
}

/// Opens a log's directory to write, and makes it if need be. After a crash this cuts a torn tail.
/// A log has one writer at a time, and may start a thread for syncs and retention.
///
/// Options: sync_ms, segment_bytes, segment_ms, index_interval, retention_bytes, retention_ms,
/// log_append_time, compression.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_open(
    directory: *const c_char,
    options: *const penstock_options,
    log: *mut *mut penstock_log,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(log, "log")?;
        let log = builder(&settings(options)?)?.open(path(directory, "directory")?)?;
        slot.fill(penstock_log { access: Access::Write(log) });
        Ok(())
    })
}

/// Opens a log only to read or serve it. A broker or another writer may be at work in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_open_read_only(
    directory: *const c_char,
    log: *mut *mut penstock_log,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(log, "log")?;
        let log = ReadOnlyLog::open(path(directory, "directory")?)?;
        slot.fill(penstock_log { access: Access::Read(log) });
        Ok(())
    })
}

/// The log's first offset, and the one that its next record will get.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_offsets(
    log: *const penstock_log,
    start: *mut u64,
    end: *mut u64,
) -> penstock_code {
    call(|| {
        let extent = shared(log, "log")?.readable().extent()?;
        output(start, "start")?.write(extent.start_offset());
        output(end, "end")?.write(extent.end_offset());
        Ok(())
    })
}

/// Makes everything durable now. If that fails, the log stops and must be opened again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_sync(log: *const penstock_log) -> penstock_code {
    call(|| Ok(shared(log, "log")?.writable()?.sync()?))
}

/// The offset below which records survive a power cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_durable_offset(
    log: *const penstock_log,
    offset: *mut u64,
) -> penstock_code {
    call(|| {
        output(offset, "offset")?.write(shared(log, "log")?.writable()?.durable_offset());
        Ok(())
    })
}

/// Removes the records from `offset` on, and gives the new end. That is lower if `offset` is inside
/// a batch, for the whole batch goes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_truncate(
    log: *const penstock_log,
    offset: u64,
    end: *mut u64,
) -> penstock_code {
    call(|| {
        let end = output(end, "end")?;
        end.write(shared(log, "log")?.writable()?.truncate(offset)?);
        Ok(())
    })
}

/// Makes `offset` the log's first, and deletes the files that lie wholly below it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_delete_before(
    log: *const penstock_log,
    offset: u64,
) -> penstock_code {
    call(|| Ok(shared(log, "log")?.writable()?.delete_before(offset)?))
}

/// Syncs the log and lets another writer in. It cannot report a failure, so call penstock_log_sync()
/// first. Its readers, and nodes that serve it, go on with what it held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_free(log: *mut penstock_log) {
    free(log);
}
