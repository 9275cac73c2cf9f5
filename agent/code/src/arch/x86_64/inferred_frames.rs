//! Infers unwind rules for code that has no call frame information, such as musl, by following what each instruction
//! does to the stack pointer and the frame pointer.

use std::collections::{BTreeSet, VecDeque};

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rprofd_shared::{
    arch::{FRAME_POINTER, STACK_POINTER, SYS_RT_SIGRETURN},
    unwind::{Cfa, Rule, Saved},
};

use super::{Body, RETURN_ADDRESS_SIZE, instruction::is_call};
use crate::unwind::Row;

const WORD_SIZE: i64 = RETURN_ADDRESS_SIZE as i64;

/// What is known of the code that a body was decoded from.
#[derive(Clone, Copy, PartialEq)]
pub enum CodeOrigin {
    OneFunction,
    /// Any number of functions, which have no symbols.
    Unknown,
}

/// The frame before an instruction runs. Each distance is in bytes below the CFA.
#[derive(Clone, Copy, Default, PartialEq)]
struct FrameState {
    /// `None` once the stack pointer has changed by an amount that is not constant.
    sp: Option<i64>,
    /// Where the frame pointer points, while it points into the frame.
    bp: Option<i64>,
    saved_bp: Option<i64>,
    saved_bx: Option<i64>,
    is_outermost: bool,
}

impl FrameState {
    const AT_ENTRY: Self = Self { sp: Some(WORD_SIZE), bp: None, saved_bp: None, saved_bx: None, is_outermost: false };

    fn after(mut self, instruction: &Instruction) -> Self {
        use Register::{RBP, RBX, RSP};
        let register =
            |operand| (instruction.op_kind(operand) == OpKind::Register).then(|| instruction.op_register(operand));
        let [target, source] = [0, 1].map(|operand| register(operand).map(Register::full_register));
        let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
        let distance_of = |register| match register {
            Some(RSP) => self.sp,
            Some(RBP) => self.bp,
            _ => None,
        };
        // The distance of the address that the instruction computes, if that address is in the frame.
        let result = match instruction.mnemonic() {
            Mnemonic::Mov => distance_of(source),
            Mnemonic::Sub => distance_of(target).zip(constant).map(|(old, bytes)| old.wrapping_add(bytes)),
            Mnemonic::Add => distance_of(target).zip(constant).map(|(old, bytes)| old.wrapping_sub(bytes)),
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                let base = distance_of(Some(instruction.memory_base()));
                base.map(|base| base.wrapping_sub(instruction.memory_displacement64() as i64))
            }
            _ => None,
        };
        let moved_sp = self.sp.map(|sp| sp.wrapping_sub(instruction.stack_pointer_increment().into()));
        match (instruction.mnemonic(), target) {
            _ if is_call(instruction) => {}
            (Mnemonic::Cmp | Mnemonic::Test, _) => {}
            (Mnemonic::Push, _) => {
                self.sp = moved_sp;
                self.saved_bp = self.saved_bp.or(moved_sp.filter(|_| target == Some(RBP)));
                self.saved_bx = self.saved_bx.or(moved_sp.filter(|_| target == Some(RBX)));
            }
            (Mnemonic::Leave, _) => (self.sp, self.bp) = (self.bp.map(|bp| bp.wrapping_sub(WORD_SIZE)), None),
            (Mnemonic::Pop, Some(RBP)) => (self.sp, self.bp) = (moved_sp, None),
            // The ABI marks the outermost frame by clearing the frame pointer, which no callee may do unsaved.
            (Mnemonic::Xor, Some(RBP)) if source == target && self.saved_bp.is_none() => self.is_outermost = true,
            (_, Some(RSP)) => self.sp = result,
            (_, Some(RBP)) => self.bp = result,
            _ => self.sp = moved_sp,
        }
        let is_on_stack = |slot: &i64| self.sp.is_none_or(|sp| *slot <= sp);
        Self { saved_bp: self.saved_bp.filter(is_on_stack), saved_bx: self.saved_bx.filter(is_on_stack), ..self }
    }

    fn rule(self) -> Rule {
        let cfa = match (self.bp, self.sp) {
            _ if self.is_outermost => return Rule::OUTERMOST,
            // Code that a virtual machine has generated moves the stack pointer in ways that only its frame pointer
            // is proof against.
            (Some(offset), sp) if sp.is_none() || self.bp == self.saved_bp => {
                Cfa::Register { register: FRAME_POINTER, offset }
            }
            (_, Some(offset @ WORD_SIZE..)) => Cfa::Register { register: STACK_POINTER, offset },
            _ => return Rule::UNKNOWN,
        };
        let saved = |slot: Option<i64>| slot.map_or(Saved::Unchanged, Saved::BelowCfa);
        Rule::new(cfa, saved(self.saved_bp), saved(self.saved_bx))
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The states of a body's instructions, as far as they have been found.
struct Inference<'a> {
    body: &'a Body,
    /// The indices at which functions are known to begin.
    entries: BTreeSet<usize>,
    states: Vec<Option<FrameState>>,
    /// How many more instructions may be visited, so that the time stays in proportion to the size of the code.
    visits_left: usize,
}

