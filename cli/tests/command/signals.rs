//! SIGTERM. `verification/processes` watches the syncs themselves.

use std::io::{Read, Write};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::Process;

#[test]
fn a_terminated_end_tells_the_other_at_once() {
    for victim in 0..2 {
        let (mut send, url) = Process::listen("send --consumers 1");
        let mut recv = Process::start(&format!("recv --from {url} --index 0"));
        send.child.stdin.as_mut().unwrap().write_all(b"first\n").unwrap();
        recv.child.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
        let mut ends = vec![send, recv];
        let victim = ends.remove(victim);
        kill_process(Pid::from_child(&victim.child), Signal::TERM).unwrap();
        ends.remove(0).outcome().failure("was shut down");
        victim.outcome().failure("");
    }
}
