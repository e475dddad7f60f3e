//! The options of a writer on each kind of edge.

use std::path::Path;

use penstock::batch_edge::BatchOptions;
use penstock::logged::{LoggedOptions, Restore};
use penstock::{Flush, PartitionOptions};

use crate::error::{Failure, Result};
use crate::options::Setting;

pub(super) fn pipelined(settings: &[Setting]) -> Result<PartitionOptions> {
    settings.iter().try_fold(PartitionOptions::new(), apply)
}

fn apply(options: PartitionOptions, setting: &Setting) -> Result<PartitionOptions> {
    Ok(match setting.name() {
        "flush_ms" => options.flush(match setting.number::<i64>()? {
            ..0 => Flush::OnDemand,
            0 => Flush::EachRecord,
            _ => Flush::Every(setting.millis()?),
        }),
        "alignment" => options.alignment(setting.number()?),
        "segments_per_subpartition" => options.segments_per_subpartition(setting.number()?),
        "segments_per_subpartition_max" => options.segments_per_subpartition_max(setting.number()?),
        "floating_segments" => options.floating_segments(setting.number()?),
        "overdraft" => options.overdraft(setting.number()?),
        "barriers_in_stream" => setting.switch(options, PartitionOptions::barriers_in_stream)?,
        _ => return Err(setting.unknown_to("this kind of writer")),
    })
}

pub(super) fn logged(directory: &Path, settings: &[Setting]) -> Result<LoggedOptions> {
    let mut options = LoggedOptions::new(directory, restore(settings)?);
    let mut partition = None;
    for setting in settings {
        options = match setting.name() {
            "restore" => options,
            "disk_budget" => options.disk_budget(setting.number()?),
            "wait_for_disk" => setting.switch(options, LoggedOptions::wait_for_disk)?,
            "compression" => options.compression(setting.compression()?),
            "without_syncs" => setting.switch(options, LoggedOptions::without_syncs)?,
            _ => {
                let applied = apply(partition.unwrap_or_default(), setting)?;
                partition = Some(applied);
                options.partition(applied)
            }
        };
    }
    Ok(options)
}

/// It has no default, because a wrong guess would discard records.
fn restore(settings: &[Setting]) -> Result<Restore> {
    let setting = settings.iter().find(|setting| setting.name() == "restore");
    let missing = || Failure::invalid("a logged writer needs the option `restore`");
    let setting = setting.ok_or_else(missing)?;
    match setting.text()? {
        "nothing" => Ok(Restore::Nothing),
        "everything" => Ok(Restore::Everything),
        "finished" => Ok(Restore::Finished),
        number => number
            .parse()
            .map(Restore::Checkpoint)
            .map_err(|_| setting.must_be("nothing, everything, finished or a checkpoint's number")),
    }
}

pub(super) fn batch(directory: &Path, settings: &[Setting]) -> Result<BatchOptions> {
    let mut options = BatchOptions::new(directory);
    for setting in settings {
        options = match setting.name() {
            "memory" => options.memory(setting.number()?),
            "disk_budget" => options.disk_budget(setting.number()?),
            "compression" => options.compression(setting.compression()?),
            "durable" => setting.switch(options, BatchOptions::durable)?,
            _ => return Err(setting.unknown_to("a batch writer")),
        };
    }
    Ok(options)
}
