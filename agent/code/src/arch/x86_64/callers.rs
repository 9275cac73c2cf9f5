//! Finds the instructions that call a function directly. The kernel emulates those under a probe, so probes on them
//! count the calls of a function that has no cheap probe site of its own.

use iced_x86::Instruction;

use super::{
    Body,
    instruction::{branch_target, is_emulated},
};
use crate::Module;

/// The first bytes of `call` and `jmp` with a 32-bit displacement, and the length of both.
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const BRANCH_LEN: usize = 5;

impl Module {
    /// The direct calls and tail calls of the function with the symbol `name`, in this module. `entry` is the
    /// function's address if this module defines it. Calls through the procedure linkage table are found by the name.
    pub fn calls_of(&self, name: &str, entry: Option<u64>) -> Vec<u64> {
        let is_imported = self.imports().values().any(|import| import == name);
        if entry.is_none() && !is_imported {
            return Vec::new();
        }
        let tables: Vec<_> = self.elf.sections.iter().filter(|section| section.name.starts_with(".plt")).collect();
        let is_in_table = |address: u64| is_imported && tables.iter().any(|table| table.addresses.contains(&address));
        let reaches_function = |branch: &Instruction| {
            is_emulated(branch) && (branch_target(branch) == entry || self.import_called_by(branch) == Some(name))
        };
        // Bytes that look like a branch may lie inside another instruction, so the function around them is decoded.
        let is_call = |&address: &u64| {
            let body: Option<Body> = self.function_at(address).map(|function| self.body(&function));
            body.is_some_and(|body| {
                body.index_of(address).is_some_and(|index| reaches_function(&body.instructions[index]))
            })
        };

        let mut calls = Vec::new();
        for segment in self.elf.segments.iter().filter(|segment| segment.executable) {
            let code = self.elf.read_loaded(segment.addresses.clone()).unwrap_or_default();
            let leads_there = |offset: usize| {
                let displacement = i32::from_le_bytes(*code.get(offset + 1..)?.first_chunk()?);
                let address = segment.addresses.start.checked_add(offset as u64)?;
                let target = address.wrapping_add(BRANCH_LEN as u64).wrapping_add_signed(displacement.into());
                (Some(target) == entry || is_in_table(target)).then_some((address, target))
            };
            let mut wanted_targets = std::collections::HashMap::new();
            for (address, target) in memchr::memchr2_iter(CALL, JUMP, &code).filter_map(leads_there) {
                let offset = (address - segment.addresses.start) as usize;
                let branch = || {
                    Body::decode(address, &code[offset..offset + BRANCH_LEN]).instructions.iter().any(reaches_function)
                };
                if *wanted_targets.entry(target).or_insert_with(branch) && is_call(&address) {
                    calls.push(address);
                }
            }
        }
        calls
    }
}
