//! Turning batches into the parts of records, which are mostly the batches' own buffers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{
    ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::ByteViewType;
use datafusion::common::{Result, config_err, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub(crate) type Records = BoxStream<'static, Result<Vec<Buffer>>>;

/// `compression` is the engine's setting of that name.
pub(crate) fn encode(batches: SendableRecordBatchStream, compression: &str) -> Result<Records> {
    let options = IpcWriteOptions::default().try_with_compression(match compression {
        "none" => None,
        "lz4" => Some(CompressionType::LZ4_FRAME),
        "zstd" => Some(CompressionType::ZSTD),
        other => {
            return config_err!("the compression must be none, lz4 or zstd, and not {other:?}");
        }
    })?;
    let encoder = StreamEncoder::try_new_with_options(&batches.schema(), options)?;
    let records = stream::try_unfold(Some((batches, encoder)), |state| async {
        let Some((mut batches, mut encoder)) = state else { return Ok(None) };
        Ok(Some(match batches.try_next().await? {
            Some(batch) => (encoder.encode(&compact(batch)?)?, Some((batches, encoder))),
            None => (encoder.finish()?, None),
        }))
    });
    let or_panic = |record: Result<_, _>| record.unwrap_or_else(|_| exec_err!("a task panicked"));
    Ok(AssertUnwindSafe(records).catch_unwind().map(or_panic).boxed())
}

/// After a filter, views and dictionaries still hold the values of every row.
fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let compact = |column: ArrayRef| match column.as_any_dictionary_opt() {
        Some(dictionary) => garbage_collect_any_dictionary(dictionary),
        None => {
            let strings = column.as_string_view_opt().and_then(compact_views);
            Ok(strings
                .or_else(|| column.as_binary_view_opt().and_then(compact_views))
                .unwrap_or(column))
        }
    };
    let columns = columns.into_iter().map(compact).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

fn compact_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
    let held: usize = views.data_buffers().iter().map(Buffer::len).sum();
    (held > views.total_buffer_bytes_used()).then(|| Arc::new(views.gc()) as _)
}
