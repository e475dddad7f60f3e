//! The heads of frames: one byte for the kind, a fixed header, and perhaps a name or some text.
//!
//! `docs/wire-protocol.md` describes them for someone who writes a peer.

use core::time::Duration;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Token;
use crate::log::{FetchInfo, FetchRequest, Position, Start};
use crate::shuffle::{Attempt, Cause, MarkOnWire, Message, NodeName, PartitionId, Violation};
use crate::text::{Detail, Text};
use crate::transport::Head;

/// The protocol version that this node speaks. It is also the oldest.
pub(super) const VERSION: u16 = 1;

/// The longest head of any frame but a `Hello` or a fetch.
pub(super) const SHORT_HEAD_MAX: usize = 1 + size_of::<Failure>() + Detail::LEN_MAX;

const MAGIC: [u8; 8] = *b"PENSTOCK";

/// The first frame in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) version_min: u16,
    pub(super) version_max: u16,
    pub(super) segment_size: u32,
    /// How long the sender lets its peer be silent.
    pub(super) timeout: Duration,
    pub(super) incarnation: u64,
    pub(super) name: NodeName,
    /// Only the end that dialled sends one.
    pub(super) token: Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Hello(Hello),
    Heartbeat,
    /// The last frame: the sender is closing the link, for this reason.
    Goodbye(Cause),
    Channel(Message),
}

mod kind {
    pub(super) const HELLO: u8 = 1;
    pub(super) const HEARTBEAT: u8 = 2;
    pub(super) const GOODBYE: u8 = 3;
    pub(super) const REQUEST: u8 = 16;
    pub(super) const CREDIT: u8 = 17;
    pub(super) const ACKNOWLEDGE: u8 = 18;
    pub(super) const CANCEL: u8 = 19;
    pub(super) const FETCH: u8 = 20;
    pub(super) const BUFFER_SIZE: u8 = 21;
    pub(super) const DATA: u8 = 32;
    pub(super) const END: u8 = 33;
    pub(super) const FAIL: u8 = 34;
    pub(super) const ANSWER: u8 = 35;
    pub(super) const MARK: u8 = 36;
}

macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
        #[repr(C)]
        struct $name { $($field: $type),* }
    )*};
}

headers! {
    /// Followed by the name and the token, and then by whatever a later version adds. A feature is used only if
    /// both ends set its bit; none is defined yet.
    Greeting {
        magic: [u8; 8], version_min: U16, version_max: U16, features: U64,
        segment_size: U32, timeout_ms: U32, incarnation: U64, name_len: u8, token_len: u8
    }
    /// Followed by the edge's name.
    Request {
        channel: U64, subpartition: U32, credit: U32, wait_ms: U32,
        producer: U32, attempt: U32, job: U64
    }
    /// Followed by the log's name. `place` is an offset or a time, as `start` says.
    Fetch {
        channel: U64, credit: U32, min_bytes: U32, max_bytes: U32, wait_ms: U32,
        start: u8, place: U64, log: U64, epoch: U32
    }
    Answer {
        channel: U64, offset: U64, log: U64, epoch: U32, start_offset: U64, end_offset: U64,
        segment: U64, segment_position: U64, flags: u8
    }
    Data { channel: U64, sequence: U32, backlog: U32, skip: u8 }
    Mark { channel: U64, sequence: U32, checkpoint: U64, kind: u8, wait_ms: U32 }
    /// Credit, a size, the sequence number of the end, or zero in an acknowledgement.
    Count { channel: U64, count: U32 }
    /// Followed by text. The channel of a goodbye is zero.
    Failure { channel: U64, code: u8, numbers: [U64; 2] }
}

