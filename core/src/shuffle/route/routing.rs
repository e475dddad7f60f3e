//! Choosing the subpartition that a record goes to.

use core::ops::Range;

use super::key::{self, Key};
use super::shape::{self, RouteShape};
use crate::memory::with_wide_vectors;
use crate::shuffle::error::OpenError;

const KEY_GROUPS_MAX: usize = 32_768;

/// How many subpartitions a partition has, and which one each record goes to.
///
/// A partitioner that needs state of its own needs no route: emit to the subpartition it chooses.
///
/// ```
/// use penstock_core::Route;
///
/// // Where Flink's `keyBy` puts the integer 0 at parallelism 7.
/// assert_eq!(Route::by_key(7).select_keyed(0), 5);
/// ```
#[derive(Clone, Debug)]
pub struct Route {
    kind: Kind,
    subpartitions: usize,
    /// Where the next record goes, if that does not depend on the record.
    next: usize,
}

#[derive(Clone, Debug)]
#[repr(u8)]
enum Kind {
    RoundRobin {
        random_start: bool,
    },
    First,
    Broadcast,
    Random {
        state: u64,
    },
    KeyGroups {
        groups: usize,
    },
    /// Key groups that number a power of two, as they do by default, need no division.
    /// `scale` is the consumers per group, times 2^32.
    MaskedKeyGroups {
        mask: u16,
        scale: u64,
    },
    Murmur2,
    Custom(fn(&[u8], usize) -> usize),
}

impl Route {
    const fn new(kind: Kind, subpartitions: usize) -> Self {
        Self { kind, subpartitions, next: 0 }
    }

    pub(super) const fn round_robin(consumers: usize, random_start: bool) -> Self {
        let kind = if consumers == 1 { Kind::First } else { Kind::RoundRobin { random_start } };
        Self::new(kind, consumers)
    }

    /// Everything to a single consumer.
    pub const fn forward() -> Self {
        Self::global(1)
    }

    /// Everything to the first consumer. The others see only the end.
    pub const fn global(consumers: usize) -> Self {
        Self::new(Kind::First, consumers)
    }

    /// Round robin, from a random start. For a few consumers per producer, see [`Rescale`](crate::Rescale).
    pub const fn rebalance(consumers: usize) -> Self {
        Self::round_robin(consumers, true)
    }

    /// Each record to a consumer drawn at random.
    pub const fn random(consumers: usize) -> Self {
        Self::new(Kind::Random { state: 0 }, consumers)
    }

    /// Every record to every consumer, whichever subpartition it is emitted to.
    ///
    /// It is written once, so the slowest consumer sets the pace.
    pub const fn broadcast(consumers: usize) -> Self {
        Self::new(Kind::Broadcast, consumers)
    }

    /// As Flink's `keyBy`, with its default maximum parallelism for that many consumers.
    pub fn by_key(consumers: usize) -> Self {
        let headroom = consumers.saturating_add(consumers / 2).clamp(128, KEY_GROUPS_MAX);
        Self::by_key_groups(consumers, headroom.next_power_of_two())
    }

    /// As Flink's `keyBy`, with `max_parallelism` key groups: from `consumers` to 32,768.
    pub const fn by_key_groups(consumers: usize, max_parallelism: usize) -> Self {
        let groups = max_parallelism;
        let kind = if groups.is_power_of_two() && consumers <= groups && groups <= KEY_GROUPS_MAX {
            let scale = ((consumers as u64) << 32) / groups as u64;
            Kind::MaskedKeyGroups { mask: groups as u16 - 1, scale }
        } else {
            Kind::KeyGroups { groups }
        };
        Self::new(kind, consumers)
    }

    /// As Kafka's Java producer partitions records that have a key.
    pub const fn by_kafka_key(consumers: usize) -> Self {
        Self::new(Kind::Murmur2, consumers)
    }

    /// By `choose(bytes, consumers)`, where the bytes are the key's, or the record's if it has none.
    pub const fn custom(consumers: usize, choose: fn(&[u8], usize) -> usize) -> Self {
        Self::new(Kind::Custom(choose), consumers)
    }

    /// How many subpartitions the route chooses among.
    pub const fn subpartitions(&self) -> usize {
        self.subpartitions
    }

