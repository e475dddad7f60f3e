//! Writing many records in one call.

use penstock::{Bulk, Keys};

use super::output::needs_selecting;
use super::{Output, penstock_writer};
use crate::boundary::{call, exclusive, input, input_output};
use crate::code::penstock_code;
use crate::column::{Values, penstock_column};
use crate::error::{Failure, Result};
use crate::key::{
    AnyKey, PENSTOCK_KEY_BYTES, PENSTOCK_KEY_HASH, PENSTOCK_KEY_I32, PENSTOCK_KEY_I64,
    PENSTOCK_KEY_NONE, PENSTOCK_KEY_STRING, PENSTOCK_KEY_SUBPARTITION, Target,
};
use crate::timeout::wait;

/// Copies the records from number `*written` on, just as one penstock_writer_write() for each would.
///
/// Set `*written` to 0 for new records. The call adds those that it takes, whatever it returns, so
/// an error is that of record `*written`, and repeating the call goes on there. `keys` has one key
/// of `key_kind` for each record. With PENSTOCK_KEY_NONE it must be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_write_bulk(
    writer: *mut penstock_writer,
    key_kind: i32,
    keys: *const penstock_column,
    records: *const penstock_column,
    written: *mut usize,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let penstock_writer { output, node, .. } = &mut *exclusive(writer, "writer")?;
        let records = input(records, "records")?;
        let columns = Columns {
            records: records.values()?,
            keys: KeyColumn::new(key_kind, keys, records.count)?,
            count: records.count,
        };
        let written = input_output(written, "written")?;
        if *written > columns.count {
            return Err(Failure::invalid(
                "`written` is above the count; set it to 0 for new records",
            ));
        }
        if timeout_ms >= 0 || output.is_mid_record() {
            return wait(&*node, timeout_ms, || columns.try_write(output, written));
        }
        let mut bulk = columns.skip(*written);
        let outcome = output.writing()?.emit_bulk(&mut bulk);
        *written += bulk.written();
        Ok(outcome?)
    })
}

struct Columns<'a> {
    records: Values<'a>,
    keys: KeyColumn<'a>,
    count: usize,
}

impl<'a> Columns<'a> {
    fn skip(&self, first: usize) -> Bulk<'a> {
        let bulk = Bulk::new(self.records.skip(first));
        match self.keys.skip(first) {
            Some(keys) => bulk.by(keys),
            None => bulk,
        }
    }

    /// The runtime's call stops at a record that is too large or has no consumer, so that one goes singly.
    fn try_write(&self, output: &mut Output, written: &mut usize) -> Result {
        loop {
            if !output.is_mid_record() && !output.has_partitioner {
                let mut bulk = self.skip(*written);
                let outcome = output.writing()?.try_emit_bulk(&mut bulk);
                *written += bulk.written();
                if !outcome.as_ref().is_err_and(needs_selecting) {
                    return Ok(outcome?);
                }
            }
            if *written == self.count {
                // If a record is part-way, it is not among these, and the writer says so.
                return output.writer().map(drop);
            }
            output.try_write(self.keys.get(*written)?, self.records.get(*written)?)?;
            *written += 1;
        }
    }
}

#[derive(Clone, Copy)]
enum KeyColumn<'a> {
    None,
    I32(&'a [i32]),
    I64(&'a [i64]),
    Strings(Values<'a>),
    Bytes(Values<'a>),
    Hashes(&'a [u32]),
    Subpartitions(&'a [u32]),
}

impl<'a> KeyColumn<'a> {
    unsafe fn new(kind: i32, keys: *const penstock_column, count: usize) -> Result<Self> {
        if kind == PENSTOCK_KEY_NONE && keys.is_null() {
            return Ok(Self::None);
        }
        let keys = input(keys, "keys")?;
        if keys.count != count {
            return Err(Failure::invalid("each record needs exactly one key"));
        }
        Ok(match kind {
            PENSTOCK_KEY_NONE => return Err(Failure::invalid("`keys` needs a `key_kind`")),
            PENSTOCK_KEY_I32 => Self::I32(keys.numbers()?),
            PENSTOCK_KEY_I64 => Self::I64(keys.numbers()?),
            PENSTOCK_KEY_STRING => Self::Strings(keys.values()?),
            PENSTOCK_KEY_BYTES => Self::Bytes(keys.values()?),
            PENSTOCK_KEY_HASH => Self::Hashes(keys.numbers()?),
            PENSTOCK_KEY_SUBPARTITION => Self::Subpartitions(keys.numbers()?),
            other => return Err(Failure::unknown("PENSTOCK_KEY_", other)),
        })
    }

    fn skip(self, first: usize) -> Option<Keys<'a>> {
        Some(match self {
            Self::None => return None,
            Self::I32(keys) => Keys::I32(&keys[first..]),
            Self::I64(keys) => Keys::I64(&keys[first..]),
            Self::Strings(keys) => Keys::Strings(keys.skip(first)),
            Self::Bytes(keys) => Keys::Bytes(keys.skip(first)),
            Self::Hashes(hashes) => Keys::Hashes(&hashes[first..]),
            Self::Subpartitions(given) => Keys::Subpartitions(&given[first..]),
        })
    }

    fn get(self, index: usize) -> Result<Target<'a>> {
        Ok(match self {
            Self::None => Target::Route,
            Self::I32(keys) => Target::Key(AnyKey::I32(keys[index])),
            Self::I64(keys) => Target::Key(AnyKey::I64(keys[index])),
            Self::Strings(keys) => Target::Key(AnyKey::string(keys.get(index)?)?),
            Self::Bytes(keys) => Target::Key(AnyKey::Bytes(keys.get(index)?)),
            Self::Hashes(hashes) => Target::Key(AnyKey::Hash(hashes[index])),
            Self::Subpartitions(given) => Target::Subpartition(given[index]),
        })
    }
}
