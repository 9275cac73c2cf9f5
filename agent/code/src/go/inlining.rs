//! The calls that Go's compiler has inlined. Their trees lie outside the function table, at an address that only the
//! runtime's `moduledata` structure gives.

use std::collections::HashMap;

use object::{LittleEndian as LE, elf::Rela64};

use super::{Function, PC_DATA_COUNT_FIELD, pc_values::PcValues, u32_at, u64_at};
use crate::elf::Elf;

/// The sections that may hold `moduledata`.
const SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// How many words of `moduledata` are read.
const WORD_COUNT: usize = 48;
/// The index of the word that holds the start of the code.
const TEXT_WORD: usize = 22;
/// The index from which the word `rodata` is looked for. Its place differs between releases.
const FIRST_RODATA_WORD: usize = 37;
/// The position of the inlined calls among a function's values by address, and of their tree among its data.
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;

/// The first words of `moduledata`, relocated.
pub struct ModuleData(Vec<u64>);

impl ModuleData {
    /// Finds the structure by its first two words, which are the addresses of the function table and of its names.
    pub fn find(elf: &Elf, table: u64, names: u64) -> Option<Self> {
        let section = SECTIONS.into_iter().find_map(|name| elf.section(name))?;
        let relocations = [elf.section_data(".rela").ok()?, elf.section_data(".rela.dyn").ok()?].concat();
        let relocations = object::slice_from_all_bytes::<Rela64<LE>>(&relocations).unwrap_or_default().iter();
        let relocated: HashMap<u64, u64> = relocations
            .filter(|entry| entry.r_sym(LE, false) == 0 && section.addresses.contains(&entry.r_offset.get(LE)))
            .map(|entry| (entry.r_offset.get(LE) - section.addresses.start, entry.r_addend.get(LE) as u64))
            .collect();
        let bytes = elf.section_data(&section.name).ok()?;
        let word = |offset: usize| relocated.get(&(offset as u64)).copied().or(u64_at(&bytes, offset));
        let start = (0..bytes.len()).step_by(8).find(|&at| word(at) == Some(table) && word(at + 8) == Some(names))?;
        Some(Self((0..WORD_COUNT).map_while(|index| word(start + 8 * index)).collect()))
    }

    pub fn text_start(&self) -> Option<u64> {
        self.0.get(TEXT_WORD).copied()
    }

    /// Reads the data of all functions. Its address is the word `gofunc`, which follows `types`, `etypes` and `rodata`.
    pub fn inline_trees(&self, elf: &Elf) -> Option<InlineTrees> {
        let rodata = &elf.section(".rodata")?.addresses;
        let words = self.0.get(FIRST_RODATA_WORD..)?;
        // The word `types` can equal `rodata`, and comes first.
        let position = words.iter().rposition(|&word| word == rodata.start)?;
        let start = *words.get(position + 1)?;
        let section = elf.sections.iter().find(|section| section.addresses.contains(&start))?;
        Some(InlineTrees(elf.read_loaded(start..section.addresses.end)?))
    }
}

/// The data of all functions, which includes their trees of inlined calls.
pub struct InlineTrees(Vec<u8>);

pub(super) struct InlinedCall {
    pub name: String,
    /// An address whose source position is that of the call.
    pub site: u64,
}

impl InlineTrees {
    pub(super) fn call(&self, function: Function, index: u32) -> Option<InlinedCall> {
        let (table, size) = (function.table, function.size());
        function.fields.get(size - 1).filter(|&&data_count| usize::from(data_count) > INLINE_TREE_DATA)?;
        let data = size + 4 * u32_at(function.fields, PC_DATA_COUNT_FIELD)? as usize;
        let tree = u32_at(function.fields, data + 4 * INLINE_TREE_DATA)? as usize;
        let (node_size, name_field) = if table.has_start_lines { (16, 4) } else { (20, 12) };
        let node = tree + node_size * index as usize;
        let name = table.text(table.names, u32_at(&self.0, node + name_field)?)?;
        Some(InlinedCall { name, site: function.entry.checked_add(u32_at(&self.0, node + name_field + 4)?.into())? })
    }
}

impl<'a> Function<'a> {
    /// For each address, the index of its innermost inlined call in the function's tree.
    pub(super) fn inlined_calls(self) -> PcValues<'a> {
        match u32_at(self.fields, PC_DATA_COUNT_FIELD) {
            Some(count) if count as usize > INLINE_INDEX_TABLE => self.values(self.size() + 4 * INLINE_INDEX_TABLE),
            _ => PcValues::new(&[], self.entry),
        }
    }
}
