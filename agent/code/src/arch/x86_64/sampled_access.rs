//! Finds the instruction that a thread was waiting for when a timer interrupted it.
//!
//! An interrupt is taken as soon as the oldest unfinished instruction has retired, so that instruction is the one just
//! before the sampled address. If it only computes, the sample's time belongs to no data.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::{
    Body, BranchCondition,
    access::{accesses_memory, is_repeated_string_instruction},
    instruction::jump_target,
};
use crate::access::{Access, Arrival, UnresolvedReason};

/// Instructions that cost next to nothing may retire together with the access before them. This many of them may lie
/// between an access and its sample.
const MAX_DISTANCE: usize = 4;

/// Whether the instruction costs so little that it retires together with the one before it.
fn retires_at_once(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Add | Sub | Inc | Dec | Cmp | Test | Lea | Mov | Movsxd | Nop)
}

/// Whether the instruction does arithmetic that takes several cycles, on a value that the compiler has spilled to the
/// stack. That value is in the first cache, so the instruction's time is that of the arithmetic.
fn computes_on_spilled_value(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let is_arithmetic = match instruction.op0_register().is_vector_register() {
        true => !name.contains("mov"),
        false => name.ends_with("div") || name.ends_with("mul"),
    };
    is_arithmetic && instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None
}

impl Body {
    fn is_jumped_to(&self, index: usize) -> bool {
        self.jump_targets.contains(&self.instructions[index].ip())
            || self.switch_cases.values().any(|cases| cases.contains(&index))
    }

    /// The access that the instruction at `index` has made, for a thread that has run all before `next` since.
    fn resolved_access(&self, index: usize, next: usize) -> Result<Access, UnresolvedReason> {
        if computes_on_spilled_value(&self.instructions[index]) {
            return Err(UnresolvedReason::NoAccess);
        }
        let access = self.describe_access(index, next);
        if access.formula.is_some() { Ok(access) } else { Err(UnresolvedReason::AddressLost(access.instruction)) }
    }

