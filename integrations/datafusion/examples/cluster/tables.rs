//! The TPC-H tables, and one of plain numbers, as Parquet files in a temporary directory.

use std::fs::{self, File};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionContext;
use tempfile::TempDir;
use tpchgen::generators::*;
use tpchgen_arrow::*;

use crate::Result;

/// Two for each worker.
const FILES: i32 = 6;
const BATCH_ROWS: i64 = 8192;

pub(crate) struct Tables {
    directory: TempDir,
    pub(crate) scale: f64,
    /// The rows of `numbers`. Each has the columns `n0` to `n15`, and `n0` counts them.
    pub(crate) numbers: i64,
}

impl Tables {
    pub(crate) fn generate(scale: f64) -> Result<Self> {
        let batches = (scale * 160.0).max(10.0) as i64;
        let numbers = batches * BATCH_ROWS * i64::from(FILES);
        let this = Self { directory: TempDir::new()?, scale, numbers };
        this.write("nation", 1, NationArrow::new(NationGenerator::new(scale, 1, 1)))?;
        this.write("region", 1, RegionArrow::new(RegionGenerator::new(scale, 1, 1)))?;
        for n in 1..=FILES {
            this.write("customer", n, CustomerArrow::new(CustomerGenerator::new(scale, n, FILES)))?;
            this.write("lineitem", n, LineItemArrow::new(LineItemGenerator::new(scale, n, FILES)))?;
            this.write("orders", n, OrderArrow::new(OrderGenerator::new(scale, n, FILES)))?;
            this.write("part", n, PartArrow::new(PartGenerator::new(scale, n, FILES)))?;
            this.write("partsupp", n, PartSuppArrow::new(PartSuppGenerator::new(scale, n, FILES)))?;
            this.write("supplier", n, SupplierArrow::new(SupplierGenerator::new(scale, n, FILES)))?;
            let first = i64::from(n - 1) * batches;
            this.write("numbers", n, (first..first + batches).map(numbers_batch))?;
        }
        Ok(this)
    }

    pub(crate) async fn session(&self, state: SessionStateBuilder) -> Result<SessionContext> {
        let session = SessionContext::from(state.build());
        // The same plans on any machine, and exact arithmetic on the queries' constants.
        session.sql("set datafusion.execution.target_partitions = 2").await?;
        session.sql("set datafusion.sql_parser.parse_float_as_decimal = true").await?;
        for entry in self.directory.path().read_dir()? {
            let entry = entry?;
            let (name, path) = (entry.file_name(), entry.path());
            let (name, path) = (name.to_string_lossy(), path.to_string_lossy());
            session.register_parquet(&*name, path, Default::default()).await?;
        }
        Ok(session)
    }

    fn write(&self, table: &str, file: i32, batches: impl Iterator<Item = RecordBatch>) -> Result {
        let (directory, mut batches) = (self.directory.path().join(table), batches.peekable());
        fs::create_dir_all(&directory)?;
        let file = File::create(directory.join(format!("{file}.parquet")))?;
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(128 << 10))
            .set_dictionary_enabled(table != "numbers");
        let schema = batches.peek().ok_or("the scale is too small")?.schema();
        let mut writer = ArrowWriter::try_new(file, schema, Some(properties.build()))?;
        batches.try_for_each(|batch| writer.write(&batch))?;
        writer.close()?;
        Ok(())
    }
}

fn numbers_batch(index: i64) -> RecordBatch {
    let column = |n: i64| {
        let rows = index * BATCH_ROWS..(index + 1) * BATCH_ROWS;
        let values =
            rows.map(|row| if n == 0 { row } else { (row * n * 2_654_435_761) >> 8 & 0xffff_ffff });
        (format!("n{n}"), Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)
    };
    RecordBatch::try_from_iter((0..16).map(column)).expect("columns of one length")
}