impl Frame {
    pub(super) fn encode(&self, head: &mut Head) {
        match *self {
            Self::Hello(Hello {
                version_min,
                version_max,
                segment_size,
                timeout,
                incarnation,
                ref name,
                ref token,
            }) => {
                let greeting = Greeting {
                    magic: MAGIC,
                    version_min: version_min.into(),
                    version_max: version_max.into(),
                    features: U64::ZERO,
                    segment_size: segment_size.into(),
                    timeout_ms: millis(timeout),
                    incarnation: incarnation.into(),
                    name_len: name.as_bytes().len() as u8,
                    token_len: token.as_bytes().len() as u8,
                };
                head.push(&[
                    &[kind::HELLO],
                    greeting.as_bytes(),
                    name.as_bytes(),
                    token.as_bytes(),
                ]);
            }
            Self::Heartbeat => head.push(&[&[kind::HEARTBEAT]]),
            Self::Goodbye(ref cause) => failure(head, kind::GOODBYE, 0, cause),
            Self::Channel(ref message) => encode_message(message, head),
        }
    }

    #[inline(never)]
    pub(super) fn decode(head: &[u8]) -> Result<Self, Violation> {
        let (&kind, body) = head.split_first().ok_or(Violation("a frame was empty"))?;
        let frame = match kind {
            kind::HELLO => decode_hello(body).map(Self::Hello),
            kind::HEARTBEAT => Some(Self::Heartbeat),
            kind::GOODBYE => decode_failure(body).map(|(_, cause)| Self::Goodbye(cause)),
            _ => decode_message(kind, body).map(Self::Channel),
        };
        frame.ok_or(Violation("a frame was malformed or of an unknown kind"))
    }
}

fn millis(duration: Duration) -> U32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX).into()
}

/// The largest number of milliseconds means for ever.
fn duration(millis: U32) -> Duration {
    if millis == U32::MAX_VALUE {
        Duration::MAX
    } else {
        Duration::from_millis(millis.get().into())
    }
}

fn decode_hello(body: &[u8]) -> Option<Hello> {
    let (greeting, rest) = Greeting::ref_from_prefix(body).ok()?;
    let (name, rest) = rest.split_at_checked(greeting.name_len.into())?;
    let token = rest.get(..greeting.token_len.into())?;
    (greeting.magic == MAGIC).then_some(Hello {
        version_min: greeting.version_min.get(),
        version_max: greeting.version_max.get(),
        segment_size: greeting.segment_size.get(),
        timeout: duration(greeting.timeout_ms),
        incarnation: greeting.incarnation.get(),
        name: Text::from_utf8(name)?,
        token: if token.is_empty() { Token::NONE } else { Token::new(token)? },
    })
}

