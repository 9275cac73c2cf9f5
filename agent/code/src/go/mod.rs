//! Go's function table, which the runtime needs for its own stack traces, so that even a stripped program has it. It
//! gives names, lines, inlined calls and frame sizes. The layouts of Go 1.18 and later are read.

mod inlining;
mod pc_values;
mod unwind;

use std::{collections::HashSet, ops::Range};

use self::{inlining::InlineTrees, pc_values::PcValues};
use crate::{
    Error, Frame,
    dwarf::Statement,
    elf::{Elf, c_string},
};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// An external linker merges the table of a position-independent program into this section.
const MERGED_SECTION: &str = ".data.rel.ro";
/// How the table begins: a number for its layout, then the sizes of the shortest instruction and of a pointer.
const MAGIC_1_18: [u8; 8] = [0xf0, 0xff, 0xff, 0xff, 0, 0, 1, 8];
const MAGIC_1_20: [u8; 8] = [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8];
const HEADER_SIZE: usize = 72;
/// The most inlined calls that one instruction is taken to be in.
const MAX_INLINE_DEPTH: usize = 64;

// The offsets of the fields of the runtime's `_func` structure that both layouts share.
const NAME_FIELD: usize = 4;
const FRAME_SIZES_FIELD: usize = 16;
const FILES_FIELD: usize = 20;
const LINES_FIELD: usize = 24;
const PC_DATA_COUNT_FIELD: usize = 28;
const UNIT_FIELD: usize = 32;

pub struct FunctionTable {
    bytes: Vec<u8>,
    /// Whether the layout is that of Go 1.20, which added each function's first line.
    has_start_lines: bool,
    function_count: usize,
    /// The address to which the entries of functions are relative.
    text_start: u64,
    /// The offsets in `bytes` of the parts of the table.
    names: usize,
    units: usize,
    files: usize,
    pc_values: usize,
    functions: usize,
    inline_trees: Option<InlineTrees>,
}

