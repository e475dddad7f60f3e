//! Two links that are joined by nothing but their frames.

use core::time::Duration;

use super::{Link, Received};
use crate::link::ending::{Ending, FailureKind};
use crate::link::frame::{Frame, Hello, HelloKind, VERSION};
use crate::link::settings::Settings;
use crate::link::token::Token;
use crate::shuffle::{Cause, ConsumerMessage};
use crate::time::Instant;
use crate::transport::Head;

const START: Instant = Instant::ORIGIN;
const SECOND: Duration = Duration::from_secs(1);
const SETTINGS: Settings = Settings {
    token: Token::new(b"secret").unwrap(),
    connect_timeout: Duration::from_secs(5),
    peer_timeout: Duration::from_secs(20),
    fallback: None,
    missing_transports: &[],
};
const HELLO: Hello<'static> = Hello {
    version_min: VERSION,
    version_max: VERSION,
    segment_size: 256,
    timeout: SETTINGS.peer_timeout,
    incarnation: 1,
    name: "node",
    token: b"secret",
    knows_batch_edges: true,
    threads: None,
    kind: HelloKind::Unstated,
};
const CREDIT: Frame<'static> = Frame::FromConsumer(7, ConsumerMessage::Credit(1));

fn transmitted(link: &mut Link, now: Instant) -> Option<Head> {
    let mut head = Head::empty();
    link.poll_transmit(&HELLO, &mut head, now).then_some(head)
}

fn opened(is_inbound: bool) -> Link {
    let mut link = Link::new(is_inbound, START);
    link.handle_opened();
    link
}

fn open_link() -> Link {
    let mut link = opened(false);
    transmitted(&mut link, START).unwrap();
    assert_eq!(link.handle_frame(&Frame::Hello(HELLO), &SETTINGS, START), Ok(Received::Greeted));
    link
}

fn refusal(hello: Hello<'_>) -> Ending {
    let mut link = opened(true);
    let ending = link.handle_frame(&Frame::Hello(hello), &SETTINGS, START).unwrap_err();
    assert_eq!(transmitted(&mut link, START), None, "a stranger is told nothing");
    ending
}

#[test]
fn the_dialler_speaks_first_and_alone_sends_its_token() {
    let mut dialler = opened(false);
    let mut listener = opened(true);
    assert_eq!(transmitted(&mut listener, START), None);

    let first = transmitted(&mut dialler, START).unwrap();
    assert_eq!(
        listener.handle_frame(&Frame::decode(&first).unwrap(), &SETTINGS, START),
        Ok(Received::Greeted)
    );
    let answer = transmitted(&mut listener, START).unwrap();
    let answer = Frame::decode(&answer).unwrap();
    assert_eq!(answer, Frame::Hello(Hello { token: &[], kind: HelloKind::Answer, ..HELLO }));
    assert_eq!(dialler.handle_frame(&answer, &SETTINGS, START), Ok(Received::Greeted));

    for mut link in [dialler, listener] {
        assert_eq!(transmitted(&mut link, START), None);
        assert_eq!(link.handle_frame(&CREDIT, &SETTINGS, START), Ok(Received::ForChannel));
    }
}

#[test]
fn a_wrong_token_version_or_segment_size_is_refused_for_good() {
    assert_eq!(refusal(Hello { token: b"guess", ..HELLO }), Cause::WrongToken.into());
    assert_eq!(refusal(Hello { token: b"", ..HELLO }), Cause::WrongToken.into());
    for hello in
        [Hello { version_min: 2, version_max: 3, ..HELLO }, Hello { segment_size: 65, ..HELLO }]
    {
        assert!(matches!(
            refusal(hello),
            Ending { cause: Cause::Protocol(_), kind: FailureKind::Permanent }
        ));
    }
}

#[test]
fn a_hello_must_come_first_and_only_once() {
    assert!(opened(true).handle_frame(&CREDIT, &SETTINGS, START).is_err());
    assert!(open_link().handle_frame(&Frame::Hello(HELLO), &SETTINGS, START).is_err());
}

