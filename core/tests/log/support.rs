//! Shorthands that the scenarios share.

use std::ops::{Deref, Range};

use penstock_core::batch::*;
use penstock_core::log::*;
use penstock_simulator::Disk;

pub(crate) const FIRST: FileName = FileKind::Log.of(0);

pub(crate) fn config(segment_bytes: u32) -> LogConfig {
    let mut config = LogConfig::new(7);
    config.segment_bytes = segment_bytes;
    config
}

pub(crate) fn open(disk: &Disk, config: LogConfig) -> Result<Log<&Disk>, LogError> {
    Log::open(disk, config, &mut [0; 200])
}

pub(crate) fn build(fill: impl FnOnce(&mut BatchBuilder<Vec<u8>>)) -> Vec<u8> {
    let mut builder = BatchBuilder::new(vec![0; 1 << 14]);
    fill(&mut builder);
    builder.finish().unwrap().bytes().to_vec()
}

/// A batch of `size` bytes, or one more if no batch has that size, with a record for each timestamp.
pub(crate) fn sized(size: usize, timestamps: &[i64], filler: u8) -> Vec<u8> {
    let with = |key: usize, value: usize| {
        build(|builder| {
            for (at, &timestamp) in timestamps.iter().enumerate() {
                let [key, value] =
                    [key, value].map(|len| vec![filler; if at == 0 { len } else { 1 }]);
                builder.push(&NewRecord::new(&value).key(&key).timestamp(timestamp)).unwrap();
            }
        })
    };
    let room = size - with(0, 0).len();
    let sizes = (0..4).flat_map(|key| (0..8).map(move |less| (key, room.saturating_sub(less))));
    let of_size =
        |size| sizes.clone().map(|(key, value)| with(key, value)).find(|it| it.len() == size);
    of_size(size).or_else(|| of_size(size + 1)).unwrap()
}

pub(crate) fn append(
    log: &mut Log<impl Deref<Target: Storage + Sized>>,
    bytes: &[u8],
) -> Result<Range<u64>, LogError> {
    log.append(&Batch::parse(bytes).unwrap().unwrap(), 0, &mut NoCodecs)
}

pub(crate) fn records(bytes: &[u8]) -> Result<Vec<(u64, i64)>, BatchError> {
    let batch = Batch::parse(bytes)?.unwrap();
    batch.records(&mut NoCodecs)?.map(|record| record.map(|it| (it.offset, it.timestamp))).collect()
}

pub(crate) fn fetch(view: View<'_>, start: Start, max_bytes: u32) -> Result<Vec<u8>, LogError> {
    let mut request = FetchRequest::new(start);
    request.max_bytes = max_bytes;
    Ok(view.plan(&request)?.range.as_ref().map_or(Vec::new(), bytes_of))
}

pub(crate) fn bytes_of(range: &FileRange) -> Vec<u8> {
    let mut bytes = vec![0; range.size()];
    range.read(&mut bytes).unwrap();
    bytes
}

pub(crate) fn whole_batches(mut bytes: &[u8]) -> Vec<Batch<'_>> {
    let next =
        || Batch::parse(bytes).unwrap().inspect(|batch| bytes = &bytes[batch.bytes().len()..]);
    std::iter::from_fn(next).collect()
}

/// Each batch's first offset and its first record's filler.
pub(crate) fn contents(view: View<'_>) -> Result<Vec<(u64, u8)>, LogError> {
    let (mut start, mut found) = (Start::First, Vec::new());
    loop {
        let bytes = fetch(view, start, 0)?;
        let Some(batch) = Batch::parse(&bytes)? else { return Ok(found) };
        let filler = batch.records(&mut NoCodecs)?.next().unwrap()?.value.unwrap()[0];
        found.push((batch.header().base_offset(), filler));
        start = Start::Offset(batch.header().next_offset());
    }
}

pub(crate) fn with_view<T>(disk: &Disk, work: impl FnOnce(View<'_>) -> T) -> T {
    work(View::new(disk, &Extent::discover(disk, &mut [0; 200]).unwrap()))
}

pub(crate) fn damage(disk: &Disk) -> Vec<Damage> {
    let mut found = Vec::new();
    with_view(disk, |view| view.verify(&mut [0; 4096], &mut NoCodecs, &mut |it| found.push(it)))
        .unwrap();
    found
}

pub(crate) fn edit(disk: &Disk, name: FileName, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = disk.files().remove(&name).unwrap();
    change(&mut bytes);
    disk.put(name, &bytes);
}

pub(crate) fn copy(disk: &Disk) -> Disk {
    let copy = Disk::new();
    disk.files().iter().for_each(|(name, bytes)| copy.put(*name, bytes));
    copy
}

/// Gives an edited magic 2 batch a CRC that matches.
pub(crate) fn reseal(bytes: &mut [u8]) {
    let crc = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
}
