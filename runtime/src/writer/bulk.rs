//! Writing many records in one call.

use std::future::poll_fn;

use penstock_core::{Bulk, EmitError};

use super::{Writer, needs_waiting};
use crate::io::with_thread_waker;

impl Writer {
    /// Writes the records of `bulk` that are left, just as one `emit` call for each would.
    ///
    /// After an error, which is that of one record, [`Bulk::written`] says how many came before it.
    ///
    /// ```
    /// # use penstock::*;
    /// # let (node, id) = (Node::builder().start()?, PartitionId::new("prices", 0));
    /// let mut writer = node.writer(id, Route::by_key(4))?;
    /// let products = [17, 4, 17];
    /// let prices = [9.99, 4.5, 10.49].map(f64::to_le_bytes);
    /// let prices = Column::fixed(prices.as_flattened(), 8);
    /// writer.emit_bulk(&mut Bulk::new(prices).by(Keys::I64(&products)))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn emit_bulk(&mut self, bulk: &mut Bulk<'_>) -> Result<(), EmitError> {
        while let Some(subpartition) = self.emit_what_fits(bulk)? {
            self.emit_to(subpartition, bulk.next_record()?)?;
            bulk.advance(1);
        }
        Ok(())
    }

    /// As [`emit_bulk`](Self::emit_bulk), for async code. If it is cancelled, [`Bulk::written`]
    /// says how many it took.
    pub async fn emit_bulk_async(&mut self, bulk: &mut Bulk<'_>) -> Result<(), EmitError> {
        loop {
            // The route moves on only once there is room, so that cancelling leaves it as it was.
            if !self.uses_partitioner(bulk)
                && let Err(EmitError::Full { subpartition }) = self.output.try_emit_bulk(bulk)
            {
                let len = bulk.next_record()?.len();
                poll_fn(|cx| self.poll_ready(cx, subpartition, len)).await?;
                continue;
            }
            let Some(subpartition) = self.emit_what_fits(bulk)? else { return Ok(()) };
            self.emit_to_async(subpartition, bulk.next_record()?).await?;
            bulk.advance(1);
        }
    }

    /// As [`emit_bulk`](Self::emit_bulk), but it stops where [`try_emit`](Self::try_emit) would:
    /// with [`EmitError::Full`], or at a record that is larger than a segment.
    pub fn try_emit_bulk(&mut self, bulk: &mut Bulk<'_>) -> Result<(), EmitError> {
        if self.uses_partitioner(bulk) {
            while let Some(subpartition) = self.emit_what_fits(bulk)? {
                self.try_emit_to(subpartition, bulk.next_record()?)?;
                bulk.advance(1);
            }
            return Ok(());
        }
        loop {
            let emitted = self.output.try_emit_bulk(bulk);
            let Err(EmitError::Full { subpartition }) = emitted else { return emitted };
            let len = bulk.next_record()?.len();
            if with_thread_waker(|cx| self.output.poll_ready(cx, subpartition, len))?.is_pending() {
                return emitted;
            }
        }
    }

    fn uses_partitioner(&self, bulk: &Bulk<'_>) -> bool {
        self.partitioner.is_some() && !bulk.has_subpartitions()
    }

    /// Writes what needs no waiting. If a record is left, this selects and returns its subpartition.
    fn emit_what_fits(&mut self, bulk: &mut Bulk<'_>) -> Result<Option<usize>, EmitError> {
        if self.uses_partitioner(bulk)
            && let Some(partitioner) = &mut self.partitioner
        {
            let choose = |bytes: &[u8]| partitioner.choose(bytes, self.output.route());
            return (bulk.left()? > 0).then(|| bulk.choose_next(choose)).transpose();
        }
        let emitted = self.output.try_emit_bulk(bulk);
        self.push_full_segments();
        match emitted {
            Err(error) if needs_waiting(&error) => self.output.select_next(bulk).map(Some),
            // The route moves on past a record that is refused, as it does in `emit`.
            Err(EmitError::Failed { .. } | EmitError::TooLarge { .. }) => {
                self.output.select_next(bulk).map(Some)
            }
            emitted => emitted.map(|()| None),
        }
    }
}
