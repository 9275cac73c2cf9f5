//! Reduces call frame information to the rows that the sampler walks with, and to the bounds of functions.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindContext, UnwindSection};
use rprofd_shared::unwind::Rule;

use crate::{Error, arch::unwind_rule, elf::Elf};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What to collect from each frame description entry, and where to put it.
enum Output<'a> {
    Bounds(&'a mut Vec<Range<u64>>),
    /// Each rule with the address from which it holds. `None` stands for the end of a function.
    Rows(&'a mut Vec<(u32, Option<Rule>)>),
}

/// The address range of each function that has unwind information, in order.
pub fn function_bounds(elf: &Elf) -> Result<Vec<Range<u64>>, Error> {
    let mut bounds = Vec::new();
    read_all_sections(elf, &mut Output::Bounds(&mut bounds))?;
    bounds.sort_by_key(|function| function.start);
    Ok(bounds)
}

/// A module's unwind table, in order of address, with each row as [`Rule::row_from`] encodes it.
pub fn rows(elf: &Elf) -> Result<Vec<u64>, Error> {
    let mut rows = Vec::new();
    read_all_sections(elf, &mut Output::Rows(&mut rows))?;
    // Where one function ends and the next begins, the beginning wins.
    rows.sort_unstable_by_key(|&(address, rule)| (address, rule.is_none()));
    rows.dedup_by_key(|row| row.0);
    rows.dedup_by_key(|row| row.1);
    Ok(rows.into_iter().map(|(address, rule)| rule.unwrap_or(Rule::UNKNOWN).row_from(address)).collect())
}

/// The section addresses to which pointers in call frame information may be relative.
pub fn base_addresses(elf: &Elf) -> BaseAddresses {
    let start = |name: &str| elf.section(name).map_or(0, |section| section.addresses.start);
    let bases = BaseAddresses::default().set_eh_frame(start(".eh_frame")).set_eh_frame_hdr(start(".eh_frame_hdr"));
    bases.set_text(start(".text")).set_got(start(".got"))
}

fn read_all_sections(elf: &Elf, output: &mut Output) -> Result<(), Error> {
    let bases = base_addresses(elf);
    // Go puts its call frame information only in `.debug_frame`.
    read_section(&DebugFrame::new(&elf.section_data(".debug_frame")?, LittleEndian), &bases, output)?;
    read_section(&EhFrame::new(&elf.section_data(".eh_frame")?, LittleEndian), &bases, output)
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
        let Ok(end) = u32::try_from(function.end_address()) else { continue };
        match output {
            // The linker leaves the entries of discarded functions at address zero.
            _ if function.initial_address() == 0 => {}
            Output::Bounds(bounds) => bounds.push(function.initial_address()..end.into()),
            Output::Rows(rows) => {
                let mut table = function.rows(section, bases, &mut context)?;
                while let Ok(Some(row)) = table.next_row() {
                    if row.start_address() < row.end_address() {
                        rows.push((row.start_address() as u32, Some(unwind_rule(section, &function, row))));
                    }
                }
                rows.push((end, None));
            }
        }
    }
    Ok(())
}
