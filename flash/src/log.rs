//! The handle to a log, which several tasks may share.

use core::cell::Cell;
use core::fmt;
use core::ops::{Deref, DerefMut, Range};

use embassy_sync::blocking_mutex::CriticalSectionMutex;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::mutex::{Mutex, MutexGuard};
use embassy_sync::waitqueue::AtomicWaker;
use embedded_storage_async::nor_flash::NorFlash;

use crate::config::Config;
use crate::device::Device;
use crate::error::Error;
use crate::ring::{Bounds, Located, Ring, find_state};

/// One record of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Record<'a> {
    /// The time that it was appended with.
    pub time: i64,
    /// Its value, in the caller's buffer.
    pub value: &'a [u8],
}

/// A log in a range of a flash. The crate's front page has an example.
///
/// Tasks may share it, and their calls take turns. While two tasks both wait for a third, they keep
/// waking each other, so append from one task if the chip must sleep during an erase.
///
/// Dropping a call's future is like a power cut for that call alone: a record whose append has
/// failed or was dropped is not in the log, unless the device is reset before its next write.
pub struct FlashLog<F> {
    ring: Mutex<CriticalSectionRawMutex, Ring<F>>,
    /// A copy for those who cannot wait for `ring`.
    bounds: CriticalSectionMutex<Cell<Bounds>>,
    /// The waker of the driver that serves the log.
    driver: AtomicWaker,
    value_max: usize,
    cut_bytes: u32,
}

impl<F: NorFlash> FlashLog<F> {
    /// Finds the log in `range`, and recovers it if the power was cut during a write.
    ///
    /// If the range holds no log, it gets a new one, and what it held is erased as that grows.
    /// One block is always kept free. On a flash with ECC, the driver must return the bytes of a
    /// unit that fails its check and not an error, since a power cut can leave such a unit.
    pub async fn mount(
        flash: F,
        range: Range<u32>,
        config: Config,
    ) -> Result<Self, Error<F::Error>> {
        if config.identity == 0 {
            return Err(Error::NoIdentity);
        }
        let mut device = Device::new(flash, range)?;
        let (state, cut_bytes) = find_state(&mut device, &config).await?;
        let mut ring = Ring::new(device, config, state);
        ring.recover().await?;
        Ok(Self {
            bounds: CriticalSectionMutex::new(Cell::new(ring.bounds())),
            ring: Mutex::new(ring),
            driver: AtomicWaker::new(),
            value_max: config.value_max.min(Ring::<F>::VALUE_MAX as usize),
            cut_bytes,
        })
    }

    /// Adds a record, and returns its offset once it would survive a power cut.
    ///
    /// Kafka clients take `time` for milliseconds since 1970, and -1 for none. A value of up to 12
    /// bytes takes 8 more, if its time is within three days after that of its block's first record.
    /// Any other takes 16 more.
    pub async fn append(&self, time: i64, value: &[u8]) -> Result<u64, Error<F::Error>> {
        if value.len() > self.value_max {
            return Err(Error::TooLarge { limit: self.value_max });
        }
        self.lock().await.append(time, value).await
    }

    /// Reads the record at `offset` into `buffer`, or returns `None` if there is none yet.
    ///
    /// [`Error::Gone`] and [`Error::Damaged`] say where to go on.
    pub async fn read<'a>(
        &self,
        offset: u64,
        buffer: &'a mut [u8],
    ) -> Result<Option<Record<'a>>, Error<F::Error>> {
        let Some(Located { time, len }) = self.lock().await.read(offset, buffer).await? else {
            return Ok(None);
        };
        let value = buffer.get(..len).ok_or(Error::BufferTooSmall { needed: len })?;
        Ok(Some(Record { time, value }))
    }

    /// Deletes the records before `offset` for good, because they are safe elsewhere.
    ///
    /// A full log that has been reset many times may have no room to note this. It then fails with
    /// [`Error::Full`], until the offset is far enough on to free a block.
    pub async fn acknowledge(&self, offset: u64) -> Result<(), Error<F::Error>> {
        self.lock().await.acknowledge(offset).await
    }

    /// The offsets of the records that have been neither acknowledged nor dropped.
    pub fn offsets(&self) -> Range<u64> {
        let Bounds { start, end, .. } = self.bounds();
        start..end
    }

    /// What tells this log from every other. It is stored with the first record.
    pub fn identity(&self) -> u64 {
        self.bounds().identity
    }

    /// A number that rises when a power cut may have taken back a record that was half written.
    pub fn epoch(&self) -> u32 {
        self.bounds().epoch
    }

    /// How many bytes at the log's end could not be read when it was mounted. They are a write that
    /// the power cut short, or last records that are damaged: the two look the same.
    pub fn cut_bytes(&self) -> u32 {
        self.cut_bytes
    }

    pub(crate) fn bounds(&self) -> Bounds {
        self.bounds.lock(Cell::get)
    }

    pub(crate) fn value_max(&self) -> usize {
        self.value_max
    }

    pub(crate) fn driver(&self) -> &AtomicWaker {
        &self.driver
    }

    pub(crate) async fn lock(&self) -> Locked<'_, F> {
        Locked { log: self, ring: self.ring.lock().await }
    }
}

/// The ring, whose bounds are published when it is let go, even by a future that is dropped.
pub(crate) struct Locked<'a, F: NorFlash> {
    log: &'a FlashLog<F>,
    ring: MutexGuard<'a, CriticalSectionRawMutex, Ring<F>>,
}

impl<F: NorFlash> Deref for Locked<'_, F> {
    type Target = Ring<F>;

    fn deref(&self) -> &Ring<F> {
        &self.ring
    }
}

impl<F: NorFlash> DerefMut for Locked<'_, F> {
    fn deref_mut(&mut self) -> &mut Ring<F> {
        &mut self.ring
    }
}

impl<F: NorFlash> Drop for Locked<'_, F> {
    fn drop(&mut self) {
        let bounds = self.ring.bounds();
        self.log.bounds.lock(|published| published.set(bounds));
        self.log.driver.wake();
    }
}

impl<F: NorFlash> fmt::Debug for FlashLog<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FlashLog").field("offsets", &self.offsets()).finish_non_exhaustive()
    }
}
