//! What a node's channels have done and are waiting for.

use crate::{GateMetrics, InputMetrics, Node, OutputMetrics};

impl Node {
    /// Each subpartition that is open, as it is when the iterator comes to it.
    ///
    /// ```
    /// # use penstock::*;
    /// # let node = Node::builder().start()?;
    /// let mut writer = node.writer(PartitionId::new("words", 0), Route::rebalance(2))?;
    /// writer.emit_to(1, b"be")?;
    /// assert!(node.outputs().map(|output| output.records).eq([0, 1]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn outputs(&self) -> impl Iterator<Item = OutputMetrics> {
        self.exchange().outputs()
    }

    /// Each channel of each gate that is open, as it is when the iterator comes to it.
    pub fn inputs(&self) -> impl Iterator<Item = InputMetrics> {
        self.exchange().inputs()
    }

    /// Each gate that is open, as it is when the iterator comes to it.
    pub fn gates(&self) -> impl Iterator<Item = GateMetrics> {
        self.exchange().gates()
    }
}

#[cfg(feature = "metrics")]
impl Node {
    /// Reports the node's outputs, inputs and gates, and the pool's use, to the recorder of the
    /// `metrics` crate. Call it before each scrape, or at an interval. `docs/metrics.md` lists the names.
    pub fn record_metrics(&self) {
        use metrics::{Label, counter, gauge};

        let node = || vec![Label::new("node", self.url().to_owned())];
        let number = |key, value: usize| Label::new(key, value.to_string());
        let channel = |partition: crate::PartitionId, subpartition| {
            let mut labels = node();
            labels.extend([
                Label::new("partition", partition.to_string()),
                number("subpartition", subpartition),
            ]);
            labels
        };
        let count = |name, labels: &[Label], value| counter!(name, labels.iter()).absolute(value);
        let time = |name, labels: &[Label], value: std::time::Duration| {
            count(name, labels, value.as_micros() as u64)
        };
        let level = |name, labels: &[Label], value: Option<u32>| {
            if let Some(value) = value {
                gauge!(name, labels.iter()).set(value);
            }
        };

        let usage = self.usage();
        let limits = self.limits();
        let segments = limits.segments + limits.links * limits.link_segments;
        level("penstock_pool_segments", &node(), Some(segments));
        level("penstock_pool_segments_in_use", &node(), Some(usage.segments_in_use));
        level("penstock_pool_segments_guaranteed", &node(), Some(usage.segments_guaranteed));
        level("penstock_links", &node(), Some(usage.links));
        for output in self.outputs() {
            let labels = &channel(output.partition, output.subpartition);
            count("penstock_output_records_total", labels, output.records);
            count("penstock_output_bytes_total", labels, output.bytes);
            time(
                "penstock_output_back_pressured_microseconds_total",
                labels,
                output.back_pressured,
            );
            level("penstock_output_backlog", labels, Some(output.backlog));
            level("penstock_output_credit", labels, output.credit);
            level("penstock_output_claimed", labels, Some(output.is_claimed.into()));
        }
        for input in self.inputs() {
            let labels = &mut channel(input.partition, input.subpartition);
            labels.extend([number("gate", input.gate), number("channel", input.channel)]);
            count("penstock_input_records_total", labels, input.records);
            count("penstock_input_bytes_total", labels, input.bytes);
            level("penstock_input_queued", labels, Some(input.queued));
            level("penstock_input_backlog", labels, Some(input.backlog));
            level("penstock_input_credit", labels, input.credit);
            level("penstock_input_paused", labels, Some(input.is_paused.into()));
        }
        for (log, records) in self.catalog().unacknowledged() {
            let labels = [node(), vec![Label::new("log", log)]].concat();
            gauge!("penstock_logged_unacknowledged", labels).set(records as f64);
        }
        for gate in self.gates() {
            let labels = &[node(), vec![number("gate", gate.gate)]].concat();
            time("penstock_gate_idle_microseconds_total", labels, gate.idle);
            time("penstock_gate_aligning_microseconds_total", labels, gate.aligning);
            level("penstock_gate_buffer_bytes", labels, gate.buffer_size);
        }
    }
}
