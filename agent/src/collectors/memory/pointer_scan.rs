//! Names heap blocks after the variables that point to them: globals, and locals in a snapshot of one thread's stack.

use std::{collections::BTreeSet, fs::File, os::unix::fs::FileExt, rc::Rc};

use rprofd_code::{
    data::{FrameRegisters, PointerVariable, Shape, WordReader},
    system_code::is_system_library,
};
use rprofd_shared::{
    address::ModuleAddress,
    arch::{PAGE_SIZE, STACK_POINTER},
    event::{MAX_FRAMES, StackSnapshot},
};
use rustc_hash::FxHashMap;

use super::{
    blocks::{Block, ObjectRef},
    definitions::{Definitions, Object},
    headers::{self, MALLOC_ALIGNMENT, MAX_VIEW_OFFSET, VIEW_ALIGNMENT},
    process_memory::ProcessMemory,
};
use crate::target::Targets;

/// A block smaller than this is named after a variable only if its allocation site has made no other block. Otherwise
/// one node of a list would take the name of whichever cursor was on it.
const MIN_NAMED_BLOCK_BYTES: u64 = 1024;
/// The most rows of arrays of pointers that one scan names.
const MAX_ROWS: usize = 1 << 16;
/// The most words of a stack and its registers that are tried as the address of a Kokkos View's data.
const MAX_VIEW_GUESSES: usize = 512;
/// A word up to this value is taken for a number, and not tried as an address.
const MAX_NON_ADDRESS: u64 = 1 << 16;

/// One scan of one process.
pub struct PointerScan<'a> {
    pub targets: &'a Targets,
    pub definitions: &'a mut Definitions,
    pub memory: &'a mut ProcessMemory,
    pub pid: u32,
    /// The [`Block::live_since`] of the blocks that this scan discovers.
    pub live_since: u64,
    /// The number of blocks that each allocation site has made.
    pub allocations_by_site: &'a FxHashMap<ModuleAddress, u64>,
}

fn read_word(memory_file: &File, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    memory_file.read_exact_at(&mut bytes, address).ok()?;
    Some(u64::from_le_bytes(bytes))
}

