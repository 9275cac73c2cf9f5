//! What each memory space holds of the allocations made since the recording began.

use std::collections::{BTreeMap, HashMap};

use rprofd_proto::v1::{
    Trace,
    trace::{Allocations, Level},
};

use crate::collectors::MILLISECOND;

const MAX_LIVE: usize = 1 << 20;
const MAX_SPACES: usize = 1 << 12;
/// A space's level is reported no more often than this.
const RESOLUTION: u64 = MILLISECOND;

struct Space {
    /// The size at each address.
    live: HashMap<u64, u64>,
    level: Level,
    reported_at: Option<u64>,
    changed: bool,
    /// By label, the count and bytes of the allocations that are not reported yet.
    made: BTreeMap<String, (u64, u64)>,
}

impl Space {
    fn change(&mut self, added: u64, removed: u64, time: u64, record: &mut Trace) {
        // The level that it has rested at goes first, or a chart would hold an earlier one until now.
        if self.changed && time >= self.level.time_ns + RESOLUTION {
            record.levels.push(self.level.clone());
        }
        let level = &mut self.level;
        (level.time_ns, level.bytes) = (time, level.bytes.saturating_sub(removed).saturating_add(added));
        level.high_water_bytes = level.high_water_bytes.max(level.bytes);
        self.changed = self.reported_at.is_some_and(|reported_at| time < reported_at + RESOLUTION);
        if !self.changed {
            self.reported_at = Some(time);
            record.levels.push(level.clone());
        }
    }
}

#[derive(Default)]
pub struct Memory {
    /// By process and name.
    spaces: BTreeMap<(u32, String), Space>,
    live: usize,
}

impl Memory {
    /// Tells whether there was room to remember it.
    pub fn allocate(
        &mut self,
        key: (u32, String),
        label: String,
        (address, size): (u64, u64),
        time: u64,
        record: &mut Trace,
    ) -> bool {
        if self.live == MAX_LIVE || (self.spaces.len() >= MAX_SPACES && !self.spaces.contains_key(&key)) {
            return false;
        }
        let space = self.spaces.entry(key).or_insert_with_key(|(pid, name)| {
            let level = Level { pid: *pid, space: name.clone(), ..Level::default() };
            Space { live: HashMap::new(), level, reported_at: None, changed: false, made: BTreeMap::new() }
        });
        let (count, bytes) = space.made.entry(label).or_default();
        (*count, *bytes) = (*count + 1, bytes.saturating_add(size));
        let replaced = space.live.insert(address, size);
        self.live += usize::from(replaced.is_none());
        space.change(size, replaced.unwrap_or(0), time, record);
        true
    }

    /// Memory that was allocated before the recording began changes nothing.
    pub fn free(&mut self, key: &(u32, String), address: u64, time: u64, record: &mut Trace) {
        if let Some(space) = self.spaces.get_mut(key)
            && let Some(size) = space.live.remove(&address)
        {
            self.live -= 1;
            space.change(0, size, time, record);
        }
    }

    /// Adds what has not been reported yet.
    pub fn report(&mut self, record: &mut Trace) {
        for ((pid, name), space) in &mut self.spaces {
            record.levels.extend(std::mem::take(&mut space.changed).then(|| space.level.clone()));
            let made = |(label, (count, bytes))| Allocations { pid: *pid, space: name.clone(), label, count, bytes };
            record.allocations.extend(std::mem::take(&mut space.made).into_iter().map(made));
        }
    }

    pub fn forget(&mut self, pid: u32) {
        let gone = self.spaces.extract_if(.., |key, _| key.0 == pid);
        self.live -= gone.map(|(_, space)| space.live.len()).sum::<usize>();
    }
}
