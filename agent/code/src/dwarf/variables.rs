//! Locates variables from debug info: the globals, and the locals of a stack frame.

use gimli::{
    AttributeValue, DebugInfoOffset, EvaluationResult, Expression, Location, LocationLists, Operation, Reader as _,
    UnitOffset, UnitRef, Value,
};

use super::{
    DebugInfo, Entry, MAX_LINKS, Reader, children,
    pointers::{PointerSearch, ValueLocation, shape},
};
use crate::data::{FrameRegisters, PointerVariable, Shape, WordReader};

/// The most operations that one DWARF expression may run.
const MAX_OPERATIONS: u32 = 1000;
/// Lexical blocks that nest deeper than this are ignored.
const MAX_BLOCK_DEPTH: usize = 64;

pub type Locations = LocationLists<Reader>;

/// The offset of one unit, and the address and entry of each global in that unit.
pub type UnitGlobals = (DebugInfoOffset, Vec<(u64, UnitOffset)>);

/// One frame on the stack of a thread in the target.
pub struct StackFrame<'a> {
    /// The instruction that the frame is executing, as an address in the module's file.
    pub address: u64,
    pub bias: u64,
    /// The canonical frame address: the stack pointer before the call that made this frame.
    pub cfa: u64,
    pub registers: &'a FrameRegisters,
    pub read: WordReader<'a>,
}

impl StackFrame<'_> {
    /// Evaluates a DWARF location expression in this frame. `base` is the function's frame base.
    fn evaluate(
        &self,
        unit: UnitRef<Reader>,
        expression: Expression<Reader>,
        base: Option<u64>,
    ) -> Option<ValueLocation> {
        use EvaluationResult::*;
        let mut evaluation = expression.evaluation(unit.encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                Complete => break,
                RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register)?))
                }
                RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic((self.read)(address)?))
                }
                RequiresFrameBase => evaluation.resume_with_frame_base(base?),
                RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(self.cfa),
                RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
        let (mut words, mut offset) = (Vec::new(), 0u64);
        for piece in evaluation.result() {
            let word = match piece.location {
                Location::Address { address } if piece.size_in_bits.is_none() => {
                    return Some(ValueLocation::InMemory(address));
                }
                Location::Address { address } => (self.read)(address),
                Location::Register { register } => self.registers.get(register),
                Location::Value { value } => value.to_u64(u64::MAX).ok(),
                _ => None,
            };
            words.extend(word.map(|word| (offset, word)));
            offset = offset.saturating_add(piece.size_in_bits.unwrap_or(0) / 8);
        }
        Some(ValueLocation::Words(words))
    }

    /// The location expression that the attribute `value` gives for the frame's address.
    fn expression(
        &self,
        unit: UnitRef<Reader>,
        lists: &Locations,
        value: AttributeValue<Reader>,
    ) -> Option<Expression<Reader>> {
        let list_at =
            |offset| lists.locations(offset, unit.encoding(), unit.low_pc, &unit.dwarf.debug_addr, unit.addr_base).ok();
        let mut entries = match value {
            AttributeValue::Exprloc(expression) => return Some(expression),
            _ if unit.dwarf.file_type == gimli::DwarfFileType::Dwo => unit.attr_locations(value).ok()??,
            AttributeValue::LocationListsRef(offset) => list_at(offset)?,
            AttributeValue::DebugLocListsIndex(index) => {
                list_at(lists.get_offset(unit.encoding(), unit.loclists_base, index).ok()?)?
            }
            _ => return None,
        };
        let covers_address =
            |entry: &gimli::LocationListEntry<Reader>| (entry.range.begin..entry.range.end).contains(&self.address);
        std::iter::from_fn(|| entries.next().ok()?).find(covers_address).map(|entry| entry.data)
    }

    /// Adds to `all` the variables of `scope`, and of the blocks in `scope` that contain the frame's address.
    fn collect_variables(&self, unit: UnitRef<Reader>, scope: &Entry, depth: usize, all: &mut Vec<Entry>) {
        for child in children(unit, scope) {
            let covering_range = || {
                let mut ranges = unit.die_ranges(&child).ok()?;
                std::iter::from_fn(|| ranges.next().ok()?)
                    .find(|range| (range.begin..range.end).contains(&self.address))
            };
            match child.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => all.push(child),
                gimli::DW_TAG_lexical_block if depth < MAX_BLOCK_DEPTH && covering_range().is_some() => {
                    self.collect_variables(unit, &child, depth + 1, all);
                }
                _ => {}
            }
        }
    }
}

