//! `penstock log verify` and `penstock log repair`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use penstock::log::{Durability, Fault, FileKind, Log, Loss, ReadOnlyLog, Verified};

use super::printable;
use crate::report::{count, note};

pub(super) fn verify(directory: &Path) -> Result<()> {
    let mut unsound = 0;
    for path in super::partitions(directory)? {
        let name = printable(&path);
        match ReadOnlyLog::open(&path).and_then(|log| log.verify()) {
            Ok((Verified { segments, batches, bytes, torn_bytes, .. }, damage))
                if damage.is_empty() =>
            {
                let (batches, segments) = (count(batches, "batch"), count(segments, "segment"));
                let tail = format!(
                    "; then an unfinished write of {}, which is no damage",
                    HumanBytes(torn_bytes)
                );
                let tail = if torn_bytes > 0 { tail.as_str() } else { "" };
                writeln!(
                    io::stdout(),
                    "{name}: sound, with {batches} ({}) in {segments}{tail}",
                    HumanBytes(bytes)
                )?;
                continue;
            }
            Ok((_, damage)) => damage.iter().for_each(|damage| note(&format!("{name}: {damage}"))),
            Err(error) => note(&error.to_string()),
        }
        unsound += 1;
    }
    ensure!(
        unsound == 0,
        "{} did not pass; `penstock log repair DIR` drops what is damaged",
        count(unsound, "log")
    );
    Ok(())
}

pub(super) fn repair(directory: &Path) -> Result<()> {
    let losses = Log::builder(Durability::OperatingSystem).repair(directory)?;
    let mut output = io::stdout();
    for Loss { damage, bytes, resumes_at, .. } in &losses {
        let rest = resumes_at.map_or("the log now ends there".into(), |offset| {
            format!("records go on at offset {offset}")
        });
        let kept_in = FileKind::Damaged.of(damage.file.segment);
        match (damage.fault, bytes) {
            (Fault::Index, _) => writeln!(output, "{damage}; rebuilt it")?,
            (_, 0) => writeln!(output, "{damage}; {rest}")?,
            _ => writeln!(output, "{damage}; moved {bytes} bytes to {kept_in}, and {rest}")?,
        }
    }
    Ok(writeln!(
        output,
        "{}: sound, after {}",
        printable(directory),
        count(losses.len() as u64, "repair")
    )?)
}
