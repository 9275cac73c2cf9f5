//! Searches debug info for the addresses of a source line or of an inlined function.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use gimli::{AttributeValue, UnitRef};

use super::{DebugInfo, Entry, MAX_LINKS, Reader, inherited, text};
use crate::{
    Error, Frame, SourceLine,
    names::{self, Pattern},
};

/// An address at which the code of a source position begins.
pub struct Statement {
    pub address: u64,
    pub line: u32,
    pub column: u64,
}

/// The linkage name of the function that `entry` is an inlined call of, or its bare name if it has none.
fn inlined_name(unit: UnitRef<Reader>, entry: &Entry) -> Option<String> {
    [gimli::DW_AT_linkage_name, gimli::DW_AT_name].into_iter().find_map(|name| inherited(unit, entry, name, MAX_LINKS))
}

impl DebugInfo {
    pub(super) fn each_unit(&self, mut visit: impl FnMut(UnitRef<Reader>) -> Result<(), Error>) -> Result<(), Error> {
        let mut headers = self.dwarf.units();
        while let Some(header) = headers.next()? {
            visit(self.dwarf.unit(header)?.unit_ref(&self.dwarf))?;
        }
        Ok(())
    }

    /// Calls `visit` with each inlined call in `unit` and its start address. A skeleton unit is replaced by its split
    /// unit.
    fn each_inlined(
        &self,
        unit: UnitRef<Reader>,
        mut visit: impl FnMut(UnitRef<Reader>, &Entry, u64),
    ) -> Result<(), Error> {
        let name = unit.dwo_name()?.and_then(|name| unit.attr_string(name).ok());
        let split = unit.dwo_id.and_then(|id| self.split.load(&self.dwarf, id, unit.comp_dir.clone(), name));
        let mut split_unit = None;
        if let Some(dwarf) = &split
            && let Some(header) = dwarf.units().next()?
        {
            let mut loaded = dwarf.unit(header)?;
            loaded.copy_relocated_attributes(&unit);
            split_unit = Some((dwarf, loaded));
        }
        let unit = split_unit.as_ref().map_or(unit, |(dwarf, loaded)| loaded.unit_ref(dwarf));

        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_inlined_subroutine {
                let entry_pc =
                    entry.attr_value(gimli::DW_AT_entry_pc).and_then(|value| unit.attr_address(value).ok()?);
                let start = entry_pc.or(unit.die_ranges(entry)?.next()?.map(|range| range.begin));
                if let Some(start) = start {
                    visit(unit, entry, start);
                }
            }
        }
        Ok(())
    }

    /// The address at which each inlined copy of `function` begins.
    pub fn inlined_entries(&self, function: &Pattern) -> Result<Vec<u64>, Error> {
        let mut starts = Vec::new();
        self.each_unit(|unit| {
            self.each_inlined(unit, |unit, entry, start| {
                let Some(raw) = inlined_name(unit, entry) else { return };
                let may_match = match function.is_lambda() {
                    true => raw.starts_with(names::CALL_OPERATOR) || names::may_be_lambda(&raw),
                    false => raw.contains(function.word()),
                };
                if may_match {
                    let mut frame = Frame { function: raw, ..Frame::default() };
                    self.add_definition(unit, entry, &mut frame);
                    starts.extend(frame.is_named(function).then_some(start));
                }
            })
        })?;
        Ok(starts)
    }

    /// The linkage name of each function that has been inlined somewhere, or its bare name if it has none.
    pub fn inlined_functions(&self) -> Result<BTreeSet<String>, Error> {
        let mut found = BTreeSet::new();
        self.each_unit(|unit| self.each_inlined(unit, |unit, entry, _| found.extend(inlined_name(unit, entry))))?;
        Ok(found)
    }

    /// The statements of every line of the file that `wanted` names. A line that only makes an inlined call may have
    /// no row in the line table, so such calls count too.
    pub fn statements(&self, wanted: &SourceLine) -> Result<Vec<Statement>, Error> {
        let mut found = Vec::new();
        self.each_unit(|unit| {
            let Some(program) = unit.line_program.clone() else { return Ok(()) };
            let header = program.header();
            let is_wanted = |index: &u64| {
                header.file(*index).is_some_and(|file| {
                    let parts = [
                        unit.comp_dir.clone().map(AttributeValue::String),
                        file.directory(header),
                        Some(file.path_name()),
                    ];
                    let path: PathBuf = parts.into_iter().flatten().filter_map(|part| text(unit, part)).collect();
                    wanted.is_in(&path.to_string_lossy())
                })
            };
            let files: HashSet<u64> = (0..=header.file_names().len() as u64).filter(is_wanted).collect();
            if files.is_empty() {
                return Ok(());
            }

            let before = found.len();
            let mut rows = program.rows();
            while let Some((_, row)) = rows.next_row()? {
                if let Some(line) =
                    row.line().filter(|_| row.is_stmt() && !row.end_sequence() && files.contains(&row.file_index()))
                {
                    let column = if let gimli::ColumnType::Column(column) = row.column() { column.get() } else { 0 };
                    found.push(Statement { address: row.address(), line: line.get() as u32, column });
                }
            }
            if found[before..].iter().any(|statement| statement.line == wanted.line) {
                return Ok(());
            }
            self.each_inlined(unit, |_, entry, address| {
                let number = |name| entry.attr(name).and_then(gimli::Attribute::udata_value);
                let in_file = number(gimli::DW_AT_call_file).is_some_and(|file| files.contains(&file));
                if in_file && number(gimli::DW_AT_call_line) == Some(wanted.line.into()) {
                    found.push(Statement { address, line: wanted.line, column: 0 });
                }
            })
        })?;
        Ok(found)
    }
}
