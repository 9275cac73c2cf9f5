//! Finds the memory access before a sampled instruction, and undoes the changes to its address registers.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::{
    Body,
    instruction::{is_store, is_write},
};
use crate::access::{Access, AddressFormula, UnresolvedReason};

/// Instructions that cost next to nothing are retired together with the access before them. This many of them may lie
/// between an access and its sample. The store that writes a loaded value back is also looked for this far.
const MAX_DISTANCE: usize = 4;

/// Whether the instruction reads or writes data through an explicit memory operand.
fn accesses_memory(instruction: &Instruction) -> bool {
    let is_ignored = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Call);
    !is_ignored && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether the instruction costs so little that it retires together with the one before it.
fn retires_at_once(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Add | Sub | Inc | Dec | Cmp | Test | Lea | Mov | Movsxd | Nop)
}

impl AddressFormula {
    /// Adds `factor` times `register`. Fails for anything but a 64-bit general register or no register.
    fn add(&mut self, register: Register, factor: u64) -> Option<()> {
        if register != Register::None {
            let sum = self.factors.get_mut(register.number()).filter(|_| register.is_gpr64())?;
            *sum = sum.wrapping_add(factor);
        }
        Some(())
    }

    /// The address of the instruction's memory operand, in terms of the registers before the instruction runs.
    fn of(instruction: &Instruction) -> Option<Self> {
        let (constant, is_static) = (instruction.memory_displacement64(), instruction.is_ip_rel_memory_operand());
        let mut formula = Self { constant, is_static, ..Self::default() };
        if !is_static {
            formula.add(instruction.memory_base(), 1)?;
            formula.add(instruction.memory_index(), instruction.memory_index_scale().into())?;
        }
        (!matches!(instruction.segment_prefix(), Register::FS | Register::GS)).then_some(formula)
    }

    /// The same address, in terms of the registers after `instruction` has run. `None` if the instruction changes a
    /// register of the formula in a way that cannot be undone.
    fn rewritten_after(mut self, instruction: &Instruction) -> Option<Self> {
        let mut factory = InstructionInfoFactory::new();
        let written = factory.info(instruction).used_registers().iter().filter(|used| is_write(used.access()));
        let is_needed = |register: &Register| register.is_gpr64() && self.factors[register.number()] != 0;
        let Some(changed) = written.map(|used| used.register().full_register()).find(is_needed) else {
            return Some(self);
        };
        if instruction.op0_register() != changed || accesses_memory(instruction) {
            return None;
        }
        let factor = self.factors[changed.number()];
        let (sign, amount) = match instruction.mnemonic() {
            Mnemonic::Add => (factor.wrapping_neg(), instruction.try_immediate(1).ok()),
            Mnemonic::Sub => (factor, instruction.try_immediate(1).ok()),
            Mnemonic::Inc => (factor.wrapping_neg(), Some(1)),
            Mnemonic::Dec => (factor, Some(1)),
            _ => return None,
        };
        match amount {
            Some(amount) => self.constant = self.constant.wrapping_add(sign.wrapping_mul(amount)),
            None => self.add(Some(instruction.op1_register()).filter(|&other| other != changed)?, sign)?,
        }
        Some(self)
    }
}

impl Body {
    /// Describes the access at `index`, for a thread that is about to run the instruction at `next`.
    fn describe_access(&self, index: usize, next: usize) -> Access {
        let instruction = &self.instructions[index];
        let formula_after = |run: &[Instruction]| {
            run.iter().try_fold(AddressFormula::of(instruction)?, AddressFormula::rewritten_after)
        };
        let block = self.rest_of_block(instruction.ip());
        let stores_back = |(len, store): (usize, &Instruction)| {
            is_store(store)
                && AddressFormula::of(store).is_some_and(|formula| Some(formula) == formula_after(&block[..len]))
        };
        let writes_memory =
            InstructionInfoFactory::new().info(instruction).used_memory().iter().any(|used| is_write(used.access()));
        Access {
            instruction: instruction.ip(),
            mnemonic: format!("{:?}", instruction.mnemonic()).to_lowercase(),
            bytes: instruction.memory_size().size() as u32,
            writes: writes_memory || block.iter().enumerate().take(MAX_DISTANCE).any(stores_back),
            formula: formula_after(&self.instructions[index..next]).filter(|_| accesses_memory(instruction)),
        }
    }

