//! What is known of the layout of one process's memory: its declared arrays, heap blocks, globals, stacks and mappings.

use std::{collections::BTreeSet, ops::Range, rc::Rc};

use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rprofd_code::names;
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, BlockMap, ObjectRef},
    definitions::{Definitions, Object},
    headers::MAX_VIEW_OFFSET,
};
use crate::{
    target::Targets,
    time::{MILLISECOND, now},
};

/// The least time between two reads of `/proc/PID/maps`.
const MAPS_REFRESH_INTERVAL_NS: u64 = 5 * MILLISECOND;
/// An unreadable mapping larger than this is not taken for the guard of a stack.
const MAX_STACK_GUARD_BYTES: u64 = 64 << 10;
/// The time of declaration of an array that lasts for the whole recording, whatever is freed or unmapped.
pub const WHOLE_RECORDING: u64 = 0;

/// What is at an address.
pub enum Lookup {
    Named(ObjectRef),
    /// A heap block that no pointer scan has named yet.
    UnnamedBlock(Rc<Block>),
    /// Anonymous memory, in which a pointer scan may yet discover a block. The object is the whole mapping.
    PossibleHeap(ObjectRef),
    /// The address is unknown, or in no mapping.
    NotFound,
}

#[derive(Default)]
pub struct ProcessMemory {
    pid: u32,
    /// The arrays that the user or the program has named.
    pub declared: BlockMap,
    pub heap: BlockMap,
    maps: Vec<MemoryMap>,
    maps_read_at: u64,
    maps_changed_at: u64,
    /// The start of each mapping that is known to be the stack of a thread.
    stack_starts: BTreeSet<u64>,
    /// The object id of each global that has been sampled, by its address.
    global_ids: FxHashMap<u64, u32>,
}

impl ProcessMemory {
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    /// Records that `object` is at `base` from `time` on.
    pub fn declare(&mut self, definitions: &mut Definitions, mut object: Object, base: u64, time: u64) {
        object.bytes = object.bytes.max(object.shape.bytes().unwrap_or(0));
        let range = base..base.saturating_add(object.bytes);
        let object = ObjectRef { id: definitions.intern_object(object), base };
        self.declared.insert(Block { object: object.into(), ..Block::new(range, None, time) });
    }

    /// Forgets the block that the program has freed, and the arrays that were declared in it.
    pub fn free(&mut self, address: u64) {
        // The block of a View that a pointer scan discovered starts at the View's data, a little after the allocation.
        let discovered_view = || {
            self.heap.overlapping(address..address.saturating_add(MAX_VIEW_OFFSET)).filter(|block| block.site.is_none())
        };
        let block = self.heap.at(address).or_else(discovered_view);
        self.forget_range(block.map_or(address..address.saturating_add(1), |block| block.range.clone()));
    }

    /// Forgets the blocks and arrays that overlap `range`, except an array declared for the [`WHOLE_RECORDING`].
    fn forget_range(&mut self, range: Range<u64>) {
        while let Some(array) = self.declared.overlapping(range.clone())
            && array.live_since != WHOLE_RECORDING
        {
            self.declared.remove_overlapping(array.range.clone());
        }
        self.heap.remove_overlapping(range);
    }

    /// Records that `range` was mapped or unmapped at `time`, which ends whatever was there.
    pub fn note_mapping_change(&mut self, range: Range<u64>, time: u64) {
        self.maps_changed_at = time;
        self.forget_range(range);
    }

    /// The mapping that contains `address`. Reads the process's mappings again if they may be out of date.
    pub fn mapping_at(&mut self, targets: &Targets, address: u64) -> Option<&MemoryMap> {
        let index_in = |maps: &[MemoryMap]| {
            let index = maps.partition_point(|map| map.address.1 <= address);
            maps.get(index).filter(|map| map.address.0 <= address).map(|_| index)
        };
        let is_stale = self.maps_changed_at > self.maps_read_at || index_in(&self.maps).is_none();
        if is_stale && now() >= self.maps_read_at + MAPS_REFRESH_INTERVAL_NS {
            self.refresh_maps(targets);
        }
        index_in(&self.maps).map(|index| &self.maps[index])
    }

