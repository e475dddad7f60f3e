//! The state machine of one link: its handshake, its heartbeats and its goodbye. It does no I/O.
//!
//! Give it each frame that arrives with [`Link::handle_frame`], and send what
//! [`Link::poll_transmit`] writes. Call [`Link::handle_timeout`] when [`Link::poll_timeout`] says.

use core::time::Duration;

use super::ending::Ending;
use super::frame::{self, Frame, Hello, HelloKind, VERSION};
use super::settings::Settings;
use super::token::Token;
use crate::shuffle::{Cause, Limits, Violation};
use crate::text::Detail;
use crate::time::Instant;
use crate::transport::Head;

/// However short a peer's timeout is, heartbeats are no closer than this.
const HEARTBEAT_MIN: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The peer's hello has not come.
    Greeting,
    Open {
        heartbeat: Duration,
    },
    /// This end has said goodbye. Waiting for the peer to close proves that it has read everything.
    Leaving,
}

/// One of the link's own frames that is waiting to be sent.
#[derive(Clone, Copy)]
enum Due {
    Dial,
    Answer,
    Heartbeat,
}

/// What a frame means for the link's owner.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Received {
    Nothing,
    /// The frame was a hello, and the link is open now.
    Greeted,
    /// The frame is for one of the link's channels.
    ForChannel,
    /// The peer has closed the link, or is no longer on it, and needs no answer.
    Goodbye(Ending),
}

pub(super) struct Link {
    phase: Phase,
    /// Whether the peer dialled.
    is_inbound: bool,
    /// Whether both ends have dialled one serial line, so that the peer's answer may come next.
    has_crossed: bool,
    due: Option<Due>,
    /// Until the handshake is complete, this is when the link was begun.
    last_heard: Instant,
    last_sent: Instant,
}

impl Link {
    pub(super) fn new(is_inbound: bool, now: Instant) -> Self {
        Self {
            phase: Phase::Greeting,
            is_inbound,
            has_crossed: false,
            due: None,
            last_heard: now,
            last_sent: now,
        }
    }

    /// When a link that has yet to complete its handshake was begun.
    pub(super) fn greeting_since(&self) -> Option<Instant> {
        (self.phase == Phase::Greeting).then_some(self.last_heard)
    }

    /// When the peer was last heard, or if it never was, when the link was begun.
    pub(super) fn last_heard(&self) -> Instant {
        self.last_heard
    }

    pub(super) fn is_inbound(&self) -> bool {
        self.is_inbound
    }

    /// The connection can carry frames.
    pub(super) fn handle_opened(&mut self) {
        // A stranger is told nothing until it has shown its token.
        if self.phase == Phase::Greeting && !self.is_inbound {
            self.due = Some(Due::Dial);
        }
    }

    /// After an error, the owner should [say goodbye](Self::say_goodbye) and close the connection.
    pub(super) fn handle_frame(
        &mut self,
        frame: &Frame<'_>,
        settings: &Settings,
        now: Instant,
    ) -> Result<Received, Ending> {
        let has_crossed = core::mem::take(&mut self.has_crossed);
        let is_answer = matches!(frame, Frame::Hello(Hello { kind: HelloKind::Answer, .. }));
        let received = match (self.phase, frame) {
            (_, Frame::Goodbye(cause)) => Received::Goodbye(Ending::of_goodbye(*cause)),
            (Phase::Leaving, _) => return Ok(Received::Nothing),
            _ if is_answer && has_crossed => Received::Nothing,
            // On a serial line, an answer can outlive the link that asked for it. If it were taken
            // for a dial, the two ends would go on answering each other for ever.
            _ if is_answer && (self.is_inbound || self.phase != Phase::Greeting) => {
                let stale = Detail::new("the peer has answered an earlier link");
                Received::Goodbye(Cause::ConnectionLost(stale).into())
            }
            (Phase::Greeting, Frame::Hello(hello)) => self.handle_hello(hello, settings)?,
            (Phase::Open { .. }, Frame::Heartbeat) => Received::Nothing,
            (Phase::Open { .. }, Frame::FromConsumer(..) | Frame::FromProducer(..)) => {
                Received::ForChannel
            }
            _ => return Err(Violation::new("a hello must come first, and only once").into()),
        };
        if self.phase != Phase::Greeting {
            self.last_heard = now;
        }
        Ok(received)
    }

