//! The [tables](rprofd_shared::tables) that the stack walk searches, mapped into the daemon.

use std::{
    os::fd::AsFd,
    sync::{Mutex, OnceLock, PoisonError},
};

use aya::maps::{Array, ArrayOfMaps, IterableMap, MapData};
use aya_obj::generated::BPF_F_MMAPABLE;
use rprofd_shared::{
    Word,
    tables::{BASE_LEN, EXTENSION_LEN, FIRST_UNWIND_ROW, MAX_EXTENSIONS, place_in_extension},
};

use crate::{
    error::{Attempt, Result},
    sys::shared_memory::SharedMemory,
};

pub struct Tables {
    base: SharedMemory<[Word; BASE_LEN]>,
    extensions: [OnceLock<SharedMemory<[Word; EXTENSION_LEN]>>; MAX_EXTENSIONS],
    /// Where the eBPF programs find the extensions.
    extension_maps: Mutex<ArrayOfMaps<MapData>>,
}

impl Tables {
    pub(super) fn new(base: SharedMemory<[Word; BASE_LEN]>, extension_maps: ArrayOfMaps<MapData>) -> Self {
        Self { base, extensions: Default::default(), extension_maps: Mutex::new(extension_maps) }
    }

    pub fn selection(&self) -> &[Word] {
        &self.base[..FIRST_UNWIND_ROW]
    }

    /// The entry at `index`, if room has been made for it.
    pub(super) fn entry(&self, index: usize) -> Option<&Word> {
        match place_in_extension(index) {
            None => self.base.get(index),
            Some((extension, position)) => self.extensions.get(extension)?.get()?.get(position),
        }
    }

    /// Adds extensions until there is an entry at `index`. Each one waits for an RCU grace period.
    pub(super) fn make_room_for(&self, index: usize) -> Result<()> {
        let action = "make room for an unwind table";
        let needed = place_in_extension(index).map_or(0, |(extension, _)| extension + 1);
        let mut maps = self.extension_maps.lock().unwrap_or_else(PoisonError::into_inner);
        for (slot, extension) in (0..).zip(&self.extensions).take(needed).filter(|(_, added)| added.get().is_none()) {
            let array = Array::<_, u64>::create(EXTENSION_LEN as u32, BPF_F_MMAPABLE).to(action)?;
            let memory = SharedMemory::map(array.map().fd().as_fd()).to(action)?;
            maps.set(slot, array.map(), 0).to(action)?;
            extension.get_or_init(|| memory);
        }
        Ok(())
    }

    /// The last entry that is at most `key`, among `len` sorted entries from the index `first` on.
    pub(super) fn search(&self, first: usize, len: usize, key: u64) -> Option<u64> {
        let (mut range, mut found) = (first..first + len, None);
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.entry(middle)?.get() {
                entry if entry <= key => (range.start, found) = (middle + 1, Some(entry)),
                _ => range.end = middle,
            }
        }
        found
    }
}
