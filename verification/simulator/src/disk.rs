//! A log's storage in memory, which loses what was not synced when its power is cut.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use penstock_core::log::{File, FileKind, FileName, ReadAt, Storage, StorageError};

use crate::lock;

/// A write is kept or lost in pieces of this size.
const SECTOR: usize = 512;

/// One log's files. Clones share them.
#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<State>>);

type Names = BTreeMap<FileName, Arc<Inode>>;
/// What one change to the directory does to each name.
type Relink = Vec<(FileName, Option<Arc<Inode>>)>;

#[derive(Default)]
struct State {
    names: Names,
    synced_names: Names,
    relinks: Vec<Relink>,
    steps_left: Option<u64>,
    capacity: Option<usize>,
    syncs_fail: bool,
}

#[derive(Default)]
struct Inode(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// Each change since the last sync: where it wrote, what, and the size that it left.
    changes: Vec<(usize, Vec<u8>, usize)>,
    reads: Vec<Range<u64>>,
}

impl Disk {
    /// An empty disk that never fails.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes every change fail once this many more have been made, as if the power had gone.
    pub fn fail_after(&self, steps: u64) {
        lock(&self.0).steps_left = Some(steps);
    }

    /// Lets the files hold no more than this many bytes together.
    pub fn set_capacity(&self, bytes: Option<usize>) {
        lock(&self.0).capacity = bytes;
    }

    /// Makes syncs fail, or work again.
    pub fn fail_syncs(&self, fail: bool) {
        lock(&self.0).syncs_fail = fail;
    }

    /// What a power cut now might leave. Any unsynced sector, size or directory entry may be lost,
    /// each on its own.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let (state, mut rng) = (lock(&self.0), Rng::with_seed(seed));
        let (mut names, odds) = (state.synced_names.clone(), rng.u8(0..=4));
        state
            .relinks
            .iter()
            .filter(|_| rng.u8(0..4) < odds)
            .for_each(|change| relink(&mut names, change));
        let survivor = Self::new();
        names.into_iter().for_each(|(name, inode)| {
            survivor.put(name, &lock(&inode.0).after_power_cut(&mut rng))
        });
        survivor
    }

    /// The bytes of every file.
    pub fn files(&self) -> BTreeMap<FileName, Vec<u8>> {
        lock(&self.0)
            .names
            .iter()
            .map(|(name, inode)| (*name, lock(&inode.0).bytes.clone()))
            .collect()
    }

    /// Sets a file's bytes, durably.
    pub fn put(&self, name: FileName, bytes: &[u8]) {
        let contents =
            Contents { bytes: bytes.into(), synced: bytes.into(), ..Contents::default() };
        let (inode, mut state) = (Arc::new(Inode(Mutex::new(contents))), lock(&self.0));
        state.names.insert(name, inode.clone());
        state.synced_names.insert(name, inode);
    }

    /// What has been read of a file since this was last asked.
    pub fn take_reads(&self, name: FileName) -> Vec<Range<u64>> {
        lock(&self.0).names.get(&name).map_or(Vec::new(), |inode| lock(&inode.0).reads.split_off(0))
    }

    fn step(&self) -> Result<MutexGuard<'_, State>, StorageError> {
        let mut state = lock(&self.0);
        if let Some(left) = &mut state.steps_left {
            *left = left.checked_sub(1).ok_or(StorageError::new("the power is off"))?;
        }
        Ok(state)
    }

    fn sync_step(&self) -> Result<MutexGuard<'_, State>, StorageError> {
        Some(self.step()?)
            .filter(|state| !state.syncs_fail)
            .ok_or(StorageError::new("the sync failed"))
    }

    fn segments(&self, offsets: Range<u64>) -> [Option<u64>; 2] {
        let state = lock(&self.0);
        let bases =
            state.names.range(FileKind::Log.of(offsets.start)..FileKind::Log.of(offsets.end));
        [bases.clone().next(), bases.clone().next_back()]
            .map(|found| found.map(|(name, _)| name.segment))
    }
}

impl State {
    fn relink(&mut self, change: Relink) {
        relink(&mut self.names, &change);
        self.relinks.push(change);
    }

    fn inode(&self, name: FileName) -> Result<&Arc<Inode>, StorageError> {
        self.names.get(&name).ok_or(StorageError::new(format_args!("{name} is missing")))
    }
}

