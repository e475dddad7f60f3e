//! What has been appended to a compacted log, and what must be left of it.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::batch::{Batch, Marker, NoCodecs};
use penstock_core::log::{CompactionConfig, FetchRequest, Start, View};

/// One offset of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) time: i64,
    /// The producer, if the entry is part of a transaction.
    pub(super) transaction: Option<i64>,
    pub(super) content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Record { key: Option<Vec<u8>>, value: Option<Vec<u8>> },
    Marker(Marker),
}

/// A log as it was written, or as it is read.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) entries: BTreeMap<u64, Entry>,
    /// The producer and the time of each batch of an idempotent producer, by its last offset.
    pub(super) batches: BTreeMap<u64, (i64, i64)>,
}

/// What a reader of committed records makes of a log.
struct Decided {
    committed: BTreeSet<u64>,
    open: BTreeSet<u64>,
}

impl Contents {
    /// Reads a whole log, whose batches must follow each other without a gap.
    pub(super) fn read(view: View<'_>, mut offset: u64) -> Self {
        let mut this = Self::default();
        loop {
            let plan = view.plan(&FetchRequest::new(Start::Offset(offset))).expect("a sound log");
            let Some(range) = plan.range else { return this };
            let mut bytes = vec![0; range.size()];
            range.read(&mut bytes).expect("a plan is within its file");
            let mut rest = &bytes[..];
            while let Some(batch) = Batch::parse(rest).expect("a sound batch") {
                assert!(batch.header().base_offset() <= offset, "there is a gap at {offset}");
                this.add(&batch, offset);
                offset = batch.header().next_offset();
                rest = &rest[batch.bytes().len()..];
            }
        }
    }

    /// Adds the batch's entries from `offset` on.
    pub(super) fn add(&mut self, batch: &Batch<'_>, offset: u64) {
        let header = batch.header();
        let producer = header.producer().map(|it| it.id);
        if let Some(producer) = producer.filter(|_| !header.is_control()) {
            self.batches.insert(header.last_offset(), (producer, header.max_timestamp()));
        }
        for record in batch.records(&mut NoCodecs).expect("plain records") {
            let record = record.expect("a sound record");
            let [key, value] = [record.key, record.value].map(|field| field.map(<[u8]>::to_vec));
            let content = batch.marker().map_or(Content::Record { key, value }, Content::Marker);
            let transaction = producer.filter(|_| header.is_transactional());
            if record.offset >= offset {
                let entry = Entry { time: record.timestamp, transaction, content };
                assert_eq!(self.entries.insert(record.offset, entry), None, "a repeated offset");
            }
        }
    }

    pub(super) fn keep_only(&mut self, offsets: std::ops::Range<u64>) {
        self.entries.retain(|offset, _| offsets.contains(offset));
        self.batches.retain(|offset, _| offsets.contains(offset));
    }

    /// Checks that compaction may have left `read` of these contents, by the time `now`.
    pub(super) fn check(&self, read: &Self, config: &CompactionConfig, now: i64) {
        for (offset, entry) in &read.entries {
            assert_eq!(Some(entry), self.entries.get(offset), "a wrong record at {offset}");
        }
        let ours = self.decide();
        let theirs = read.decide();
        assert_eq!(theirs.open, ours.open, "an open transaction has changed");
        assert!(theirs.committed.is_subset(&ours.committed), "an aborted record shows");

        let stable_offset = ours.open.first().copied().unwrap_or(u64::MAX);
        let found = read.last_of_each_key(&theirs, stable_offset);
        for (key, offset) in self.last_of_each_key(&ours, stable_offset) {
            let entry = &self.entries[&offset];
            let is_old = entry.time + config.tombstone_retention.as_millis() as i64 <= now;
            let may_be_gone =
                is_old && matches!(entry.content, Content::Record { value: None, .. });
            match found.get(key) {
                None => assert!(may_be_gone, "the last record of a key is gone, at {offset}"),
                Some(&at) => assert_eq!(at, offset, "an older value of a key has come back"),
            }
        }
        for &offset in &ours.committed {
            let is_keyless =
                matches!(self.entries[&offset].content, Content::Record { key: None, .. });
            let must_stay = is_keyless || offset >= stable_offset;
            assert!(!must_stay || theirs.committed.contains(&offset), "{offset} is gone");
        }

        let last_batches: BTreeMap<_, _> =
            self.batches.iter().map(|(&offset, &(id, time))| (id, (offset, time))).collect();
        for (id, (offset, time)) in last_batches {
            let is_old = time + config.producer_retention.as_millis() as i64 <= now;
            assert!(is_old || read.batches.contains_key(&offset), "producer {id} is forgotten");
        }
    }

    /// Checks that below `end_offset` nothing is left which compaction should have dropped.
    pub(super) fn check_is_clean(&self, end_offset: u64) {
        let decided = self.decide();
        let last = self.last_of_each_key(&decided, end_offset);
        for (offset, entry) in self.entries.range(..end_offset) {
            if let Content::Record { key, .. } = &entry.content {
                assert!(decided.committed.contains(offset), "{offset} was aborted, and is left");
                let is_last = key.as_deref().is_none_or(|key| last[key] == *offset);
                assert!(is_last, "{offset} has been replaced, and is left");
            }
        }
    }

    fn decide(&self) -> Decided {
        let mut committed = BTreeSet::new();
        let mut open: BTreeMap<i64, Vec<u64>> = BTreeMap::new();
        for (&offset, entry) in &self.entries {
            match (entry.transaction, &entry.content) {
                (None, _) => _ = committed.insert(offset),
                (Some(id), Content::Record { .. }) => open.entry(id).or_default().push(offset),
                (Some(id), Content::Marker(Marker::Abort)) => _ = open.remove(&id),
                (Some(id), Content::Marker(Marker::Commit)) => {
                    committed.extend(open.remove(&id).unwrap_or_default());
                }
            }
        }
        Decided { committed, open: open.into_values().flatten().collect() }
    }

    fn last_of_each_key(&self, decided: &Decided, end_offset: u64) -> BTreeMap<&[u8], u64> {
        let keyed = |&offset| match &self.entries[&offset].content {
            Content::Record { key, .. } => Some((key.as_deref()?, offset)),
            Content::Marker(_) => None,
        };
        decided.committed.range(..end_offset).filter_map(keyed).collect()
    }
}
