//! The heads of frames: one byte for the kind, a fixed header, and perhaps a name or some text.
//!
//! `docs/wire-protocol.md` describes them for someone who writes a peer.

use core::time::Duration;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::token::Token;
use crate::linking;
use crate::log::{FetchInfo, FetchRequest, Position, Start};
use crate::shuffle::{
    Attempt, Cause, ConsumerMessage, DataHeader, EDGE_NAME_MAX, LOG_NAME_MAX, Violation, Wanted,
};
use crate::text::{Detail, IS_COMPACT};
use crate::transport::{Head, IS_ANSWER};

/// The protocol version that this node speaks. It is also the oldest.
pub(super) const VERSION: u16 = 1;

/// The longest head that this node sends, apart from a hello and a fetch.
pub(super) const SHORT_HEAD_MAX: usize = 1 + max(
    size_of::<Failure>() + Detail::LEN_MAX,
    max(size_of::<Request>() + EDGE_NAME_MAX, size_of::<Answer>()),
);

/// The room that is asked of a transport before a fetch is sent. A compact build never has room for
/// the longest head, and needs less.
pub(super) const FETCH_HEAD_MAX: usize =
    if IS_COMPACT { 1 + size_of::<Fetch>() + LOG_NAME_MAX } else { Head::LEN_MAX };

/// Whether this build knows the fetches and causes of batch edges. A compact one has no room for them.
pub(super) const KNOWS_BATCH_EDGES: bool = !IS_COMPACT;

const MAGIC: [u8; 8] = *b"PENSTOCK";

/// The longest names on the wire. A compact build has room for less, and must accept these.
const EDGE_ON_WIRE_MAX: usize = 63;
const LOG_ON_WIRE_MAX: usize = 255;

/// The feature bit by which a node agrees to several connections. Its hello then ends with the
/// number of its I/O threads.
const SEVERAL_CONNECTIONS: u64 = 1;

/// The feature bit by which a node says that it knows the fetches and causes of batch edges.
const BATCH_EDGES: u64 = 2;

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// The first frame in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello<'a> {
    pub(super) version_min: u16,
    pub(super) version_max: u16,
    pub(super) segment_size: u32,
    /// How long the sender lets its peer be silent.
    pub(super) timeout: Duration,
    pub(super) incarnation: u64,
    pub(super) name: &'a str,
    /// Only the end that dialled sends one.
    pub(super) token: &'a [u8],
    /// The sender's I/O threads, if it agrees to several connections.
    pub(super) threads: Option<u8>,
    pub(super) knows_batch_edges: bool,
    pub(super) kind: HelloKind,
}

/// A serial line has no connections, so only the hello itself can show which end has sent it.
/// Each kind's number is its feature bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum HelloKind {
    /// Version 0.1 does not say.
    Unstated = 0,
    Dial = 4,
    Answer = IS_ANSWER,
}

impl Hello<'_> {
    /// In place of a count of threads, this says that the sender has a link to this node already.
    pub(super) const FURTHER_LINK: u8 = 0;
}

