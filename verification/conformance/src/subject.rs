//! The transport under test, and nodes that use it.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, panic, thread};

use penstock::{Node, NodeBuilder, Transport};

use crate::checked::{Checked, Switches};

const PATIENCE: Duration = Duration::from_secs(240);

/// A kind of transport, and how to find an address for it.
pub struct Subject {
    transport: Box<dyn Fn() -> Box<dyn Transport + Send> + Send>,
    address: Box<dyn Fn() -> String + Send>,
}

impl Subject {
    /// `address` gives a free one each time, without its scheme. It may leave the port to the system.
    pub fn new<T: Transport + Send + 'static>(
        transport: impl Fn() -> T + Send + 'static,
        address: impl Fn() -> String + Send + 'static,
    ) -> Self {
        Self { transport: Box::new(move || Box::new(transport())), address: Box::new(address) }
    }

    /// Runs one of the [`scenarios`](crate::scenarios).
    ///
    /// # Panics
    ///
    /// If it fails, or takes more than four minutes.
    pub fn run(self, scenario: fn(&Self)) {
        let scenario = thread::spawn(move || scenario(&self));
        eventually(|| scenario.is_finished());
        scenario.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
    }

    pub(crate) fn node_with(&self, switches: &Arc<Switches>) -> NodeBuilder {
        Node::builder()
            .memory(4 << 20)
            .links(8)
            .transport(Checked::new((self.transport)(), switches.clone()))
    }

    pub(crate) fn node(&self) -> NodeBuilder {
        self.node_with(&Arc::default())
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", (self.transport)().scheme(), (self.address)())
    }

    /// A node that listens, and one that does not.
    pub(crate) fn pair(&self, set: impl Fn(NodeBuilder) -> NodeBuilder) -> (Node, Node) {
        (set(self.node()).listen(self.url()).start().unwrap(), set(self.node()).start().unwrap())
    }
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "the scenario hangs");
        thread::sleep(Duration::from_millis(5));
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").finish_non_exhaustive()
    }
}
