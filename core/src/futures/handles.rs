//! Awaiting room to write, records to read, and outcomes.

use core::future::poll_fn;

use crate::shuffle::{
    Bulk, ChannelError, EmitError, InputGate, Key, ReadError, ResultPartition, Step, Watch,
};

/// Each of these waits for room, and then writes as its `try_` call does. A future that is dropped
/// has written no part of a record.
impl ResultPartition {
    /// Writes `record` where the route says.
    ///
    /// ```
    /// use penstock_core::{EmitError, ResultPartition};
    ///
    /// async fn report(mut partition: ResultPartition, readings: &[u32]) -> Result<(), EmitError> {
    ///     for reading in readings {
    ///         partition.emit(&reading.to_le_bytes()).await?;
    ///     }
    ///     let mut delivery = partition.finish().map_err(EmitError::Failed)?;
    ///     delivery.wait().await.map_err(EmitError::Failed)
    /// }
    /// ```
    pub async fn emit(&mut self, record: &[u8]) -> Result<(), EmitError> {
        self.emit_when_ready(record.len(), |partition| partition.try_emit(record)).await
    }

    /// Writes `record` where the route puts `key`.
    pub async fn emit_keyed(&mut self, key: impl Key, record: &[u8]) -> Result<(), EmitError> {
        self.emit_when_ready(record.len(), |partition| partition.try_emit_keyed(&key, record)).await
    }

    /// Writes `record` to `subpartition`, whatever the route.
    pub async fn emit_to(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        self.emit_when_ready(record.len(), |it| it.try_emit_to(subpartition, record)).await
    }

    /// Writes the records of `bulk` that are left. If the future is dropped, [`Bulk::written`] says
    /// how many it took.
    pub async fn emit_bulk(&mut self, bulk: &mut Bulk<'_>) -> Result<(), EmitError> {
        loop {
            match self.try_emit_bulk(bulk) {
                Err(EmitError::Full { subpartition }) => {
                    let len = bulk.next_record()?.len();
                    poll_fn(|cx| self.poll_ready(cx, subpartition, len)).await?;
                }
                emitted => return emitted,
            }
        }
    }

    async fn emit_when_ready(
        &mut self,
        len: usize,
        try_emit: impl Fn(&mut Self) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        loop {
            match try_emit(self) {
                Err(EmitError::Full { subpartition }) => {
                    poll_fn(|cx| self.poll_ready(cx, subpartition, len)).await?;
                }
                emitted => return emitted,
            }
        }
    }
}

impl InputGate {
    /// As [`try_advance`](Self::try_advance), but it waits instead of giving [`Step::Empty`].
    /// Dropping the future loses nothing.
    ///
    /// ```
    /// use penstock_core::{InputGate, ReadError, Step};
    ///
    /// async fn count(mut gate: InputGate) -> Result<usize, ReadError> {
    ///     let mut records = 0;
    ///     loop {
    ///         match gate.advance().await? {
    ///             Step::Record => records += 1,
    ///             Step::End => return Ok(records),
    ///             _ => {}
    ///         }
    ///     }
    /// }
    /// ```
    pub async fn advance(&mut self) -> Result<Step, ReadError> {
        loop {
            match self.try_advance()? {
                Step::Empty => poll_fn(|cx| self.poll_ready(cx)).await,
                step => return Ok(step),
            }
        }
    }
}

impl Watch {
    /// Waits for the outcome.
    pub async fn wait(&mut self) -> Result<(), ChannelError> {
        poll_fn(|cx| self.poll(cx)).await
    }
}
