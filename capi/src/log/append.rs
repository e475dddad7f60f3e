//! Appending to a log.

use penstock::batch::{Header, NewRecord};

use super::penstock_log;
use crate::boundary::{array, bytes, call, nullable_bytes, optional_output, shared};
use crate::code::penstock_code;
use crate::error::{Result, check_reserved};
use crate::names::{convert, penstock_bytes};

/// One header of a log's record. This struct never changes.
#[repr(C)]
pub struct penstock_header {
    /// Its key, which is text by convention.
    pub key: penstock_bytes,
    /// Its value. A `data` of NULL is Kafka's null, which differs from empty.
    pub value: penstock_bytes,
}

/// A record of a log. One that a reader lends can be appended as it is.
#[repr(C)]
#[derive(Default)]
pub struct penstock_log_record {
    /// Its key. A `data` of NULL is Kafka's null, which differs from empty.
    pub key: penstock_bytes,
    /// Its value, which may be null in the same way.
    pub value: penstock_bytes,
    /// Its headers, in order.
    pub headers: *const penstock_header,
    /// How many headers it has.
    pub header_count: usize,
    /// Its place in its log. Appending ignores this.
    pub offset: u64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// If this is 0 the record has no `timestamp`, and appending gives it the present time.
    pub has_timestamp: i32,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_log_record {
    unsafe fn headers(&self) -> Result<Vec<Header<'_>>> {
        convert(array(self.headers, self.header_count, "headers")?, |header| {
            let penstock_header { key, value } = header;
            let key = bytes(key.data, key.len, "key")?;
            Ok(Header { key, value: nullable_bytes(value.data, value.len, "value")? })
        })
    }

    unsafe fn record<'a>(&self, headers: &'a [Header<'a>]) -> Result<NewRecord<'a>> {
        check_reserved(&self.reserved, "a record")?;
        let mut record = NewRecord::new(&[]).headers(headers);
        record.key = nullable_bytes(self.key.data, self.key.len, "key")?;
        record.value = nullable_bytes(self.value.data, self.value.len, "value")?;
        Ok(if self.has_timestamp == 0 { record } else { record.timestamp(self.timestamp) })
    }
}

/// Appends the records as one batch, wholly or not at all. Unless `first_offset` is NULL, it gets
/// the offset of the first, and the others follow on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_append(
    log: *const penstock_log,
    records: *const penstock_log_record,
    count: usize,
    first_offset: *mut u64,
) -> penstock_code {
    call(|| {
        let log = shared(log, "log")?;
        let first_offset = optional_output(first_offset, "first_offset")?;
        let given = array(records, count, "records")?;
        let headers = convert(given, |record| record.headers())?;
        let records = given.iter().zip(&headers).map(|(record, headers)| record.record(headers));
        let offsets = log.writable()?.append(&records.collect::<Result<Vec<_>>>()?)?;
        if let Some(first_offset) = first_offset {
            first_offset.write(offsets.start);
        }
        Ok(())
    })
}
