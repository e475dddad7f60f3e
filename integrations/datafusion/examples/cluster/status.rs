//! The counters of one process, and the line of text in which a worker tells them.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use penstock::Node;
use penstock_datafusion::Exchange;

#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) logged: u64,
    pub(crate) received: u64,
    /// Partitions and gates.
    pub(crate) open: u64,
    /// Those that hold data, or are promised.
    pub(crate) segments: u64,
}

impl Status {
    pub(crate) fn of(node: &Node, exchange: &Exchange) -> Self {
        let (counters, usage) = (exchange.counters(), node.usage());
        Self {
            logged: counters.partitions_logged,
            received: counters.bytes_received,
            open: (usage.partitions + usage.gates).into(),
            segments: usage.segments_in_use.max(usage.segments_borrowed).into(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.logged, self.received, self.open, self.segments)
    }
}

impl FromStr for Status {
    type Err = Box<dyn Error>;

    fn from_str(line: &str) -> crate::Result<Self> {
        let numbers = line.split(' ').map(str::parse).collect::<Result<Vec<_>, _>>()?;
        let [logged, received, open, segments] = numbers[..] else { return Err(line.into()) };
        Ok(Self { logged, received, open, segments })
    }
}