    fn refresh_maps(&mut self, targets: &Targets) {
        self.maps_read_at = now();
        // A process that is exiting has no mappings, and those that it had are the best guide to its last samples.
        // A process that has exec'd may now run a program that the user is not allowed to profile.
        if let Some(member) = targets.members.get(self.pid)
            && let Some(maps) = member.process.maps()
            && maps.len() > 0
            && targets.caller.authorise(&member.process).is_ok()
        {
            self.maps = maps.0;
        }
        self.stack_starts.retain(|start| self.maps.binary_search_by_key(start, |map| map.address.0).is_ok());
    }

    /// Records the mapping that contains `sp` as a thread's stack, if it has a guard below it. The stack of a goroutine
    /// or a fiber has none, and shares its mapping with other data.
    pub fn note_stack_pointer(&mut self, targets: &Targets, sp: u64) {
        let Some(mapping) = self.mapping_at(targets, sp).filter(|map| map.pathname == MMapPath::Anonymous) else {
            return;
        };
        let start = mapping.address.0;
        let below = self.maps.binary_search_by_key(&start, |map| map.address.1).map(|index| &self.maps[index]);
        let is_guard = |map: &MemoryMap| {
            !map.perms.contains(MMPermissions::READ) && start - map.address.0 <= MAX_STACK_GUARD_BYTES
        };
        if below.is_ok_and(is_guard) {
            self.stack_starts.insert(start);
        }
    }

    fn global_at(&mut self, targets: &Targets, definitions: &mut Definitions, address: u64) -> Option<ObjectRef> {
        targets.members.get(self.pid)?.modules_around(address).find_map(|(module_id, bias)| {
            let module = targets.modules.get(module_id)?;
            let global = module.global_at(address.wrapping_sub(bias))?;
            let base = global.addresses.start.wrapping_add(bias);
            let id = *self.global_ids.entry(base).or_insert_with(|| {
                definitions.intern_object(Object {
                    shape: module.shape_of(&global).unwrap_or_default(),
                    bytes: global.addresses.end - global.addresses.start,
                    ..Object::new("global", names::readable(&global.name))
                })
            });
            Some(ObjectRef { id, base })
        })
    }

    /// Empties the cache of globals. After other modules have been mapped, a global may have the address of an old one.
    pub fn forget_globals(&mut self) {
        self.global_ids.clear();
    }

    /// Finds what is at `address`: a declared array, else a heap block, else a global, else a stack or other mapping.
    pub fn look_up(&mut self, targets: &Targets, definitions: &mut Definitions, address: u64) -> Lookup {
        if let Some(block) = self.declared.at(address).or(self.heap.at(address)) {
            return match block.object.get() {
                Some(&object) => Lookup::Named(object),
                None => Lookup::UnnamedBlock(Rc::clone(block)),
            };
        }
        if let Some(object) = self.global_at(targets, definitions, address) {
            return Lookup::Named(object);
        }
        let Some(MemoryMap { address: (base, _), pathname, .. }) = self.mapping_at(targets, address).cloned() else {
            return Lookup::NotFound;
        };
        let mut object = |kind, name: &str| ObjectRef { id: definitions.intern_object(Object::new(kind, name)), base };
        match pathname {
            MMapPath::Stack => Lookup::Named(object("stack", "[stack of the main thread]")),
            _ if self.stack_starts.contains(&base) => Lookup::Named(object("stack", "[stacks of other threads]")),
            MMapPath::Heap => Lookup::PossibleHeap(object("mapping", "[heap]")),
            MMapPath::Path(path) => {
                Lookup::Named(object("mapping", &format!("[{}]", path.file_name().unwrap_or_default().display())))
            }
            MMapPath::Anonymous => Lookup::PossibleHeap(object("mapping", &format!("[anonymous at {base:#x}]"))),
            other => Lookup::Named(object("mapping", &format!("[{other:?}]").to_lowercase())),
        }
    }
}
