//! The name that partition 0 takes when its topic is deleted.
//!
//! That one rename deletes the topic, and needs no free space. While a directory has the name, the
//! other partitions and the topic's commits may still have to be removed, also after a crash.

/// Its name is `deleted-PARTITIONS.HASH-delete`, which a broker clears away as it does its own.
pub(super) struct Tombstone {
    name: String,
    /// A topic's name can be almost as long as a file's, which leaves room only for its hash.
    hash: u128,
    partitions: usize,
}

impl Tombstone {
    pub(super) fn new(topic: &str, partitions: usize) -> Self {
        let hash = fnv1a(topic);
        Self { name: format!("deleted-{partitions}.{hash:032x}-delete"), hash, partitions }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let middle = name.strip_prefix("deleted-")?.strip_suffix("-delete")?;
        let (partitions, hash) = middle.split_once('.')?;
        let hash = u128::from_str_radix(hash, 16).ok()?;
        Some(Self { name: name.to_owned(), hash, partitions: partitions.parse().ok()? })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_of(&self, topic: &str) -> bool {
        self.hash == fnv1a(topic)
    }

    pub(super) fn partitions(&self) -> usize {
        self.partitions
    }
}

/// The 128-bit FNV-1a hash. Unlike the standard library's, it is the same in every build.
pub(super) fn fnv1a(text: &str) -> u128 {
    const OFFSET_BASIS: u128 = 0x6c62272e07bb014262b821756295c58d;
    const PRIME: u128 = 0x0000000001000000000000000000013b;
    text.bytes().fold(OFFSET_BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}