/// The address of `variable`, if its location is one fixed address.
fn static_address(unit: UnitRef<Reader>, variable: &Entry) -> Option<u64> {
    let Expression(mut bytes) = variable.attr_value(gimli::DW_AT_location)?.exprloc_value()?;
    let address = match Operation::parse(&mut bytes, unit.encoding()).ok()? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    (bytes.is_empty() && address != 0).then_some(address)
}

impl DebugInfo {
    fn globals(&self) -> &[UnitGlobals] {
        self.globals.get_or_init(|| {
            let mut all = Vec::new();
            // A damaged unit ends the search, and the globals found before it are kept.
            let _ = self.each_unit(|unit| {
                let (mut entries, mut globals) = (unit.entries(), Vec::new());
                while let Some(entry) = entries.next_dfs()? {
                    if entry.tag() == gimli::DW_TAG_variable
                        && let Some(address) = static_address(unit, entry)
                    {
                        globals.push((address, entry.offset()));
                    }
                }
                if !globals.is_empty()
                    && let Some(offset) = unit.header.debug_info_offset()
                {
                    all.push((offset, globals));
                }
                Ok(())
            });
            all
        })
    }

    /// Visits the globals whose addresses are `wanted`.
    fn each_global(&self, wanted: impl Fn(u64) -> bool, mut visit: impl FnMut(UnitRef<Reader>, &Entry, u64)) {
        for (offset, globals) in
            self.globals().iter().filter(|(_, globals)| globals.iter().any(|&(address, _)| wanted(address)))
        {
            let Ok(unit) = self.dwarf.unit_header(*offset).and_then(|header| self.dwarf.unit(header)) else { continue };
            for &(address, offset) in globals.iter().filter(|&&(address, _)| wanted(address)) {
                if let Ok(entry) = unit.entry(offset) {
                    visit(unit.unit_ref(&self.dwarf), &entry, address);
                }
            }
        }
    }

    pub fn shape_of_global(&self, address: u64) -> Option<Shape> {
        let mut found = None;
        self.each_global(|candidate| candidate == address, |unit, entry, _| found = shape(unit, entry, MAX_LINKS));
        found
    }

    pub fn global_pointers(&self, bias: u64, read: WordReader) -> Vec<PointerVariable> {
        let search = PointerSearch::new(read);
        self.each_global(
            |_| true,
            |unit, entry, address| search.add(unit, entry, &ValueLocation::InMemory(address.wrapping_add(bias))),
        );
        search.finish()
    }

    /// The pointers that the variables of `frame` lead to, those of the innermost inlined call first.
    pub fn local_pointers(&self, lists: &Locations, frame: &StackFrame) -> Vec<PointerVariable> {
        let (Ok(mut calls), Some(unit)) = (
            self.finish(self.context.find_frames(frame.address)),
            self.finish(self.context.find_dwarf_and_unit(frame.address)),
        ) else {
            return Vec::new();
        };
        let calls = std::iter::from_fn(|| calls.next().ok()?);
        let scopes: Vec<Entry> = calls.filter_map(|call| unit.entry(call.dw_die_offset?).ok()).collect();
        let locate = |entry: &Entry, name, base| {
            frame.evaluate(unit, frame.expression(unit, lists, entry.attr_value(name)?)?, base)
        };
        let base = scopes.last().and_then(|function| match locate(function, gimli::DW_AT_frame_base, None)? {
            ValueLocation::InMemory(address) => Some(address),
            ValueLocation::Words(words) => words.first().map(|word| word.1),
        });
        let (search, mut variables) = (PointerSearch::new(frame.read), Vec::new());
        for scope in &scopes {
            frame.collect_variables(unit, scope, 0, &mut variables);
        }
        for variable in &variables {
            if let Some(location) = locate(variable, gimli::DW_AT_location, base) {
                search.add(unit, variable, &location);
            }
        }
        search.finish()
    }
}
