//! Tracks how many bytes each Kokkos memory space holds. Only allocations made since the recording began are counted.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
};

use rprofd_proto::v1::{
    Trace,
    trace::{Allocations, Level},
};

use crate::time::MILLISECOND;

const MAX_LIVE_ALLOCATIONS: usize = 1 << 20;
const MAX_SPACES: usize = 1 << 12;
/// The least time between two changes of a space's level that are reported as they happen.
const LEVEL_RESOLUTION_NS: u64 = MILLISECOND;

/// A process id, and the name of a memory space in that process.
type SpaceKey = (u32, String);

pub struct Allocation {
    pub label: String,
    pub address: u64,
    pub size: u64,
}

#[derive(Default)]
struct Totals {
    count: u64,
    bytes: u64,
}

#[derive(Default)]
struct Space {
    /// The size of each live allocation, by its address.
    live_sizes: HashMap<u64, u64>,
    /// The bytes that the space holds now, and the most that it has held.
    level: Level,
    level_reported_at: Option<u64>,
    is_level_unreported: bool,
    /// The totals of the allocations that have not been reported yet, by label.
    unreported_totals: BTreeMap<String, Totals>,
}

impl Space {
    /// Changes the level, and adds it to `record` unless a level was reported within [`LEVEL_RESOLUTION_NS`].
    fn change_level(&mut self, added: u64, removed: u64, time: u64, record: &mut Trace) {
        // An unreported level that has lasted is reported first. A chart would otherwise show an earlier level until now.
        if self.is_level_unreported && time >= self.level.time_ns + LEVEL_RESOLUTION_NS {
            record.levels.push(self.level.clone());
        }
        let level = &mut self.level;
        level.time_ns = time;
        level.bytes = level.bytes.saturating_sub(removed).saturating_add(added);
        level.high_water_bytes = level.high_water_bytes.max(level.bytes);
        self.is_level_unreported = self.level_reported_at.is_some_and(|last| time < last + LEVEL_RESOLUTION_NS);
        if !self.is_level_unreported {
            self.level_reported_at = Some(time);
            record.levels.push(level.clone());
        }
    }
}

#[derive(Default)]
pub struct MemorySpaces {
    spaces: BTreeMap<SpaceKey, Space>,
    /// The number of live allocations in all spaces together.
    live_allocations: usize,
}

impl MemorySpaces {
    /// Adds an allocation to a space. Returns false, and changes nothing, if there is no room to track the allocation.
    pub fn allocate(&mut self, key: SpaceKey, allocation: Allocation, time: u64, record: &mut Trace) -> bool {
        if self.live_allocations == MAX_LIVE_ALLOCATIONS
            || (self.spaces.len() >= MAX_SPACES && !self.spaces.contains_key(&key))
        {
            return false;
        }
        let space = self.spaces.entry(key).or_insert_with_key(|(pid, name)| Space {
            level: Level { pid: *pid, space: name.clone(), ..Level::default() },
            ..Space::default()
        });
        let totals = space.unreported_totals.entry(allocation.label).or_default();
        totals.count += 1;
        totals.bytes = totals.bytes.saturating_add(allocation.size);
        let replaced_size = space.live_sizes.insert(allocation.address, allocation.size);
        self.live_allocations += usize::from(replaced_size.is_none());
        space.change_level(allocation.size, replaced_size.unwrap_or(0), time, record);
        true
    }

    /// Removes an allocation from a space. Freeing memory that was allocated before the recording changes nothing.
    pub fn free(&mut self, key: &SpaceKey, address: u64, time: u64, record: &mut Trace) {
        if let Some(space) = self.spaces.get_mut(key)
            && let Some(size) = space.live_sizes.remove(&address)
        {
            self.live_allocations -= 1;
            space.change_level(0, size, time, record);
        }
    }

    /// Adds to `record` the levels and the totals of allocations that have not been reported yet.
    pub fn report(&mut self, record: &mut Trace) {
        for ((pid, name), space) in &mut self.spaces {
            if take(&mut space.is_level_unreported) {
                record.levels.push(space.level.clone());
            }
            for (label, Totals { count, bytes }) in take(&mut space.unreported_totals) {
                record.allocations.push(Allocations { pid: *pid, space: name.clone(), label, count, bytes });
            }
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        let removed = self.spaces.extract_if(.., |&(owner, _), _| owner == pid);
        self.live_allocations -= removed.map(|(_, space)| space.live_sizes.len()).sum::<usize>();
    }
}
