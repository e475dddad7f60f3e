//! One stream of batches over one Penstock channel.
//!
//! The records, joined, are an Arrow IPC stream, with a record for each batch that fits one. A [`Notice`] may end
//! them.

mod ipc;
mod receiver;
mod sender;
mod siblings;
#[cfg(test)]
mod tests;

use datafusion::error::DataFusionError;
pub(crate) use ipc::encode;
use penstock::{EVENT_SIZE_MAX, OpenError, PartitionId};
pub(crate) use receiver::Receiver;
pub(crate) use sender::Sender;
pub(crate) use siblings::Siblings;

/// It travels as a custom event: a letter, and then any text.
enum Notice {
    /// The remaining records are on the partition's [`logged`] edge.
    Logged,
    Failed(DataFusionError),
}

impl Notice {
    fn encode(&self) -> String {
        let mut text = match self {
            Self::Logged => "L".into(),
            Self::Failed(error) => match error.find_root() {
                DataFusionError::ResourcesExhausted(text) => format!("R{text}"),
                DataFusionError::Execution(text) => format!("E{text}"),
                _ => format!("E{}", error.strip_backtrace()),
            },
        };
        text.truncate(text.floor_char_boundary(EVENT_SIZE_MAX));
        text
    }

    fn decode(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes.get(1..).unwrap_or_default()).into();
        match bytes.first() {
            Some(b'L') => Self::Logged,
            Some(b'R') => Self::Failed(DataFusionError::ResourcesExhausted(text)),
            _ => Self::Failed(DataFusionError::Execution(text)),
        }
    }
}

fn logged(partition: PartitionId) -> PartitionId {
    PartitionId::new("overflow", partition.producer()).attempt(partition.attempt_id())
}

fn cannot_open(error: OpenError) -> DataFusionError {
    DataFusionError::ResourcesExhausted(format!("cannot open a Penstock channel: {error}"))
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(error.into())
}
