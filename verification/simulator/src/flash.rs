//! NOR flash that can lose power in the middle of a write or an erase.

use std::fmt;
use std::sync::{Arc, Mutex};

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashError, NorFlashErrorKind, ReadNorFlash, check_erase, check_read,
    check_write,
};
use fastrand::Rng;

use crate::lock;

/// A flash with write units of `UNIT` bytes and erase blocks of `BLOCK` bytes. Clones share it.
///
/// A write or erase that the power cuts short gets anywhere from not begun to done, and leaves bits
/// that read at random from then on. Each unit may be written once between two whole erases.
///
/// # Panics
///
/// On any other write, and on a call that is misaligned or out of bounds.
#[derive(Clone)]
pub struct Flash<const UNIT: usize, const BLOCK: usize>(Arc<Mutex<Chip>>);

/// The error of every call to a [`Flash`] that has no power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PowerCut;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Erased,
    /// A write of nothing but zeroes was cut short.
    PartlyZeroed,
    Used,
}

struct Chip {
    bytes: Vec<u8>,
    /// For each byte, the bits that read at random.
    unstable: Vec<u8>,
    units: Vec<Unit>,
    erases: Vec<u32>,
    bytes_read: usize,
    /// How many more writes and erases succeed.
    until_cut: Option<usize>,
    has_power: bool,
    allows_zeroes_again: bool,
    rng: Rng,
}

