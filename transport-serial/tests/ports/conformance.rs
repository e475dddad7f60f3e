//! The conformance scenarios that fit one line.
//!
//! Of the others, two need several peers on one address. Two expect to learn at once that a peer is
//! absent or dead, which on a line takes a timeout. One cuts a file short while it is being sent:
//! the frame then fails its CRC, which ends the link and not only the fetch.

use std::sync::{Arc, Mutex};

use penstock_conformance::{Subject, scenarios};

use crate::cable::Cable;
use crate::probe::Probe;

fn run(scenario: fn(&Subject)) {
    let cables = Mutex::new(Vec::new());
    let address = move || {
        let cable = Cable::new();
        let address = cable.path(0).display().to_string();
        cables.lock().unwrap().push(cable);
        address
    };
    Subject::new(|| Probe::new(Arc::default()), address).run(scenario);
}

macro_rules! scenarios {
    ($($scenario:ident)*) => {
        $(#[test]
        fn $scenario() {
            run(scenarios::$scenario);
        })*
    };
}

scenarios! {
    records_of_every_size_cross_both_ways
    segments_may_differ_in_size
    the_longest_heads_arrive
    a_stalled_reader_stalls_none_of_100_channels
    a_quiet_connection_wakes_for_each_record
    files_are_sent_with_or_without_a_descriptor
}