impl PointerScan<'_> {
    /// Names every block that a visible variable points to. `unnamed` are the blocks that queued samples wait for, which
    /// are also searched for Kokkos Views. Does nothing if the process's memory cannot or may not be read.
    pub fn run(&mut self, snapshot: &StackSnapshot, unnamed: &[Rc<Block>]) {
        let Some(member) = self.targets.members.get(self.pid) else { return };
        let Ok(memory_file) = member.process.memory() else { return };
        // The process may have exec'd since the snapshot, and its new program has not been authorised yet.
        if self.targets.caller.authorise(&member.process).is_err() {
            return;
        }
        let sp = snapshot.sample.registers[STACK_POINTER];
        let read_snapshot = |address: u64| {
            let offset = address.checked_sub(sp & !(PAGE_SIZE as u64 - 1))? as usize;
            snapshot.pages.as_flattened().get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
        };
        let read = |address: u64| read_snapshot(address).or_else(|| read_word(&memory_file, address));
        let modules = || member.modules().filter_map(|(id, bias)| Some((self.targets.modules.get(id)?, bias)));
        let program_modules: Vec<_> = modules().filter(|(module, _)| !is_system_library(module.name())).collect();
        let uses_glibc_malloc =
            modules().all(|(module, _)| module.name().starts_with("libc.so") || !module.is_allocator());

        // The first variable that points to a block names it: globals first, then locals from the outermost frame in.
        let globals = program_modules.iter().flat_map(|(module, bias)| module.global_pointers(*bias, &read));
        let pointers: Vec<PointerVariable> =
            globals.chain(self.local_pointers(snapshot, &read).into_iter().rev().flatten()).collect();
        if program_modules.iter().any(|(module, _)| module.symbol_names_contain("_ZN6Kokkos")) {
            let in_blocks = unnamed.iter().flat_map(|block| {
                let start = block.range.start;
                (start.next_multiple_of(VIEW_ALIGNMENT)..start + MAX_VIEW_OFFSET).step_by(VIEW_ALIGNMENT as usize)
            });
            let words = (sp..).step_by(8).map_while(read_snapshot).chain(snapshot.sample.registers);
            let words: BTreeSet<u64> =
                words.filter(|&word| word.is_multiple_of(VIEW_ALIGNMENT) && word > MAX_NON_ADDRESS).collect();
            let pointed_to = pointers.iter().map(|pointer| pointer.address);
            for address in pointed_to.chain(in_blocks).chain(words.into_iter().take(MAX_VIEW_GUESSES)) {
                self.name_view(address, &pointers, &read);
            }
        }
        let mut rows_left = MAX_ROWS;
        for pointer in &pointers {
            let block = self.name_block(pointer.address, &pointer.name, &pointer.shape, uses_glibc_malloc, &read);
            if let Some((block, row_shape)) = block.zip(pointer.row_shape.as_ref()) {
                let row_name = format!("{}[]", pointer.name);
                let slots = block.range.clone().step_by(8).take(rows_left);
                rows_left -= slots.clone().count();
                for row in slots.filter_map(read) {
                    self.name_block(row, &row_name, row_shape, uses_glibc_malloc, &read);
                }
            }
        }
    }

    /// Unwinds the snapshot, and returns the pointer variables of each frame, from the innermost frame out.
    fn local_pointers(&self, snapshot: &StackSnapshot, read: WordReader) -> Vec<Vec<PointerVariable>> {
        let mut next = Some(FrameRegisters::new(snapshot.sample.ip, &snapshot.sample.registers));
        let frames = std::iter::from_fn(|| {
            let registers = next.take()?;
            let ip = registers.ip()?;
            let location = self.targets.members.module_address(self.pid, ip);
            let module = self.targets.modules.get(location.module())?;
            let address = u64::from(location.address());
            let wants_variables = !is_system_library(module.name());
            let (mut pointers, caller) =
                module.unwind_frame(&registers, address, ip.wrapping_sub(address), wants_variables, read)?;
            next = caller;
            pointers.reverse();
            Some(pointers)
        });
        frames.take(MAX_FRAMES).collect()
    }

    /// Makes `object`, whose first element is at `base`, the object of `block`, unless the block has one already.
    fn assign_object(&mut self, block: &Block, object: Object, base: u64) {
        let site = self.definitions.describe_site(&self.targets.modules, block.site);
        block.object.get_or_init(|| ObjectRef { id: self.definitions.intern_object(Object { site, ..object }), base });
    }

    /// If `address` is the data of a Kokkos View, names its block after the View's label.
    fn name_view(&mut self, address: u64, pointers: &[PointerVariable], read: WordReader) {
        let known = self.memory.heap.at(address).cloned();
        if known.as_ref().is_some_and(|block| block.object.get().is_some()) {
            return;
        }
        let Some((label, end)) = headers::kokkos_view(address, read) else { return };
        let block = known.unwrap_or_else(|| self.memory.heap.insert(Block::new(address..end, None, self.live_since)));
        let pointer = pointers.iter().find(|pointer| pointer.address == address);
        let shape = pointer.map(|pointer| pointer.shape.clone()).unwrap_or_default();
        self.assign_object(&block, Object { shape, bytes: end - address, ..Object::new("view", label) }, address);
    }

    /// Starts to track a block whose allocation was not seen, if a valid header of glibc's precedes `address`.
    fn discover_glibc_block(&mut self, address: u64, read: WordReader) -> Option<Rc<Block>> {
        let (start, end) = self.memory.mapping_at(self.targets, address).filter(|map| map.inode == 0)?.address;
        let (end, is_own_mapping) = headers::glibc_chunk(address, start..end, read)?;
        if self.memory.heap.overlapping(address..end).is_some() {
            return None;
        }
        Some(self.memory.heap.insert(Block { is_own_mapping, ..Block::new(address..end, None, self.live_since) }))
    }

    /// Names the block that starts at `address` after a variable that points to elements of `shape`. Returns the block
    /// if this call has named it.
    fn name_block(
        &mut self,
        address: u64,
        name: &str,
        shape: &Shape,
        uses_glibc_malloc: bool,
        read: WordReader,
    ) -> Option<Rc<Block>> {
        let block = match self.memory.heap.at(address) {
            Some(block) => Rc::clone(block),
            None if uses_glibc_malloc => self.discover_glibc_block(address, read)?,
            None => return None,
        };
        let is_only_block_of_site = block.site.is_none_or(|site| self.allocations_by_site.get(&site) == Some(&1));
        let deserves_name = block.len() >= MIN_NAMED_BLOCK_BYTES || name.ends_with("[]") || is_only_block_of_site;
        if block.range.start != address || block.object.get().is_some() || !deserves_name {
            return None;
        }

        // The size in a header has been rounded up, so it gives the number of rows only if a row exceeds the rounding.
        let row_bytes = shape.bytes().unwrap_or(0);
        let rounding = if block.is_own_mapping { PAGE_SIZE as u64 } else { MALLOC_ALIGNMENT };
        let rows = block.len().checked_div(row_bytes).filter(|_| block.site.is_some() || row_bytes > rounding);
        let mut shape = shape.clone();
        if rows.is_some() || !shape.dimensions.is_empty() {
            // Zero stands for an unknown number of rows.
            shape.dimensions.insert(0, rows.unwrap_or(0));
        }
        self.assign_object(&block, Object { shape, bytes: block.len(), ..Object::new("heap", name) }, address);
        Some(block)
    }
}
