//! Produce, and the ids of idempotent producers.

use penstock::batch::{Batch, BatchError, BatchHeader, Codecs, Compression, NoCodecs};
use penstock::log::StandardCodecs;

use super::record_rules::{self, Fault, RecordRules};
use super::{Call, NONE, NOT_THROTTLED, Outcome, lz4};
use crate::endpoint::Broker;
use crate::topics::{Appended, Partition};
use crate::wire::{ByTopic, Code, Count, Dismissal, Encoder, Refusal, Since, Tags, since};

/// The one code at which both Java's client and librdkafka give up at once.
pub(super) const NO_TRANSACTIONS: Refusal =
    Code::TransactionalIdAuthorizationFailed.because("Penstock has no transactions");

/// Why a batch was not stored.
struct Failure {
    refusal: Refusal,
    /// The records that are to blame, if only some are.
    faults: Vec<Fault>,
    log_start: Option<u64>,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, faults: Vec::new(), log_start: None }
    }
}

/// Returns whether the client wants a response.
pub(super) async fn produce(call: &mut Call<'_, '_>) -> Result<bool, Dismissal> {
    let (Since::<3, Option<&str>>(transaction), acks, _timeout): (_, i16, i32) = call.get()?;
    let topics: ByTopic<'_, (i32, Option<&[u8]>)> = call.get()?;
    let refusal = if call.version < 3 {
        Some(Code::UnsupportedVersion.into())
    } else if transaction.is_some() {
        Some(NO_TRANSACTIONS)
    } else if !(-1..=1).contains(&acks) {
        Some(Code::InvalidRequiredAcks.into())
    } else {
        None
    };
    call.response.put(Count(topics.len()));
    let mut has_failed = false;
    for (topic, partitions) in topics {
        call.response.put((topic, Count(partitions.len())));
        for (index, records) in partitions {
            let stored = match refusal {
                Some(refusal) => Err(refusal.into()),
                None => store(call.broker, call.version, topic, index, records).await,
            };
            has_failed |= stored.is_err();
            call.response.put(index);
            put_outcome(&mut call.response, stored);
        }
        call.response.put(Tags);
    }
    call.response.put(since::<1>(NOT_THROTTLED));
    if acks == 0 && has_failed {
        return Err(Dismissal(
            "a batch was refused, and with acks=0 there is no other way to say so",
        ));
    }
    Ok(acks != 0)
}

fn put_outcome(to: &mut Encoder, stored: Result<Appended, Failure>) {
    match stored {
        Ok(Appended { offset, log_start, time }) => {
            to.put((Code::None, offset as i64, since::<2>(time.unwrap_or(-1))));
            to.put((since::<5>(log_start as i64), since::<8>((NONE, None::<&str>))));
        }
        Err(Failure { refusal: Refusal(code, reason), faults, log_start }) => {
            let faults: Vec<_> = faults.into_iter().map(|(place, rule)| (place, rule.1)).collect();
            to.put((code, -1i64, since::<2>(-1i64)));
            to.put(since::<5>(log_start.map_or(-1, |it| it as i64)));
            to.put(since::<8>((faults, reason)));
        }
    }
    to.put(Tags);
}

