//! A sensor that dials its gateway over `embassy-net`, run on a host with a simulated flash.
//!
//! Standard input must be a socket that carries Ethernet frames. The sensor is 10.0.0.2, and dials
//! 10.0.0.1:7000. It logs the numbers up to its argument, and ends when they are acknowledged.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read as _, Write as _};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::task::Context;
use std::time::Duration;
use std::{env, thread};

use embassy_futures::select::{Either3, select3};
use embassy_net::driver::{self, Capabilities, Checksum, HardwareAddress, LinkState};
use embassy_net::tcp::TcpSocket;
use embassy_net::{Ipv4Address, Ipv4Cidr, StackResources, StaticConfigV4};
use embassy_sync::waitqueue::AtomicWaker;
use embedded_io_async::{Read, Write};
use futures::executor::{LocalPool, LocalSpawner};
use futures::task::LocalSpawnExt;
use penstock_core::transport::TransportError;
use penstock_core::{Config, Connect, Instant, Limits, Region, Timer, Token};
use penstock_flash::{Blocking, FetchBuffer, FlashLog, Server, WhenFull};
use penstock_simulator::Flash;

const FRAME_MAX: usize = 1514;

const LIMITS: Limits = {
    let mut limits = Limits::new(0);
    limits.segment_size = 64;
    limits.links = 1;
    limits.fetches = 2;
    limits
};

struct Gateway<'a>(TcpSocket<'a>);

impl Connect for Gateway<'_> {
    async fn connect(&mut self) -> Result<(impl Read, impl Write), TransportError> {
        self.0.abort();
        let connected = self.0.connect((Ipv4Address::new(10, 0, 0, 1), 7000)).await;
        connected.map_err(|_| TransportError::new("the gateway cannot be reached"))?;
        Ok(self.0.split())
    }
}

struct Embassy;

impl Timer for Embassy {
    fn now(&self) -> Instant {
        Instant::ORIGIN + Duration::from_micros(embassy_time::Instant::now().as_micros())
    }

    async fn sleep(&self, duration: Duration) {
        embassy_time::Timer::after_micros(duration.as_micros() as u64).await;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let count = env::args().nth(1).ok_or("give a count of readings")?.parse()?;
    let mut executor = LocalPool::new();
    executor.run_until(run(count, executor.spawner()))
}

async fn run(count: u32, spawner: LocalSpawner) -> Result<(), Box<dyn Error>> {
    let address = Ipv4Cidr::new(Ipv4Address::new(10, 0, 0, 2), 24);
    let address = StaticConfigV4 { address, gateway: None, dns_servers: Default::default() };
    let network = embassy_net::Config::ipv4_static(address);
    let resources = Box::leak(Box::new(StackResources::<1>::new()));
    let (stack, mut network) =
        embassy_net::new(Ethernet::on_stdin()?, network, resources, fastrand::u64(..));
    // Each use of a socket wakes the stack, so the two would never rest if they shared a task.
    spawner.spawn_local(async move { network.run().await })?;
    let [mut incoming, mut outgoing] = [[0; 1024]; 2];
    let mut socket = TcpSocket::new(stack, &mut incoming, &mut outgoing);
    socket.set_nagle_enabled(false);

    let config = penstock_flash::Config::new(fastrand::u64(1..), WhenFull::Refuse);
    let log = FlashLog::mount(Blocking(Flash::<4, 1024>::new(8, 0)), 0..8192, config).await?;

    let mut config = Config::new(LIMITS);
    config.name = "sensor";
    config.incarnation = fastrand::u64(..);
    config.token = Token::new(env::var("PENSTOCK_TOKEN")?.as_bytes()).ok_or("a bad token")?;
    let memory = Region::new(vec![0; LIMITS.bytes()].leak());
    let (node, mut driver) = penstock_core::start(memory, &config)?;
    node.keep_connected("stream://gateway")?;

    static BUFFER: FetchBuffer<1024> = FetchBuffer::new();
    let server = Server::new(&log, &node, &BUFFER)?;
    let logs = &mut &server;
    let link = driver.run_link_serving(&Embassy, Gateway(socket), logs);
    let measure = async {
        for number in 0..count {
            while let Err(error) = log.append(number.into(), number.to_string().as_bytes()).await {
                if error != penstock_flash::Error::Full {
                    return Err(error.into());
                }
                embassy_time::Timer::after_millis(5).await;
            }
        }
        while !log.offsets().is_empty() {
            embassy_time::Timer::after_millis(5).await;
        }
        Ok(())
    };
    let Either3::First(outcome) = select3(measure, server.run(), link).await;
    outcome
}

/// What a chip's Ethernet driver would be.
struct Ethernet {
    socket: File,
    received: mpsc::Receiver<Vec<u8>>,
    waker: Arc<AtomicWaker>,
}

impl Ethernet {
    fn on_stdin() -> io::Result<Self> {
        let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (frames, received) = mpsc::channel();
        let waker = Arc::new(AtomicWaker::new());
        let mut reader = socket.try_clone()?;
        let stack = waker.clone();
        thread::spawn(move || {
            let mut frame = [0; FRAME_MAX];
            while let Ok(len @ 1..) = reader.read(&mut frame)
                && frames.send(frame[..len].to_vec()).is_ok()
            {
                stack.wake();
            }
        });
        Ok(Self { socket, received, waker })
    }
}

struct Received(Vec<u8>);
struct Room<'a>(&'a File);

impl driver::Driver for Ethernet {
    type RxToken<'a> = Received;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, cx: &mut Context<'_>) -> Option<(Received, Room<'_>)> {
        self.waker.register(cx.waker());
        Some((Received(self.received.try_recv().ok()?), Room(&self.socket)))
    }

    fn transmit(&mut self, _: &mut Context<'_>) -> Option<Room<'_>> {
        Some(Room(&self.socket))
    }

    fn link_state(&mut self, _: &mut Context<'_>) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = FRAME_MAX;
        // Linux leaves the checksums of what it sends on a virtual wire unfinished.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet([2, 0, 0, 0, 0, 2])
    }
}

impl driver::RxToken for Received {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, read: F) -> R {
        read(&mut self.0)
    }
}

impl driver::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, len: usize, fill: F) -> R {
        let mut frame = vec![0; len];
        let filled = fill(&mut frame);
        // TCP sends a frame again if it is lost.
        let _ = self.0.write(&frame);
        filled
    }
}
