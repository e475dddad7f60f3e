//! `bench-ours SECONDS CASE...` measures Penstock, or the machine's limit for the same work.

mod barrier;
mod batch;
mod bulk;
mod compaction;
mod cores;
mod idle;
mod instructions;
mod latency;
mod limits;
mod log;
mod logged;
mod processes;
mod shuffle;
mod slow_disk;
mod wire;

use std::path::Path;
use std::time::Duration;

use penstock_bench::{number, warmed};

fn main() {
    penstock_bench::run(|time, words| match *words {
        ["shuffle", via, route, len, channels] => {
            vec![shuffle::run(time, via, route, number(len), number(channels))]
        }
        ["bulk", via, route, len, channels, count] => {
            let work =
                bulk::Work { is_keyed: route == "key", len: number(len), count: number(count) };
            vec![bulk::run(time, via, number(channels), work)]
        }
        ["between", url, len, flush] => {
            vec![processes::run(time, url, number(len), flush == "each")]
        }
        ["reader", url] => {
            processes::reader(url);
            vec![]
        }
        ["peers", peers, len] => vec![shuffle::from_peers(time, number(peers), number(len))],
        ["own-edges", nodes] => vec![cores::own_edges(time, number(nodes))],
        ["io-shares", side, peers] => cores::io_shares(time, side, number(peers)).into(),
        ["awaiting", neighbour] => latency::awaiting(time, neighbour == "blocking").into(),
        ["hand-off", len] => vec![warmed(time, |time| limits::hand_off(time, number(len)))],
        ["socket"] => {
            [false, true].map(|polls| warmed(time, |time| limits::socket(time, polls))).into()
        }
        ["socket", len] => {
            vec![warmed(time, |time| limits::socket_with_records(time, number(len)))]
        }
        ["latency", wire, pace] => latency::run(time, wire, pace).into(),
        ["batch"] => warmed(time, batch::run).into(),
        ["append", bytes] => log::append(number(bytes) as u64).into(),
        ["fetch", bytes] => log::fetch(number(bytes) as u64).into(),
        ["logged", bytes] => logged::run(number(bytes) as u64).into(),
        ["fill", directory, bytes] => {
            vec![log::create(Path::new(directory), number(bytes) as u64) as f64]
        }
        ["recover", directory] => log::recover(Path::new(directory)).into(),
        ["changelog", directory, bytes] => {
            compaction::create(Path::new(directory), number(bytes) as u64).into()
        }
        ["compact", directory] => vec![compaction::run(Path::new(directory))],
        ["census", directory] => compaction::census(Path::new(directory)).into(),
        ["barrier"] => barrier::run().into(),
        ["slow-disk"] => vec![slow_disk::run(time, None)],
        ["slow-disk", millis] => {
            vec![slow_disk::run(time, Some(Duration::from_millis(number(millis) as u64)))]
        }
        ["idle"] => idle::run(time).into(),
        ["instructions", via, channels, len, records] => {
            instructions::run(via, number(channels), number(len), number(records));
            vec![]
        }
        _ => panic!("there is no such case"),
    });
}
