//! A fetch as the asking node sees it: a gate with one remote channel.

use super::{Channel, Gate, State, Violation, Wanted, out_of_slots};
use crate::log::{FetchInfo, FetchRequest};
use crate::memory::Id;
use crate::shuffle::{GateOptions, LogName, OpenError};

pub(in crate::shuffle) struct Asked {
    pub(super) log: LogName,
    pub(super) request: FetchRequest,
    info: Option<FetchInfo>,
}

impl State {
    pub(in crate::shuffle) fn open_fetch(
        &mut self,
        node: &str,
        log: LogName,
        request: FetchRequest,
        options: GateOptions,
    ) -> Result<Id<Gate>, OpenError> {
        let asked = self.fetches.vacancy().ok_or(out_of_slots("fetches", 1, 0))?;
        let gate =
            self.open_gate([(node, Wanted::Fetch(asked))].into_iter(), |_| false, options)?;
        self.fetches.insert(Asked { log, request, info: None });
        Ok(gate)
    }

    pub(super) fn receive_answer(
        &mut self,
        id: Id<Channel>,
        info: FetchInfo,
    ) -> Result<(), Violation> {
        let Wanted::Fetch(asked) = self.channels[id].wanted else {
            return Err(Violation("an answer came for what was no fetch"));
        };
        self.fetches[asked].info.get_or_insert(info);
        Ok(())
    }

    pub(in crate::shuffle) fn fetch_info(&self, gate: Id<Gate>) -> Option<FetchInfo> {
        let Wanted::Fetch(asked) = self.channels[self.gates[gate].channels().next()?].wanted else {
            return None;
        };
        self.fetches[asked].info
    }
}