    /// The access that a thread was waiting for, if the last instruction that it has run is the one at `last`.
    fn access_up_to(&self, last: usize) -> Result<Access, UnresolvedReason> {
        if self.instructions[last].flow_control() != FlowControl::Next {
            // A comparison and the conditional jump after it retire as one.
            let is_fused = |&index: &usize| {
                let comparison = &self.instructions[index];
                matches!(comparison.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
                    && accesses_memory(comparison)
                    && self.instructions[last].is_jcc_short_or_near()
                    && !self.is_jumped_to(last)
            };
            let comparison = last.checked_sub(1).filter(is_fused).ok_or(UnresolvedReason::NoAccess)?;
            return self.resolved_access(comparison, last);
        }
        for index in (0..=last).rev().take(MAX_DISTANCE + 1) {
            let instruction = &self.instructions[index];
            if accesses_memory(instruction) && instruction.flow_control() == FlowControl::Next {
                return self.resolved_access(index, last + 1);
            } else if !retires_at_once(instruction) || self.is_jumped_to(index) {
                break;
            }
        }
        Err(UnresolvedReason::NoAccess)
    }

    /// What the flags must show if a thread has come to `next` from the instruction before it: that the last conditional
    /// jump on the way was not taken, unless the flags have changed since.
    fn fall_through_condition(&self, next: usize) -> BranchCondition {
        for index in (0..next).rev() {
            let instruction = &self.instructions[index];
            if instruction.flow_control() != FlowControl::Next {
                return BranchCondition::of(instruction, false);
            } else if instruction.rflags_modified() != 0 || self.is_jumped_to(index) {
                break;
            }
        }
        BranchCondition::ALWAYS
    }

    /// See [`crate::Module::arrivals_at`].
    pub fn arrivals_at(&self, address: u64) -> Vec<Arrival> {
        let always = |access| Arrival { condition: BranchCondition::ALWAYS, access };
        let Some(next) = self.index_of(address) else { return vec![always(Err(UnresolvedReason::Undecodable))] };
        // A `rep` string instruction is interrupted while it runs, so it is the access itself.
        if is_repeated_string_instruction(&self.instructions[next]) {
            return vec![always(Ok(self.describe_access(next, next)))];
        }
        let jumps = self.instructions.iter().enumerate().filter(|(_, jump)| jump_target(jump) == Some(address));
        let jumps = jumps.map(|(index, jump)| (index, BranchCondition::of(jump, true)));
        let previous = next.checked_sub(1).filter(|&previous| self.successors(previous).any(|index| index == next));
        let mut arrivals: Vec<Arrival> = jumps
            .chain(previous.map(|previous| (previous, self.fall_through_condition(next))))
            .map(|(last, condition)| Arrival { condition, access: self.access_up_to(last) })
            .collect();
        // The other ways here are a call and a jump through a table.
        if next == 0 || self.switch_cases.values().any(|cases| cases.contains(&next)) {
            arrivals.push(always(Err(UnresolvedReason::NoAccess)));
        }
        arrivals
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::access::{Registers, UnresolvedReason::*};

    const ZERO_FLAG: u32 = 1 << 6;

    /// The address behind a sample at `address` in `code`. `rax` holds 0x1000, and each further register 0x1000 more.
    fn accessed(code: &[u8], address: u64, flags: u32) -> Result<u64, UnresolvedReason> {
        let registers: Registers = std::array::from_fn(|index| 0x1000 * (index as u64 + 1));
        let arrivals = Body::decode(0, code).arrivals_at(address);
        let access = Arrival::access_given(&arrivals, flags)?;
        Ok(access.address(&registers, 0).unwrap())
    }

    #[test]
    fn increments_of_the_address_registers_are_undone() {
        // again: mulsd xmm0, [rdx + rax*8 + 16]; add rdx, rcx; sub rax, 1; jne again
        let code = [0xf2, 0x0f, 0x59, 0x44, 0xc2, 0x10, 0x48, 0x01, 0xca, 0x48, 0x83, 0xe8, 1, 0x75, 0xf1];
        let expected = [Ok(0xb010), Ok(0x9010), Ok(0x9018), Err(NoAccess), Err(Undecodable)];
        assert_eq!([6, 9, 13, 0, 1].map(|address| accessed(&code, address, 0)), expected);
    }

    #[test]
    fn a_load_into_its_own_address_is_lost_unless_it_chases_pointers() {
        // mov rax, [rax]; ret
        assert_eq!(accessed(&[0x48, 0x8b, 0x00, 0xc3], 3, 0), Err(AddressLost(0)));
        // again: mov rax, [rax + 8]; test rax, rax; jne again
        assert_eq!(accessed(&[0x48, 0x8b, 0x40, 8, 0x48, 0x85, 0xc0, 0x75, 0xf7], 4, 0), Ok(0x1008));
        // again: mov eax, [rdx + rax*4]; jmp again
        assert_eq!(accessed(&[0x8b, 0x04, 0x82, 0xeb, 0xfb], 3, 0), Ok(0x7000));
        // again: mov rax, [rdi]; mov rax, [rax]; jmp again
        assert_eq!(accessed(&[0x48, 0x8b, 0x07, 0x48, 0x8b, 0x00, 0xeb, 0xf8], 6, 0), Err(AddressLost(3)));
    }

    #[test]
    fn the_flags_tell_from_where_a_thread_has_come_to_a_branch_target() {
        // cmp [rdi], eax; je skip; mov [rsi], eax; skip: ret
        let code = [0x39, 0x07, 0x74, 2, 0x89, 0x06, 0xc3];
        let at = |(address, flags)| accessed(&code, address, flags);
        assert_eq!([(4, 0), (6, ZERO_FLAG), (6, 0)].map(at), [Ok(0x8000), Ok(0x8000), Ok(0x7000)]);
        // cmp [rdi], eax; je skip; add [rsi], eax; skip: ret
        let code = [0x39, 0x07, 0x74, 2, 0x01, 0x06, 0xc3];
        assert_eq!([0, ZERO_FLAG].map(|flags| accessed(&code, 6, flags)), [Ok(0x7000), Err(BranchTarget)]);
    }

    #[test]
    fn arithmetic_on_a_spilled_value_is_no_access() {
        // divsd or movsd xmm0, [rsp + 8]; ret
        let after = |opcode| accessed(&[0xf2, 0x0f, opcode, 0x44, 0x24, 8, 0xc3], 6, 0);
        assert_eq!([0x5e, 0x10].map(after), [Err(NoAccess), Ok(0x5008)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), ..Default::default() })]

        #[test]
        fn any_access_that_is_found_has_an_address(code in prop::collection::vec(any::<u8>(), 0..100), address in 0..100u64) {
            for access in Body::decode(0, &code).arrivals_at(address).into_iter().filter_map(|arrival| arrival.access.ok()) {
                prop_assert!(access.address(&Registers::default(), 0).is_some());
            }
        }
    }
}