/// What the producer of a channel says to its consumer. Only `Data` has a payload and needs credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProducerMessage {
    Answer(FetchInfo),
    Data(DataHeader),
    Mark { sequence: u32, checkpoint: u64, mark: MarkOnWire },
    End { sequence: u32 },
    Fail(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MarkOnWire {
    Cancel,
    /// A barrier, with the time that is left until it overtakes.
    Barrier(Option<Duration>),
    Overtaking,
}

/// A frame of a channel carries the consumer's name for that channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    Hello(Hello<'a>),
    Heartbeat,
    /// The last frame: the sender is closing the link, for this reason.
    Goodbye(Cause),
    FromConsumer(u64, ConsumerMessage<'a>),
    FromProducer(u64, ProducerMessage),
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
    /// The name and the token follow, and then whatever the features add. A feature is used only
    /// if both ends set its bit.
    Greeting {
        magic: [u8; 8], version_min: U16, version_max: U16, features: U64,
        segment_size: U32, timeout_ms: U32, incarnation: U64, name_len: u8, token_len: u8
    }
    /// The edge's name follows.
    Request {
        channel: U64, subpartition: U32, credit: U32, wait_ms: U32,
        producer: U32, attempt: U32, job: U64
    }
    /// The log's name follows. `place` is an offset or a time, as `start` says.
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
    /// The count is credit, a size, the sequence number of the end, or zero in an acknowledgement.
    Count { channel: U64, count: U32 }
    /// Text follows. The channel of a goodbye is zero.
    Failure { channel: U64, code: u8, numbers: [U64; 2] }
}

impl<'a> Frame<'a> {
    #[inline(never)]
    pub(super) fn decode(head: &'a [u8]) -> Result<Self, Violation> {
        let (&kind, body) = head.split_first().ok_or(Violation::new("a frame was empty"))?;
        let frame = match kind {
            kind::HELLO => decode_hello(body).map(Self::Hello),
            kind::HEARTBEAT => Some(Self::Heartbeat),
            kind::GOODBYE => decode_failure(body).map(Self::Goodbye),
            // Every other head begins with the name of its channel.
            _ => body.first_chunk().map(|name| u64::from_le_bytes(*name)).and_then(|channel| {
                match kind {
                    ..kind::DATA => {
                        Some(Self::FromConsumer(channel, decode_from_consumer(kind, body)?))
                    }
                    // A program that has no remote channel drops these frames unread.
                    _ if !linking::REMOTE_CHANNELS.is_set() => Some(Self::Heartbeat),
                    _ => Some(Self::FromProducer(channel, decode_from_producer(kind, body)?)),
                }
            }),
        };
        frame.ok_or(Violation::new("a frame was malformed or of an unknown kind"))
    }
}

fn millis(duration: Duration) -> U32 {
    let seconds = u32::try_from(duration.as_secs()).unwrap_or(u32::MAX);
    seconds.saturating_mul(1000).saturating_add(duration.subsec_millis()).into()
}

/// The largest number of milliseconds means for ever.
fn duration(millis: U32) -> Duration {
    match millis.get() {
        u32::MAX => Duration::MAX,
        millis => Duration::from_millis(millis.into()),
    }
}

fn name(bytes: &[u8], len_max: usize) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|name| name.len() <= len_max)
}

pub(super) fn encode_hello(hello: &Hello<'_>, head: &mut Head) {
    let features = hello.kind as u64
        | hello.threads.map_or(0, |_| SEVERAL_CONNECTIONS)
        | if hello.knows_batch_edges { BATCH_EDGES } else { 0 };
    let greeting = Greeting {
        magic: MAGIC,
        version_min: hello.version_min.into(),
        version_max: hello.version_max.into(),
        features: features.into(),
        segment_size: hello.segment_size.into(),
        timeout_ms: millis(hello.timeout),
        incarnation: hello.incarnation.into(),
        name_len: hello.name.len() as u8,
        token_len: hello.token.len() as u8,
    };
    head.push(&[
        &[kind::HELLO],
        greeting.as_bytes(),
        hello.name.as_bytes(),
        hello.token,
        hello.threads.as_slice(),
    ]);
}

fn decode_hello(body: &[u8]) -> Option<Hello<'_>> {
    let (greeting, rest) = Greeting::ref_from_prefix(body).ok()?;
    let (node, rest) = rest.split_at_checked(greeting.name_len.into())?;
    let (token, rest) = rest.split_at_checked(greeting.token_len.into())?;
    (greeting.magic == MAGIC && token.len() <= Token::LEN_MAX).then_some(Hello {
        version_min: greeting.version_min.get(),
        version_max: greeting.version_max.get(),
        segment_size: greeting.segment_size.get(),
        timeout: duration(greeting.timeout_ms),
        incarnation: greeting.incarnation.get(),
        name: name(node, usize::MAX)?,
        token,
        threads: rest
            .first()
            .copied()
            .filter(|_| greeting.features.get() & SEVERAL_CONNECTIONS != 0),
        knows_batch_edges: KNOWS_BATCH_EDGES && greeting.features.get() & BATCH_EDGES != 0,
        kind: match greeting.features.get() {
            features if features & HelloKind::Answer as u64 != 0 => HelloKind::Answer,
            features if features & HelloKind::Dial as u64 != 0 => HelloKind::Dial,
            _ => HelloKind::Unstated,
        },
    })
}

pub(super) fn encode_heartbeat(head: &mut Head) {
    head.push(&[&[kind::HEARTBEAT]]);
}

pub(super) fn encode_goodbye(cause: &Cause, head: &mut Head) {
    failure(head, kind::GOODBYE, 0, cause);
}

fn count(head: &mut Head, kind: u8, channel: u64, count: u32) {
    head.push(&[&[kind], Count { channel: channel.into(), count: count.into() }.as_bytes()]);
}