    /// Writes the link's own next frame to `head`, and returns whether there is one. `own` is this
    /// node's hello, as it is sent to dial.
    pub(super) fn poll_transmit(&mut self, own: &Hello<'_>, head: &mut Head, now: Instant) -> bool {
        match self.due.take() {
            Some(Due::Answer) => {
                frame::encode_hello(&Hello { token: &[], kind: HelloKind::Answer, ..*own }, head)
            }
            Some(Due::Dial) => frame::encode_hello(own, head),
            Some(Due::Heartbeat) => frame::encode_heartbeat(head),
            None => return false,
        }
        self.last_sent = now;
        true
    }

    /// The frames of channels show that this end is alive as well as a heartbeat does.
    pub(super) fn note_sent(&mut self, now: Instant) {
        self.last_sent = now;
    }

    /// Sends a heartbeat early. Writing to a dead connection shows at once that it is dead.
    pub(super) fn probe(&mut self) {
        if let Phase::Open { .. } = self.phase {
            self.due.get_or_insert(Due::Heartbeat);
        }
    }

    /// Writes the link's last frame to `head`, and returns false if that has been done before.
    pub(super) fn say_goodbye(&mut self, cause: &Cause, head: &mut Head) -> bool {
        self.due = None;
        frame::encode_goodbye(cause, head);
        core::mem::replace(&mut self.phase, Phase::Leaving) != Phase::Leaving
    }

    pub(super) fn poll_timeout(&self, settings: &Settings) -> Instant {
        let silence = self.last_heard + self.silence_max(settings);
        match self.phase {
            Phase::Open { heartbeat } => silence.min(self.last_sent + heartbeat),
            Phase::Greeting | Phase::Leaving => silence,
        }
    }

    /// Fails if the peer has been silent for too long. While the owner `is_behind` with its reading,
    /// a peer may only seem silent, and gets twice the time.
    pub(super) fn handle_timeout(
        &mut self,
        settings: &Settings,
        is_behind: bool,
        now: Instant,
    ) -> Result<(), Ending> {
        let silence_max = self.silence_max(settings);
        let deadline =
            self.last_heard + silence_max + if is_behind { silence_max } else { Duration::ZERO };
        match self.phase {
            Phase::Greeting if deadline <= now => {
                Err(Cause::Unreachable(Detail::new("there was no answer")).into())
            }
            _ if deadline <= now => Err(Cause::PeerSilent.into()),
            Phase::Open { heartbeat } if self.last_sent + heartbeat <= now => {
                self.probe();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn silence_max(&self, settings: &Settings) -> Duration {
        if self.phase == Phase::Greeting {
            settings.handshake_timeout()
        } else {
            settings.peer_timeout
        }
    }

    fn handle_hello(&mut self, hello: &Hello<'_>, settings: &Settings) -> Result<Received, Ending> {
        let Hello { version_min, version_max, .. } = *hello;
        if !(version_min..=version_max).contains(&VERSION) {
            let versions = format_args!(
                "version {VERSION} met versions {version_min} to {version_max}; upgrade the older node"
            );
            return Err(Cause::Protocol(Detail::new(versions)).into());
        }
        // A peer that dials a serial line may have come too late to hear this end dial it.
        self.has_crossed = !self.is_inbound && hello.kind == HelloKind::Dial;
        let is_dial = self.is_inbound || self.has_crossed;
        if is_dial && Token::new(hello.token).unwrap_or(Token::NONE) != settings.token {
            return Err(Cause::WrongToken.into());
        }
        if !Limits::is_segment_size(hello.segment_size) {
            return Err(Violation::new("a hello gave an impossible segment size").into());
        }
        self.phase = Phase::Open { heartbeat: (hello.timeout / 4).max(HEARTBEAT_MIN) };
        self.due = is_dial.then_some(Due::Answer);
        Ok(Received::Greeted)
    }
}

#[cfg(test)]
mod tests;
