//! Where the variables are: the globals, and those of a frame on a stack.

use gimli::{
    AttributeValue, DebugInfoOffset, EvaluationResult, Expression, Location, LocationLists, Operation, Reader as _,
    UnitOffset, UnitRef, Value,
};

use super::{
    DebugInfo, Entry, MAX_LINKS, Reader, children,
    types::{Datum, Search, shape},
};
use crate::data::{self, FrameRegisters, Pointer, Shape};

/// Operations in one expression.
const MAX_OPERATIONS: u32 = 1000;
const MAX_BLOCK_DEPTH: usize = 64;

pub type Locations = LocationLists<Reader>;

/// The globals of one unit, each with its address.
pub type Globals = (DebugInfoOffset, Vec<(u64, UnitOffset)>);

/// A frame on a stack.
pub struct Activation<'a> {
    /// In the module's file.
    pub address: u64,
    pub bias: u64,
    /// The stack pointer before it was called.
    pub top: u64,
    pub registers: &'a FrameRegisters,
    pub read: data::Reader<'a>,
}

impl Activation<'_> {
    /// `base` is the function's frame base.
    fn evaluate(&self, unit: UnitRef<Reader>, expression: Expression<Reader>, base: Option<u64>) -> Option<Datum> {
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
                RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(self.top),
                RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
        let (mut words, mut offset) = (Vec::new(), 0u64);
        for piece in evaluation.result() {
            let word = match piece.location {
                Location::Address { address } if piece.size_in_bits.is_none() => return Some(Datum::At(address)),
                Location::Address { address } => (self.read)(address),
                Location::Register { register } => self.registers.get(register),
                Location::Value { value } => value.to_u64(u64::MAX).ok(),
                _ => None,
            };
            words.extend(word.map(|word| (offset, word)));
            offset = offset.saturating_add(piece.size_in_bits.unwrap_or(0) / 8);
        }
        Some(Datum::Words(words))
    }

    /// The expression of an attribute that holds here.
    fn expression(
        &self,
        unit: UnitRef<Reader>,
        lists: &Locations,
        value: AttributeValue<Reader>,
    ) -> Option<Expression<Reader>> {
        let own =
            |offset| lists.locations(offset, unit.encoding(), unit.low_pc, &unit.dwarf.debug_addr, unit.addr_base).ok();
        let mut entries = match value {
            AttributeValue::Exprloc(expression) => return Some(expression),
            _ if unit.dwarf.file_type == gimli::DwarfFileType::Dwo => unit.attr_locations(value).ok()??,
            AttributeValue::LocationListsRef(offset) => own(offset)?,
            AttributeValue::DebugLocListsIndex(index) => {
                own(lists.get_offset(unit.encoding(), unit.loclists_base, index).ok()?)?
            }
            _ => return None,
        };
        let holds =
            |entry: &gimli::LocationListEntry<Reader>| (entry.range.begin..entry.range.end).contains(&self.address);
        std::iter::from_fn(|| entries.next().ok()?).find(holds).map(|entry| entry.data)
    }

    /// The variables of `scope` and of the blocks in it that hold the frame's address.
    fn variables(&self, unit: UnitRef<Reader>, scope: &Entry, depth: usize, all: &mut Vec<Entry>) {
        for child in children(unit, scope) {
            let is_open = || {
                let mut ranges = unit.die_ranges(&child).ok()?;
                std::iter::from_fn(|| ranges.next().ok()?)
                    .find(|range| (range.begin..range.end).contains(&self.address))
            };
            match child.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => all.push(child),
                gimli::DW_TAG_lexical_block if depth < MAX_BLOCK_DEPTH && is_open().is_some() => {
                    self.variables(unit, &child, depth + 1, all);
                }
                _ => {}
            }
        }
    }
}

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
    fn globals(&self) -> &[Globals] {
        self.globals.get_or_init(|| {
            let mut all = Vec::new();
            // Damage costs the units from there on.
            let _ = self.each_unit(|unit| {
                let (mut entries, mut globals) = (unit.entries(), Vec::new());
                while let Some(entry) = entries.next_dfs()? {
                    let address =
                        (entry.tag() == gimli::DW_TAG_variable).then(|| static_address(unit, entry)).flatten();
                    globals.extend(address.map(|address| (address, entry.offset())));
                }
                all.extend(
                    unit.header.debug_info_offset().filter(|_| !globals.is_empty()).map(|offset| (offset, globals)),
                );
                Ok(())
            });
            all
        })
    }

    /// Visits the globals whose addresses are `wanted`.
    fn each_global(&self, wanted: impl Fn(u64) -> bool, mut visit: impl FnMut(UnitRef<Reader>, &Entry, u64)) {
        for (offset, globals) in self.globals().iter().filter(|(_, globals)| globals.iter().any(|one| wanted(one.0))) {
            let Ok(unit) = self.dwarf.unit_header(*offset).and_then(|header| self.dwarf.unit(header)) else { continue };
            for &(address, offset) in globals.iter().filter(|one| wanted(one.0)) {
                unit.entry(offset).iter().for_each(|entry| visit(unit.unit_ref(&self.dwarf), entry, address));
            }
        }
    }

    pub fn shape_of_global(&self, address: u64) -> Option<Shape> {
        let mut found = None;
        self.each_global(|own| own == address, |unit, entry, _| found = shape(unit, entry, MAX_LINKS));
        found
    }

    pub fn global_pointers(&self, bias: u64, read: data::Reader) -> Vec<Pointer> {
        let search = Search::new(read);
        self.each_global(
            |_| true,
            |unit, entry, address| search.add(unit, entry, &Datum::At(address.wrapping_add(bias))),
        );
        search.finish()
    }

    pub fn frame_pointers(&self, lists: &Locations, frame: &Activation) -> Vec<Pointer> {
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
            Datum::At(address) => Some(address),
            Datum::Words(words) => words.first().map(|word| word.1),
        });
        let (search, mut variables) = (Search::new(frame.read), Vec::new());
        scopes.iter().for_each(|scope| frame.variables(unit, scope, 0, &mut variables));
        for variable in &variables {
            locate(variable, gimli::DW_AT_location, base).iter().for_each(|datum| search.add(unit, variable, datum));
        }
        search.finish()
    }
}