pub(super) fn encode_message(message: &Message, head: &mut Head) {
    let mut count = |kind, channel: u64, count: u32| {
        head.push(&[&[kind], Count { channel: channel.into(), count: count.into() }.as_bytes()]);
    };
    match *message {
        Message::Fetch { channel, credit, ref log, request } => {
            let at = |offset| Position { offset, ..Position::default() };
            let (start, position) = match request.start {
                Start::First => (0, at(0)),
                Start::End => (1, at(0)),
                Start::Offset(offset) => (2, at(offset)),
                Start::Time(timestamp) => (3, at(timestamp.cast_unsigned())),
                Start::Resume(position) => (4, position),
                Start::Acknowledge(position) => (5, position),
            };
            let fetch = Fetch {
                channel: channel.into(),
                credit: credit.into(),
                min_bytes: request.min_bytes.into(),
                max_bytes: request.max_bytes.into(),
                wait_ms: millis(request.max_wait),
                start,
                place: position.offset.into(),
                log: position.log.into(),
                epoch: position.epoch.into(),
            };
            head.push(&[&[kind::FETCH], fetch.as_bytes(), log.as_bytes()]);
        }
        Message::Answer { channel, info } => {
            let answer = Answer {
                channel: channel.into(),
                offset: info.position.offset.into(),
                log: info.position.log.into(),
                epoch: info.position.epoch.into(),
                start_offset: info.start_offset.into(),
                end_offset: info.end_offset.into(),
                segment: info.segment.into(),
                segment_position: info.segment_position.into(),
                flags: u8::from(info.gapless) | u8::from(info.end_is_hidden) << 1,
            };
            head.push(&[&[kind::ANSWER], answer.as_bytes()]);
        }
        Message::Request { channel, partition, subpartition, credit, wait } => {
            let request = Request {
                channel: channel.into(),
                subpartition: subpartition.into(),
                credit: credit.into(),
                wait_ms: millis(wait),
                producer: partition.producer.into(),
                attempt: partition.attempt.number.into(),
                job: partition.attempt.job.into(),
            };
            head.push(&[&[kind::REQUEST], request.as_bytes(), partition.edge.as_bytes()]);
        }
        Message::Data { channel, sequence, backlog, skip } => {
            let (channel, sequence, backlog) = (channel.into(), sequence.into(), backlog.into());
            head.push(&[&[kind::DATA], Data { channel, sequence, backlog, skip }.as_bytes()]);
        }
        Message::Mark { channel, sequence, checkpoint, mark } => {
            let (kind, wait) = match mark {
                MarkOnWire::Barrier(wait) => (0, wait),
                MarkOnWire::Cancel => (1, None),
                MarkOnWire::Overtaking => (2, None),
            };
            let (channel, sequence, checkpoint) =
                (channel.into(), sequence.into(), checkpoint.into());
            // A wait that is finite must stay so, for only such a barrier may ever overtake.
            let wait_ms = wait.map_or(U32::MAX_VALUE, |wait| millis(wait).min(U32::MAX_VALUE - 1));
            head.push(&[
                &[kind::MARK],
                Mark { channel, sequence, checkpoint, kind, wait_ms }.as_bytes(),
            ]);
        }
        Message::BufferSize { channel, size } => count(kind::BUFFER_SIZE, channel, size),
        Message::Credit { channel, credit } => count(kind::CREDIT, channel, credit),
        Message::End { channel, sequence } => count(kind::END, channel, sequence),
        Message::Acknowledge { channel } => count(kind::ACKNOWLEDGE, channel, 0),
        Message::Cancel { channel, ref cause } => failure(head, kind::CANCEL, channel, cause),
        Message::Fail { channel, ref cause } => failure(head, kind::FAIL, channel, cause),
    }
}

fn decode_message(kind: u8, body: &[u8]) -> Option<Message> {
    let count = || Count::ref_from_bytes(body).ok().map(|it| (it.channel.get(), it.count.get()));
    match kind {
        kind::FETCH => {
            let (fetch, log) = Fetch::ref_from_prefix(body).ok()?;
            let offset = fetch.place.get();
            let position = Position { log: fetch.log.get(), epoch: fetch.epoch.get(), offset };
            let starts = [
                Start::First,
                Start::End,
                Start::Offset(offset),
                Start::Time(offset.cast_signed()),
                Start::Resume(position),
                Start::Acknowledge(position),
            ];
            let request = FetchRequest {
                start: *starts.get(usize::from(fetch.start))?,
                min_bytes: fetch.min_bytes.get(),
                max_bytes: fetch.max_bytes.get(),
                max_wait: duration(fetch.wait_ms),
            };
            let (channel, credit) = (fetch.channel.get(), fetch.credit.get());
            Some(Message::Fetch { channel, credit, log: Text::from_utf8(log)?, request })
        }
        kind::ANSWER => Answer::ref_from_bytes(body).ok().map(|it| Message::Answer {
            channel: it.channel.get(),
            info: FetchInfo {
                position: Position {
                    log: it.log.get(),
                    epoch: it.epoch.get(),
                    offset: it.offset.get(),
                },
                start_offset: it.start_offset.get(),
                end_offset: it.end_offset.get(),
                segment: it.segment.get(),
                segment_position: it.segment_position.get(),
                gapless: it.flags & 1 != 0,
                end_is_hidden: it.flags & 2 != 0,
            },
        }),
        kind::REQUEST => {
            let (request, edge) = Request::ref_from_prefix(body).ok()?;
            let attempt = Attempt { job: request.job.get(), number: request.attempt.get() };
            let producer = request.producer.get();
            Some(Message::Request {
                channel: request.channel.get(),
                partition: PartitionId { edge: Text::from_utf8(edge)?, producer, attempt },
                subpartition: request.subpartition.get(),
                credit: request.credit.get(),
                wait: duration(request.wait_ms),
            })
        }
        kind::DATA => Data::ref_from_bytes(body).ok().map(|data| Message::Data {
            channel: data.channel.get(),
            sequence: data.sequence.get(),
            backlog: data.backlog.get(),
            skip: data.skip,
        }),
        kind::MARK => {
            let it = Mark::ref_from_bytes(body).ok()?;
            let wait = Some(duration(it.wait_ms)).filter(|&wait| wait < Duration::MAX);
            let mark = *[MarkOnWire::Barrier(wait), MarkOnWire::Cancel, MarkOnWire::Overtaking]
                .get(usize::from(it.kind))?;
            Some(Message::Mark {
                channel: it.channel.get(),
                sequence: it.sequence.get(),
                checkpoint: it.checkpoint.get(),
                mark,
            })
        }
        kind::BUFFER_SIZE => count().map(|(channel, size)| Message::BufferSize { channel, size }),
        kind::CREDIT => count().map(|(channel, credit)| Message::Credit { channel, credit }),
        kind::END => count().map(|(channel, sequence)| Message::End { channel, sequence }),
        kind::ACKNOWLEDGE => count().map(|(channel, _)| Message::Acknowledge { channel }),
        kind::CANCEL => {
            decode_failure(body).map(|(channel, cause)| Message::Cancel { channel, cause })
        }
        kind::FAIL => decode_failure(body).map(|(channel, cause)| Message::Fail { channel, cause }),
        _ => None,
    }
}

