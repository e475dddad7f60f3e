//! Records whose room is reserved in one call, filled by the caller, and committed in another.

use super::{Lanes, Reservation};
use crate::memory::Spare;
use crate::shuffle::error::EmitError;
use crate::shuffle::output::table::Lane;

impl Lanes {
    #[inline]
    pub(in crate::shuffle::output) fn reserve(
        &mut self,
        subpartition: usize,
        len: usize,
    ) -> Result<(), EmitError> {
        self.reservation = None;
        let lane = self.lane_of(subpartition)?;
        self.check_fits_segment(len)?;
        let framing = self.framing();
        loop {
            if let Lane::Open(builder) = &mut self.lanes[lane] {
                let position = builder.position();
                let header = framing.header(subpartition, position, len);
                if let Some(mut spare) = builder.spare_exact(header.size() + len) {
                    spare.prefetch(self.prefetch_distance);
                    // What the caller skips must not be what the segment last held.
                    spare.bytes_mut().fill(0);
                    self.reservation = Some(Reservation { lane, position, header, len });
                    return Ok(());
                }
            }
            self.renew_between_records(lane, len)?;
        }
    }

    #[inline]
    pub(in crate::shuffle::output) fn reserved(&mut self) -> Option<&mut [u8]> {
        let (reservation, spare) = self.reserved_room()?;
        Some(&mut spare.into_bytes()[reservation.header.size()..])
    }

    #[inline]
    pub(in crate::shuffle::output) fn commit(&mut self, len: usize) -> bool {
        let Some((reservation, mut spare)) = self.reserved_room() else { return false };
        if len > reservation.len {
            return false;
        }
        reservation.header.write(len, spare.bytes_mut());
        spare.count_record();
        spare.publish(reservation.header.size() + len);
        self.reservation = None;
        self.end_record(reservation.lane, false);
        true
    }

    /// The room stays even if a consumer has failed meanwhile, because the other consumers of a
    /// broadcast must still get the record.
    #[inline]
    fn reserved_room(&mut self) -> Option<(Reservation, Spare<'_>)> {
        let reservation = self.reservation?;
        let Some(Lane::Open(builder)) = self.lanes.get_mut(reservation.lane) else { return None };
        if builder.position() != reservation.position {
            return None;
        }
        Some((reservation, builder.spare_reserved(reservation.header.size() + reservation.len)?))
    }
}