#[test]
fn a_handshake_that_gets_no_answer_times_out() {
    let mut link = opened(false);
    assert_eq!(link.poll_timeout(&SETTINGS), START + 5 * SECOND);
    let ending = link.handle_timeout(&SETTINGS, false, START + 5 * SECOND).unwrap_err();
    assert!(matches!(ending, Ending { cause: Cause::Unreachable(_), kind: FailureKind::Unknown }));
}

#[test]
fn a_heartbeat_goes_after_a_quarter_of_the_peers_timeout_without_any_frame() {
    let mut link = open_link();
    link.note_sent(START + SECOND);
    let due = START + 6 * SECOND;
    assert_eq!(link.poll_timeout(&SETTINGS), due);
    link.handle_timeout(&SETTINGS, false, START + 5 * SECOND).unwrap();
    assert_eq!(transmitted(&mut link, START + 5 * SECOND), None);
    link.handle_timeout(&SETTINGS, false, due).unwrap();
    assert_eq!(Frame::decode(&transmitted(&mut link, due).unwrap()), Ok(Frame::Heartbeat));
    assert_eq!(link.poll_timeout(&SETTINGS), due + 5 * SECOND);
}

#[test]
fn a_silent_peer_gets_twice_the_time_while_frames_are_unread() {
    let mut link = open_link();
    link.handle_frame(&Frame::Heartbeat, &SETTINGS, START + SECOND).unwrap();
    assert_eq!(link.handle_timeout(&SETTINGS, false, START + 20 * SECOND), Ok(()));
    assert_eq!(link.handle_timeout(&SETTINGS, true, START + 21 * SECOND), Ok(()));
    assert_eq!(
        link.handle_timeout(&SETTINGS, false, START + 21 * SECOND),
        Err(Cause::PeerSilent.into())
    );
    assert_eq!(
        link.handle_timeout(&SETTINGS, true, START + 41 * SECOND),
        Err(Cause::PeerSilent.into())
    );
}

#[test]
fn a_link_says_goodbye_once_and_then_waits_only_for_its_peer() {
    let mut link = open_link();
    let mut head = Head::empty();
    assert!(link.say_goodbye(&Cause::NodeClosed, &mut head));
    assert!(!link.say_goodbye(&Cause::NodeClosed, &mut Head::empty()));
    assert_eq!(link.handle_frame(&CREDIT, &SETTINGS, START), Ok(Received::Nothing));

    let goodbye = Frame::decode(&head).unwrap();
    let heard = open_link().handle_frame(&goodbye, &SETTINGS, START);
    assert_eq!(heard, Ok(Received::Goodbye(Cause::NodeClosed.into())));
}

#[test]
fn a_dial_that_crosses_this_ends_own_needs_the_token_and_is_answered() {
    let dial = Hello { kind: HelloKind::Dial, ..HELLO };
    let answer = Frame::Hello(Hello { kind: HelloKind::Answer, token: &[], ..HELLO });
    let stranger = Frame::Hello(Hello { token: b"other", ..dial });
    let refused = opened(false).handle_frame(&stranger, &SETTINGS, START);
    assert_eq!(refused, Err(Cause::WrongToken.into()));

    let mut link = opened(false);
    transmitted(&mut link, START).unwrap();
    assert_eq!(link.handle_frame(&Frame::Hello(dial), &SETTINGS, START), Ok(Received::Greeted));
    assert_eq!(Frame::decode(&transmitted(&mut link, START).unwrap()), Ok(answer));
    assert_eq!(link.handle_frame(&answer, &SETTINGS, START), Ok(Received::Nothing));
}

#[test]
fn an_answer_to_an_earlier_link_ends_this_one_in_silence() {
    let answer = Frame::Hello(Hello { kind: HelloKind::Answer, ..HELLO });
    for mut link in [opened(true), open_link()] {
        let received = link.handle_frame(&answer, &SETTINGS, START);
        assert!(matches!(received, Ok(Received::Goodbye(it)) if it.kind == FailureKind::Unknown));
        assert_eq!(transmitted(&mut link, START), None);
    }
}
