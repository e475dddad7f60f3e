//! Routing lines into a writer.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use indicatif::ProgressBar;
use penstock::{Cause, ChannelError, EmitError, Node, Writer};

use super::{Inputs, KeyField, Resumption};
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
    pub(crate) resumption: Resumption,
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
            resumption: Resumption::default(),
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
        match error.cause {
            Cause::LogUnwritable(_) | Cause::DiskBudget { .. } => error.cause.into(),
            cause => anyhow!("consumer {}: {cause}", error.channel),
        }
    }

    fn emit_all(&self, writer: &mut Writer) -> Result<Tally> {
        let mut tally =
            Tally { parts: vec![0; writer.route().subpartitions()], ..Tally::default() };
        let (mut keyless, mut resumption, consumers) =
            (0, self.resumption.clone(), tally.parts.len());
        self.inputs.each_line(self.line_max, &self.bar, |line| {
            let mut key = || {
                let key = self.key_field.of(line);
                keyless += u64::from(key.is_empty());
                key
            };
            let consumer = match self.by {
                By::Key => writer.select_keyed(&*String::from_utf8_lossy(key())),
                By::KafkaKey => writer.select_keyed(key()),
                // From 0, so that a restarted sender routes as it did before.
                By::Rebalance => (tally.lines % consumers as u64) as usize,
                By::Broadcast => 0,
            };
            tally.lines += 1;
            tally.bytes += line.len() as u64;
            tally.parts[consumer] += 1;
            // The logs of a broadcast may have got unequally far, so each is written by itself.
            let copies =
                if self.by == By::Broadcast && resumption.is_in_use() { consumers } else { 1 };
            for consumer in consumer..consumer + copies {
                if !resumption.skips(consumer, line)? {
                    writer.emit_to(consumer, line).map_err(|error| match error {
                        EmitError::Failed(error) => Self::explain(error),
                        error => error.into(),
                    })?;
                }
            }
            Ok(())
        })?;
        resumption.check_end()?;
        match self.by {
            By::Key | By::KafkaKey => tally.keyless = Some(keyless),
            By::Broadcast => tally.parts.fill(tally.lines),
            By::Rebalance => {}
        }
        Ok(tally)
    }
}