fn relink(names: &mut Names, change: &Relink) {
    for (name, inode) in change {
        names.remove(name);
        names.extend(inode.clone().map(|inode| (*name, inode)));
    }
}

impl Contents {
    fn change(&mut self, position: usize, bytes: Vec<u8>, size: usize) {
        self.bytes.resize(size, 0);
        self.bytes[position..][..bytes.len()].copy_from_slice(&bytes);
        self.changes.push((position, bytes, size));
    }

    /// The size, and each sector, is as it was after some of the changes.
    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let (count, odds) = (self.changes.len(), rng.u8(0..=4));
        let mut draw = || if rng.u8(0..4) < odds { count } else { rng.usize(0..=count) };
        let (mut bytes, mut kept) = (self.synced.clone(), BTreeMap::new());
        let resizes = draw();
        for (number, (position, written, size)) in self.changes.iter().enumerate() {
            if number < resizes {
                bytes.resize(*size, 0);
            }
            for (at, byte) in (*position..bytes.len()).zip(written) {
                if number < *kept.entry(at / SECTOR).or_insert_with(&mut draw) {
                    bytes[at] = *byte;
                }
            }
        }
        bytes
    }
}

impl ReadAt for Inode {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let mut contents = lock(&self.0);
        let rest = contents.bytes.get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        contents.reads.push(position..position + len as u64);
        Ok(len)
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(lock(&self.0).bytes.len() as u64)
    }
}

impl Storage for Disk {
    fn segment_at_or_before(&self, offset: u64) -> Option<u64> {
        self.segments(0..offset.saturating_add(1))[1]
    }

    fn segment_at_or_after(&self, offset: u64) -> Option<u64> {
        self.segments(offset..u64::MAX)[0]
    }

    fn open(&self, name: FileName) -> Result<Option<File>, StorageError> {
        Ok(lock(&self.0).names.get(&name).map(|inode| File::from_arc(inode.clone())))
    }

    fn create(&self, name: FileName) -> Result<(), StorageError> {
        let mut state = self.step()?;
        if !state.names.contains_key(&name) {
            state.relink(vec![(name, Some(Arc::default()))]);
        }
        Ok(())
    }

    fn write(&self, name: FileName, position: u64, parts: &[&[u8]]) -> Result<(), StorageError> {
        let (state, position, mut bytes) = (self.step()?, position as usize, parts.concat());
        let used = || state.names.values().map(|inode| lock(&inode.0).bytes.len()).sum();
        let free = state.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(used()));
        let mut contents = lock(&state.inode(name)?.0);
        let (size, wanted) = (contents.bytes.len(), bytes.len());
        assert!(position <= size, "a write would leave a hole in {name}");
        bytes.truncate(free.saturating_add(size - position));
        let written = bytes.len();
        contents.change(position, bytes, size.max(position + written));
        if written < wanted { Err(StorageError::full("the disk is full")) } else { Ok(()) }
    }

    fn cut(&self, name: FileName, size: u64) -> Result<(), StorageError> {
        let state = self.step()?;
        let mut contents = lock(&state.inode(name)?.0);
        let size = contents.bytes.len().min(size as usize);
        contents.change(0, Vec::new(), size);
        Ok(())
    }

    fn rename(&self, from: FileName, to: FileName) -> Result<(), StorageError> {
        let mut state = self.step()?;
        let inode = state.inode(from)?.clone();
        state.relink(vec![(from, None), (to, Some(inode))]);
        Ok(())
    }

    fn remove(&self, name: FileName) -> Result<(), StorageError> {
        self.step().map(|mut state| state.relink(vec![(name, None)]))
    }

    fn sync(&self, name: FileName) -> Result<(), StorageError> {
        if let Some(inode) = self.sync_step()?.names.get(&name) {
            let Contents { bytes, synced, changes, .. } = &mut *lock(&inode.0);
            synced.clone_from(bytes);
            changes.clear();
        }
        Ok(())
    }

    fn sync_directory(&self) -> Result<(), StorageError> {
        let mut state = self.sync_step()?;
        (state.synced_names, state.relinks) = (state.names.clone(), Vec::new());
        Ok(())
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(lock(&self.0).names.keys()).finish()
    }
}
