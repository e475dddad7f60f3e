//! `penstock send --log` and `penstock recv --offset`.

use std::fs;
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

/// As [`send`], with the end of the input. One that fails at once may have read none of it.
fn send_all(directory: &Path, options: &str, input: &str) -> (Process, String) {
    let file = directory.join("input");
    fs::write(&file, input).unwrap();
    Process::listen(&format!("send {} --log {} {options}", file.display(), directory.display()))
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
fn other_input_is_refused_even_after_its_lines_were_delivered() {
    let directory = tempfile::tempdir().unwrap();
    let send = |input: &str| send_all(directory.path(), "--consumers 2 --by rebalance", input);
    let (first, url) = send("a\nb\nc\nd\n");
    assert_eq!(recv(&url, "--index 0").success().stdout, b"a\nc\n");
    drop(first);
    // Only the lines that are gone differ.
    send("x\nb\nc\nd\n").0.outcome().failure("consumer 0 has other lines");

    let (second, url) = send("a\nb\nc\nd\n");
    assert_eq!(recv(&url, "--index 1").success().stdout, b"b\nd\n");
    second.outcome().success();
    for other in ["a\nb\nc\nx\n", "a\nb\nc\n", "a\nb\nc\nd\ne\n"] {
        send(other).0.outcome().failure("start afresh");
    }
    let report = send("a\nb\nc\nd\n").0.outcome().success().stderr;
    assert!(!report.contains("warning"), "{report}");

    fs::write(directory.path().join("penstock.input"), "").unwrap();
    send("a\nb\nc\nd\n").0.outcome().failure("it is damaged");
}

#[test]
fn logs_without_fingerprints_resume_but_say_what_was_not_checked() {
    let directory = tempfile::tempdir().unwrap();
    let send = || send_all(directory.path(), "--consumers 2 --by rebalance", "a\nb\nc\nd\n");
    // Version 0.1 leaves the same logs, and no such file.
    let forget = || fs::remove_file(directory.path().join("penstock.input")).ok();
    let (first, url) = send();
    recv(&url, "--index 0").success();
    drop(first);
    forget();

    let (second, url) = send();
    assert_eq!(recv(&url, "--index 1").success().stdout, b"b\nd\n");
    // A later run must not take these lines for checked either.
    for report in [second.outcome(), send().0.outcome()].map(|it| it.success().stderr) {
        assert!(report.contains("warning: skipped 2 lines unchecked"), "{report}");
    }
    forget();
    send().0.outcome().failure("none of it was sent");
}

#[test]
fn a_short_log_gets_no_line_of_an_input_that_another_log_refuses() {
    let (directory, options) = (tempfile::tempdir().unwrap(), "--consumers 2 --by broadcast");
    let (first, url) = send(directory.path(), options, "a\nb\n");
    let mut follower = Process::start(&format!("recv --from {url} --index 1"));
    BufReader::new(follower.child.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
    drop(first);
    // A power cut can leave one log without its lines.
    fs::write(directory.path().join("lines.0-0/00000000000000000000.log"), "").unwrap();
    let (mut wrong, _) = send(directory.path(), options, "x\n");
    std::thread::sleep(std::time::Duration::from_millis(300));
    wrong.child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    wrong.outcome().failure("consumer 1 has other lines");

    let (mut right, url) = send_all(directory.path(), options, "a\nb\nc\n");
    right.says("everything is logged");
    assert_eq!(recv(&url, "--index 0").success().stdout, b"a\nb\nc\n");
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

#[test]
fn an_offset_beyond_the_log_is_not_advised_for_resuming() {
    let directory = tempfile::tempdir().unwrap();
    let (mut send, url) = send_all(directory.path(), "--consumers 1", &lines(0..16));
    send.says("everything is logged");
    recv(&url, "--index 0 --offset 99").failure("stopped at --offset 99, so correct");
    assert_eq!(recv(&url, "--index 0 --offset 15").success().stdout, b"15\n");
}
