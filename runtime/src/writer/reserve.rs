//! Writing a record in place, with one call before it is filled and one after.

use penstock_core::EmitError;

use super::Writer;

impl Writer {
    /// Sets aside zeroed and aligned room for a record of up to `len` bytes, which must fit a
    /// segment. It is for a caller that cannot pass a closure to [`emit_with`](Self::emit_with).
    /// As [`try_emit`](Self::try_emit), it never waits.
    ///
    /// There is one reservation at a time. Nothing is written unless it is
    /// [committed](Self::commit), and any other use of its subpartition may void it.
    ///
    /// ```
    /// # use penstock::*;
    /// # let (node, id) = (Node::builder().start()?, PartitionId::new("words", 0));
    /// # let (mut writer, mut gate) = (node.writer(id, Route::forward())?, node.gate([(LOCAL, id)], 0)?);
    /// writer.try_reserve(0, 64)?[..2].copy_from_slice(b"be");
    /// assert!(writer.commit(2));
    /// writer.flush()?;
    /// assert_eq!(gate.next_record()?.as_deref(), Some(&b"be"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_reserve(&mut self, subpartition: usize, len: usize) -> Result<&mut [u8], EmitError> {
        self.try_or_register(len, |partition| partition.try_reserve(subpartition, len))?;
        Ok(self.output.reserved().expect("it was just reserved"))
    }

    /// Emits the first `len` [reserved](Self::try_reserve) bytes as a record. Returns false, and does
    /// nothing, unless that many are reserved.
    #[inline]
    #[must_use]
    pub fn commit(&mut self, len: usize) -> bool {
        let is_committed = self.output.commit(len);
        self.push_full_segments();
        is_committed
    }
}
