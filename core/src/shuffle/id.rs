//! The names of partitions, attempts and nodes.

use core::cmp::Ordering;
use core::fmt;

use super::error::OpenError;
use crate::table::hash;
use crate::text::{IS_COMPACT, Text};

/// The longest name of an edge, in bytes. It is 63, or 23 with the `compact` feature.
pub const EDGE_NAME_MAX: usize = if IS_COMPACT { 23 } else { 63 };

/// The longest name or URL of a node, in bytes. It is 255, or 47 with the `compact` feature.
pub const NODE_NAME_MAX: usize = if IS_COMPACT { 47 } else { 255 };

/// The name of a log may be as long as that of a directory, or as that of a node in a compact build.
pub(crate) const LOG_NAME_MAX: usize = NODE_NAME_MAX;

/// A name by which every node knows itself.
pub const LOCAL: &str = "local";

pub(crate) type NodeName = Text<NODE_NAME_MAX>;

pub(crate) type LogName = Text<LOG_NAME_MAX>;

/// One run of one job. A restarted job raises the number, so that old and new never meet.
///
/// A bare number converts to an attempt of job 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Attempt {
    /// Tells apart the jobs that share a node.
    pub job: u64,
    /// Counts the job's restarts.
    pub number: u32,
}

impl From<u32> for Attempt {
    fn from(number: u32) -> Self {
        Self { job: 0, number }
    }
}

/// Names what one producer writes to one edge, in one attempt.
///
/// ```
/// use penstock_core::{Attempt, PartitionId};
///
/// let words = PartitionId::new("words", 3);
/// assert_eq!(words.attempt(1).to_string(), "words/3 (attempt 1)");
/// assert!(PartitionId::new("sentences", 9) < words && words < words.attempt(1));
/// assert_ne!(words, words.attempt(Attempt { job: 7, number: 0 }));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PartitionId {
    edge: Text<EDGE_NAME_MAX>,
    producer: u32,
    attempt: Attempt,
}

impl PartitionId {
    /// The partition of `producer` on `edge`, in attempt 0 of job 0.
    ///
    /// # Panics
    ///
    /// If `edge` is longer than [`EDGE_NAME_MAX`]. Use [`try_new`](Self::try_new) for a name that
    /// comes from outside the program.
    pub const fn new(edge: &str, producer: u32) -> Self {
        match Self::try_new(edge, producer) {
            Ok(id) => id,
            Err(_) => panic!("an edge's name must be at most 63 bytes, or 23 in a compact build"),
        }
    }

    /// As [`new`](Self::new), but a name that is too long is an error.
    pub const fn try_new(edge: &str, producer: u32) -> Result<Self, OpenError> {
        match Text::new(edge) {
            Some(edge) => Ok(Self { edge, producer, attempt: Attempt { job: 0, number: 0 } }),
            None => Err(OpenError::invalid("an edge's name must be at most 63 bytes")),
        }
    }

    /// The same edge and producer in another attempt.
    #[must_use]
    pub fn attempt(self, attempt: impl Into<Attempt>) -> Self {
        Self { attempt: attempt.into(), ..self }
    }

    /// The name of the edge.
    pub fn edge(&self) -> &str {
        self.edge.as_str()
    }

    /// Which of the edge's producers writes the partition.
    pub fn producer(&self) -> u32 {
        self.producer
    }

    /// The job and the attempt.
    pub fn attempt_id(&self) -> Attempt {
        self.attempt
    }

    fn parts(&self) -> (&str, u32, Attempt) {
        (self.edge(), self.producer, self.attempt)
    }

    pub(crate) fn digest(&self) -> u32 {
        let Attempt { job, number } = self.attempt;
        let producer = self.producer.to_le_bytes();
        hash(&[self.edge.as_bytes(), &producer, &job.to_le_bytes(), &number.to_le_bytes()])
    }
}

impl core::hash::Hash for PartitionId {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

/// By edge, then producer, then attempt.
impl Ord for PartitionId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for PartitionId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.edge, self.producer)?;
        match self.attempt {
            Attempt { job: 0, number: 0 } => Ok(()),
            Attempt { job: 0, number } => write!(f, " (attempt {number})"),
            Attempt { job, number } => write!(f, " (job {job}, attempt {number})"),
        }
    }
}

/// Where one channel of a gate reads from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Source<'a> {
    /// The producer's node: a URL to dial, the name of a node that dials this one, or this node.
    pub node: &'a str,
    /// The producer's partition.
    pub partition: PartitionId,
    /// Which of its subpartitions to read.
    pub subpartition: usize,
}

impl<'a> Source<'a> {
    /// A subpartition on `node`.
    #[inline(always)]
    pub const fn new(node: &'a str, partition: PartitionId, subpartition: usize) -> Self {
        Self { node, partition, subpartition }
    }

    /// A subpartition on the gate's own node.
    #[inline(always)]
    pub const fn local(partition: PartitionId, subpartition: usize) -> Self {
        Self::new(LOCAL, partition, subpartition)
    }
}
