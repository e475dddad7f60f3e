//! A log's storage in memory, which loses what was not synced when its power is cut.

mod contents;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use contents::Contents;
use fastrand::Rng;
use penstock_core::log::{File, FileKind, FileName, ReadAt, Storage, StorageError};

use crate::lock;

/// One log's files. Clones share them.
///
/// A sync fails as it does on Linux. The bytes that it was to store stay readable, no later sync
/// stores them unless they are written again, and the next power cut takes them.
///
/// ```
/// use penstock_core::log::{FileKind, Storage};
///
/// let (disk, name) = (penstock_simulator::Disk::new(), FileKind::Log.of(0));
/// disk.put(name, b"");
/// disk.write(name, 0, &[b"abc"])?;
/// disk.fail_one_sync_after(0);
/// assert!(disk.sync(name).is_err() && disk.sync(name).is_ok());
/// assert_eq!(disk.files()[&name], b"abc");
/// assert_eq!(disk.after_power_cut(0).files()[&name], [0; 3]);
/// # Ok::<(), penstock_core::log::StorageError>(())
/// ```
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
    syncs_until_failure: Option<u64>,
    like_ext4: bool,
    openings: u64,
}

#[derive(Default)]
struct Inode {
    contents: Mutex<Contents>,
    reads: Mutex<Vec<Range<u64>>>,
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

    /// Makes one sync fail, once this many more have succeeded.
    pub fn fail_one_sync_after(&self, syncs: u64) {
        lock(&self.0).syncs_until_failure = Some(syncs);
    }

    /// On ext4, a block whose first sync failed loses whatever is written to it later too, until it
    /// is cut off. With this set the disk does the same, and answers [`Storage::is_on_device`].
    #[doc(hidden)]
    pub fn set_like_ext4(&self, like_ext4: bool) {
        lock(&self.0).like_ext4 = like_ext4;
    }

    /// Removes a file for good, as another program might.
    pub fn lose_file(&self, name: FileName) {
        let mut state = lock(&self.0);
        state.names.remove(&name);
        state.synced_names.remove(&name);
        for change in &mut state.relinks {
            change.retain(|(changed, _)| *changed != name);
        }
    }

    /// Cuts a file to `size` for good, as another program might. Open handles see that too.
    pub fn lose_tail(&self, name: FileName, size: usize) {
        if let Some(inode) = lock(&self.0).names.get(&name) {
            let mut contents = lock(&inode.contents);
            contents.cut(size);
            contents.sync();
        }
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
        survivor.set_like_ext4(state.like_ext4);
        for (name, inode) in names {
            survivor.put(name, &lock(&inode.contents).after_power_cut(&mut rng));
        }
        survivor
    }

    /// The bytes of every file.
    pub fn files(&self) -> BTreeMap<FileName, Vec<u8>> {
        lock(&self.0)
            .names
            .iter()
            .map(|(name, inode)| (*name, lock(&inode.contents).bytes().into()))
            .collect()
    }

    /// Sets a file's bytes, durably.
    pub fn put(&self, name: FileName, bytes: &[u8]) {
        let contents = Mutex::new(Contents::durable(bytes));
        let inode = Arc::new(Inode { contents, ..Inode::default() });
        let mut state = lock(&self.0);
        state.names.insert(name, inode.clone());
        state.synced_names.insert(name, inode);
    }

    /// What has been read of a file since this was last asked.
    pub fn take_reads(&self, name: FileName) -> Vec<Range<u64>> {
        lock(&self.0).names.get(&name).map_or(Vec::new(), |inode| lock(&inode.reads).split_off(0))
    }

    /// How many times files have been opened, all together.
    #[doc(hidden)]
    pub fn openings(&self) -> u64 {
        lock(&self.0).openings
    }

    fn step(&self) -> Result<MutexGuard<'_, State>, StorageError> {
        let mut state = lock(&self.0);
        if let Some(left) = &mut state.steps_left {
            *left = left.checked_sub(1).ok_or(StorageError::new("the power is off"))?;
        }
        Ok(state)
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

    /// The outcome of the next sync.
    fn sync(&mut self) -> Result<(), StorageError> {
        let is_due = self.syncs_until_failure == Some(0);
        self.syncs_until_failure = self.syncs_until_failure.and_then(|left| left.checked_sub(1));
        if is_due || self.syncs_fail { Err(StorageError::new("the sync failed")) } else { Ok(()) }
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

impl ReadAt for Inode {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let contents = lock(&self.contents);
        let rest = contents.bytes().get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        lock(&self.reads).push(position..position + len as u64);
        Ok(len)
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(lock(&self.contents).bytes().len() as u64)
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
        let mut state = lock(&self.0);
        state.openings += 1;
        Ok(state.names.get(&name).map(|inode| File::from_arc(inode.clone())))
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
        let used = || state.names.values().map(|inode| lock(&inode.contents).bytes().len()).sum();
        let free = state.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(used()));
        let mut contents = lock(&state.inode(name)?.contents);
        let (size, wanted) = (contents.bytes().len(), bytes.len());
        assert!(position <= size, "a write would leave a hole in {name}");
        bytes.truncate(free.saturating_add(size - position));
        contents.write(position, &bytes);
        if bytes.len() < wanted { Err(StorageError::full("the disk is full")) } else { Ok(()) }
    }

    fn cut(&self, name: FileName, size: u64) -> Result<(), StorageError> {
        let state = self.step()?;
        lock(&state.inode(name)?.contents).cut(size as usize);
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
        let mut state = self.step()?;
        let outcome = state.sync();
        if let Some(inode) = state.names.get(&name) {
            match outcome {
                Ok(()) => lock(&inode.contents).sync(),
                Err(_) => lock(&inode.contents).fail_sync(state.like_ext4),
            }
        }
        outcome
    }

    fn sync_directory(&self) -> Result<(), StorageError> {
        let mut state = self.step()?;
        state.sync()?;
        state.synced_names = state.names.clone();
        state.relinks.clear();
        Ok(())
    }

    fn is_on_device(&self, name: FileName, position: u64) -> Result<Option<bool>, StorageError> {
        let state = lock(&self.0);
        let is_stored = lock(&state.inode(name)?.contents).is_stored(position as usize);
        Ok(state.like_ext4.then_some(is_stored))
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(lock(&self.0).names.keys()).finish()
    }
}