    /// The key groups that `consumer` owns, if this route has key groups and that consumer.
    ///
    /// ```
    /// # use penstock_core::Route;
    /// assert_eq!(Route::by_key_groups(3, 128).key_group_range(1), Some(43..86));
    /// ```
    pub fn key_group_range(&self, consumer: usize) -> Option<Range<usize>> {
        let groups = self.key_groups().filter(|_| consumer < self.subpartitions)?;
        let first = |consumer: usize| (consumer * groups).div_ceil(self.subpartitions);
        Some(first(consumer)..first(consumer + 1))
    }

    /// The key group of `key`, if this route has key groups.
    pub fn key_group(&self, key: impl Key) -> Option<usize> {
        let groups = self.key_groups()?;
        (key::spread(key.hash_code()) as usize).checked_rem(groups)
    }

    /// The shape of a route that a partition has been opened with.
    #[doc(hidden)]
    pub fn shape(&self) -> RouteShape {
        let kind = match self.kind {
            Kind::RoundRobin { random_start: true } => shape::REBALANCE,
            Kind::RoundRobin { random_start: false } => shape::RESCALE,
            Kind::First => shape::FIRST,
            Kind::Random { .. } => shape::RANDOM,
            Kind::Broadcast => shape::BROADCAST,
            Kind::KeyGroups { .. } | Kind::MaskedKeyGroups { .. } => shape::KEY_GROUPS,
            Kind::Murmur2 => shape::KAFKA_KEY,
            Kind::Custom(_) => shape::CUSTOM,
        };
        let key_groups = self.key_groups().unwrap_or(0) as u32;
        RouteShape { subpartitions: self.subpartitions as u32, kind, key_groups }
    }

    fn key_groups(&self) -> Option<usize> {
        match self.kind {
            Kind::KeyGroups { groups } => Some(groups),
            Kind::MaskedKeyGroups { mask, .. } => Some(usize::from(mask) + 1),
            _ => None,
        }
    }

    /// Where the next record goes if it has this key. Routes that need no key ignore it.
    ///
    /// # Panics
    ///
    /// May panic for a route that no partition would open with, such as one with no consumers.
    #[inline(always)]
    pub fn select_keyed(&self, key: impl Key) -> usize {
        match self.kind {
            Kind::MaskedKeyGroups { mask, scale } => {
                ((u64::from(key::spread(key.hash_code()) as u16 & mask) * scale) >> 32) as usize
            }
            Kind::KeyGroups { groups } => {
                key::spread(key.hash_code()) as usize % groups * self.subpartitions / groups
            }
            Kind::Murmur2 => key.with_bytes(key::murmur2) as usize % self.subpartitions,
            Kind::Custom(choose) => key.with_bytes(|bytes| choose(bytes, self.subpartitions)),
            _ => self.next,
        }
    }

    /// Where `record` goes if it is next, or `None` if the route needs a key.
    #[inline]
    pub fn select(&self, record: &[u8]) -> Option<usize> {
        match self.kind {
            Kind::RoundRobin { .. } | Kind::First | Kind::Broadcast | Kind::Random { .. } => {
                Some(self.next)
            }
            Kind::KeyGroups { .. } | Kind::MaskedKeyGroups { .. } | Kind::Murmur2 => None,
            Kind::Custom(choose) => Some(choose(record, self.subpartitions)),
        }
    }

    /// Where each of the next records goes, if they have these keys. The route is not moved on.
    #[inline]
    pub(crate) fn select_all(&self, keys: impl Iterator<Item: Key>, chosen: &mut [u32]) {
        // The commonest kind gets a loop of its own, which has no branch and only 32-bit arithmetic,
        // so that it hashes eight keys at once. Reading 64-bit keys in the same loop would halve that.
        if let Kind::MaskedKeyGroups { mask, .. } = self.kind {
            let consumers = self.subpartitions as u32;
            return with_wide_vectors(
                #[inline(always)]
                || {
                    for (place, key) in chosen.iter_mut().zip(keys) {
                        *place = key.hash_code().cast_unsigned();
                    }
                    for place in chosen {
                        let group = key::spread(place.cast_signed()) & u32::from(mask);
                        *place = (group * consumers) >> mask.count_ones();
                    }
                },
            );
        }
        let mut route = self.clone();
        for (place, key) in chosen.iter_mut().zip(keys) {
            *place = route.take_keyed(key).try_into().unwrap_or(u32::MAX);
        }
    }

