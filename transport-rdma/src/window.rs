//! Never sending a message that the peer has no receive posted for.
//!
//! Each message tells how many frames its sender has room for. With no frame to carry that, an
//! *update* goes alone. One posted receive is always kept for an update, and the next may be sent
//! only once the peer has shown that it took the last. An update always grants a frame, and the
//! frame that uses the grant shows that, so neither side can be left waiting.
//!
//! The first message each way is an update, for a receive that was posted before connecting.
//! All counts wrap.

/// What every message says of its sender's window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Grant {
    /// How many frames the peer may send in all.
    pub(crate) frames: u32,
    /// How many of the peer's updates have been taken.
    pub(crate) updates: u8,
}

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Receives that have a segment, less those that went or are kept for updates.
    room: u32,
    updates_taken: u8,
    /// How many of those the peer has been told of.
    updates_shown: u8,
    frames_taken: u32,
    announced: u32,
    has_posted: bool,
    has_heard: bool,

    granted: Grant,
    frames_sent: u32,
    updates_sent: u8,
    has_spoken: bool,
    is_leaving: bool,
}

impl Window {
    /// The first call must be for at least two.
    pub(crate) fn posted(&mut self, receives: u32) {
        let kept = u32::from(!std::mem::replace(&mut self.has_posted, true));
        self.room = self.room.wrapping_add(receives - kept);
    }

    /// Whether the peer may send an update now. One that sends more would keep a poll from ending.
    pub(crate) fn allows_update(&self) -> bool {
        self.updates_taken == self.updates_shown
    }

    /// An update's receive must be posted again before anything is sent.
    pub(crate) fn take(&mut self, grant: Grant, is_frame: bool) {
        self.granted = grant;
        if is_frame {
            self.frames_taken = self.frames_taken.wrapping_add(1);
        } else {
            self.updates_taken = self.updates_taken.wrapping_add(1);
            self.room = self.room.wrapping_sub(self.has_heard.into());
        }
        self.has_heard = true;
    }

    /// A connection that is closed as it opens has no room to announce, but must still speak first.
    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// iWARP lets the side that accepted speak only after the other has.
    pub(crate) fn wants_update(&self, dialled: bool) -> bool {
        let unannounced = self.room.wrapping_sub(self.announced);
        let left = self.announced.wrapping_sub(self.frames_taken);
        (dialled || self.has_heard)
            && self.updates_sent == self.granted.updates
            && (unannounced > 0 || (self.is_leaving && !self.has_spoken))
            && unannounced >= left
    }

    pub(crate) fn frames_allowed(&self) -> u32 {
        if self.has_spoken { self.granted.frames.wrapping_sub(self.frames_sent) } else { 0 }
    }

    pub(crate) fn send(&mut self, is_frame: bool) -> Grant {
        self.frames_sent = self.frames_sent.wrapping_add(is_frame.into());
        self.updates_sent = self.updates_sent.wrapping_add((!is_frame).into());
        self.announced = self.room;
        self.has_spoken = true;
        self.updates_shown = self.updates_taken;
        Grant { frames: self.room, updates: self.updates_taken }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[derive(Default)]
    struct End {
        window: Window,
        inbox: VecDeque<(Grant, bool)>,
        /// With the first receive, which has no segment.
        receives: u32,
        unposted: u32,
        unsent: u32,
    }

    /// Returns false if the step had nothing to do.
    fn step(this: &mut End, peer: &mut End, dialled: bool, choice: u8) -> bool {
        let mut send = |window: &mut Window, is_frame| {
            peer.receives = peer.receives.checked_sub(1).expect("the receiver is ready");
            peer.inbox.push_back((window.send(is_frame), is_frame));
        };
        match choice {
            0 if this.unposted > 0 => {
                this.window.posted(this.unposted);
                this.receives += std::mem::take(&mut this.unposted);
            }
            1 if this.window.wants_update(dialled) => send(&mut this.window, false),
            2 if this.unsent > 0 && this.window.frames_allowed() > 0 => {
                send(&mut this.window, true);
                this.unsent -= 1;
            }
            3 if !this.inbox.is_empty() => {
                let ((grant, is_frame), had_segment) =
                    (this.inbox.pop_front().unwrap(), this.window.has_heard);
                assert!(is_frame || this.window.allows_update());
                this.window.take(grant, is_frame);
                assert!(is_frame || !this.window.allows_update());
                this.unposted += u32::from(had_segment);
                if had_segment && !is_frame {
                    step(this, peer, dialled, 0);
                }
            }
            _ => return false,
        }
        true
    }

    #[test]
    fn in_any_order_the_receiver_is_ready_every_frame_leaves_and_then_all_is_quiet() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut end = || End {
                receives: 1,
                unposted: rng.u32(2..7),
                unsent: rng.u32(0..2) * rng.u32(0..900),
                ..End::default()
            };
            let [mut a, mut b] = [end(), end()];
            let mut choices: Vec<_> = (0..8).collect();
            let is_quiet = (0..20_000).any(|_| {
                rng.shuffle(&mut choices);
                !choices.iter().any(|&it| {
                    if it < 4 {
                        step(&mut a, &mut b, true, it)
                    } else {
                        step(&mut b, &mut a, false, it - 4)
                    }
                })
            });
            assert!(is_quiet && a.unsent + b.unsent == 0, "seed {seed}");
        }
    }
}