impl Inference<'_> {
    /// Gives states to all that can be reached from `start`. Changes nothing, and returns false, if that leads to a
    /// return at which the stack is not as a call left it.
    fn spread(&mut self, start: usize, state: FrameState) -> bool {
        let (mut pending, mut visited) = (VecDeque::from([(start, state)]), Vec::new());
        while let Some((index, state)) = pending.pop_back() {
            if self.states[index].is_some() || (index != start && self.entries.contains(&index)) {
                continue;
            }
            let instruction = &self.body.instructions[index];
            let is_misplaced_return = instruction.flow_control() == FlowControl::Return
                && !state.is_outermost
                && state.sp.is_some_and(|sp| sp != WORD_SIZE);
            if is_misplaced_return || self.visits_left == 0 {
                visited.into_iter().for_each(|index| self.states[index] = None);
                return false;
            }
            self.visits_left -= 1;
            self.states[index] = Some(state);
            visited.push(index);
            let after = state.after(instruction);
            // What follows a call may be another function, if the callee never returns, so it is visited last.
            if is_call(instruction) {
                self.body.successors(index).for_each(|next| pending.push_front((next, after)));
            } else if !matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) {
                pending.extend(self.body.successors(index).map(|next| (next, after)));
            }
        }
        true
    }

    /// Gives states to the code that no known entry leads to: the cases of a jump whose table could not be read, and
    /// functions that are only called from outside the body.
    fn spread_to_rest(&mut self, origin: CodeOrigin) {
        let mut at_indirect_jump = None;
        for (index, instruction) in self.body.instructions.iter().enumerate() {
            if self.entries.contains(&index) {
                at_indirect_jump = None;
            }
            if self.states[index].is_none() && !is_padding(instruction) {
                let as_function = (origin == CodeOrigin::Unknown).then_some(FrameState::AT_ENTRY);
                let _ = at_indirect_jump.into_iter().chain(as_function).any(|state| self.spread(index, state));
            }
            if instruction.flow_control() == FlowControl::IndirectBranch {
                at_indirect_jump =
                    self.states[index].filter(|state| *state != FrameState::AT_ENTRY).or(at_indirect_jump);
            }
        }
    }
}

