//! What a gate lends its reader.

use std::ffi::c_void;

use penstock::{Event, Item, Records};

use crate::event::penstock_event;
use crate::names::penstock_bytes;

/// One or more records of one channel.
pub const PENSTOCK_ITEM_RECORDS: i32 = 1;
/// An event that is merged from all channels, or one channel's custom event.
pub const PENSTOCK_ITEM_EVENT: i32 = 2;
/// The gate's part in checkpoint `event.checkpoint` is complete. Store `in_flight` with it.
pub const PENSTOCK_ITEM_SAVED: i32 = 3;
/// A watermark, a change of idleness or the end of data, merged from the channels of one input.
pub const PENSTOCK_ITEM_INPUT_EVENT: i32 = 4;
/// Every channel of one input has ended, and none has failed.
pub const PENSTOCK_ITEM_INPUT_ENDED: i32 = 5;

/// What a gate yields. The gate lends it and all that it points to, and later versions may add
/// fields at its end. Fields that its kind does not use are zero. Skip a kind that you do not know.
#[repr(C)]
#[derive(Default)]
pub struct penstock_item {
    /// One of PENSTOCK_ITEM_*.
    pub kind: i32,
    /// The source of the records or the custom event. In a union, the sources are counted through.
    pub channel: u32,
    /// Which input of a union it came through or is about, counted from 0.
    pub input: u32,
    /// How many records there are.
    pub count: usize,
    /// Each record, unless they are strided.
    pub records: *const penstock_bytes,
    /// If the records are strided, record i is the `size` bytes at `data` + i * `stride`. They are
    /// only as aligned as their writer's option says.
    pub data: *const c_void,
    /// The size of each strided record.
    pub size: usize,
    /// This is above 0 if the records are strided.
    pub stride: usize,
    /// The event.
    pub event: penstock_event,
    /// What the checkpoint's barrier overtook here. Those records are still yielded as usual.
    pub in_flight: penstock_bytes,
}

/// The memory behind the item that the caller was last given.
#[derive(Default)]
pub(super) struct Loan {
    item: penstock_item,
    records: Vec<penstock_bytes>,
}

impl Loan {
    pub(super) fn lend(&mut self, item: Item<'_>, may_stride: bool) -> *const penstock_item {
        let plain = |kind| penstock_item { kind, ..penstock_item::default() };
        self.item = match item {
            Item::Record(record) => penstock_item {
                channel: record.channel() as u32,
                input: record.gate() as u32,
                ..self.list([record.bytes()].into_iter())
            },
            Item::Records(records) => penstock_item {
                channel: records.channel() as u32,
                input: records.gate() as u32,
                ..self.many(records, may_stride)
            },
            Item::Event(event) => {
                penstock_item { event: penstock_event::of(event), ..plain(PENSTOCK_ITEM_EVENT) }
            }
            Item::Custom(custom) => penstock_item {
                channel: custom.channel() as u32,
                input: custom.gate() as u32,
                event: penstock_event::of(Event::Custom(custom.bytes())),
                ..plain(PENSTOCK_ITEM_EVENT)
            },
            Item::Saved { checkpoint, in_flight, .. } => penstock_item {
                event: penstock_event { checkpoint, ..penstock_event::default() },
                in_flight: in_flight.as_bytes().into(),
                ..plain(PENSTOCK_ITEM_SAVED)
            },
            Item::InputEvent { input, event, .. } => penstock_item {
                input: input as u32,
                event: penstock_event::of(event),
                ..plain(PENSTOCK_ITEM_INPUT_EVENT)
            },
            Item::InputEnded { input, .. } => {
                penstock_item { input: input as u32, ..plain(PENSTOCK_ITEM_INPUT_ENDED) }
            }
            other => unreachable!("{other:?} has no form in C"),
        };
        &self.item
    }

    fn many(&mut self, records: Records<'_>, may_stride: bool) -> penstock_item {
        match records.strided() {
            Some(strided) if may_stride => penstock_item {
                kind: PENSTOCK_ITEM_RECORDS,
                count: records.count(),
                data: strided.bytes.as_ptr().cast(),
                size: strided.size,
                stride: strided.stride,
                ..penstock_item::default()
            },
            _ => self.list(records.iter()),
        }
    }

    fn list<'a>(&mut self, records: impl Iterator<Item = &'a [u8]>) -> penstock_item {
        self.records.clear();
        self.records.extend(records.map(penstock_bytes::from));
        penstock_item {
            kind: PENSTOCK_ITEM_RECORDS,
            count: self.records.len(),
            records: self.records.as_ptr(),
            ..penstock_item::default()
        }
    }
}
