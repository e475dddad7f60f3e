//! Merging the watermarks, idleness and ends of data of a gate's channels.

use core::mem;

use super::channel::Phase;
use super::{Channel, Gate, Notice, Notices, State};
use crate::memory::Id;
use crate::shuffle::Event;

pub(super) struct Valve {
    output: i64,
    /// Active channels whose watermark is the output. Until none is left, it cannot rise.
    holders: u32,
    active: u32,
    is_idle: bool,
    /// Channels that may still have records.
    with_data: u32,
    /// `None` until a channel has announced the end of its data.
    drain: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Inflow {
    watermark: i64,
    is_active: bool,
    has_data: bool,
}

impl Inflow {
    pub(super) const NEW: Self = Self { watermark: i64::MIN, is_active: true, has_data: true };
}

impl Valve {
    pub(super) const NEW: Self =
        Self { output: i64::MIN, holders: 0, active: 0, is_idle: false, with_data: 0, drain: None };

    /// New channels are behind any output but the first, and count once they catch up.
    pub(super) fn add_channels(&mut self, count: u32) {
        self.holders += if self.output == i64::MIN { count } else { 0 };
        (self.active, self.with_data) = (self.active + count, self.with_data + count);
    }
}

impl State {
    /// `None` is the end of the channel, which holds nothing back from then on.
    pub(in crate::shuffle) fn merge_event(
        &mut self,
        id: Id<Channel>,
        event: Option<Event<'static>>,
        notices: &mut Notices,
    ) {
        let slot = self.gates[self.channels[id].gate].reader;
        let (valve, inflow) = (&mut self.gates[slot].valve, &mut self.channels[id].inflow);
        let before = *inflow;
        match event {
            Some(Event::Watermark(time)) if inflow.is_active => {
                inflow.watermark = time.max(inflow.watermark)
            }
            Some(Event::Idle) => inflow.is_active = false,
            Some(Event::Active) => inflow.is_active = true,
            Some(Event::EndOfData { drain }) => {
                (inflow.has_data, valve.drain) = (false, Some(drain && valve.drain != Some(false)))
            }
            None => (inflow.is_active, inflow.has_data) = (false, false),
            Some(_) => {}
        }
        let holds = |it: &Inflow| u32::from(it.is_active && it.watermark == valve.output);
        valve.holders = valve.holders + holds(inflow) - holds(&before);
        valve.active = valve.active + u32::from(inflow.is_active) - u32::from(before.is_active);
        valve.with_data -= u32::from(before.has_data && !inflow.has_data);
        let end_of_data = valve.drain.filter(|_| before.has_data && valve.with_data == 0);

        let mut tell = |event| notices.extend([Notice::Event(event)]);
        if valve.active > 0 && mem::take(&mut valve.is_idle) {
            tell(Event::Active);
        }
        if valve.holders == 0 {
            self.raise_watermark(slot, &mut tell);
        }
        end_of_data.into_iter().for_each(|drain| tell(Event::EndOfData { drain }));
    }

    /// To the least of the active channels that are not behind, or with none active to the greatest.
    fn raise_watermark(&mut self, slot: Id<Gate>, tell: &mut impl FnMut(Event<'static>)) {
        let Valve { output, active, .. } = self.gates[slot].valve;
        let (mut least, mut holders, mut greatest, mut any_open) = (i64::MAX, 0, output, false);
        self.each_channel(slot, |state, id| {
            let Channel { inflow: Inflow { watermark, is_active, .. }, phase, .. } =
                state.channels[id];
            if is_active && (output..=least).contains(&watermark) {
                (least, holders) = (watermark, if watermark < least { 1 } else { holders + 1 });
            }
            (greatest, any_open) =
                (greatest.max(watermark), any_open || matches!(phase, Phase::Open));
        });
        let valve = &mut self.gates[slot].valve;
        (valve.output, valve.holders) = (
            if holders > 0 {
                least
            } else if active == 0 {
                greatest
            } else {
                output
            },
            holders,
        );
        if valve.output > output {
            tell(Event::Watermark(valve.output));
        }
        if active == 0 && any_open && !mem::replace(&mut valve.is_idle, true) {
            tell(Event::Idle);
        }
    }
}
