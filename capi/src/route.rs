//! How a writer chooses among its consumers.

use std::ffi::c_void;

use penstock::{Rescale, Route};

use crate::boundary::{Partitioner, call, input, output};
use crate::code::penstock_code;
use crate::error::{Failure, Result, check_reserved};
use crate::key::penstock_key;

/// Everything to the first consumer. With one consumer, this is Flink's forward route.
pub const PENSTOCK_ROUTE_GLOBAL: i32 = 0;
/// To each consumer in turn, from a random start.
pub const PENSTOCK_ROUTE_REBALANCE: i32 = 1;
/// In turn to this producer's share of the consumers. See penstock_route_rescale_source().
pub const PENSTOCK_ROUTE_RESCALE: i32 = 2;
/// Each record to a consumer drawn at random.
pub const PENSTOCK_ROUTE_RANDOM: i32 = 3;
/// Every record to every consumer.
pub const PENSTOCK_ROUTE_BROADCAST: i32 = 4;
/// By key groups, as Flink's keyBy.
pub const PENSTOCK_ROUTE_KEY: i32 = 5;
/// As Kafka's Java producer partitions records that have a key.
pub const PENSTOCK_ROUTE_KAFKA_KEY: i32 = 6;
/// By the route's `choose`.
pub const PENSTOCK_ROUTE_CUSTOM: i32 = 7;

/// Some calls allocate for each consumer, and a failed allocation would abort the program.
const CONSUMERS_MAX: u32 = 1 << 20;

/// Returns the subpartition of a record, which must be below `consumers`. `data` is the key, with a
/// number in big-endian order, or the record if it has none, and is lent until this returns. It runs
/// within the call that needs it, on that thread, and may be asked about one record more than once.
pub type penstock_choose_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        data: *const c_void,
        len: usize,
        consumers: u32,
    ) -> u32,
>;

/// How many consumers an edge has, and which one each record goes to. Fields that its kind does not
/// use are ignored.
#[repr(C)]
pub struct penstock_route {
    /// One of PENSTOCK_ROUTE_*.
    pub kind: i32,
    /// From 1 to 1048576.
    pub consumers: u32,
    /// By key: from `consumers` to 32768, or 0 for Flink's default.
    pub key_groups: u32,
    /// To rescale: how many producers the edge has.
    pub producers: u32,
    /// A custom route's function.
    pub choose: penstock_choose_fn,
    /// What `choose` is given. It stays yours, and must be valid until the writer is freed.
    pub context: *mut c_void,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_route {
    /// A custom route is a global one, to which the caller adds the [`partitioner`](Self::partitioner).
    pub(crate) fn of_producer(&self, producer: u32) -> Result<Route> {
        check_reserved(&self.reserved, "a route")?;
        if !(1..=CONSUMERS_MAX).contains(&self.consumers) {
            let rule = format_args!("a route must have from 1 to {CONSUMERS_MAX} consumers");
            return Err(Failure::invalid(rule));
        }
        let consumers = self.consumers as usize;
        Ok(match self.kind {
            PENSTOCK_ROUTE_GLOBAL | PENSTOCK_ROUTE_CUSTOM => Route::global(consumers),
            PENSTOCK_ROUTE_REBALANCE => Route::rebalance(consumers),
            PENSTOCK_ROUTE_RESCALE if producer >= self.producers => {
                return Err(Failure::invalid("the producer must be below the route's `producers`"));
            }
            PENSTOCK_ROUTE_RESCALE => Rescale::new(self.producers, self.consumers).route(producer),
            PENSTOCK_ROUTE_RANDOM => Route::random(consumers),
            PENSTOCK_ROUTE_BROADCAST => Route::broadcast(consumers),
            PENSTOCK_ROUTE_KEY if self.key_groups == 0 => Route::by_key(consumers),
            PENSTOCK_ROUTE_KEY => Route::by_key_groups(consumers, self.key_groups as usize),
            PENSTOCK_ROUTE_KAFKA_KEY => Route::by_kafka_key(consumers),
            other => return Err(Failure::unknown("PENSTOCK_ROUTE_", other)),
        })
    }

    /// For a call that opens no writer, which would check it.
    fn checked(&self) -> Result<Route> {
        let route = self.of_producer(0)?;
        route.check()?;
        Ok(route)
    }

    pub(crate) unsafe fn partitioner(&self) -> Result<Option<Partitioner>> {
        let is_custom = self.kind == PENSTOCK_ROUTE_CUSTOM;
        is_custom.then(|| Partitioner::new(self.choose, self.context)).transpose()
    }
}

/// The key group of `key` on a PENSTOCK_ROUTE_KEY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_route_key_group(
    route: *const penstock_route,
    key: *const penstock_key,
    group: *mut u32,
) -> penstock_code {
    call(|| {
        let found = input(route, "route")?.checked()?.key_group(input(key, "key")?.key()?);
        let found = found.ok_or_else(|| Failure::invalid("the route has no key groups"))?;
        output(group, "group")?.write(found as u32);
        Ok(())
    })
}

/// The key groups that a consumer of a PENSTOCK_ROUTE_KEY owns: from `first` up to, but not
/// including, `end`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_route_key_group_range(
    route: *const penstock_route,
    consumer: u32,
    first: *mut u32,
    end: *mut u32,
) -> penstock_code {
    call(|| {
        let range = input(route, "route")?.checked()?.key_group_range(consumer as usize);
        let refuse = || Failure::invalid("the route has no key groups, or no such consumer");
        let range = range.ok_or_else(refuse)?;
        output(first, "first")?.write(range.start as u32);
        output(end, "end")?.write(range.end as u32);
        Ok(())
    })
}

/// One of the producers that a consumer of a PENSTOCK_ROUTE_RESCALE reads, with the subpartition to
/// ask it for, or PENSTOCK_END past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_route_rescale_source(
    route: *const penstock_route,
    consumer: u32,
    index: usize,
    producer: *mut u32,
    subpartition: *mut u32,
) -> penstock_code {
    call(|| {
        let route = input(route, "route")?;
        route.of_producer(0)?;
        if route.kind != PENSTOCK_ROUTE_RESCALE || consumer >= route.consumers {
            return Err(Failure::invalid("the route does not rescale, or has no such consumer"));
        }
        let mut sources = Rescale::new(route.producers, route.consumers).sources(consumer);
        let (found_producer, found_subpartition) = sources.nth(index).ok_or(Failure::END)?;
        output(producer, "producer")?.write(found_producer);
        output(subpartition, "subpartition")?.write(found_subpartition as u32);
        Ok(())
    })
}
