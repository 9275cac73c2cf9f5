//! Reduces call frame information to the rows that the sampler walks with, and to the bounds of functions.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, X86_64,
};
use rprofd_shared::unwind::{Base, Rule};

use crate::{Error, elf::Elf};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What to take from each function's entry.
enum Harvest<'a> {
    Bounds(&'a mut Vec<Range<u64>>),
    Rows(&'a mut Vec<(u32, Option<Rule>)>),
}

/// The addresses of each function that has unwind information, in order.
pub fn bounds(elf: &Elf) -> Result<Vec<Range<u64>>, Error> {
    let mut bounds = Vec::new();
    harvest(elf, &mut Harvest::Bounds(&mut bounds))?;
    bounds.sort_by_key(|function| function.start);
    Ok(bounds)
}

/// A module's table, as [`Rule::from`] encodes it.
pub fn rows(elf: &Elf) -> Result<Vec<u64>, Error> {
    let mut rows = Vec::new();
    harvest(elf, &mut Harvest::Rows(&mut rows))?;
    // Where one function ends and the next begins, the beginning wins.
    rows.sort_unstable_by_key(|&(address, rule)| (address, rule.is_none()));
    rows.dedup_by_key(|row| row.0);
    rows.dedup_by_key(|row| row.1);
    Ok(rows.into_iter().map(|(address, rule)| rule.unwrap_or(Rule::UNKNOWN).from(address)).collect())
}

pub fn bases(elf: &Elf) -> BaseAddresses {
    let start = |name: &str| elf.section(name).map_or(0, |section| section.addresses.start);
    let bases = BaseAddresses::default().set_eh_frame(start(".eh_frame")).set_eh_frame_hdr(start(".eh_frame_hdr"));
    bases.set_text(start(".text")).set_got(start(".got"))
}

fn harvest(elf: &Elf, into: &mut Harvest) -> Result<(), Error> {
    let bases = bases(elf);
    // Go describes its frames only among its debug info.
    entries(&DebugFrame::new(&elf.data(".debug_frame")?, LittleEndian), &bases, into)?;
    entries(&EhFrame::new(&elf.data(".eh_frame")?, LittleEndian), &bases, into)
}

fn entries<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    into: &mut Harvest,
) -> Result<(), Error> {
    let mut context = UnwindContext::new();
    let mut entries = section.entries(bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let function = partial.parse(UnwindSection::cie_from_offset)?;
        let Ok(end) = u32::try_from(function.end_address()) else { continue };
        match into {
            // The linker leaves the entries of discarded functions at address zero.
            _ if function.initial_address() == 0 => {}
            Harvest::Bounds(bounds) => bounds.push(function.initial_address()..end.into()),
            Harvest::Rows(rows) => {
                let mut table = function.rows(section, bases, &mut context)?;
                while let Ok(Some(row)) = table.next_row() {
                    if row.start_address() < row.end_address() {
                        rows.push((row.start_address() as u32, Some(rule(section, &function, row))));
                    }
                }
                rows.push((end, None));
            }
        }
    }
    Ok(())
}

fn rule<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    function: &FrameDescriptionEntry<Bytes<'a>>,
    row: &UnwindTableRow<usize>,
) -> Rule {
    if function.is_signal_trampoline() {
        return Rule::new(Base::Signal, 0, 0);
    }
    if matches!(row.register(X86_64::RA), None | Some(RegisterRule::Undefined)) {
        return Rule::new(Base::Outermost, 0, 0);
    }
    let saved_bp = match row.register(X86_64::RBP) {
        Some(RegisterRule::Offset(offset)) => offset.saturating_neg(),
        _ => 0,
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => Rule::new(Base::StackPointer, offset, saved_bp),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => Rule::new(Base::FramePointer, offset, saved_bp),
        CfaRule::RegisterAndOffset { .. } => Rule::UNKNOWN,
        CfaRule::Expression(expression) => {
            let Ok(expression) = expression.get(section) else { return Rule::UNKNOWN };
            let mut operations = expression.operations(function.cie().encoding());
            match (operations.next(), operations.next()) {
                (
                    Ok(Some(Operation::RegisterOffset { register: X86_64::RBP, offset, .. })),
                    Ok(Some(Operation::Deref { .. })),
                ) => Rule::new(Base::Realigned, offset.saturating_neg(), 0),
                (_, Ok(Some(Operation::RegisterOffset { register: X86_64::RA, .. }))) => Rule::new(Base::Linkage, 0, 0),
                _ => Rule::UNKNOWN,
            }
        }
    }
}
