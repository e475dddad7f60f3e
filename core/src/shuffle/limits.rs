//! What a node can hold.

use crate::memory::ALIGNMENT_MAX;

/// The sizes of a node's pool and tables. They decide its memory, which never grows.
///
/// Slots are returned on closing, so these bound what is open at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Limits {
    /// The largest record that is never split, in bytes. A multiple of 64; 32 KiB by default.
    pub segment_size: u32,
    /// Segments in the pool. Each subpartition needs one, and each remote channel two by default.
    pub segments: u32,
    /// The largest record that is written or accepted, in bytes. 64 MiB by default.
    pub record_size_max: u32,
    /// Result partitions.
    pub partitions: u32,
    /// Subpartitions of all partitions together.
    pub subpartitions: u32,
    /// Input gates.
    pub gates: u32,
    /// Channels of all gates together.
    pub channels: u32,
    /// Channels of other nodes that read from this one, or wait to.
    pub requests: u32,
    /// Fetches that this node makes of other nodes' logs, and as many that it serves.
    pub fetches: u32,
    /// Connections to other nodes. One that no channel uses is closed when its slot is needed.
    pub links: u32,
    /// Segments that are set aside for each link, besides the pool's. 1 by default; a transport
    /// with a [receive window](crate::Transport::receive_window) needs the least of that.
    pub link_segments: u32,
    /// How many drivers share the node's links. It is 1 by default, and at most 64.
    #[doc(hidden)]
    pub drivers: u32,
}

/// How much more memory a node must be started with to have more segments, in bytes.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct SegmentCost {
    /// For each segment.
    pub each: u64,
    /// On top of that, however many they are.
    pub once: u64,
}

impl Limits {
    /// The most drivers that a node can have.
    #[doc(hidden)]
    pub const DRIVERS_MAX: u32 = 64;

    pub(crate) fn is_segment_size(size: u32) -> bool {
        (64..=64 << 20).contains(&size) && (size as usize).is_multiple_of(ALIGNMENT_MAX)
    }

    /// A pool of `segments`, as many slots of each kind, and no fetches or links.
    pub const fn new(segments: u32) -> Self {
        Self {
            segment_size: 32 << 10,
            segments,
            record_size_max: 64 << 20,
            partitions: segments,
            subpartitions: segments,
            gates: segments,
            channels: segments,
            requests: segments,
            fetches: 0,
            links: 0,
            link_segments: 1,
            drivers: 1,
        }
    }

    /// The slots for peers. There are two for each link, so that a peer can wait while an idle link
    /// is closed.
    #[inline(always)]
    pub(crate) const fn peers(&self) -> u32 {
        self.links.saturating_mul(2)
    }

    #[inline(always)]
    pub(crate) const fn segments_of_links(&self) -> u32 {
        self.links.saturating_mul(self.link_segments)
    }
}
