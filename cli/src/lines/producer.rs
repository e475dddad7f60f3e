//! Routing lines into a writer.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use indicatif::ProgressBar;
use penstock::{ChannelError, EmitError, Node, Writer};

use super::{Inputs, KeyField};
use crate::crew::Blame;
use crate::options::{By, Routing};
use crate::report::Tally;

#[derive(Clone)]
pub(crate) struct Producer {
    inputs: Arc<Inputs>,
    by: By,
    key_field: KeyField,
    line_max: usize,
    bar: ProgressBar,
}

impl Producer {
    pub(crate) fn new(inputs: Inputs, routing: &Routing, node: &Node, bar: &ProgressBar) -> Self {
        let line_max = node.limits().record_size_max as usize;
        Self {
            inputs: Arc::new(inputs),
            by: routing.by,
            key_field: routing.key_field(),
            line_max,
            bar: bar.clone(),
        }
    }

    /// Emits lines until the files are used up, and finishes the writer. Clones share the files.
    pub(crate) fn run(&self, mut writer: Writer, blame: &Blame) -> Result<Tally> {
        let emitted = self.emit_all(&mut writer);
        let (tally, writer) =
            blame.settle(emitted, writer, |writer, reason| writer.fail(reason))?;
        writer.finish().map_err(Self::explain)?;
        Ok(tally)
    }

    pub(crate) fn explain(error: ChannelError) -> Error {
        anyhow!("consumer {}: {}", error.channel, error.cause)
    }

    fn emit_all(&self, writer: &mut Writer) -> Result<Tally> {
        let mut tally =
            Tally { parts: vec![0; writer.route().subpartitions()], ..Tally::default() };
        let mut keyless = 0;
        self.inputs.each_line(self.line_max, &self.bar, |line| {
            let mut key = || {
                let key = self.key_field.of(line);
                keyless += u64::from(key.is_empty());
                key
            };
            let consumer = match self.by {
                By::Key => writer.select_keyed(&*String::from_utf8_lossy(key())),
                By::KafkaKey => writer.select_keyed(key()),
                By::Rebalance | By::Broadcast => writer.select(line)?,
            };
            tally.lines += 1;
            tally.bytes += line.len() as u64;
            tally.parts[consumer] += 1;
            writer.emit_to(consumer, line).map_err(|error| match error {
                EmitError::Failed(error) => Self::explain(error),
                error => error.into(),
            })
        })?;
        match self.by {
            By::Key | By::KafkaKey => tally.keyless = Some(keyless),
            By::Broadcast => tally.parts.fill(tally.lines),
            By::Rebalance => {}
        }
        Ok(tally)
    }
}
