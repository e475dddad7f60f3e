//! A partition that hands over overtaken data whenever it waits.

use std::ops::{Deref, DerefMut};
use std::task::{Context, Poll, ready};

use penstock_core::{EmitError, Event, ResultPartition};

use crate::InFlight;

pub(super) struct Output {
    pub(super) partition: ResultPartition,
    /// What the last barrier has overtaken so far, until the caller takes it.
    in_flight: Option<InFlight>,
}

impl Output {
    pub(super) fn new(partition: ResultPartition) -> Self {
        Self { partition, in_flight: None }
    }

    /// Overtaken data holds its segments, and they may be the very room that is awaited.
    pub(super) fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        len: usize,
    ) -> Poll<Result<(), EmitError>> {
        let _whether_there_is_more = self.poll_collect(cx);
        self.partition.poll_ready(cx, subpartition, len)
    }

    pub(super) fn poll_available(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let _whether_there_is_more = self.poll_collect(cx);
        self.partition.poll_available(cx)
    }

    pub(super) fn poll_event(
        &mut self,
        cx: &mut Context<'_>,
        event: Event<'_>,
    ) -> Poll<Result<(), EmitError>> {
        match self.try_event(cx, event) {
            Err(EmitError::Full { .. }) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }

    /// After [`EmitError::Full`], `cx` is woken when there may be room.
    pub(super) fn try_event(
        &mut self,
        cx: &mut Context<'_>,
        event: Event<'_>,
    ) -> Result<(), EmitError> {
        while let Err(error) = self.partition.try_emit_event(event) {
            let EmitError::Full { subpartition } = error else { return Err(error) };
            // One that has failed meanwhile is ready, and is skipped next time.
            if self.poll_ready(cx, subpartition, event.size()).is_pending() {
                return Err(error);
            }
        }
        if let Event::Barrier(barrier) = event {
            self.in_flight = Some(InFlight::of(barrier.checkpoint));
        }
        Ok(())
    }

    pub(super) fn poll_in_flight(&mut self, cx: &mut Context<'_>) -> Poll<InFlight> {
        self.poll_collect(cx).map(|()| self.in_flight.take().unwrap_or_default())
    }

    fn poll_collect(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(in_flight) = &mut self.in_flight
            && let Some((subpartition, buffer)) = ready!(self.partition.poll_in_flight(cx))
        {
            in_flight.push(subpartition, &buffer);
        }
        Poll::Ready(())
    }
}

impl Deref for Output {
    type Target = ResultPartition;

    #[inline]
    fn deref(&self) -> &ResultPartition {
        &self.partition
    }
}

impl DerefMut for Output {
    #[inline]
    fn deref_mut(&mut self) -> &mut ResultPartition {
        &mut self.partition
    }
}