    /// See [`crate::Module::access_at`].
    pub fn access_at(&self, address: u64) -> Option<Access> {
        self.index_of(address).map(|index| self.describe_access(index, index))
    }

    /// See [`crate::Module::access_before`].
    pub fn access_before(&self, address: u64) -> Result<Access, UnresolvedReason> {
        let next = self.index_of(address).ok_or(UnresolvedReason::Undecodable)?;
        let sampled = &self.instructions[next];
        // A `rep` string instruction is interrupted while it runs, so it is the access itself.
        if sampled.is_string_instruction() && sampled.has_rep_prefix() {
            let mut formula = AddressFormula::default();
            formula.add(if sampled.op0_kind() == OpKind::MemoryESRDI { Register::RDI } else { Register::RSI }, 1);
            return Ok(Access { formula: Some(formula), ..self.describe_access(next, next) });
        }
        for index in (0..next).rev().take(MAX_DISTANCE + 1) {
            let instruction = &self.instructions[index];
            if self.jump_targets.contains(&instruction.next_ip())
                || self.switch_cases.values().any(|cases| cases.contains(&(index + 1)))
            {
                return Err(if index + 1 == next {
                    UnresolvedReason::BranchTarget
                } else {
                    UnresolvedReason::NoAccess
                });
            } else if accesses_memory(instruction) && self.rest_of_block(instruction.ip()).len() > 1 {
                let access = self.describe_access(index, next);
                return if access.formula.is_some() {
                    Ok(access)
                } else {
                    Err(UnresolvedReason::AddressLost(instruction.ip()))
                };
            } else if !retires_at_once(instruction) {
                break;
            }
        }
        Err(if next == 0 { UnresolvedReason::BranchTarget } else { UnresolvedReason::NoAccess })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::access::Registers;

    fn registers() -> Registers {
        std::array::from_fn(|index| 0x1000 * (index as u64 + 1))
    }

    #[test]
    fn increments_of_the_address_registers_are_undone() {
        // again: mulsd xmm0, [rdx + rax*8 + 16]; add rdx, rcx; sub rax, 1; jne again
        let body =
            Body::decode(0, &[0xf2, 0x0f, 0x59, 0x44, 0xc2, 0x10, 0x48, 0x01, 0xca, 0x48, 0x83, 0xe8, 1, 0x75, 0xf1]);
        let at = |address| body.access_before(address).map(|access| access.address(&registers(), 0).unwrap());
        assert_eq!([at(6), at(9), at(13)], [Ok(0xb010), Ok(0x9010), Ok(0x9018)]);
        assert_eq!((at(0), at(1)), (Err(UnresolvedReason::BranchTarget), Err(UnresolvedReason::Undecodable)));
    }

    #[test]
    fn a_load_into_its_own_address_is_lost_and_an_increment_is_a_write() {
        // mov rax, [rax]; ret
        assert_eq!(Body::decode(0, &[0x48, 0x8b, 0x00, 0xc3]).access_before(3), Err(UnresolvedReason::AddressLost(0)));
        // mov rax, [rdi]; add rax, 1; mov [rdi or rsi], rax; ret
        let writes = |to| {
            Body::decode(0, &[0x48, 0x8b, 0x07, 0x48, 0x83, 0xc0, 1, 0x48, 0x89, to, 0xc3])
                .access_before(3)
                .unwrap()
                .writes
        };
        assert!(writes(0x07) && !writes(0x06));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), ..Default::default() })]

        #[test]
        fn an_access_is_never_after_the_sample(bytes in prop::collection::vec(any::<u8>(), 0..100), address in 0..100u64) {
            if let Ok(access) = Body::decode(0, &bytes).access_before(address) {
                prop_assert!(access.instruction <= address && access.address(&registers(), 0).is_some());
            }
        }
    }
}
