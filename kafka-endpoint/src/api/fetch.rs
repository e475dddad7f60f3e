//! Fetch: a range of one segment for each partition, once there is enough or the time is up.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use penstock::log::{FetchPlan, FetchRequest, FileRange, LogError, ReadOnlyLog, Stable, Start};
use rustix::process::{Resource, getrlimit};
use tokio::sync::futures::OwnedNotified;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::{Call, Isolation, NONE, NOT_THROTTLED, Outcome, millis};
use crate::endpoint::Broker;
use crate::topics::Partition;
use crate::wire::{Code, Decode, Decoder, Dismissal, Encoder, Since, Until, since, until};

const RESPONSE_BYTES_MAX: usize = 55 << 20;
const WAIT_MAX: Duration = Duration::from_secs(600);
const NO_SESSION: i32 = 0;

struct WantedTopic<'a> {
    /// Empty from version 13 on, in which the topic is known by its id alone.
    name: &'a str,
    id: u128,
    partitions: Vec<Wanted>,
}

#[derive(Clone, Copy)]
struct Wanted {
    index: i32,
    offset: i64,
    max_bytes: i32,
}

impl<'a> Decode<'a> for WantedTopic<'a> {
    const IS_STRUCTURE: bool = true;

    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let (Until::<12, _>(name), Since::<13, _>(id), partitions) = from.get()?;
        Ok(Self { name, id, partitions })
    }
}

impl Decode<'_> for Wanted {
    const IS_STRUCTURE: bool = true;

    fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
        let (index, _leader_epoch, offset): (_, Since<9, i32>, _) = from.get()?;
        let (_last_fetched_epoch, _log_start): (Since<12, i32>, Since<5, i64>) = from.get()?;
        Ok(Self { index, offset, max_bytes: from.get()? })
    }
}

/// A response holds a file open for each partition that it has records of. The first is always
/// allowed, so that every client makes progress. All responses share this budget for the others.
pub(crate) struct FileBudget(Arc<Semaphore>);

impl FileBudget {
    /// A sixteenth of what the process may have open.
    pub(crate) fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self(Arc::new(Semaphore::new((limit / 16).min(1 << 20) as usize)))
    }

    /// A response gets no more than it leaves, so a client that stalls cannot take all.
    fn allows_more_than(&self, held: usize) -> bool {
        held < self.0.available_permits()
    }

    fn take_one(&self, held: usize) -> Option<OwnedSemaphorePermit> {
        self.allows_more_than(held).then(|| self.0.clone().try_acquire_owned().ok())?
    }
}

/// What stays the same while a fetch waits.
struct Fetch<'a> {
    broker: &'a Broker,
    topics: Vec<WantedTopic<'a>>,
    is_by_id: bool,
    isolation: Isolation,
    max_bytes: usize,
}

/// One partition's part of a response.
struct Part {
    plan: FetchPlan,
    stable: Stable,
}

/// What a fetch would get now.
#[derive(Default)]
struct Round {
    parts: Vec<Result<Part, Code>>,
    changes: Vec<Pin<Box<OwnedNotified>>>,
    open_files: Vec<OwnedSemaphorePermit>,
    bytes: usize,
    /// Whether waiting would not help some partition.
    is_final: bool,
}

pub(super) async fn fetch(call: &mut Call<'_, '_>) -> Outcome {
    let _replica: Until<14, i32> = call.get()?;
    let (max_wait, min_bytes, max_bytes, isolation): (i32, i32, i32, Isolation) = call.get()?;
    let Since::<7, (i32, i32)>((_session, session_epoch)) = call.get()?;
    let topics = call.get()?;
    if session_epoch > 0 {
        call.response.put((NOT_THROTTLED, Code::FetchSessionIdNotFound, NO_SESSION, NONE));
        return Ok(());
    }
    let max_bytes = (max_bytes.max(0) as usize).min(RESPONSE_BYTES_MAX);
    let min_bytes = (min_bytes.max(0) as usize).min(max_bytes.max(1));
    let deadline = deadline(millis(max_wait).min(WAIT_MAX));
    let is_by_id = call.version >= 13;
    let fetch = Fetch { broker: call.broker, topics, is_by_id, isolation, max_bytes };
    let parts = loop {
        let Round { parts, mut changes, open_files, bytes, is_final } = Round::plan(&fetch).await;
        if is_final || parts.is_empty() || bytes >= min_bytes || deadline <= Instant::now() {
            call.response.open_files = open_files;
            break parts;
        }
        // Plans hold files open.
        drop((parts, open_files));
        let any_change =
            poll_fn(|cx| match changes.iter_mut().any(|it| it.as_mut().poll(cx).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            });
        // After a change or at the deadline alike, the fetch is planned again.
        let _ = timeout_at(deadline, any_change).await;
    };

    let mut parts = parts.into_iter();
    call.response.put((NOT_THROTTLED, since::<7>((Code::None, NO_SESSION))));
    call.response.array(fetch.topics, |to, WantedTopic { name, id, partitions }| {
        to.put((until::<12>(name), since::<13>(id))).array(partitions, |to, wanted| {
            let part = parts.next().expect("each partition has been planned");
            put_part(to.put(wanted.index), part, isolation);
        });
    });
    Ok(())
}

