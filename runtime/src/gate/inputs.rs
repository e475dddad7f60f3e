//! Following each input of a union by itself, as a join must.

use std::collections::VecDeque;
use std::ops::Range;

use penstock_core::{Event, OpenError, SideChannel, SideValve};

use super::Gate;

/// What has happened to one input.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) input: usize,
    /// `None` is the input's end.
    pub(super) event: Option<Event<'static>>,
}

/// The inputs of a gate that reports on them.
pub(super) struct Inputs {
    each: Vec<Input>,
    reports: VecDeque<Report>,
}

struct Input {
    first_channel: usize,
    valve: SideValve<Vec<SideChannel>>,
    unended: usize,
}

impl Inputs {
    /// An event has come on a channel of `input`, or with `None` the channel has ended.
    pub(super) fn handle(&mut self, input: usize, channel: usize, event: Option<Event<'_>>) {
        let Input { first_channel, valve, unended } = &mut self.each[input];
        let channel = channel - *first_channel;
        let report = |merged| Report { input, event: Some(merged) };
        if let Some(event) = event {
            self.reports.extend(valve.handle_event(channel, event).map(report));
            return;
        }
        self.reports.extend(valve.handle_end(channel).map(report));
        *unended -= 1;
        if *unended == 0 {
            self.reports.push_back(Report { input, event: None });
        }
    }

    pub(super) fn handle_failure(&mut self, input: usize, channel: usize) {
        let Input { first_channel, valve, .. } = &mut self.each[input];
        valve.handle_failure(channel - *first_channel);
    }

    pub(super) fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    pub(super) fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }
}

impl Gate {
    /// Makes [`next_item`](Self::next_item) also yield [`Item::InputEvent`](super::Item::InputEvent)
    /// and [`Item::InputEnded`](super::Item::InputEnded). An *input* is one of the gates of a
    /// [union](Self::union), counted from 0. Call it after forming the union, and before reading.
    ///
    /// ```
    /// # use penstock::*;
    /// # let node = Node::builder().start()?;
    /// # let (build, probe) = (PartitionId::new("build", 0), PartitionId::new("probe", 0));
    /// let mut both = node.gate([(LOCAL, build)], 0)?.union(node.gate([(LOCAL, probe)], 0)?)?;
    /// both.report_inputs()?;
    /// both.pause_input(1);
    ///
    /// node.writer(build, Route::forward())?.finish()?;
    /// assert!(matches!(both.next_item()?, Some(Item::InputEnded { input: 0, .. })));
    /// both.resume_input(1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn report_inputs(&mut self) -> Result<(), OpenError> {
        self.input.report_channels()?;
        let open = |input| {
            let channels = self.channels_of(input);
            let valve = SideValve::new(vec![SideChannel::default(); channels.len()]);
            Input { first_channel: channels.start, valve, unended: channels.len() }
        };
        let each: Vec<_> = (0..self.gates).map(open).collect();
        let empty = (0..self.gates).filter(|&input| each[input].unended == 0);
        let reports = empty.map(|input| Report { input, event: None }).collect();
        self.inputs = Some(Inputs { each, reports });
        self.input.stop_at_next_buffer();
        Ok(())
    }

    /// [Pauses](Self::pause) every channel of one input of a union.
    ///
    /// # Panics
    ///
    /// If the gate has no such input.
    pub fn pause_input(&mut self, input: usize) {
        for channel in self.channels_of(input) {
            self.pause(channel);
        }
    }

    /// [Resumes](Self::resume) every channel of one input of a union.
    ///
    /// # Panics
    ///
    /// If the gate has no such input.
    pub fn resume_input(&mut self, input: usize) {
        for channel in self.channels_of(input) {
            self.resume(channel);
        }
    }

    fn channels_of(&self, input: usize) -> Range<usize> {
        assert!(input < self.gates, "the gate has {} inputs, counted from 0", self.gates);
        let first_of = |input| self.sources.partition_point(|source| source.gate < input);
        first_of(input)..first_of(input + 1)
    }
}
