//! Restoring an unaligned checkpoint with another parallelism.

use std::ffi::c_void;

use penstock::{InFlight, Key, Route, SavedEdge};

use crate::boundary::{
    Kind, Opaque, Slot, array, bytes, call, exclusive, find_key, free, input, output,
};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::failures::cannot_restore;
use crate::key::penstock_key;
use crate::names::{convert, penstock_bytes, penstock_partition};
use crate::route::{PENSTOCK_ROUTE_RESCALE, penstock_route};

/// Fills in `key` with the very key that a saved record was written with. The record is lent until
/// the deal returns. The key's bytes must be valid until this is called again or the deal returns.
pub type penstock_key_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        data: *const c_void,
        len: usize,
        key: *mut penstock_key,
    ),
>;

/// The records that were in flight on one edge at one checkpoint, for a job that restores it with
/// another parallelism. One thread at a time may use it.
pub struct penstock_saved_edge {
    edge: SavedEdge,
    dealt: Vec<InFlight>,
    /// These point into `dealt`, and are lent to the caller.
    lent: Vec<penstock_bytes>,
}

impl Opaque for penstock_saved_edge {
    const KIND: Kind = Kind::SavedEdge;
}

/// The caller may reuse a key's bytes for the next one.
#[derive(Default)]
struct CopiedKey {
    hash_code: i32,
    bytes: Vec<u8>,
}

impl CopiedKey {
    fn of(key: impl Key) -> Self {
        Self { hash_code: key.hash_code(), bytes: key.with_bytes(<[u8]>::to_vec) }
    }
}

impl Key for CopiedKey {
    fn hash_code(&self) -> i32 {
        self.hash_code
    }

    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        read(&self.bytes)
    }
}

unsafe fn parse(saved: &penstock_bytes) -> Result<InFlight> {
    InFlight::from_bytes(bytes(saved.data, saved.len, "data")?).map_err(cannot_restore)
}

/// Joins what every writer and every gate of one edge saved at one checkpoint. `writers[i]` is what
/// the writer of `partitions[i]` saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_saved_edge_new(
    partitions: *const penstock_partition,
    writers: *const penstock_bytes,
    writer_count: usize,
    gates: *const penstock_bytes,
    gate_count: usize,
    saved: *mut *mut penstock_saved_edge,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(saved, "saved")?;
        let ids = convert(array(partitions, writer_count, "partitions")?, |it| it.id())?;
        let writers = convert(array(writers, writer_count, "writers")?, |it| parse(it))?;
        let gates = convert(array(gates, gate_count, "gates")?, |it| parse(it))?;
        let edge = SavedEdge::new(ids.into_iter().zip(&writers), &gates)?;
        slot.fill(penstock_saved_edge { edge, dealt: Vec::new(), lent: Vec::new() });
        Ok(())
    })
}

/// Deals the records to the consumers of a new route. `(*dealt)[i]` is what to restore into the gate
/// of consumer i, and the new writers restore nothing. The array and its bytes are lent until the
/// next deal, or until `saved` is freed.
///
/// `key_of` is NULL if the records were written without keys. It runs within this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_saved_edge_deal(
    saved: *mut penstock_saved_edge,
    route: *const penstock_route,
    key_of: penstock_key_fn,
    context: *mut c_void,
    dealt: *mut *const penstock_bytes,
) -> penstock_code {
    call(|| {
        let saved = &mut *exclusive(saved, "saved")?;
        let dealt = output(dealt, "dealt")?;
        let given = input(route, "route")?;
        if given.kind == PENSTOCK_ROUTE_RESCALE {
            return Err(Failure::invalid("records cannot be dealt by a PENSTOCK_ROUTE_RESCALE"));
        }
        // The runtime's closures cannot fail, so a bad key is noted and the deal is thrown away.
        let mut refusal = Ok(());
        let mut key = |record: &[u8]| {
            let found = find_key(key_of, context, record).and_then(|key| key.key());
            found.map(CopiedKey::of).unwrap_or_else(|failure| {
                refusal = Err(failure);
                CopiedKey::default()
            })
        };
        let route: Route = given.of_producer(0)?;
        let outcome = match (given.partitioner()?, key_of.is_some()) {
            (None, false) => saved.edge.deal(&route),
            (None, true) => saved.edge.deal_by_key(&route, key),
            (Some(mut partitioner), has_keys) => saved.edge.deal_by_partitioner(
                route.subpartitions(),
                |record, count| match has_keys {
                    true => partitioner.choose(&key(record).bytes, count),
                    false => partitioner.choose(record, count),
                },
            ),
        };
        refusal?;
        saved.dealt = outcome?;
        saved.lent = saved.dealt.iter().map(|share| share.as_bytes().into()).collect();
        dealt.write(saved.lent.as_ptr());
        Ok(())
    })
}

/// Frees the saved edge.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_saved_edge_free(saved: *mut penstock_saved_edge) {
    free(saved);
}