fn put_part(to: &mut Encoder, part: Result<Part, Code>, isolation: Isolation) {
    let preferred_replica = since::<11>(-1);
    match part {
        Ok(Part { plan: FetchPlan { info, range, .. }, stable }) => {
            let (start, end) = (info.start_offset as i64, info.end_offset as i64);
            let aborted =
                stable.aborted.into_iter().map(|(producer, first)| (producer, first as i64));
            let aborted = (isolation == Isolation::ReadCommitted).then(|| Vec::from_iter(aborted));
            to.put((Code::None, end, stable.offset as i64, since::<5>(start)));
            to.put((aborted, preferred_replica, range))
        }
        Err(code) => {
            to.put((code, -1i64, -1i64, since::<5>(-1i64)));
            to.put((NONE, preferred_replica, None::<FileRange>))
        }
    };
}

/// Up to a sixteenth late, so that many idle consumers are answered in one wake-up.
fn deadline(wait: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let grain = (wait.as_micros() as u64 / 16).clamp(1, 100_000);
    let exact = (ORIGIN.elapsed() + wait).as_micros() as u64;
    *ORIGIN + Duration::from_micros(exact.next_multiple_of(grain))
}

impl Fetch<'_> {
    fn partition(&self, topic: &WantedTopic<'_>, index: i32) -> Result<Arc<Partition>, Code> {
        let topics = &self.broker.topics;
        if !self.is_by_id {
            return topics.partition(topic.name, index);
        }
        let name = topics.name_of(topic.id).ok_or(Code::UnknownTopicId)?;
        let partition = topics.partition(&name, index);
        // If the topic has just been deleted and made again, this is a partition of another.
        if topics.id(&name) == Some(topic.id) { partition } else { Err(Code::UnknownTopicId) }
    }
}

impl Round {
    async fn plan(fetch: &Fetch<'_>) -> Self {
        let mut this = Self::default();
        for topic in &fetch.topics {
            for &wanted in &topic.partitions {
                let part = this.plan_one(fetch, topic, wanted).await;
                this.is_final |= part.is_err();
                this.parts.push(part);
            }
        }
        this
    }

    async fn plan_one(
        &mut self,
        fetch: &Fetch<'_>,
        topic: &WantedTopic<'_>,
        Wanted { index, offset, max_bytes }: Wanted,
    ) -> Result<Part, Code> {
        let broker = fetch.broker;
        let limit = (max_bytes.max(0) as usize).min(fetch.max_bytes.saturating_sub(self.bytes));
        let partition = fetch.partition(topic, index)?;
        self.changes.push(Box::pin(partition.changed()));
        let opened = partition.to_read().await?;
        let log = &opened.log;
        // Looking for records costs a search of files, so it is left out where none could be sent. The
        // client asks for them again.
        let has_files = broker.files.allows_more_than(self.open_files.len());
        let is_full = self.bytes > 0 && (limit == 0 || !has_files);
        let is_passed_over = is_full
            && log.extent().is_ok_and(|it| {
                (it.start_offset()..it.end_offset()).contains(&offset.cast_unsigned())
            });
        self.is_final |= is_passed_over && limit > 0;
        let start = if is_passed_over { Start::End } else { Start::Offset(offset.cast_unsigned()) };
        let mut request = FetchRequest::new(start);
        request.max_bytes = limit as u32;
        let (mut plan, stable) = fetch.isolation.plan(&opened, || plan_now(log, &request)).await?;
        if plan.range.is_some() {
            self.is_final |= log.extent().is_ok_and(|it| it.last_segment() != plan.info.segment);
        }
        // Only the first partition that has records may exceed the limits, so that clients progress.
        plan.range.take_if(|_| self.bytes > 0 && plan.first_batch_size > limit);
        if plan.range.is_some() && self.bytes > 0 {
            match broker.files.take_one(self.open_files.len()) {
                Some(permit) => self.open_files.push(permit),
                None => {
                    // The client asks again for these records, as it does when a response is full.
                    plan.range = None;
                    self.is_final = true;
                }
            }
        }
        self.bytes += plan.range.as_ref().map_or(0, |range| range.size());
        Ok(Part { plan, stable })
    }
}

fn plan_now(log: &ReadOnlyLog, request: &FetchRequest) -> Result<FetchPlan, Code> {
    match log.poll_plan(&mut Context::from_waker(Waker::noop()), request) {
        Poll::Ready(Ok(plan)) => Ok(plan),
        Poll::Ready(Err(LogError::OutOfRange { .. })) => Err(Code::OffsetOutOfRange),
        Poll::Ready(Err(error)) => Err(Code::storage(format_args!("{:?}: {error}", log.path()))),
        // It is being truncated, and the client tries again at this code.
        Poll::Pending => Err(Code::NotLeaderOrFollower),
    }
}
