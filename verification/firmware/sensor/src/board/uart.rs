//! The UART, with a buffer for what arrives while no task is reading.

use core::convert::Infallible;
use core::future::poll_fn;
use core::task::Poll;

use cortex_m::peripheral::NVIC;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use embassy_sync::waitqueue::AtomicWaker;
use embedded_io_async::{ErrorType, Read, Write};
use nrf51_pac::{Interrupt, interrupt};

use super::{registers, set};

static RECEIVED: Channel<CriticalSectionRawMutex, u8, 128> = Channel::new();
static SENDER: AtomicWaker = AtomicWaker::new();

pub(crate) type Uart = (Receiver, Sender);

pub(crate) struct Receiver;
pub(crate) struct Sender;

pub(super) fn start() -> Uart {
    let uart = registers().UART0;
    uart.enable.write(|w| w.enable().enabled());
    // These pins lead to the micro:bit's USB port.
    set(&uart.pseltxd, 24);
    set(&uart.pselrxd, 25);
    uart.baudrate.write(|w| w.baudrate().baud115200());
    set(&uart.tasks_startrx, 1);
    set(&uart.tasks_starttx, 1);
    set(&uart.events_txdrdy, 1);
    // SAFETY: nothing relies on this interrupt being masked.
    unsafe { NVIC::unmask(Interrupt::UART0) }
    (Receiver, Sender)
}

#[interrupt]
fn UART0() {
    let uart = registers().UART0;
    while uart.events_rxdrdy.read().bits() != 0 {
        if RECEIVED.is_full() {
            uart.intenclr.write(|w| w.rxdrdy().clear());
            break;
        }
        set(&uart.events_rxdrdy, 0);
        // There is room, and nothing else adds bytes.
        let _ = RECEIVED.try_send(uart.rxd.read().rxd().bits());
    }
    if uart.events_txdrdy.read().bits() != 0 {
        uart.intenclr.write(|w| w.txdrdy().clear());
        SENDER.wake();
    }
}

impl ErrorType for Receiver {
    type Error = Infallible;
}

impl Read for Receiver {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        registers().UART0.intenset.write(|w| w.rxdrdy().set());
        RECEIVED.ready_to_receive().await;
        let received = core::iter::from_fn(|| RECEIVED.try_receive().ok());
        Ok(buffer.iter_mut().zip(received).map(|(place, byte)| *place = byte).count())
    }
}

impl ErrorType for Sender {
    type Error = Infallible;
}

impl Write for Sender {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let Some(&byte) = bytes.first() else { return Ok(0) };
        self.flush().await?;
        let uart = registers().UART0;
        set(&uart.events_txdrdy, 0);
        set(&uart.txd, byte.into());
        Ok(1)
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        poll_fn(|cx| {
            let uart = registers().UART0;
            if uart.events_txdrdy.read().bits() != 0 {
                return Poll::Ready(Ok(()));
            }
            SENDER.register(cx.waker());
            uart.intenset.write(|w| w.txdrdy().set());
            Poll::Pending
        })
        .await
    }
}
