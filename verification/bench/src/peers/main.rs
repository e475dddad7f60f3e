//! `bench-peers SECONDS CASE...` measures other crates, or whichever server speaks Kafka's protocol.

mod batch;
mod client;
mod exchange;

use penstock_bench::number;

fn main() {
    penstock_bench::run(|time, words| match *words {
        ["timely", via] => vec![exchange::run(time, via)],
        ["batch"] => batch::run(time).into(),
        ["client", address, topic, bytes] => client::run(address, topic, number(bytes)).into(),
        _ => panic!("there is no such case"),
    });
}
