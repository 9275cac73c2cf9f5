//! What is where in one process.

use std::{collections::BTreeSet, ops::Range, rc::Rc};

use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rprofd_code::names;
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, Blocks, Label},
    names::{Names, Object},
};
use crate::{collectors::MILLISECOND, recording::Context, sys::now};

/// The list of mappings is read again no more often than this.
const REFRESH: u64 = 5 * MILLISECOND;
const LARGEST_GUARD: u64 = 64 << 10;
/// Between the start of a block and the data of the Kokkos View in it.
pub const VIEW_HEADROOM: u64 = 256;

pub enum Found {
    Named(Label),
    /// It has no name but its site yet.
    Block(Rc<Block>),
    /// It is in memory that may hold a block which is not known yet. For now it goes by its mapping.
    Uncharted(Label),
    Nowhere,
}

#[derive(Default)]
pub struct Space {
    /// Arrays that the user or the program has named.
    pub declared: Blocks,
    pub heap: Blocks,
    maps: Vec<MemoryMap>,
    maps_read_at: u64,
    maps_changed_at: u64,
    /// The starts of the mappings that a stack pointer has been seen in.
    stacks: BTreeSet<u64>,
    /// By address.
    globals: FxHashMap<u64, u32>,
}

impl Space {
    pub fn declare(&mut self, names: &mut Names, mut object: Object, base: u64, time: u64) {
        object.bytes = object.bytes.max(object.shape.bytes().unwrap_or(0));
        let block = Block::new(base..base.saturating_add(object.bytes), None, time);
        let _ = block.label.set(Label { object: names.object(object), base });
        self.declared.insert(block);
    }

    pub fn free(&mut self, address: u64) {
        let near = || {
            self.heap.overlapping(address..address.saturating_add(VIEW_HEADROOM)).filter(|block| block.site.is_none())
        };
        let range =
            self.heap.at(address).or_else(near).map_or(address..address.saturating_add(1), |block| block.range.clone());
        self.clear(range);
    }

    /// An array that was declared for the whole recording stays.
    fn clear(&mut self, range: Range<u64>) {
        while let Some(array) = self.declared.overlapping(range.clone()).filter(|array| array.since != 0) {
            self.declared.clear(array.range.clone());
        }
        self.heap.clear(range);
    }

    pub fn remap(&mut self, range: Range<u64>, time: u64) {
        self.maps_changed_at = time;
        self.clear(range);
    }

    pub fn mapping(&mut self, context: &Context, pid: u32, address: u64) -> Option<&MemoryMap> {
        let find = |maps: &[MemoryMap]| {
            let index = maps.partition_point(|map| map.address.1 <= address);
            maps.get(index).filter(|map| map.address.0 <= address).map(|_| index)
        };
        let is_stale = self.maps_changed_at > self.maps_read_at || find(&self.maps).is_none();
        if is_stale && now() >= self.maps_read_at + REFRESH {
            self.maps_read_at = now();
            // One that is exiting has none, and what it had is the best guide to its last samples.
            // One that has exec'd may have put itself out of reach.
            let maps = context.members.get(pid).and_then(|member| {
                member.process.maps().filter(|maps| maps.len() > 0 && context.caller.authorise(&member.process).is_ok())
            });
            maps.into_iter().for_each(|maps| self.maps = maps.0);
            self.stacks.retain(|start| self.maps.binary_search_by_key(start, |map| map.address.0).is_ok());
        }
        find(&self.maps).map(|index| &self.maps[index])
    }

    /// A thread's stack has a guard below it. The stack of a goroutine or a fiber shares its mapping with other data.
    pub fn note_stack(&mut self, context: &Context, pid: u32, sp: u64) {
        let own =
            self.mapping(context, pid, sp).filter(|map| map.pathname == MMapPath::Anonymous).map(|map| map.address.0);
        let is_guarded = |start: &u64| {
            let below = self.maps.binary_search_by_key(start, |map| map.address.1).map(|index| &self.maps[index]);
            below.is_ok_and(|map| !map.perms.contains(MMPermissions::READ) && start - map.address.0 <= LARGEST_GUARD)
        };
        self.stacks.extend(own.filter(is_guarded));
    }

    fn global(&mut self, context: &Context, names: &mut Names, pid: u32, address: u64) -> Option<Label> {
        context.members.get(pid)?.modules_around(address).find_map(|(number, bias)| {
            let module = context.library.get(number)?;
            let global = module.global_at(address.wrapping_sub(bias))?;
            let base = global.addresses.start.wrapping_add(bias);
            let object = *self.globals.entry(base).or_insert_with(|| {
                let (shape, bytes) =
                    (module.shape_of(&global).unwrap_or_default(), global.addresses.end - global.addresses.start);
                names.object(Object { shape, bytes, ..Object::new("global", names::readable(&global.name)) })
            });
            Some(Label { object, base })
        })
    }

    /// Other code has been mapped, so a global may have another's address.
    pub fn forget_globals(&mut self) {
        self.globals.clear();
    }

    pub fn find(&mut self, context: &Context, names: &mut Names, pid: u32, address: u64) -> Found {
        if let Some(block) = self.declared.at(address).or(self.heap.at(address)) {
            return block.label.get().map_or_else(|| Found::Block(Rc::clone(block)), |&label| Found::Named(label));
        }
        if let Some(label) = self.global(context, names, pid, address) {
            return Found::Named(label);
        }
        let Some(MemoryMap { address: (base, _), pathname, .. }) = self.mapping(context, pid, address).cloned() else {
            return Found::Nowhere;
        };
        let mut label = |kind, name: &str| Label { object: names.object(Object::new(kind, name)), base };
        match pathname {
            MMapPath::Stack => Found::Named(label("stack", "[stack of the main thread]")),
            _ if self.stacks.contains(&base) => Found::Named(label("stack", "[stacks of other threads]")),
            MMapPath::Heap => Found::Uncharted(label("mapping", "[heap]")),
            MMapPath::Path(path) => {
                Found::Named(label("mapping", &format!("[{}]", path.file_name().unwrap_or_default().display())))
            }
            MMapPath::Anonymous => Found::Uncharted(label("mapping", &format!("[anonymous at {base:#x}]"))),
            other => Found::Named(label("mapping", &format!("[{other:?}]").to_lowercase())),
        }
    }
}