fn decode_count(body: &[u8]) -> Option<u32> {
    Count::ref_from_bytes(body).ok().map(|it| it.count.get())
}

pub(super) fn encode_from_consumer(channel: u64, message: &ConsumerMessage<'_>, head: &mut Head) {
    match *message {
        ConsumerMessage::Open {
            wanted: Wanted::Subpartition { edge, producer, attempt, index, wait },
            credit,
        } => {
            let request = Request {
                channel: channel.into(),
                subpartition: index.into(),
                credit: credit.into(),
                wait_ms: millis(wait),
                producer: producer.into(),
                attempt: attempt.number.into(),
                job: attempt.job.into(),
            };
            head.push(&[&[kind::REQUEST], request.as_bytes(), edge.as_bytes()]);
        }
        ConsumerMessage::Open { wanted: Wanted::Fetch { log, ref request }, credit } => {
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
        ConsumerMessage::Credit(credit) => count(head, kind::CREDIT, channel, credit),
        ConsumerMessage::BufferSize(size) => count(head, kind::BUFFER_SIZE, channel, size),
        ConsumerMessage::Acknowledge => count(head, kind::ACKNOWLEDGE, channel, 0),
        ConsumerMessage::Cancel(ref cause) => failure(head, kind::CANCEL, channel, cause),
    }
}

fn decode_from_consumer(kind: u8, body: &[u8]) -> Option<ConsumerMessage<'_>> {
    match kind {
        kind::REQUEST => {
            let (request, edge) = Request::ref_from_prefix(body).ok()?;
            let wanted = Wanted::Subpartition {
                edge: name(edge, EDGE_ON_WIRE_MAX)?,
                producer: request.producer.get(),
                attempt: Attempt { job: request.job.get(), number: request.attempt.get() },
                index: request.subpartition.get(),
                wait: duration(request.wait_ms),
            };
            Some(ConsumerMessage::Open { wanted, credit: request.credit.get() })
        }
        kind::FETCH if !linking::LOGS.is_set() => {
            // A program that serves no logs answers every fetch that there is no such log, so it
            // need not read the request.
            let wanted = Wanted::Fetch { log: "", request: FetchRequest::new(Start::First) };
            Some(ConsumerMessage::Open { wanted, credit: 0 })
        }
        kind::FETCH => {
            let (fetch, log) = Fetch::ref_from_prefix(body).ok()?;
            let offset = fetch.place.get();
            let position = Position { log: fetch.log.get(), epoch: fetch.epoch.get(), offset };
            let start = match fetch.start {
                0 => Start::First,
                1 => Start::End,
                2 => Start::Offset(offset),
                3 => Start::Time(offset.cast_signed()),
                4 => Start::Resume(position),
                5 => Start::Acknowledge(position),
                _ => return None,
            };
            let request = FetchRequest {
                start,
                min_bytes: fetch.min_bytes.get(),
                max_bytes: fetch.max_bytes.get(),
                max_wait: duration(fetch.wait_ms),
            };
            let wanted = Wanted::Fetch { log: name(log, LOG_ON_WIRE_MAX)?, request };
            Some(ConsumerMessage::Open { wanted, credit: fetch.credit.get() })
        }
        kind::CREDIT => decode_count(body).map(ConsumerMessage::Credit),
        kind::BUFFER_SIZE => decode_count(body).map(ConsumerMessage::BufferSize),
        kind::ACKNOWLEDGE => decode_count(body).map(|_| ConsumerMessage::Acknowledge),
        kind::CANCEL => decode_failure(body).map(ConsumerMessage::Cancel),
        _ => None,
    }
}