fn failure(head: &mut Head, kind: u8, channel: u64, cause: &Cause) {
    let (code, numbers, detail) = match *cause {
        Cause::Other(detail) => (0, [0, 0], Some(detail)),
        Cause::ProducerFailed(detail) => (1, [0, 0], Some(detail)),
        Cause::ProducerDropped => (2, [0, 0], None),
        Cause::RecordAbandoned => (3, [0, 0], None),
        Cause::ConsumerFailed(detail) => (4, [0, 0], Some(detail)),
        Cause::ConsumerDropped => (5, [0, 0], None),
        Cause::Cancelled => (6, [0, 0], None),
        Cause::NodeClosed => (7, [0, 0], None),
        Cause::PartitionNotFound => (8, [0, 0], None),
        Cause::NoSuchSubpartition { subpartitions } => (9, [subpartitions.into(), 0], None),
        Cause::AlreadyClaimed => (10, [0, 0], None),
        Cause::TooManyRequests => (11, [0, 0], None),
        Cause::RecordTooLarge { len, limit } => (12, [len.into(), limit.into()], None),
        Cause::Unreachable(detail) => (13, [0, 0], Some(detail)),
        Cause::ConnectionLost(detail) => (14, [0, 0], Some(detail)),
        Cause::PeerSilent => (15, [0, 0], None),
        Cause::Protocol(detail) => (16, [0, 0], Some(detail)),
        Cause::NoSuchLog => (17, [0, 0], None),
        Cause::OutOfRange { start, end } => (18, [start, end], None),
        Cause::LogTruncated { offset } => (19, [offset, 0], None),
        Cause::OtherLog => (20, [0, 0], None),
        Cause::LogUnreadable(detail) => (21, [0, 0], Some(detail)),
        Cause::LinkEvicted => (22, [0, 0], None),
        Cause::Logged => (23, [0, 0], None),
        Cause::DiskBudget { bytes } => (24, [bytes, 0], None),
        Cause::LogUnwritable(detail) => (25, [0, 0], Some(detail)),
        Cause::WrongToken => (26, [0, 0], None),
    };
    let failure = Failure { channel: channel.into(), code, numbers: numbers.map(U64::new) };
    head.push(&[
        &[kind],
        failure.as_bytes(),
        detail.as_ref().map_or("", Detail::as_str).as_bytes(),
    ]);
}

