//! Sizing a node, and starting one in the caller's memory.

use core::time::Duration;

use crate::link::{Driver, Settings, Token};
use crate::memory::{Carver, Counted, Region, capacity};
use crate::shuffle::parts::{Identity, Parts};
use crate::shuffle::{Exchange, Limits, NODE_NAME_MAX, NodeName};
use crate::text::reason;
use crate::time::Instant;

/// Everything that is fixed when a node starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config<'a> {
    /// What the node can hold.
    pub limits: Limits,
    /// What peers call this node: usually the URL that they dial. A [`Source`](crate::Source) with
    /// this name is local. Empty by default.
    pub name: &'a str,
    /// Tells this run of the node from earlier ones, and seeds random routing. Pass a random number
    /// or a count of boots.
    pub incarnation: u64,
    /// What a peer must have to connect, and what is sent to one that is dialled. None by default.
    pub token: Token,
    /// How long a channel waits for its producer's node to be reachable. 60 s by default.
    pub connect_timeout: Duration,
    /// How long a peer may be silent before its channels fail. 30 s by default.
    pub peer_timeout: Duration,
    /// When dialling a URL of the first scheme fails, its address is tried with the second.
    #[doc(hidden)]
    pub fallback: Option<[&'static str; 2]>,
    /// Reads the clock that the driver's `now` comes from. Waits begin and end on threads that pass
    /// no time, so timing them takes this, and so does debloating. It may be called under
    /// one of the node's locks, so it must not call the node.
    pub clock: Option<fn() -> Instant>,
    /// The URL schemes that each of the node's drivers has a transport for. Over these the node
    /// agrees to several connections. Any other scheme is the first driver's alone.
    #[doc(hidden)]
    pub spread_schemes: &'static [&'static str],
    /// Pairs of a scheme that this build has no transport for, and what to do about that.
    #[doc(hidden)]
    pub missing_transports: &'static [[&'static str; 2]],
}

impl Config<'_> {
    /// The defaults, with these limits.
    pub const fn new(limits: Limits) -> Self {
        Self {
            limits,
            name: "",
            incarnation: 0,
            token: Token::NONE,
            connect_timeout: Duration::from_secs(60),
            peer_timeout: Duration::from_secs(30),
            fallback: None,
            clock: None,
            spread_schemes: &[],
            missing_transports: &[],
        }
    }
}

/// Where a node's memory goes, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Footprint {
    /// The segments that partitions and gates share.
    pub segments: u64,
    /// The segments that are set aside for links, so that each can always drain its connection.
    pub link_segments: u64,
    /// Cursors, budgets, queues, wakers, and the slots of partitions, gates and their channels.
    pub shuffle_tables: u64,
    /// The state of each connection, and of each fetch that is served.
    pub link_tables: u64,
}

impl Footprint {
    /// The sum of the items.
    #[inline(always)]
    pub const fn total(&self) -> u64 {
        let tables = self.shuffle_tables + self.link_tables;
        self.segments.saturating_add(self.link_segments).saturating_add(tables)
    }
}

impl Limits {
    /// The memory that a node with these limits needs, item by item.
    #[inline(always)]
    pub const fn footprint(&self) -> Footprint {
        let capacity = capacity(self.segment_size) as u64;
        Footprint {
            segments: self.segments as u64 * capacity,
            link_segments: self.segments_of_links() as u64 * capacity,
            shuffle_tables: Carver::OVERHEAD + Counted::<Parts>::BYTES + Parts::table_bytes(self),
            link_tables: Driver::bytes(self),
        }
    }

    /// The size of the [`Region`] that a node with these limits needs, at any alignment.
    #[inline(always)]
    pub const fn bytes(&self) -> usize {
        let total = self.footprint().total();
        if total > usize::MAX as u64 { usize::MAX } else { total as usize }
    }
}

/// Why a node could not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum StartError {
    /// The region is smaller than [`Limits::bytes`].
    #[error("these limits need {needed} bytes, but {given} were given; add memory or lower them")]
    #[non_exhaustive]
    RegionTooSmall {
        /// The bytes that the limits need.
        needed: usize,
        /// The size of the region.
        given: usize,
    },
    /// A setting is out of range. The text gives the range.
    #[error("{0}")]
    Invalid(&'static str),
}

/// Starts a node in `region`. The crate's front page has an example.
// Inlining lets a program whose limits are constant drop the checks, and the tables that are empty.
#[inline(always)]
pub fn start(region: Region, config: &Config<'_>) -> Result<(Exchange, Driver), StartError> {
    let limits = &config.limits;
    check(config).map_err(StartError::Invalid)?;
    if config.name.len() > NODE_NAME_MAX {
        return Err(StartError::Invalid(reason("a node's name must be at most 255 bytes")));
    }
    let name = NodeName::or_empty(config.name);
    let needed = limits.bytes();
    if region.len() < needed {
        return Err(StartError::RegionTooSmall { needed, given: region.len() });
    }
    let Config { incarnation, clock, spread_schemes, .. } = *config;
    let Config { token, connect_timeout, peer_timeout, fallback, missing_transports, .. } = *config;
    let mut carver = region.into_carver();
    let parts = Parts::new(
        &mut carver,
        Identity { limits: *limits, name, incarnation, clock, spread_schemes },
    );
    let parts = carver.share(parts);
    let settings = Settings { token, connect_timeout, peer_timeout, fallback, missing_transports };
    Ok((Exchange::new(parts.clone()), Driver::new(&mut carver, parts, &settings)))
}

#[inline(always)]
fn check(config: &Config<'_>) -> Result<(), &'static str> {
    let Limits { segment_size, segments, partitions, subpartitions, gates, channels, .. } =
        config.limits;
    let Limits { requests, fetches, record_size_max, link_segments, .. } = config.limits;
    let links = config.limits.segments_of_links();
    let most = segments.max(partitions).max(subpartitions).max(gates).max(channels);
    let most = most.max(requests).max(fetches).max(links);
    if !Limits::is_segment_size(segment_size) {
        Err(reason("the segment size must be a multiple of 64 from 64 bytes to 64 MiB"))
    } else if most > 1 << 24 {
        Err(reason("no count of segments or slots may exceed 16,777,216"))
    } else if !matches!(config.limits.drivers, 1..=Limits::DRIVERS_MAX) {
        Err(reason("a node must have from 1 to 64 I/O threads"))
    } else if link_segments == 0 {
        Err(reason("each link needs a segment"))
    } else if record_size_max < segment_size.max(256) || record_size_max >= 1 << 31 {
        Err(reason(
            "the largest record must be at least 256 bytes and the segment size, and under 2 GiB",
        ))
    } else if config.peer_timeout < Duration::from_millis(10) {
        Err(reason("the peer timeout must be at least 10 ms"))
    } else {
        Ok(())
    }
}
