//! Skipping the lines that an earlier `send` has logged, once they are known to be the same.

use std::hash::{DefaultHasher, Hasher};

use anyhow::{Result, ensure};
use penstock::log::{LogError, ReadOptions};
use penstock::logged::LoggedPartition;

const REMEDY: &str = "give the same input and routing as before, or an empty directory";

/// What each consumer's log holds. Without a log, that is nothing.
#[derive(Clone, Default)]
pub(crate) struct Resumption(Vec<Logged>);

#[derive(Clone)]
struct Logged {
    to_skip: u64,
    /// How many of those have not been released, and their hash.
    to_compare: u64,
    expected: u64,
    seen: DefaultHasher,
}

impl Resumption {
    pub(crate) fn read(logs: &LoggedPartition, consumers: usize) -> Result<Self> {
        let read = |consumer| {
            let mut reader = logs.log(consumer).reader(ReadOptions::new());
            let (mut to_compare, mut hasher) = (0, DefaultHasher::new());
            loop {
                match reader.next_record() {
                    Ok(Some(line)) => hasher.write(line.value.unwrap_or_default()),
                    Ok(None) => break,
                    // A consumer has just acknowledged them, and the reader goes on with what is left.
                    Err(error)
                        if matches!(error.log_error(), Some(LogError::OutOfRange { .. })) =>
                    {
                        (to_compare, hasher) = (0, DefaultHasher::new());
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                }
                to_compare += 1;
            }
            let (to_skip, expected) = (logs.end_offset(consumer), hasher.finish());
            Ok(Logged { to_skip, to_compare, expected, seen: DefaultHasher::new() })
        };
        (0..consumers).map(read).collect::<Result<_>>().map(Self)
    }

    /// Whether the log has this line already.
    #[inline]
    pub(super) fn skips(&mut self, consumer: usize, line: &[u8]) -> Result<bool> {
        let Some(logged) = self.0.get_mut(consumer).filter(|it| it.to_skip > 0) else {
            return Ok(false);
        };
        if logged.to_skip <= logged.to_compare {
            logged.seen.write(line);
        }
        logged.to_skip -= 1;
        let is_same = logged.to_skip > 0 || logged.seen.finish() == logged.expected;
        ensure!(is_same, "the log of consumer {consumer} has other lines; {REMEDY}");
        Ok(true)
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn check_end(&self) -> Result<()> {
        let missing: u64 = self.0.iter().map(|it| it.to_skip).sum();
        ensure!(missing == 0, "the logs have more lines than the input; {REMEDY}");
        Ok(())
    }
}
