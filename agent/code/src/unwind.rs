//! Makes the rows that the sampler walks with, from call frame information, from Go's function table and, for code
//! that has neither, from the instructions themselves. Call frame information also gives the bounds of functions.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindContext, UnwindSection};
use rprofd_shared::unwind::Rule;

use crate::{
    Error, Module, Symbol,
    arch::{CodeOrigin, unwind_rule},
    elf::Elf,
    names,
};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The sections whose code may lack call frame information.
const CODE_SECTIONS: [&str; 3] = [".init", ".text", ".fini"];
/// The most bytes of one module whose rules are inferred from their instructions.
const MAX_INFERRED_BYTES: u64 = 8 << 20;
/// The symbols are consulted only for a stretch of code with no rules that is at least this long. Every module has a
/// shorter one in its start-up code, which is not worth reading the symbols for.
const MIN_BYTES_FOR_SYMBOLS: u64 = 512;
/// A context that `makecontext` has made returns to the first byte of this function of glibc.
const CONTEXT_ROOT: &str = "__start_context";

/// A rule and the address from which it holds.
pub struct Row {
    pub address: u64,
    /// `None` stands for the end of a function.
    pub rule: Option<Rule>,
}

/// What to collect from each frame description entry, and where to put it.
enum Output<'a> {
    Bounds(&'a mut Vec<Range<u64>>),
    Rows(&'a mut Vec<Row>),
}

/// The address range of each function that has call frame information, in order.
pub fn function_bounds(elf: &Elf) -> Result<Vec<Range<u64>>, Error> {
    let mut bounds = Vec::new();
    read_debug_frame(elf, &mut Output::Bounds(&mut bounds))?;
    read_eh_frame(elf, &mut Output::Bounds(&mut bounds))?;
    bounds.sort_by_key(|function| function.start);
    Ok(bounds)
}

impl Module {
    /// The table with which the eBPF stack walker unwinds through this module, in order of address, with each row as
    /// [`Rule::row_from`] encodes it.
    pub fn unwind_rows(&self) -> Vec<u64> {
        let mut rows = Vec::new();
        // Go's `.debug_frame` tells less than its function table: it marks neither roots nor switches of the stack.
        match self.go_functions() {
            Some(table) => table.add_unwind_rows(&mut rows),
            None => self.report_or_default(read_debug_frame(&self.elf, &mut Output::Rows(&mut rows))),
        }
        self.report_or_default(read_eh_frame(&self.elf, &mut Output::Rows(&mut rows)));
        sort(&mut rows);
        let mut room = MAX_INFERRED_BYTES;
        for gap in self.code_without_rules(&rows) {
            if let Some(rest) = room.checked_sub(gap.end - gap.start) {
                room = rest;
                self.infer_rows(gap, &mut rows);
            }
        }
        rows.extend(self.context_root());
        sort(&mut rows);
        rows.dedup_by_key(|row| row.rule.unwrap_or(Rule::UNKNOWN));
        let encode = |row: Row| Some(row.rule.unwrap_or(Rule::UNKNOWN).row_from(row.address.try_into().ok()?));
        rows.into_iter().filter_map(encode).collect()
    }

    /// The stretches of code that the sorted `rows` leave out, apart from the padding between functions.
    fn code_without_rules(&self, rows: &[Row]) -> Vec<Range<u64>> {
        let ends = rows.iter().map(|row| row.address).skip(1).chain([u64::MAX]);
        let after_functions = rows.iter().zip(ends).filter(|(row, _)| row.rule.is_none());
        let before_first = 0..rows.first().map_or(u64::MAX, |row| row.address);
        let gaps = [before_first].into_iter().chain(after_functions.map(|(row, end)| row.address..end));
        let sections: Vec<_> = CODE_SECTIONS.into_iter().filter_map(|name| self.elf.section(name)).collect();
        let in_sections = gaps.flat_map(|gap| {
            let overlap = move |code: &Range<u64>| gap.start.max(code.start)..gap.end.min(code.end);
            sections.iter().map(move |section| overlap(&section.addresses))
        });
        let alignment = if self.is_go() { 32 } else { 16 };
        let is_padding = |gap: &Range<u64>| gap.end.is_multiple_of(alignment) && gap.end - gap.start < alignment;
        in_sections.filter(|gap| !gap.is_empty() && !is_padding(gap)).collect()
    }

    /// Adds the rows that the instructions in `gap` imply.
    fn infer_rows(&self, gap: Range<u64>, rows: &mut Vec<Row>) {
        let mut infer = |addresses: Range<u64>, origin: CodeOrigin| {
            let body = self.body(&Symbol { name: "".into(), addresses });
            body.add_inferred_rows(origin, self.elf.entry_point, rows);
        };
        let mut start = gap.start;
        if gap.end - gap.start >= MIN_BYTES_FOR_SYMBOLS {
            for function in self.symbols().functions_in(gap.clone()) {
                if function.addresses.start >= start {
                    infer(start..function.addresses.start, CodeOrigin::Unknown);
                    start = function.addresses.end.min(gap.end);
                    // A part that was split off from a function begins inside that function's frame.
                    if !function.name.contains(names::COLD_SUFFIX) {
                        infer(function.addresses.start..start, CodeOrigin::OneFunction);
                    }
                }
            }
        }
        infer(start..gap.end, CodeOrigin::Unknown);
    }

    /// The row that ends the walk at the root of a fiber. The walk looks up the byte before a return address.
    fn context_root(&self) -> Option<Row> {
        let is_c_library = self.name().starts_with("libc.") || self.elf.section(".interp").is_none();
        let root = is_c_library.then(|| self.symbols().functions().find(|symbol| symbol.name == CONTEXT_ROOT))??;
        let address = root.addresses.start.checked_sub(1).filter(|&last| self.symbols().function_at(last).is_none())?;
        Some(Row { address, rule: Some(Rule::OUTERMOST) })
    }
}

/// Sorts rows by address, and leaves one for each. Where one function ends and the next begins, the beginning wins,
/// and the byte before a signal trampoline belongs to the trampoline.
fn sort(rows: &mut Vec<Row>) {
    rows.sort_by_key(|row| (row.address, row.rule.is_none(), row.rule != Some(Rule::SIGNAL)));
    rows.dedup_by_key(|row| row.address);
}

/// The section addresses to which pointers in call frame information may be relative.
pub fn base_addresses(elf: &Elf) -> BaseAddresses {
    let start = |name: &str| elf.section(name).map_or(0, |section| section.addresses.start);
    let bases = BaseAddresses::default().set_eh_frame(start(".eh_frame")).set_eh_frame_hdr(start(".eh_frame_hdr"));
    bases.set_text(start(".text")).set_got(start(".got"))
}

fn read_debug_frame(elf: &Elf, output: &mut Output) -> Result<(), Error> {
    read_section(&DebugFrame::new(&elf.section_data(".debug_frame")?, LittleEndian), &base_addresses(elf), output)
}

fn read_eh_frame(elf: &Elf, output: &mut Output) -> Result<(), Error> {
    read_section(&EhFrame::new(&elf.section_data(".eh_frame")?, LittleEndian), &base_addresses(elf), output)
}

fn read_section<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    output: &mut Output,
) -> Result<(), Error> {
    let mut context = UnwindContext::new();
    let mut entries = section.entries(bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let function = partial.parse(UnwindSection::cie_from_offset)?;
        let end = function.end_address();
        match output {
            // The linker leaves the entries of discarded functions at address zero.
            _ if function.initial_address() == 0 || end > u32::MAX.into() => {}
            Output::Bounds(bounds) => bounds.push(function.initial_address()..end),
            Output::Rows(rows) => {
                let mut table = function.rows(section, bases, &mut context)?;
                while let Ok(Some(row)) = table.next_row() {
                    if row.start_address() < row.end_address() {
                        rows.push(Row {
                            address: row.start_address(),
                            rule: Some(unwind_rule(section, &function, row)),
                        });
                    }
                }
                rows.push(Row { address: end, rule: None });
            }
        }
    }
    Ok(())
}
