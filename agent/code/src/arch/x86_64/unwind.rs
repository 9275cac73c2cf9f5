//! Reduces a row of DWARF call frame information to the compact rule that the eBPF stack walker takes.

use gimli::{CfaRule, FrameDescriptionEntry, Operation, Register, RegisterRule, UnwindSection, UnwindTableRow, X86_64};
use rprofd_shared::{
    arch::{FRAME_POINTER, STACK_POINTER},
    unwind::{Cfa, Rule, Saved},
};

use super::RETURN_ADDRESS_SIZE;
use crate::unwind::Bytes;

/// The most operations of an expression that a rule can stand for.
const MAX_OPERATIONS: usize = 9;
/// The bytes of a frame that begins with the saved frame pointer, from there to the CFA.
const FRAME_RECORD_SIZE: i64 = 16;

/// The index of a DWARF register among the general-purpose registers, in the order of their encoding.
fn index_of(register: Register) -> Option<usize> {
    [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15].get(usize::from(register.0)).copied()
}

/// The rule for `row` of `function`, or [`Rule::UNKNOWN`] if no rule can express the row.
pub fn unwind_rule<'a>(
    section: &impl UnwindSection<Bytes<'a>>,
    function: &FrameDescriptionEntry<Bytes<'a>>,
    row: &UnwindTableRow<usize>,
) -> Rule {
    if function.is_signal_trampoline() {
        return Rule::SIGNAL;
    }
    let saved = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => Saved::BelowCfa(offset.saturating_neg()),
        // GCC describes the registers of a realigned frame by expressions. The frame pointer is at its own address.
        Some(RegisterRule::Expression(_)) if register == X86_64::RBP => Saved::AtFramePointer,
        _ => Saved::Unchanged,
    };
    let cfa = match (row.cfa(), row.register(X86_64::RA)) {
        (_, None | Some(RegisterRule::Undefined)) => return Rule::OUTERMOST,
        (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Register(holder))) => index_of(register)
            .zip(index_of(holder))
            .map(|(register, return_address)| Cfa::WithReturnRegister { register, offset, return_address }),
        (_, Some(RegisterRule::Offset(offset))) if offset != -(RETURN_ADDRESS_SIZE as i64) => None,
        (&CfaRule::RegisterAndOffset { register, offset }, _) => {
            index_of(register).map(|register| Cfa::Register { register, offset })
        }
        (CfaRule::Expression(expression), _) => expression.get(section).ok().and_then(|expression| {
            let mut operations = expression.operations(function.cie().encoding());
            let operations = std::iter::from_fn(|| operations.next().ok()?).take(MAX_OPERATIONS);
            cfa_of_expression(&operations.collect::<Vec<_>>())
        }),
    };
    cfa.map_or(Rule::UNKNOWN, |cfa| Rule::new(cfa, saved(X86_64::RBP), saved(X86_64::RBX)))
}

/// Recognises the expressions that linkers, GCC and OpenSSL write.
fn cfa_of_expression(operations: &[Operation<Bytes>]) -> Option<Cfa> {
    use Operation::{Deref, Mul, Plus, PlusConstant, RegisterOffset, UnsignedConstant};
    let (&RegisterOffset { register, offset, .. }, rest) = operations.split_first()? else { return None };
    let register = index_of(register)?;
    let addend = |rest: &[Operation<Bytes>]| match *rest {
        [Deref { .. }] => Some(0),
        [Deref { .. }, PlusConstant { value }] => i64::try_from(value).ok(),
        _ => None,
    };
    match *rest {
        [] => Some(Cfa::Register { register, offset }),
        [RegisterOffset { register: X86_64::RA, .. }, ..] => Some(Cfa::Linkage),
        [
            RegisterOffset { register: index, offset: 0, .. },
            UnsignedConstant { value: 8 },
            Mul,
            Plus,
            ref rest @ ..,
        ] if register == STACK_POINTER => {
            Some(Cfa::StoredAfterArray { length: index_of(index)?, offset, addend: addend(rest)? })
        }
        _ => Some(Cfa::Stored { register, offset, addend: addend(rest)? }),
    }
}

/// The rule for Go code whose stack pointer is `frame_size` bytes below its return address. Go saves the frame pointer
/// at the top of every frame. Only the frame pointer leads out of a function that `switches_stacks`.
pub fn go_unwind_rule(frame_size: i64, switches_stacks: bool) -> Rule {
    let (register, offset) = match switches_stacks {
        true => (FRAME_POINTER, FRAME_RECORD_SIZE),
        false => (STACK_POINTER, frame_size + RETURN_ADDRESS_SIZE as i64),
    };
    let bp = if offset >= FRAME_RECORD_SIZE { Saved::BelowCfa(FRAME_RECORD_SIZE) } else { Saved::Unchanged };
    Rule::new(Cfa::Register { register, offset }, bp, Saved::Unchanged)
}
