//! Telling whether what a reader has read is still what the log holds.

use crate::log::error::LogError;
use crate::text::IS_COMPACT;

/// A reader's place in a log. Unlike a bare offset, it cannot silently come to mean other records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Position {
    /// The log's identity, or 0 if that is not known.
    pub log: u64,
    /// Rises whenever the log is truncated or recovers from a crash.
    pub epoch: u32,
    /// The next offset to read.
    pub offset: u64,
}

/// One truncation. A position from an epoch before `epoch` is valid only up to `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) struct Cut {
    pub(super) epoch: u32,
    pub(super) offset: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(in crate::log) struct Epochs {
    pub(in crate::log) log: u64,
    /// The newest cut comes first, so the offsets fall. An unused place has epoch 0.
    pub(super) cuts: [Cut; Self::CUTS],
}

impl Epochs {
    /// How many cuts the checkpoint has room for.
    pub(super) const STORED_CUTS: usize = 16;
    /// How many cuts are kept in memory. Each adds 16 bytes to every copy of an extent.
    const CUTS: usize = if IS_COMPACT { 4 } else { Self::STORED_CUTS };

    /// Takes the cut at `place` of a stored list. They must be given in order.
    pub(super) fn restore(&mut self, place: usize, cut: Cut) {
        match self.cuts.get_mut(place) {
            Some(own) => *own = cut,
            None if cut.epoch > 0 => self.forget(cut),
            None => {}
        }
    }

    /// Forgetting a cut may refuse a sound position, but never lets a stale one through.
    fn forget(&mut self, cut: Cut) {
        self.cuts[Self::CUTS - 1].offset = cut.offset;
    }

    pub(in crate::log) fn at(&self, offset: u64) -> Position {
        Position { log: self.log, epoch: self.cuts[0].epoch, offset }
    }

    /// Starts an epoch in which offsets from `offset` on may hold other records.
    pub(in crate::log) fn raise(&mut self, offset: u64) {
        let new = Cut { epoch: self.cuts[0].epoch + 1, offset };
        let mut older = self.cuts.into_iter().filter(|cut| cut.epoch > 0 && cut.offset < offset);
        self.cuts =
            core::array::from_fn(|at| if at == 0 { new } else { older.next().unwrap_or_default() });
        if let Some(forgotten) = older.next() {
            self.forget(forgotten);
        }
    }

    /// Merges the cuts that follow `epoch` until they take only half of the places, so that the next
    /// ones do not push out the cut which tells how far that epoch holds.
    pub(in crate::log) fn make_room_after(&mut self, epoch: u32) {
        let kept = Self::CUTS / 2;
        let later = self.cuts.iter().take_while(|cut| cut.epoch > epoch).count();
        if later > kept {
            self.cuts[kept - 1].offset = self.cuts[later - 1].offset;
            self.cuts.copy_within(later.., kept);
            self.cuts[Self::CUTS - (later - kept)..].fill(Cut::default());
        }
    }

    pub(in crate::log) fn check(&self, position: Position) -> Result<(), LogError> {
        if position.log != 0 && (position.log != self.log || position.epoch > self.cuts[0].epoch) {
            return Err(LogError::OtherLog);
        }
        match self.cuts.iter().rfind(|cut| cut.epoch > position.epoch) {
            Some(&Cut { offset, .. }) if offset < position.offset => {
                Err(LogError::Truncated { offset })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_position_holds_only_below_every_later_cut(
            mut offsets in prop::collection::vec(0..50u64, 0..40),
            sorted in any::<bool>(),
        ) {
            if sorted {
                offsets.sort();
            }
            let mut epochs = Epochs::default();
            for &offset in &offsets {
                epochs.raise(offset);
            }
            for (epoch, offset) in (0..=offsets.len()).flat_map(|e| (0..50).map(move |o| (e, o))) {
                let sound = offsets[epoch..].iter().all(|&cut| offset <= cut);
                let accepted = epochs.check(Position { log: 0, epoch: epoch as u32, offset }).is_ok();
                let remembered = offsets.len() - epoch < Epochs::CUTS;
                prop_assert!(accepted == sound || (sound && !remembered));
            }
        }
    }
}
