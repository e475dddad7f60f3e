//! `penstock send --log` and `penstock recv --offset`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use crate::support::{Outcome, Process, run};

fn lines(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn send(directory: &Path, options: &str, input: &str) -> (Process, String) {
    let (mut send, url) = Process::listen(&format!("send --log {} {options}", directory.display()));
    send.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    (send, url)
}

fn recv(url: &str, options: &str) -> Outcome {
    run(".".as_ref(), &format!("recv --from {url} {options}"), "")
}

#[test]
fn both_ends_resume_where_they_were_and_no_line_is_logged_twice() {
    for (routing, step) in [("rebalance --codec zstd", 2), ("broadcast", 1)] {
        let (directory, options) =
            (tempfile::tempdir().unwrap(), format!("--consumers 2 --by {routing}"));
        let (first, url) = send(directory.path(), &options, &lines(0..1000));
        let mut follower = Process::start(&format!("recv --from {url} --index 0"));
        let mut output = BufReader::new(follower.child.stdout.take().unwrap()).lines();
        assert_eq!(output.nth(1000 / step - 1).unwrap().unwrap(), (1000 - step).to_string());
        drop(first);
        follower.outcome().failure(&format!("resume with --offset {}", 1000 / step));

        let (mut second, url) = send(directory.path(), &options, &lines(0..3000));
        second.child.stdin = None;
        second.says("everything is logged");
        let rest = recv(&url, &format!("--index 0 --offset {}", 1000 / step)).success();
        assert_eq!(rest.stdout, lines((1000..3000).step_by(step)).as_bytes());
        drop(second);

        let (mut third, url) = send(directory.path(), &options, &lines(0..3000));
        third.child.stdin = None;
        recv(&url, "--index 0").failure("the offset is outside the log");
        for options in ["--index 1 --keep", "--index 1"] {
            assert!(third.is_running());
            assert_eq!(
                recv(&url, options).success().stdout,
                lines((step - 1..3000).step_by(step)).as_bytes()
            );
        }
        third.outcome().success();
    }
}

#[test]
fn a_restart_with_other_input_fails_and_spoils_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let finish = |input: &str| {
        let (mut send, url) = send(directory.path(), "--consumers 1", input);
        send.child.stdin = None;
        (send, url)
    };
    finish("a\nb\n").0.says("everything is logged");
    finish("a\nc\n").0.outcome().failure("has other lines");
    finish("a\n").0.outcome().failure("more lines than the input");
    finish("a\nb\nc\n").0.outcome().failure("the producer had finished");

    let (send, url) = finish("a\nb");
    recv(&url, "--index 0 --offset 3").failure("outside the log");
    recv(&url, "--index 0 --offset 1 --offset 1").failure("once for each --from");
    assert_eq!(recv(&url, "--index 0 --offset 1").success().stdout, b"b\n");
    send.outcome().success();
}

#[test]
fn a_full_budget_fails_the_sender() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = "send --log logs --disk-budget 10kB --consumers 1 --listen tcp://127.0.0.1:0";
    run(directory.path(), arguments, lines(0..9999)).failure("the disk budget of 10000 bytes");
}

#[test]
fn a_sender_that_is_lost_between_two_fetches_is_not_dialled_for_long() {
    let (directory, input) = (tempfile::tempdir().unwrap(), lines(0..30_000));
    let (send, url) = send(directory.path(), "--consumers 1", &input);
    let mut recv = Process::start(&format!("recv --from {url} --index 0 --connect-timeout 1h"));
    let mut output = BufReader::new(recv.child.stdout.take().unwrap()).lines();
    output.next().unwrap().unwrap();
    // Its output is full, so it takes the rest of its fetch and asks for no more.
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(send);
    let rest = std::thread::spawn(|| output.count());
    let outcome = recv.outcome();
    outcome.failure(&format!("resume with --offset {}", 1 + rest.join().unwrap()));
}