/// One function of the table.
#[derive(Clone, Copy)]
struct Function<'a> {
    table: &'a FunctionTable,
    entry: u64,
    /// The table from the function's `_func` structure on.
    fields: &'a [u8],
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl FunctionTable {
    /// `None` if `elf` has no table of a known layout.
    pub fn read(elf: &Elf) -> Result<Option<Self>, Error> {
        let Some(section) = SECTIONS.into_iter().chain([MERGED_SECTION]).find_map(|name| elf.section(name)) else {
            return Ok(None);
        };
        let mut bytes = elf.section_data(&section.name)?;
        let is_header = |&offset: &usize| {
            [MAGIC_1_18, MAGIC_1_20].iter().any(|magic| bytes[offset..].starts_with(magic))
                && u64_at(&bytes, offset + 32).is_some_and(|names| (HEADER_SIZE as u64..=128).contains(&names))
        };
        let Some(start) = (0..bytes.len()).step_by(8).find(is_header) else { return Ok(None) };
        bytes.drain(..start);
        Ok(Self::parse(elf, bytes, section.addresses.start.wrapping_add(start as u64)))
    }

    fn parse(elf: &Elf, bytes: Vec<u8>, address: u64) -> Option<Self> {
        let offset = |field: usize| u64_at(&bytes, field).map(|value| value as usize).filter(|&at| at <= bytes.len());
        let has_start_lines = bytes.starts_with(&MAGIC_1_20);
        let module_data = inlining::ModuleData::find(elf, address, address.wrapping_add(offset(32)? as u64));
        let in_header = u64_at(&bytes, 24).filter(|&start| start != 0);
        Some(Self {
            has_start_lines,
            function_count: offset(8)?.min((bytes.len() - offset(64)?) / 8),
            text_start: in_header.or_else(|| module_data.as_ref()?.text_start())?,
            names: offset(32)?,
            units: offset(40)?,
            files: offset(48)?,
            pc_values: offset(56)?,
            functions: offset(64)?,
            inline_trees: module_data.and_then(|module_data| module_data.inline_trees(elf)),
            bytes,
        })
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let [entry, offset] = [0, 4].map(|field| u32_at(&self.bytes, self.functions + 8 * index + field));
        let fields = self.bytes.get(self.functions + offset? as usize..)?;
        Some(Function { table: self, entry: self.text_start.checked_add(entry?.into())?, fields })
    }

    fn all_functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.function_count).filter_map(|index| self.function(index))
    }

    fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text_start)?).ok()?;
        let (entries, _) = self.bytes[self.functions..].as_chunks::<8>();
        let after = entries[..self.function_count].partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1)?)
    }

    fn text(&self, part: usize, offset: u32) -> Option<String> {
        Some(c_string(self.bytes.get(part + offset as usize..)?)?.0.into_owned())
    }

    /// The name and the addresses of each function.
    pub fn symbols(&self) -> impl Iterator<Item = (String, Range<u64>)> {
        self.all_functions().filter_map(|function| {
            Some((function.name()?, function.entry..function.values(FRAME_SIZES_FIELD).last()?.0.end))
        })
    }

    /// The addresses at which the source position changes in the function that starts at `entry`.
    pub fn line_starts(&self, entry: u64) -> Vec<u64> {
        let Some(function) = self.function_at(entry) else { return Vec::new() };
        let changes = function.values(LINES_FIELD).chain(function.values(FILES_FIELD)).chain(function.inlined_calls());
        changes.map(|(addresses, _)| addresses.start).collect()
    }

    /// For each function, the first instruction of each line that it has from a file that `is_wanted`.
    pub fn statements(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Statement> {
        let mut found = Vec::new();
        for function in self.all_functions() {
            let is_in_file = |address| function.file_at(address).is_some_and(|file| is_wanted(&file));
            if function.values(FILES_FIELD).any(|(addresses, _)| is_in_file(addresses.start)) {
                let mut seen = HashSet::new();
                let lines =
                    function.values(LINES_FIELD).filter(|(at, line)| is_in_file(at.start) && seen.insert(*line));
                found.extend(lines.map(|(at, line)| Statement { address: at.start, line: line as u32, column: 0 }));
            }
        }
        found
    }

    /// The source frames of `address`, innermost inlined call first. Where the inlined calls cannot be read, there is
    /// only the outermost frame, with no line.
    pub fn frames(&self, mut address: u64) -> Vec<Frame> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let mut frames = Vec::new();
        while let Some(index) = function.inlined_calls().at(address) {
            let call = self.inline_trees.as_ref().and_then(|trees| trees.call(function, index));
            let Some(call) = call.filter(|_| frames.len() < MAX_INLINE_DEPTH) else { return vec![Frame::default()] };
            frames.push(function.frame(call.name, address));
            address = call.site;
        }
        frames.push(function.frame(function.name().unwrap_or_default(), address));
        frames
    }
}

impl<'a> Function<'a> {
    fn name(self) -> Option<String> {
        self.table.text(self.table.names, u32_at(self.fields, NAME_FIELD)?)
    }

    /// The size of the `_func` structure, which ends with the function's flags and the length of its list of data.
    fn size(self) -> usize {
        if self.table.has_start_lines { 44 } else { 40 }
    }

    /// The values by address that the field at this offset refers to.
    fn values(self, field: usize) -> PcValues<'a> {
        let offset = u32_at(self.fields, field).filter(|&offset| offset != 0);
        let encoded = offset.and_then(|offset| self.table.bytes.get(self.table.pc_values + offset as usize..));
        PcValues::new(encoded.unwrap_or_default(), self.entry)
    }

    fn file_at(self, address: u64) -> Option<String> {
        let index = u32_at(self.fields, UNIT_FIELD)? as usize + self.values(FILES_FIELD).at(address)? as usize;
        self.table.text(self.table.files, u32_at(&self.table.bytes, self.table.units + 4 * index)?)
    }

    /// The frame with this name and the source position of `address`.
    fn frame(self, name: String, address: u64) -> Frame {
        let line = self.values(LINES_FIELD).at(address).unwrap_or(0);
        Frame { function: name, file: self.file_at(address), line, ..Frame::default() }
    }
}
