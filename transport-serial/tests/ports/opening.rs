//! What happens when a port is opened, and why it may not be.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::task::{Context, Waker};

use penstock::transport::{Readiness, TransportError};
use penstock::{Instant, Transport};
use penstock_serial::SerialPortTransport;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, InputModes};

use crate::cable::Cable;
use crate::support::{EDGE, eventually, node, transfer};

fn listen(path: &Path, query: &str) -> Result<SerialPortTransport, TransportError> {
    let mut transport = SerialPortTransport::new().unwrap();
    transport.listen(&format!("{}{query}", path.display()), &mut String::new())?;
    Ok(transport)
}

fn open(path: &Path) -> File {
    rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY, Mode::empty()).unwrap().into()
}

#[test]
fn what_is_no_serial_port_is_refused_for_good() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    for path in [directory.path(), &file, &file.join("below"), Path::new("/dev/null")] {
        let error = listen(path, "").unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains("not a serial port"), "{error}");
    }
}

#[test]
fn a_port_has_one_owner_whose_settings_stay() {
    let cable = Cable::new();
    let owner = listen(&cable.path(0), "?baud=9600").unwrap();
    let error = listen(&cable.path(0), "?baud=300").unwrap_err();
    assert!(error.to_string().contains("in use"), "{error}");

    let settings = termios::tcgetattr(open(&cable.path(0))).unwrap();
    assert_eq!(settings.output_speed(), 9600);
    assert!(settings.control_modes.contains(ControlModes::CLOCAL));
    assert!(!settings.input_modes.intersects(InputModes::IXON | InputModes::IXOFF));

    drop(owner);
    listen(&cable.path(0), "?baud=300").unwrap();
}

#[test]
fn stale_input_is_discarded() {
    let cable = Cable::new();
    let terminal = open(&cable.path(0));
    open(&cable.path(1)).write_all(b"stale\n").unwrap();
    // The sending terminal adds a carriage return, which arrives as a second newline.
    eventually(|| rustix::io::ioctl_fionread(&terminal).unwrap() == 7);
    let _transport = listen(&cable.path(0), "").unwrap();
    assert_eq!(rustix::io::ioctl_fionread(&terminal).unwrap(), 0);
}

#[test]
fn a_port_that_was_only_dialled_is_released_after_its_link() {
    let cable = Cable::new();
    let consumer = node().start().unwrap();
    let producer = node().listen(cable.url(0)).start().unwrap();
    transfer(&producer, &consumer, &cable.url(1), EDGE, 10);
    assert!(listen(&cable.path(1), "").is_err());
    producer.close();
    eventually(|| listen(&cable.path(1), "").is_ok());
}

#[test]
fn only_a_transport_with_an_open_port_asks_for_polls() {
    let mut unused = SerialPortTransport::new().unwrap();
    assert!(unused.poll(&mut Context::from_waker(Waker::noop()), Instant::ORIGIN).is_pending());
    assert_eq!(unused.readiness(), Readiness::Idle);
    assert_eq!(unused.deadline(), None);

    let cable = Cable::new();
    assert_eq!(listen(&cable.path(0), "").unwrap().readiness(), Readiness::Unknown);
}