fn decode_failure(body: &[u8]) -> Option<(u64, Cause)> {
    let (failure, text) = Failure::ref_from_prefix(body).ok()?;
    let detail = Detail::new(str::from_utf8(text).ok()?);
    let [first, second] = failure.numbers.map(U64::get);
    let cause = match failure.code {
        1 => Cause::ProducerFailed(detail),
        2 => Cause::ProducerDropped,
        3 => Cause::RecordAbandoned,
        4 => Cause::ConsumerFailed(detail),
        5 => Cause::ConsumerDropped,
        6 => Cause::Cancelled,
        7 => Cause::NodeClosed,
        8 => Cause::PartitionNotFound,
        9 => Cause::NoSuchSubpartition { subpartitions: first as u32 },
        10 => Cause::AlreadyClaimed,
        11 => Cause::TooManyRequests,
        12 => Cause::RecordTooLarge { len: first as u32, limit: second as u32 },
        13 => Cause::Unreachable(detail),
        14 => Cause::ConnectionLost(detail),
        15 => Cause::PeerSilent,
        16 => Cause::Protocol(detail),
        17 => Cause::NoSuchLog,
        18 => Cause::OutOfRange { start: first, end: second },
        19 => Cause::LogTruncated { offset: first },
        20 => Cause::OtherLog,
        21 => Cause::LogUnreadable(detail),
        22 => Cause::LinkEvicted,
        23 => Cause::Logged,
        24 => Cause::DiskBudget { bytes: first },
        25 => Cause::LogUnwritable(detail),
        26 => Cause::WrongToken,
        _ => Cause::Other(detail),
    };
    Some((failure.channel.get(), cause))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn encoded(frame: Frame) -> Head {
        let mut head = Head::empty();
        frame.encode(&mut head);
        head
    }

    #[test]
    fn the_longest_frames_fit_their_limits_and_round_trip() {
        let (channel, wait) = (u64::MAX - 1, Duration::MAX);
        let partition = PartitionId::new(&"e".repeat(63), 7).attempt(Attempt { job: 9, number: 8 });
        let cause = Cause::ProducerFailed(Detail::new("x".repeat(200)));
        for message in [
            Message::Request { channel, partition, subpartition: 3, credit: 2, wait },
            Message::Credit { channel, credit: 5 },
            Message::Acknowledge { channel },
            Message::Cancel { channel, cause },
            Message::Data { channel, sequence: 1, backlog: 2, skip: 3 },
            Message::End { channel, sequence: 4 },
            Message::Fail { channel, cause },
        ] {
            let head = encoded(Frame::Channel(message));
            assert!(head.len() <= SHORT_HEAD_MAX);
            assert_eq!(Frame::decode(&head), Ok(Frame::Channel(message)));
        }
        let hello = Frame::Hello(Hello {
            version_min: 1,
            version_max: 2,
            segment_size: 64,
            timeout: Duration::from_secs(3),
            incarnation: 4,
            name: Text::new(&"n".repeat(255)).unwrap(),
            token: Token::new(&[5; Token::LEN_MAX]).unwrap(),
        });
        assert_eq!(Frame::decode(&encoded(hello)), Ok(hello));
    }

    #[test]
    fn every_cause_keeps_its_code() {
        for code in 0..=26 {
            let sent = Failure { channel: U64::ZERO, code, numbers: [U64::ZERO; 2] };
            let sent = [&[kind::GOODBYE], sent.as_bytes()].concat();
            assert_eq!(*encoded(Frame::decode(&sent).unwrap()), sent);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn whatever_decodes_encodes_to_the_same_frame(
            kind in prop::sample::select(&[1u8, 2, 3, 16, 17, 18, 19, 20, 21, 32, 33, 34, 35, 36, 99][..]),
            body in prop::collection::vec(prop_oneof![0..5u8, 0..128u8], 0..70),
        ) {
            if let Ok(frame) = Frame::decode(&[&[kind], &body[..]].concat()) {
                prop_assert_eq!(Frame::decode(&encoded(frame)), Ok(frame));
            }
        }
    }
}