    /// Where the next record goes, if that takes neither a division nor the caller's own code.
    #[inline(always)]
    pub(crate) fn select_quickly(&self, key: Option<i64>) -> Option<usize> {
        match (&self.kind, key) {
            (Kind::RoundRobin { .. } | Kind::First | Kind::Broadcast, _) => Some(self.next),
            (Kind::MaskedKeyGroups { .. }, Some(key)) => Some(self.select_keyed(key)),
            _ => None,
        }
    }

    /// Moves on from a record that [`select_quickly`](Self::select_quickly) has placed.
    #[inline(always)]
    pub(crate) fn advance_quickly(&mut self) {
        if let Kind::RoundRobin { .. } = self.kind {
            self.next = if self.next + 1 == self.subpartitions { 0 } else { self.next + 1 };
        }
    }

    /// Whether every record goes to the first subpartition, given whether it has a key.
    pub(crate) fn is_always_first(&self, has_key: bool) -> bool {
        match self.kind {
            Kind::First | Kind::Broadcast => true,
            Kind::KeyGroups { .. } | Kind::MaskedKeyGroups { .. } | Kind::Murmur2 => {
                has_key && self.subpartitions == 1
            }
            _ => false,
        }
    }

    /// Selects and advances. Only the commonest route is inlined into the caller's loop.
    #[inline]
    #[doc(hidden)]
    pub fn take_keyed(&mut self, key: impl Key) -> usize {
        match self.kind {
            Kind::MaskedKeyGroups { .. } => self.select_keyed(key),
            _ => self.take_by(|route| route.select_keyed(key)),
        }
    }

    /// As `take_keyed`, for a record without a key.
    #[inline]
    #[doc(hidden)]
    pub fn take(&mut self, record: &[u8]) -> Option<usize> {
        match self.kind {
            Kind::RoundRobin { .. } => {
                let subpartition = self.next;
                self.advance();
                Some(subpartition)
            }
            Kind::First | Kind::Broadcast => Some(0),
            _ => self.take_by(|route| route.select(record)),
        }
    }

    #[cold]
    #[inline(never)]
    fn take_by<T>(&mut self, select: impl FnOnce(&Self) -> T) -> T {
        let selected = select(self);
        self.advance();
        selected
    }

    /// Moves on to the next record.
    #[inline]
    pub(crate) fn advance(&mut self) {
        match &mut self.kind {
            Kind::RoundRobin { .. } => {
                self.next = if self.next + 1 == self.subpartitions { 0 } else { self.next + 1 };
            }
            Kind::Random { state } => self.next = draw(state, self.subpartitions),
            _ => {}
        }
    }

    /// Moves on by that many records.
    pub(crate) fn advance_by(&mut self, records: usize) {
        match self.kind {
            Kind::RoundRobin { .. } => self.next = (self.next + records) % self.subpartitions,
            Kind::Random { .. } => (0..records).for_each(|_| self.advance()),
            _ => {}
        }
    }

    pub(crate) fn is_broadcast(&self) -> bool {
        matches!(self.kind, Kind::Broadcast)
    }

    pub(crate) fn seed(&mut self, mut seed: u64) {
        match &mut self.kind {
            Kind::RoundRobin { random_start: true } => {
                self.next = draw(&mut seed, self.subpartitions);
            }
            Kind::Random { state } => {
                self.next = draw(&mut seed, self.subpartitions);
                *state = seed;
            }
            _ => {}
        }
    }

    /// Fails unless a partition can be opened with this route.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), OpenError> {
        match self.kind {
            _ if self.subpartitions == 0 => {
                Err(OpenError::invalid("a partition needs at least one consumer"))
            }
            Kind::KeyGroups { groups }
                if !(self.subpartitions..=KEY_GROUPS_MAX).contains(&groups) =>
            {
                Err(OpenError::invalid(
                    "the maximum parallelism must be from the number of consumers to 32,768",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// A uniform number below `bound`, by SplitMix64.
fn draw(state: &mut u64, bound: usize) -> usize {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (((mixed >> 32) * bound as u64) >> 32) as usize
}
