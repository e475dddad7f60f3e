//! `serve --collect` and `log forward`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use penstock::Node;
use penstock::log::{Durability, Log};

use crate::support::*;

fn read(directory: &Path, log: &str) -> String {
    String::from_utf8(run(directory, &format!("log read {log}"), "").success().stdout).unwrap()
}

fn gateway(directory: &Path, options: &str) -> (Process, String) {
    Process::listen(&format!("serve {} --collect {options}", directory.join("root").display()))
}

#[test]
fn what_is_forwarded_is_deleted_unless_it_is_kept_or_another_process_writes_it() {
    let scratch = tempfile::tempdir().unwrap();
    let here = scratch.path();
    let (_gateway, url) = gateway(here, "");
    let forward =
        |options| run(here, &format!("log forward own --to {url} --name d {options}"), "");
    run(here, "log append own --codec zstd", "a\nb\n").success();
    // The log needs an identity, which one from a broker lacks.
    fs::remove_file(here.join("own/penstock.checkpoint")).unwrap();
    assert!(forward("--keep").success().stderr.contains("offsets 0 to 1, which are kept"));
    let writer = Log::builder(Durability::EachAppend).open(here.join("own")).unwrap();
    assert!(forward("").success().stderr.contains("which are kept"));
    writer.close().unwrap();
    assert_eq!(read(here, "own"), "a\nb\n");

    run(here, "log append own", "c\n").success();
    assert!(forward("").success().stderr.contains("offsets 0 to 2, which are deleted"));
    assert!(forward("").success().stderr.contains("nothing to forward"));
    assert_eq!(read(here, "own"), "");
    assert_eq!(read(here, &format!("{url}/d-0")), "a\nb\nc\n");
    run(here, "log append root/d-0", "x\n").failure("is a collected copy");
    assert_eq!(fs::read_dir(here.join("root")).unwrap().count(), 1);
}

#[test]
fn forward_names_what_keeps_it_from_the_gateway_and_deletes_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let here = scratch.path();
    let forward = |url: &str, options: &str| {
        run(here, &format!("log forward own --to {url} --connect-timeout 500ms {options}"), "")
    };
    fs::write(here.join("token"), "secret").unwrap();
    let (_locked, locked) = gateway(here, &format!("--token-file {}/token", here.display()));
    forward(&locked, "--name d").failure("cannot open");
    assert!(!here.join("own").exists());

    run(here, "log append own", "a\n").success();
    forward(&locked, "--name ../d").failure("cannot name a device");
    forward(&locked, "--name d").failure("refused the cluster token");
    forward(&locked, "--name d --follow").failure("refused the cluster token");
    let (_plain, plain) = Process::listen(&format!("serve {}", here.display()));
    forward(&plain, "--name d").failure("see that it runs with --collect");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    forward(&format!("tcp://{closed}"), "--name d").failure("cannot reach the gateway");
    assert_eq!(read(here, "own"), "a\n");
    assert_eq!(fs::read_dir(here.join("root")).unwrap().count(), 0);

    run(here, &format!("log forward own --to {locked} --name d --token-file token"), "").success();
    run(here, "serve root --collect --devices 5000", "").failure("need --memory 138MiB");
}

#[test]
fn the_gateway_warns_once_of_each_thing_that_is_amiss() {
    let scratch = tempfile::tempdir().unwrap();
    let here = scratch.path();
    let (mut gateway, url) = gateway(here, "--devices 1");
    let forward = |log: &str, options: &str| {
        run(here, &format!("log append {log}"), "a\nb\n").success();
        run(here, &format!("log forward {log} --to {url} {options}"), "")
    };
    let mut assert_warns = |text: &str| {
        let line = gateway.says("");
        assert!(line.contains("WARN") && line.contains(text), "{line}");
    };
    let dial = |name| Node::builder().advertise(name).keep_connected(&url).start().unwrap();
    let _strangers = [dial("a\x1b[2J"), dial("a\x1b[2J"), dial("reader")];
    assert_warns(r#""a\u{1b}[2J" cannot name a device"#);

    forward("old", "--name d").success();
    forward("new", "--name d").success();
    assert_warns("goes on at offset 2 with another log");
    forward("new", "--name e --connect-timeout 1s").failure("has collected nothing");
    assert_warns("its limit of 1 devices");
    let log = Log::builder(Durability::EachAppend).open(here.join("new")).unwrap();
    log.delete_before(4).unwrap();
    log.close().unwrap();
    forward("new", "--name d").success();
    assert_warns("d no longer has its offsets 2 to 3");
}

#[test]
fn a_log_that_can_take_no_more_bytes_is_still_forwarded() {
    let scratch = tempfile::tempdir().unwrap();
    let here = scratch.path();
    let (_gateway, url) = gateway(here, "");
    run(here, "log append own", "a\n").success();
    let forward = format!("ulimit -f 0; exec \"$0\" log forward own --to {url} --name d");
    assert!(shell(here, &forward).success().stderr.contains("which are kept"));
    assert_eq!(read(here, "root/d-0"), "a\n");
}