impl<const UNIT: usize, const BLOCK: usize> Flash<UNIT, BLOCK> {
    /// An erased flash. The seed decides what each power cut leaves.
    pub fn new(blocks: usize, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Chip {
            bytes: vec![0xFF; blocks * BLOCK],
            unstable: vec![0; blocks * BLOCK],
            units: vec![Unit::Erased; blocks * BLOCK / UNIT],
            erases: vec![0; blocks],
            bytes_read: 0,
            until_cut: None,
            has_power: true,
            allows_zeroes_again: false,
            rng: Rng::with_seed(seed),
        })))
    }

    /// Lets a write of zeroes that was cut short be made again, as real flash does.
    pub fn allow_zeroes_again(&self) {
        lock(&self.0).allows_zeroes_again = true;
    }

    /// Cuts the power during the write or erase that comes after `calls` more.
    pub fn cut_power_after(&self, calls: usize) {
        lock(&self.0).until_cut = Some(calls);
    }

    /// Brings the power back, and calls off any cut.
    pub fn restore_power(&self) {
        let mut chip = lock(&self.0);
        chip.has_power = true;
        chip.until_cut = None;
    }

    /// How often each block has been erased.
    pub fn erases(&self) -> Vec<u32> {
        lock(&self.0).erases.clone()
    }

    /// How many bytes have been read.
    #[doc(hidden)]
    pub fn bytes_read(&self) -> usize {
        lock(&self.0).bytes_read
    }

    /// What the flash holds.
    pub fn contents(&self) -> Vec<u8> {
        lock(&self.0).bytes.clone()
    }

    /// Changes bytes behind the back of whoever uses the flash.
    pub fn overwrite(&self, address: usize, bytes: &[u8]) {
        lock(&self.0).bytes[address..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Chip {
    /// Changes the bytes from `address` on to `wanted`, or some of their bits if the power fails.
    fn change(&mut self, address: usize, wanted: &[u8]) -> Result<(), PowerCut> {
        self.has_power = self.until_cut != Some(0);
        self.until_cut = self.until_cut.and_then(|calls| calls.checked_sub(1));
        let (done, begun) = match self.rng.u8(..4) {
            _ if self.has_power => (wanted.len(), wanted.len()),
            0 => (0, wanted.len()),
            1 => (wanted.len().saturating_sub(self.rng.usize(..3)), wanted.len()),
            _ => {
                let done = self.rng.usize(..wanted.len());
                (done, wanted.len().min(done + self.rng.usize(..5)))
            }
        };
        self.bytes[address..][..done].copy_from_slice(&wanted[..done]);
        self.unstable[address..][..done].fill(0);

        // Both ends of the scale matter: a write that hardly shows, and one that seems whole.
        let progress = self.rng.choice([0.0, 0.02, 0.5, 0.98, 1.0]).expect("five choices");
        let doubt = self.rng.choice([0.0, 0.02, 0.5]).expect("three choices");
        for (at, wanted) in (address..).zip(wanted).take(begun).skip(done) {
            let changing = (self.bytes[at] ^ wanted) | self.unstable[at];
            let changed = changing & self.bits(progress);
            self.bytes[at] = self.bytes[at] & !changed | wanted & changed;
            self.unstable[at] = self.unstable[at] & !changed | changing & self.bits(doubt);
        }
        if self.has_power { Ok(()) } else { Err(PowerCut) }
    }

    fn bits(&mut self, share: f64) -> u8 {
        (0..8).map(|bit| u8::from(self.rng.f64() < share) << bit).sum()
    }

    fn check_power(&self) -> Result<(), PowerCut> {
        if self.has_power { Ok(()) } else { Err(PowerCut) }
    }
}

impl NorFlashError for PowerCut {
    fn kind(&self) -> NorFlashErrorKind {
        NorFlashErrorKind::Other
    }
}

impl<const UNIT: usize, const BLOCK: usize> ErrorType for Flash<UNIT, BLOCK> {
    type Error = PowerCut;
}

impl<const UNIT: usize, const BLOCK: usize> ReadNorFlash for Flash<UNIT, BLOCK> {
    const READ_SIZE: usize = UNIT;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), PowerCut> {
        check_read(self, offset, bytes.len()).expect("a valid read");
        let chip = &mut *lock(&self.0);
        chip.check_power()?;
        chip.bytes_read += bytes.len();
        for (at, byte) in (offset as usize..).zip(bytes) {
            *byte = chip.bytes[at] ^ chip.unstable[at] & chip.rng.u8(..);
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        lock(&self.0).bytes.len()
    }
}

impl<const UNIT: usize, const BLOCK: usize> NorFlash for Flash<UNIT, BLOCK> {
    const WRITE_SIZE: usize = UNIT;
    const ERASE_SIZE: usize = BLOCK;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), PowerCut> {
        check_erase(self, from, to).expect("a valid erase");
        let chip = &mut *lock(&self.0);
        for address in (from as usize..to as usize).step_by(BLOCK) {
            chip.check_power()?;
            chip.erases[address / BLOCK] += 1;
            let erased = chip.change(address, &[0xFF; BLOCK]);
            let state = if erased.is_ok() { Unit::Erased } else { Unit::Used };
            chip.units[address / UNIT..][..BLOCK / UNIT].fill(state);
            erased?;
        }
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), PowerCut> {
        check_write(self, offset, bytes.len()).expect("a valid write");
        let chip = &mut *lock(&self.0);
        chip.check_power()?;
        let address = offset as usize;
        let units = address / UNIT..(address + bytes.len()) / UNIT;
        let is_zeroes = bytes.iter().all(|&byte| byte == 0);
        let may_repeat = is_zeroes && chip.allows_zeroes_again;
        let is_writable = |unit: &Unit| match unit {
            Unit::Erased => true,
            Unit::PartlyZeroed => may_repeat,
            Unit::Used => false,
        };
        assert!(chip.units[units.clone()].iter().all(is_writable), "{address} is written twice");
        let wanted: Vec<_> = bytes.iter().zip(&chip.bytes[address..]).map(|(a, b)| a & b).collect();
        let written = chip.change(address, &wanted);
        let state = if written.is_err() && is_zeroes { Unit::PartlyZeroed } else { Unit::Used };
        chip.units[units].fill(state);
        written
    }
}

impl<const UNIT: usize, const BLOCK: usize> fmt::Debug for Flash<UNIT, BLOCK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flash").finish_non_exhaustive()
    }
}
