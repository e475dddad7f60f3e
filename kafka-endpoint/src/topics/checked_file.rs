//! Small files that are replaced whole. Each holds a batch of one record, which gives it a CRC.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use penstock::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};

/// Returns the record's value.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let value_of = |bytes: &[u8]| {
        let codecs = &mut NoCodecs;
        Some(Batch::parse(bytes).ok()??.records(codecs).ok()?.next()?.ok()?.value?.to_vec())
    };
    value_of(&fs::read(path)?).ok_or_else(|| io::Error::other("it is damaged"))
}

/// The old file stays until the new one's bytes are durable. The directory is not synced.
pub(super) fn replace(path: &Path, value: &[u8]) -> io::Result<()> {
    let mut builder = BatchBuilder::new(vec![0; value.len() + 128]);
    builder.push(&NewRecord::new(value)).map_err(io::Error::other)?;
    let batch = builder.finish().map_err(io::Error::other)?;
    let mut unfinished = path.as_os_str().to_owned();
    unfinished.push(".new");
    let mut file = fs::File::create(&unfinished)?;
    file.write_all(batch.bytes())?;
    file.sync_data()?;
    fs::rename(unfinished, path)
}