impl Body {
    /// Adds the rows that the instructions imply. `entry_point` is the address at which the module starts as a program.
    pub fn add_inferred_rows(&self, origin: CodeOrigin, entry_point: u64, rows: &mut Vec<Row>) {
        let Some(last) = self.instructions.last() else { return };
        let called = self.direct_calls().map(|(_, entry)| entry).chain([entry_point]);
        let mut entries: BTreeSet<usize> = called.filter_map(|entry| self.index_of(entry)).collect();
        entries.extend((origin == CodeOrigin::OneFunction).then_some(0));
        let count = self.instructions.len();
        let mut inference =
            Inference { body: self, entries: entries.clone(), states: vec![None; count], visits_left: 16 * count };
        for index in entries {
            let is_outermost = self.instructions[index].ip() == entry_point;
            inference.spread(index, FrameState { is_outermost, ..FrameState::AT_ENTRY });
        }
        inference.spread_to_rest(origin);

        let mut rules: Vec<Rule> =
            inference.states.iter().map(|state| state.map_or(Rule::UNKNOWN, |at| at.rule())).collect();
        for index in (0..count).filter(|&index| self.returns_from_signal(index)) {
            rules[index..=index + 1].fill(Rule::SIGNAL);
            // A handler returns to the first of the two instructions, so the walk looks up the byte before.
            rows.push(Row { address: self.instructions[index].ip().saturating_sub(1), rule: Some(Rule::SIGNAL) });
        }
        let mut inferred: Vec<_> = self.instructions.iter().map(Instruction::ip).zip(rules).collect();
        inferred.dedup_by_key(|(_, rule)| *rule);
        rows.extend(inferred.into_iter().map(|(address, rule)| Row { address, rule: Some(rule) }));
        rows.push(Row { address: last.next_ip(), rule: None });
    }

    /// Whether the instruction at `index` and the next make the syscall with which a signal handler returns.
    fn returns_from_signal(&self, index: usize) -> bool {
        let [load, call, ..] = &self.instructions[index..] else { return false };
        call.mnemonic() == Mnemonic::Syscall
            && load.mnemonic() == Mnemonic::Mov
            && load.op0_register().full_register() == Register::RAX
            && load.try_immediate(1).is_ok_and(|number| number == SYS_RT_SIGRETURN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule_at(code: &[u8], origin: CodeOrigin, address: u64) -> Rule {
        let mut rows = Vec::new();
        Body::decode(0, code).add_inferred_rows(origin, u64::MAX, &mut rows);
        rows.iter().rfind(|row| row.address <= address).and_then(|row| row.rule).unwrap()
    }

    fn from_sp(offset: i64, bx: Saved) -> Rule {
        Rule::new(Cfa::Register { register: STACK_POINTER, offset }, Saved::Unchanged, bx)
    }

    #[test]
    fn code_after_an_early_return_has_the_frame_of_the_branch_to_it() {
        // push rbx; sub rsp, 16; je late; add rsp, 16; pop rbx; ret; late: jmp late
        let code = [0x53, 0x48, 0x83, 0xec, 16, 0x74, 6, 0x48, 0x83, 0xc4, 16, 0x5b, 0xc3, 0xeb, 0xfe];
        assert_eq!(rule_at(&code, CodeOrigin::OneFunction, 12), from_sp(8, Saved::Unchanged));
        assert_eq!(rule_at(&code, CodeOrigin::OneFunction, 13), from_sp(32, Saved::BelowCfa(16)));
    }

    #[test]
    fn a_frame_of_variable_size_is_left_by_the_frame_pointer() {
        // push rbp; mov rbp, rsp; sub rsp, rax; leave; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xc4, 0xc9, 0xc3];
        let from_bp = Cfa::Register { register: FRAME_POINTER, offset: 16 };
        assert_eq!(rule_at(&code, CodeOrigin::Unknown, 7), Rule::new(from_bp, Saved::BelowCfa(16), Saved::Unchanged));
        assert_eq!(rule_at(&code, CodeOrigin::Unknown, 8), from_sp(8, Saved::Unchanged));
    }

    #[test]
    fn code_that_returns_with_another_stack_gets_no_rule() {
        // add rsp, 16; ret
        assert_eq!(rule_at(&[0x48, 0x83, 0xc4, 16, 0xc3], CodeOrigin::Unknown, 0), Rule::UNKNOWN);
    }
}
