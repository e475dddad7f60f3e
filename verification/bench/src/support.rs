//! What the cases share.

use std::net::{TcpListener, TcpStream};
use std::time::Instant;

/// Runs `work`, which returns how much it did, and prints that per second.
pub(crate) fn rate(contender: &str, work: impl FnOnce() -> u64) {
    let start = Instant::now();
    println!("{contender}\t{}", work() as f64 / start.elapsed().as_secs_f64());
}

pub(crate) fn socket_pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [near, listener.accept().unwrap().0]
        .map(|socket| socket.set_nodelay(true).map(|()| socket).unwrap())
}
