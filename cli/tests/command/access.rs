//! Tokens, certificates, and the rule on listening with neither.

use std::fs;
use std::io::Write;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::support::{Process, run};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// The options of a node that has a certificate for `host` from here, and trusts `trusted`.
    fn options(&self, path: &Path, host: &str, trusted: &Self) -> String {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        let files =
            [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", trusted.0.pem())];
        let option = |(kind, pem): (&str, String)| {
            let path = path.with_extension(kind);
            fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
            format!("--tls-{kind} {} ", path.display())
        };
        files.map(option).concat()
    }
}

/// Each stranger fails with its cause, and the member then gets every line.
fn admits_only(sender: &str, member: &str, strangers: &[(&str, &str)]) {
    let (mut send, url) = Process::listen(&format!("send --consumers 1 {sender}"));
    let lines = "a line\n".repeat(100_000);
    send.child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    let recv = |options| run(".".as_ref(), &format!("recv --from {url} --index 0 {options}"), "");
    for (options, cause) in strangers {
        recv(format!("{options} --connect-timeout 2s")).failure(cause);
    }
    assert!(recv(member.to_owned()).success().stdout == lines.as_bytes());
    send.outcome().success();
}

#[test]
fn a_wrong_token_costs_only_its_connection_however_the_file_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let [ours, saved, theirs, empty] =
        [("a", "red"), ("b", "\u{feff}red\r\n"), ("c", "blue"), ("d", "\n")].map(|(name, text)| {
            fs::write(directory.path().join(name), text).unwrap();
            format!("--token-file {}", directory.path().join(name).display())
        });
    admits_only(&ours, &saved, &[(&theirs, "token"), ("", "token"), (&empty, "1 to 64 bytes")]);
}

#[test]
fn a_token_may_come_from_a_pipe() {
    let directory = tempfile::tempdir().unwrap();
    let options = "--consumers 1 --out parts --token-file /dev/stdin --metrics 127.0.0.1:0";
    run(directory.path(), &format!("shuffle /dev/null {options}"), "red").success();
}

#[test]
fn a_wrong_certificate_or_none_costs_only_its_connection() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let (ours, theirs) = (Authority::new(), Authority::new());
    let member = ours.options(&path("member"), "member", &ours);
    let strangers = [
        (&*theirs.options(&path("foreign"), "member", &ours), "TLS"),
        (&*ours.options(&path("wary"), "member", &theirs), "TLS"),
        ("", "could not connect"),
    ];
    admits_only(&ours.options(&path("sender"), "127.0.0.1", &ours), &member, &strangers);

    let (_misnamed, url) = Process::listen(&format!("send --consumers 1 {member}"));
    run(directory.path(), &format!("recv --from {url} --index 0 {member}"), "")
        .failure("certificate not valid for name");
}

#[test]
fn a_log_is_fetched_through_tls() {
    let directory = tempfile::tempdir().unwrap();
    let (root, authority) = (directory.path(), Authority::new());
    let tls = authority.options(&root.join("node"), "127.0.0.1", &authority);
    let lines: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    run(root, "log append t-0", &lines).success();
    let (_serve, url) = Process::listen(&format!("serve {} {tls}", root.display()));
    assert!(
        run(root, &format!("log read {url}/t-0 {tls}"), "").success().stdout == lines.as_bytes()
    );
}

/// No interface has this address, so a command that is let through fails to bind it.
#[test]
fn listening_beyond_loopback_needs_a_lock_or_trust() {
    let directory = tempfile::tempdir().unwrap();
    let (root, authority) = (directory.path(), Authority::new());
    let tls = authority.options(&root.join("node"), "127.0.0.1", &authority);
    fs::write(root.join("token"), "red").unwrap();
    let (refused, allowed) = ("--trusted-network", "cannot listen");
    for (arguments, cause) in [
        ("serve . --listen tcp://192.0.2.1:0", refused),
        ("send --consumers 1 --listen tcp://192.0.2.1:0", refused),
        ("bench shuffle --listen tcp://192.0.2.1:0", refused),
        (&format!("serve . --listen rdma://192.0.2.1:0 {tls}"), refused),
        ("serve . --listen tcp://127.0.0.1:0 --metrics 192.0.2.1:0 --token-file token", refused),
        ("serve . --kafka 192.0.2.1:0 --token-file token", refused),
        ("serve . --kafka 192.0.2.1:0 --trusted-network", allowed),
        (&format!("serve . --kafka 192.0.2.1:0 {tls}"), allowed),
        ("serve . --listen tcp://192.0.2.1:0 --trusted-network", allowed),
        ("serve . --listen tcp://192.0.2.1:0 --token-file token", allowed),
        (&format!("serve . --listen tcp://192.0.2.1:0 {tls}"), allowed),
        ("shuffle --consumers 1 --out parts --via tcp://192.0.2.1:0", allowed),
    ] {
        run(root, arguments, "").failure(cause);
    }
}