pub(super) fn encode_from_producer(channel: u64, message: &ProducerMessage, head: &mut Head) {
    match *message {
        ProducerMessage::Answer(_) if !linking::LOGS.is_set() => unreachable!("no log is served"),
        ProducerMessage::Mark { .. } if !linking::EVENTS.is_set() => {
            unreachable!("nothing has made a mark")
        }
        ProducerMessage::Answer(ref info) => {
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
        ProducerMessage::Data(DataHeader { sequence, backlog, skip }) => {
            let data = Data {
                channel: channel.into(),
                sequence: sequence.into(),
                backlog: backlog.into(),
                skip,
            };
            head.push(&[&[kind::DATA], data.as_bytes()]);
        }
        ProducerMessage::Mark { sequence, checkpoint, mark } => {
            let (kind, wait) = match mark {
                MarkOnWire::Barrier(wait) => (0, wait),
                MarkOnWire::Cancel => (1, None),
                MarkOnWire::Overtaking => (2, None),
            };
            // A wait that is finite must stay so, because only such a barrier may ever overtake.
            let wait_ms = wait.map_or(U32::MAX_VALUE, |wait| millis(wait).min(U32::MAX_VALUE - 1));
            let mark = Mark {
                channel: channel.into(),
                sequence: sequence.into(),
                checkpoint: checkpoint.into(),
                kind,
                wait_ms,
            };
            head.push(&[&[kind::MARK], mark.as_bytes()]);
        }
        ProducerMessage::End { sequence } => count(head, kind::END, channel, sequence),
        ProducerMessage::Fail(ref cause) => failure(head, kind::FAIL, channel, cause),
    }
}

fn decode_from_producer(kind: u8, body: &[u8]) -> Option<ProducerMessage> {
    match kind {
        kind::ANSWER => Answer::ref_from_bytes(body).ok().map(|answer| {
            ProducerMessage::Answer(FetchInfo {
                position: Position {
                    log: answer.log.get(),
                    epoch: answer.epoch.get(),
                    offset: answer.offset.get(),
                },
                start_offset: answer.start_offset.get(),
                end_offset: answer.end_offset.get(),
                segment: answer.segment.get(),
                segment_position: answer.segment_position.get(),
                gapless: answer.flags & 1 != 0,
                end_is_hidden: answer.flags & 2 != 0,
            })
        }),
        kind::DATA => Data::ref_from_bytes(body).ok().map(|data| {
            ProducerMessage::Data(DataHeader {
                sequence: data.sequence.get(),
                backlog: data.backlog.get(),
                skip: data.skip,
            })
        }),
        kind::MARK => {
            let header = Mark::ref_from_bytes(body).ok()?;
            let mark = match header.kind {
                0 => MarkOnWire::Barrier(
                    (header.wait_ms != U32::MAX_VALUE).then(|| duration(header.wait_ms)),
                ),
                1 => MarkOnWire::Cancel,
                2 => MarkOnWire::Overtaking,
                _ => return None,
            };
            Some(ProducerMessage::Mark {
                sequence: header.sequence.get(),
                checkpoint: header.checkpoint.get(),
                mark,
            })
        }
        kind::END => decode_count(body).map(|sequence| ProducerMessage::End { sequence }),
        kind::FAIL => decode_failure(body).map(ProducerMessage::Fail),
        _ => None,
    }
}

fn failure(head: &mut Head, kind: u8, channel: u64, cause: &Cause) {
    let code = match cause {
        Cause::Other(_) => 0,
        Cause::ProducerFailed(_) => 1,
        Cause::ProducerDropped => 2,
        Cause::RecordAbandoned => 3,
        Cause::ConsumerFailed(_) => 4,
        Cause::ConsumerDropped => 5,
        Cause::Cancelled => 6,
        Cause::NodeClosed => 7,
        Cause::PartitionNotFound => 8,
        Cause::NoSuchSubpartition { .. } => 9,
        Cause::AlreadyClaimed => 10,
        Cause::TooManyRequests => 11,
        Cause::RecordTooLarge { .. } => 12,
        Cause::Unreachable(_) => 13,
        Cause::ConnectionLost(_) => 14,
        Cause::PeerSilent => 15,
        Cause::Protocol(_) => 16,
        Cause::NoSuchLog => 17,
        Cause::OutOfRange { .. } => 18,
        Cause::LogTruncated { .. } => 19,
        Cause::OtherLog => 20,
        Cause::LogUnreadable(_) => 21,
        Cause::LinkEvicted => 22,
        Cause::Logged => 23,
        Cause::DiskBudget { .. } => 24,
        Cause::LogUnwritable(_) => 25,
        Cause::WrongToken => 26,
        Cause::Batch => 27,
        Cause::OutputLost(_) => 28,
    };
    let numbers = match *cause {
        Cause::NoSuchSubpartition { subpartitions } => [subpartitions.into(), 0],
        Cause::RecordTooLarge { len, limit } => [len.into(), limit.into()],
        Cause::OutOfRange { start, end } => [start, end],
        Cause::LogTruncated { offset: number } | Cause::DiskBudget { bytes: number } => [number, 0],
        _ => [0, 0],
    };
    let text = match cause {
        Cause::Other(detail)
        | Cause::ProducerFailed(detail)
        | Cause::ConsumerFailed(detail)
        | Cause::Unreachable(detail)
        | Cause::ConnectionLost(detail)
        | Cause::Protocol(detail)
        | Cause::LogUnreadable(detail)
        | Cause::LogUnwritable(detail)
        | Cause::OutputLost(detail)
            if !IS_COMPACT =>
        {
            detail.as_str()
        }
        _ => "",
    };
    let failure = Failure { channel: channel.into(), code, numbers: numbers.map(U64::new) };
    head.push(&[&[kind], failure.as_bytes(), text.as_bytes()]);
}

fn decode_failure(body: &[u8]) -> Option<Cause> {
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
        27 if KNOWS_BATCH_EDGES => Cause::Batch,
        28 if KNOWS_BATCH_EDGES => Cause::OutputLost(detail),
        _ => Cause::Other(detail),
    };
    Some(cause)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn encoded(frame: Frame<'_>) -> Head {
        let mut head = Head::empty();
        match &frame {
            Frame::Hello(hello) => encode_hello(hello, &mut head),
            Frame::Heartbeat => encode_heartbeat(&mut head),
            Frame::Goodbye(cause) => encode_goodbye(cause, &mut head),
            Frame::FromConsumer(channel, message) => {
                encode_from_consumer(*channel, message, &mut head)
            }
            Frame::FromProducer(channel, message) => {
                encode_from_producer(*channel, message, &mut head)
            }
        }
        head
    }

    #[test]
    fn the_longest_frames_fit_their_limits_and_round_trip() {
        let channel = u64::MAX - 1;
        let wait = Duration::MAX;
        let edge = &"e".repeat(EDGE_NAME_MAX);
        let log = &"l".repeat(LOG_NAME_MAX);
        let request = Wanted::Subpartition {
            edge,
            producer: 7,
            attempt: Attempt { job: 9, number: 8 },
            index: 3,
            wait,
        };
        let fetch = Wanted::Fetch { log, request: FetchRequest::new(Start::Time(-1)) };
        let cause = Cause::ProducerFailed(Detail::new("x".repeat(200)));
        for (frame, len_max) in [
            (
                Frame::FromConsumer(channel, ConsumerMessage::Open { wanted: request, credit: 2 }),
                SHORT_HEAD_MAX,
            ),
            (
                Frame::FromConsumer(channel, ConsumerMessage::Open { wanted: fetch, credit: 2 }),
                FETCH_HEAD_MAX,
            ),
            (Frame::FromConsumer(channel, ConsumerMessage::Credit(5)), SHORT_HEAD_MAX),
            (Frame::FromConsumer(channel, ConsumerMessage::Acknowledge), SHORT_HEAD_MAX),
            (Frame::FromConsumer(channel, ConsumerMessage::Cancel(cause)), SHORT_HEAD_MAX),
            (
                Frame::FromProducer(
                    channel,
                    ProducerMessage::Data(DataHeader { sequence: 1, backlog: 2, skip: 3 }),
                ),
                SHORT_HEAD_MAX,
            ),
            (Frame::FromProducer(channel, ProducerMessage::End { sequence: 4 }), SHORT_HEAD_MAX),
            (Frame::FromProducer(channel, ProducerMessage::Fail(cause)), SHORT_HEAD_MAX),
        ] {
            let head = encoded(frame);
            assert!(head.len() <= len_max);
            assert_eq!(Frame::decode(&head), Ok(frame));
        }
        let name = &"n".repeat(255);
        let hello = Frame::Hello(Hello {
            version_min: 1,
            version_max: 2,
            segment_size: 64,
            timeout: Duration::from_secs(3),
            incarnation: 4,
            name,
            token: &[5; Token::LEN_MAX],
            threads: Some(6),
            knows_batch_edges: true,
            kind: HelloKind::Answer,
        });
        assert_eq!(Frame::decode(&encoded(hello)), Ok(hello));
    }

    #[test]
    fn every_cause_keeps_its_code() {
        for code in 0..=28 {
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
            let head = [&[kind], &body[..]].concat();
            if let Ok(frame) = Frame::decode(&head) {
                let again = encoded(frame);
                prop_assert_eq!(Frame::decode(&again), Ok(frame));
            }
        }
    }
}
