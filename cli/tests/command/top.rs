//! `--metrics` and `penstock top`.

use std::io::{self, Write};
use std::thread;

use crate::support::{Process, run};

#[test]
fn top_names_the_consumer_that_has_stalled() {
    let (mut send, url) = Process::listen("send --consumers 3 --memory 2MiB --metrics 127.0.0.1:0");
    let (address, mut input) = (send.says("metrics on "), send.child.stdin.take().unwrap());
    thread::spawn(move || (0..).try_for_each(|line| writeln!(input, "{line:99}")));
    let start = |index| {
        Process::start(&format!(
            "recv --from {url} --index {index} --memory 1MiB --metrics 127.0.0.1:0"
        ))
    };
    let mut receivers = [0, 1, 2].map(start);
    for index in [0, 2] {
        let mut output = receivers[index].child.stdout.take().unwrap();
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    }
    let comes_to_say = |address: &str, verdict: &str| {
        let top = || run(".".as_ref(), &format!("top {address} --once --interval 100ms"), "");
        (0..300).any(|_| top().success().stdout.starts_with(verdict.as_bytes()))
    };
    assert!(comes_to_say(&address, "Held up by lines/0 -> 1: its consumer has stalled"));
    let [waiting, stalled, _] = receivers.each_mut().map(|it| it.says("metrics on "));
    assert!(comes_to_say(&stalled, "Held up by lines/0 -> 1 (channel 0): its reader here"));
    assert!(comes_to_say(&waiting, "No channel is held up"));
    run(".".as_ref(), "top 127.0.0.1:0", "").failure("cannot get metrics");
}
