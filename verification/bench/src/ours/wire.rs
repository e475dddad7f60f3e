//! A loopback socket that either sleeps or polls. In a virtual machine, sleeping can halve its speed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use penstock_bench::socket_pair;

pub(crate) struct Wire(TcpStream);

impl Wire {
    pub(crate) fn pair(polls: bool) -> [Self; 2] {
        socket_pair().map(|socket| socket.set_nonblocking(polls).map(|()| Self(socket)).unwrap())
    }

    pub(crate) fn send_file(&self, file: &File) {
        let mut offset = 0;
        let mut send = || Ok(rustix::fs::sendfile(&self.0, file, Some(&mut offset), 1 << 20)?);
        while retry(&mut send).unwrap() > 0 {}
    }
}

fn retry(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

impl Read for Wire {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        retry(|| self.0.read(bytes))
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        retry(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
