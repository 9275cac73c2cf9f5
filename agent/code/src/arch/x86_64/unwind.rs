//! Reduces a row of DWARF call frame information to the compact rule that the eBPF stack walker takes.

use gimli::{CfaRule, FrameDescriptionEntry, Operation, RegisterRule, UnwindSection, UnwindTableRow, X86_64};
use rprofd_shared::unwind::{Base, Rule};

use crate::unwind::Bytes;

/// The rule for `row` of `function`, or [`Rule::UNKNOWN`] if no rule can express the row.
pub fn unwind_rule<'a>(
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
