//! Names heap blocks by what points to them: the globals, and the variables on a copy of one thread's stack.

use std::{collections::BTreeSet, fs::File, os::unix::fs::FileExt, rc::Rc};

use rprofd_code::{
    data::{FrameRegisters, PointerVariable, Shape, WordReader},
    system_code,
};
use rprofd_shared::event::{MAX_FRAMES, PAGE, STACK_POINTER, Snapshot};

use super::{
    blocks::{Block, Label},
    headers,
    names::{Names, Object},
    space::{Space, VIEW_HEADROOM},
};
use crate::recording::Context;

/// A smaller block is named by a variable only if it is all that its site has made. Otherwise one node of a list would
/// go by the name of whichever cursor was on it.
const LEAST_NAMED: u64 = 1024;
/// The rows of arrays of pointers that one search names.
const MAX_ROWS: usize = 1 << 16;
/// The words of a stack that are tried as the data of a View.
const MAX_GUESSES: usize = 512;

pub struct Search<'a> {
    pub context: &'a Context,
    pub names: &'a mut Names,
    pub space: &'a mut Space,
    pub pid: u32,
    /// Since when a block that is found has been there.
    pub since: u64,
    /// Tells whether a block is the only one that its site has made.
    pub is_alone: &'a dyn Fn(&Block) -> bool,
}

fn word(memory: &File, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
}

impl Search<'_> {
    /// `sampled` are the blocks that want a name.
    pub fn run(&mut self, snapshot: &Snapshot, sampled: &[Rc<Block>]) -> Option<()> {
        let member = self.context.members.get(self.pid)?;
        let (memory, stack) = (member.process.memory().ok()?, snapshot.pages.as_flattened());
        // It may have exec'd since the snapshot, and that has not been judged yet.
        self.context.caller.authorise(&member.process).ok()?;
        let sp = snapshot.touch.registers[STACK_POINTER];
        let on_stack =
            |address: u64| stack.get(address.checked_sub(sp & !(PAGE as u64 - 1))? as usize..)?.first_chunk().copied();
        let read = |address: u64| on_stack(address).map(u64::from_le_bytes).or_else(|| word(&memory, address));
        let modules = || member.modules().filter_map(|(number, bias)| Some((self.context.library.get(number)?, bias)));
        let own: Vec<_> = modules().filter(|(module, _)| !system_code::is_system_library(module.name())).collect();
        let has_glibc = modules().all(|(module, _)| module.name().starts_with("libc.so") || !module.is_allocator());

        let globals = own.iter().flat_map(|(module, bias)| module.global_pointers(*bias, &read));
        let pointers: Vec<PointerVariable> =
            globals.chain(self.locals(snapshot, &read).into_iter().rev().flatten()).collect();
        if own.iter().any(|(module, _)| module.symbol_names_contain("_ZN6Kokkos")) {
            let inside = sampled.iter().flat_map(|block| {
                (block.range.start.next_multiple_of(32)..block.range.start + VIEW_HEADROOM).step_by(32)
            });
            let words = (sp..).step_by(8).map_while(on_stack).map(u64::from_le_bytes).chain(snapshot.touch.registers);
            let words: BTreeSet<u64> = words.filter(|word| word.is_multiple_of(32) && *word > 1 << 16).collect();
            let guesses =
                pointers.iter().map(|pointer| pointer.address).chain(inside).chain(words.into_iter().take(MAX_GUESSES));
            guesses.for_each(|address| _ = self.try_view(address, &pointers, &read));
        }
        let mut rows_left = MAX_ROWS;
        for pointer in &pointers {
            let block = self.name(pointer.address, &pointer.name, &pointer.shape, has_glibc, &read);
            if let Some((block, shape)) = block.zip(pointer.row_shape.as_ref()) {
                let (name, rows) = (format!("{}[]", pointer.name), block.range.clone().step_by(8).take(rows_left));
                rows_left -= rows.clone().count();
                rows.filter_map(read).for_each(|row| drop(self.name(row, &name, shape, has_glibc, &read)));
            }
        }
        Some(())
    }

    /// For each frame, from the innermost.
    fn locals(&self, snapshot: &Snapshot, read: WordReader) -> Vec<Vec<PointerVariable>> {
        let mut next = Some(FrameRegisters::new(snapshot.touch.ip, &snapshot.touch.registers));
        let frames = std::iter::from_fn(|| {
            let registers = next.take()?;
            let (ip, place) = registers.ip().map(|ip| (ip, self.context.members.place_of(self.pid, ip)))?;
            let (module, address) = (self.context.library.get(place.module())?, u64::from(place.address()));
            let is_own = !system_code::is_system_library(module.name());
            let mut pointers;
            (pointers, next) = module.unwind_frame(&registers, address, ip.wrapping_sub(address), is_own, read)?;
            pointers.reverse();
            Some(pointers)
        });
        frames.take(MAX_FRAMES).collect()
    }

    fn label(&mut self, block: &Block, object: Object, base: u64) {
        let site = block.site.map(|place| self.names.site(&self.context.library, place)).unwrap_or_default();
        block.label.get_or_init(|| Label { object: self.names.object(Object { site, ..object }), base });
    }

    fn try_view(&mut self, address: u64, pointers: &[PointerVariable], read: WordReader) -> Option<()> {
        let known = self.space.heap.at(address).cloned();
        known.as_ref().is_none_or(|block| block.label.get().is_none()).then_some(())?;
        let (label, end) = headers::view(address, read)?;
        let block = known.unwrap_or_else(|| self.space.heap.insert(Block::new(address..end, None, self.since)));
        let shape = pointers.iter().find(|pointer| pointer.address == address).map(|pointer| pointer.shape.clone());
        self.label(
            &block,
            Object { shape: shape.unwrap_or_default(), bytes: end - address, ..Object::new("view", label) },
            address,
        );
        Some(())
    }

    /// Returns the block at `address` if it has got its name only now.
    fn name(
        &mut self,
        address: u64,
        name: &str,
        shape: &Shape,
        has_glibc: bool,
        read: WordReader,
    ) -> Option<Rc<Block>> {
        let block = match self.space.heap.at(address) {
            Some(block) => Rc::clone(block),
            None if has_glibc => {
                let (start, end) =
                    self.space.mapping(self.context, self.pid, address).filter(|map| map.inode == 0)?.address;
                let (end, is_mapped) = headers::chunk(address, start..end, read)?;
                self.space.heap.overlapping(address..end).is_none().then_some(())?;
                self.space.heap.insert(Block { is_mapped, ..Block::new(address..end, None, self.since) })
            }
            None => return None,
        };
        let deserves_name = block.len() >= LEAST_NAMED || name.ends_with("[]") || (self.is_alone)(&block);
        (block.range.start == address && block.label.get().is_none() && deserves_name).then_some(())?;

        // The length of a block whose size was rounded up is known only in whole rows.
        let row = shape.bytes().unwrap_or(0);
        let rows = block
            .len()
            .checked_div(row)
            .filter(|_| block.site.is_some() || row > if block.is_mapped { PAGE as u64 } else { 16 });
        let mut shape = shape.clone();
        shape.dimensions.splice(0..0, rows.or((!shape.dimensions.is_empty()).then_some(0)));
        self.label(&block, Object { shape, bytes: block.len(), ..Object::new("heap", name) }, address);
        Some(block)
    }
}
