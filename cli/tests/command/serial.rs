//! The commands on `serial://`, over pseudo-terminals.

#[path = "../../../transport-serial/tests/ports/cable.rs"]
mod cable;

use std::fs;
use std::io::Write;
use std::thread;
use std::time::Duration;

use cable::Cable;
use tempfile::TempDir;

use crate::support::{Process, run};

fn root_with_log() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    run(root.path(), "log append t-0", "a\nb\n").success();
    root
}

fn serve(root: &TempDir, options: &str) -> Process {
    Process::start(&format!("serve {} --memory 4MiB --listen {options}", root.path().display()))
}

#[test]
fn a_log_is_named_before_or_after_the_parameters() {
    let root = root_with_log();
    let cable = Cable::new();
    let mut server = serve(&root, &format!("{}?baud=57600", cable.url(0)));
    server.says("listening on serial://");
    let read = |rest: &str| run(root.path(), &format!("log read {}{rest}", cable.url(1)), "");
    for rest in ["/t-0", "/t-0?baud=57600", "?baud=57600/t-0"] {
        assert_eq!(read(rest).success().stdout, b"a\nb\n");
    }
    read("?baud=57600").failure("a log's URL has the form serial:///dev/ttyUSB0/topic-N");
    read("/t-0?baud=fast").failure("the baud rate must be a positive number");
    read("/t-0?parity=odd").failure("the only parameter of serial:// is baud");
}

#[test]
fn lines_cross_from_send_to_recv() {
    let cable = Cable::new();
    let mut send = Process::start(&format!("send --consumers 1 --listen {}", cable.url(0)));
    send.says("listening on serial://");
    let lines = "a line\n".repeat(1000);
    send.child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    let recv = Process::start(&format!("recv --from {} --index 0", cable.url(1)));
    assert_eq!(recv.outcome().success().stdout, lines.as_bytes());
    send.outcome().success();
}

#[test]
fn tokens_apply() {
    let root = root_with_log();
    let cable = Cable::new();
    let token = root.path().join("token");
    fs::write(&token, "secret").unwrap();
    let mut server = serve(&root, &format!("{} --token-file {}", cable.url(0), token.display()));
    server.says("listening on serial://");
    let read = format!("log read {}/t-0", cable.url(1));
    run(root.path(), &format!("{read} --connect-timeout 60s"), "").failure("token");
    assert!(server.says("").contains("refused a wrong cluster token"));
    let read = format!("{read} --token-file token");
    assert_eq!(run(root.path(), &read, "").success().stdout, b"a\nb\n");
}

#[test]
fn a_port_is_locked_until_its_process_is_killed() {
    let root = root_with_log();
    let cable = Cable::new();
    let mut first = serve(&root, &cable.url(0));
    first.says("listening on serial://");
    serve(&root, &cable.url(0)).outcome().failure("the port is in use");
    drop(first);
    serve(&root, &cable.url(0)).says("listening on serial://");
}

#[test]
fn a_server_warns_once_for_each_outage() {
    let root = root_with_log();
    let mut cable = Cable::unplugged();
    let mut server = serve(&root, &cable.url(0));
    assert!(server.says("").contains("the port is not there"));
    server.says("listening on serial://");
    for _ in 0..2 {
        // The server looks for the port more than once meanwhile.
        thread::sleep(Duration::from_millis(600));
        cable.plug();
        let read = format!("log read {}/t-0 --peer-timeout 1s --connect-timeout 30s", cable.url(1));
        assert_eq!(run(root.path(), &read, "").success().stdout, b"a\nb\n");
        cable.unplug();
        assert!(server.says("").contains("the port has gone"));
    }
    thread::sleep(Duration::from_millis(600));
    server.child.kill().unwrap();
    assert_eq!(server.outcome().stderr, "");
}
