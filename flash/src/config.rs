//! A log's settings.

/// What an append does when the log has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum WhenFull {
    /// It fails with [`Error::Full`](crate::Error::Full).
    Refuse,
    /// It drops the oldest block of records. A reader that had yet to read them is told.
    DropOldest,
}

/// The settings of a [`FlashLog`](crate::FlashLog). They may differ from one mount to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// The identity that the log gets if the flash holds none yet. It is how a gateway tells a
    /// wiped device from its former self, so it must be random, and not a serial number. Not 0.
    pub identity: u64,
    /// What an append does when the log has no room.
    pub when_full: WhenFull,
    /// The longest value, in bytes. It is 128 by default, and is lowered to 4,095 and to what a
    /// block can hold. After lowering it, keep the [`FetchBuffer`](crate::FetchBuffer) as large
    /// until the longer records are acknowledged, or no fetch gets past them.
    pub value_max: usize,
    /// Whether the first write after each mount starts a newly erased block. It is off by default.
    ///
    /// A power cut can end a write before any bit has changed, and only an erase makes such a place
    /// fit for other data. So by default the log skips 32 bytes after a mount, and then writes a few
    /// zeroes that carry no data. If that write is cut in the same way, the next mount repeats it.
    /// Turn this on for a flash that forbids even that. Each reset then costs the rest of a block.
    pub new_block_on_mount: bool,
}

impl Config {
    /// The defaults, with these two settings.
    pub const fn new(identity: u64, when_full: WhenFull) -> Self {
        Self { identity, when_full, value_max: 128, new_block_on_mount: false }
    }
}