async fn store(
    broker: &Broker,
    version: i16,
    topic: &str,
    index: i32,
    records: Option<&[u8]>,
) -> Result<Appended, Failure> {
    let partition = broker.topics.partition(topic, index).map_err(Refusal::from)?;
    let policy = partition.policy();
    let mut batch = parse(records.unwrap_or_default(), version, policy.batch_size_max)?;
    // Only the log may say that the records have the time of their append.
    let mut copy;
    if batch.header().is_log_append_time() {
        copy = vec![0; batch.bytes().len()];
        batch = batch.with_create_time(&mut copy);
    }
    let rules = RecordRules::new(&policy, partition.has_append_time().await);
    let compression = batch.header().compression();
    let mut check = |codecs: &mut dyn Codecs| match rules.surely_hold(batch.check_records(codecs)?)
    {
        true => Ok(Vec::new()),
        false => rules.faults(&batch, codecs),
    };
    let faults = match compression {
        Compression::None => check(&mut NoCodecs),
        _ => broker.decompress(|| check(&mut StandardCodecs::default())).await,
    };
    let faults = faults.map_err(refusal)?;
    if let Some(refusal) = record_rules::verdict(&faults) {
        return Err(Failure { refusal, faults, log_start: start_of(&partition).await });
    } else if policy.segment_bytes.is_some_and(|limit| batch.bytes().len() > limit) {
        return Err(Code::RecordListTooLarge.because("the batch exceeds segment.bytes").into());
    }
    match partition.append(&batch).await {
        Err(refusal @ Refusal(Code::OutOfOrderSequenceNumber | Code::InvalidProducerEpoch, _)) => {
            Err(Failure { log_start: start_of(&partition).await, ..refusal.into() })
        }
        appended => Ok(appended?),
    }
}

async fn start_of(partition: &Partition) -> Option<u64> {
    Some(partition.to_read().await.ok()?.log.extent().ok()?.start_offset())
}

/// Checks all but the records, in the order in which a broker does.
fn parse(bytes: &[u8], version: i16, size_max: usize) -> Result<Batch<'_>, Refusal> {
    const NOT_ONE: Refusal =
        Code::InvalidRecord.because("there must be exactly one batch, of magic 2");
    let require = |holds: bool, refusal| holds.then_some(()).ok_or(refusal);
    let invalid = |reason| Code::InvalidRecord.because(reason);

    let header = BatchHeader::parse(bytes).map_err(refusal)?.ok_or(NOT_ONE)?;
    require(header.magic() == 2 && header.size() == bytes.len(), NOT_ONE)?;
    let is_too_new = header.compression() == Compression::Zstd && version < 7;
    require(!is_too_new, Code::UnsupportedCompressionType.because("zstd needs Produce 7"))?;
    require(header.base_offset() == 0, invalid("the base offset must be 0"))?;
    require(
        header.size() <= size_max,
        Code::MessageTooLarge.because("the batch exceeds the topic's max.message.bytes"),
    )?;
    let batch = Batch::parse(bytes).map_err(refusal)?.ok_or(NOT_ONE)?;
    require(
        header.next_offset() == header.count().into(),
        invalid("each offset must have a record"),
    )?;
    require(!header.is_control(), invalid("clients write no control batches"))?;
    require(!header.is_transactional(), NO_TRANSACTIONS)?;
    require(
        header.producer().is_none_or(|it| it.sequence >= 0),
        invalid("a sequence number is negative"),
    )?;
    if header.compression() == Compression::Lz4 {
        lz4::check(&bytes[BatchHeader::SIZE..]).map_err(invalid)?;
    }
    Ok(batch)
}

fn refusal(error: BatchError) -> Refusal {
    match error {
        BatchError::Crc => Code::CorruptMessage.because("the CRC does not match"),
        BatchError::TooLarge => {
            Code::MessageTooLarge.because("the batch decompresses to more than 65 MiB")
        }
        BatchError::Malformed(reason) => Code::InvalidRecord.because(reason),
        _ => Code::UnsupportedCompressionType.into(),
    }
}

pub(super) fn init_producer_id(call: &mut Call<'_, '_>) -> Outcome {
    let (transaction, _timeout): (Option<&str>, i32) = call.get()?;
    // A producer that starts over gives its old id and epoch. As from a broker, it gets a new id.
    let Since::<3, (i64, i16)>((old_id, old_epoch)) = call.get()?;
    let (code, id, epoch) = match transaction {
        Some("") => (Code::InvalidRequest, -1, -1i16),
        Some(_) => (NO_TRANSACTIONS.0, -1, -1),
        None if (old_id == -1) != (old_epoch == -1) => (Code::InvalidRequest, -1, -1),
        None => (Code::None, (crate::random() >> 1) as i64, 0),
    };
    call.response.put((NOT_THROTTLED, code, id, epoch));
    Ok(())
}
