//! The tests that any [`Transport`] must pass. They run real nodes over it, and check each call and
//! event against the trait's contract on the way.
//!
//! In a test file of your own crate:
//!
//! ```
//! penstock_conformance::suite!(
//!     tcp,
//!     || penstock::SocketTransport::tcp().unwrap(),
//!     || "127.0.0.1:0".to_owned(),
//! );
//! ```
//!
//! The first closure makes a transport, and the second an address that is free to listen on.

mod checked;
pub mod scenarios;
mod subject;

#[cfg(doc)]
use penstock::Transport;
pub use subject::Subject;

/// Makes a module with a test for each of the [`scenarios`]. The front page has an example.
#[macro_export]
macro_rules! suite {
    ($module:ident, $transport:expr, $address:expr $(,)?) => {
        $crate::suite!(@ $module, $transport, $address;
            records_of_every_size_cross_both_ways
            segments_may_differ_in_size
            the_longest_heads_arrive
            a_stalled_reader_stalls_none_of_100_channels
            a_quiet_connection_wakes_for_each_record
            several_peers_share_a_listener
            a_full_node_says_so
            dialling_is_retried_until_the_peer_listens
            a_dead_peer_fails_its_channels_and_returns_every_segment
            files_are_sent_with_or_without_a_descriptor
            a_file_that_shrinks_spoils_only_its_fetch
        );
    };
    (@ $module:ident, $transport:expr, $address:expr; $($scenario:ident)*) => {
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            $(#[test]
            fn $scenario() {
                $crate::Subject::new($transport, $address).run($crate::scenarios::$scenario);
            })*
        }
    };
}
