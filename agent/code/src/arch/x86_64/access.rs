//! Describes an instruction's memory access, and undoes the later changes to its address registers.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::{
    Body,
    instruction::{is_store, is_write},
};
use crate::access::{Access, AddressFormula};

/// The store that writes a loaded value back is looked for among this many instructions.
const MAX_STORE_DISTANCE: usize = 4;

/// Whether the instruction reads or writes data through an explicit memory operand.
pub(super) fn accesses_memory(instruction: &Instruction) -> bool {
    let is_ignored = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Call);
    !is_ignored && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub(super) fn is_repeated_string_instruction(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && instruction.has_rep_prefix()
}

fn writes_register(instruction: &Instruction, register: Register) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let mut used = factory.info(instruction).used_registers().iter();
    used.any(|used| is_write(used.access()) && used.register().full_register() == register)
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
    /// Whether the instruction at `index` loads the register by which its next execution finds its address, as the step
    /// along a linked list does.
    fn chases_pointers(&self, index: usize) -> bool {
        let load = &self.instructions[index];
        let register = load.op0_register().full_register();
        let is_load = matches!(load.mnemonic(), Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Movzx);
        if !is_load || !register.is_gpr64() || ![load.memory_base(), load.memory_index()].contains(&register) {
            return false;
        }
        let (mut seen, mut pending) = (vec![false; self.instructions.len()], vec![index]);
        while let Some(last) = pending.pop() {
            for next in self.successors(last) {
                if !std::mem::replace(&mut seen[next], true) && !writes_register(&self.instructions[next], register) {
                    pending.push(next);
                }
            }
        }
        seen[index]
    }

    /// The address of the access at `index`, in terms of the registers of a thread that has run all before `next`.
    fn address_formula(&self, index: usize, next: usize) -> Option<AddressFormula> {
        let instruction = &self.instructions[index];
        if is_repeated_string_instruction(instruction) {
            let mut formula = AddressFormula::default();
            formula
                .add(if instruction.op0_kind() == OpKind::MemoryESRDI { Register::RDI } else { Register::RSI }, 1)?;
            return Some(formula);
        }
        // A chase has overwritten its address with the one that it reads next, which stands in for the one that is gone.
        let first = if next > index && self.chases_pointers(index) { index + 1 } else { index };
        let formula = AddressFormula::of(instruction).filter(|_| accesses_memory(instruction))?;
        self.instructions[first..next].iter().try_fold(formula, AddressFormula::rewritten_after)
    }

    /// Describes the access at `index`, for a thread that is about to run the instruction at `next`.
    pub(super) fn describe_access(&self, index: usize, next: usize) -> Access {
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
            writes: writes_memory || block.iter().enumerate().take(MAX_STORE_DISTANCE).any(stores_back),
            is_repeated: is_repeated_string_instruction(instruction),
            formula: self.address_formula(index, next),
        }
    }

    /// See [`crate::Module::access_at`].
    pub fn access_at(&self, address: u64) -> Option<Access> {
        self.index_of(address).map(|index| self.describe_access(index, index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_whose_value_is_stored_back_is_a_write() {
        // mov rax, [rdi]; add rax, 1; mov [rdi or rsi], rax; ret
        let body = |to| Body::decode(0, &[0x48, 0x8b, 0x07, 0x48, 0x83, 0xc0, 1, 0x48, 0x89, to, 0xc3]);
        assert_eq!([0x07, 0x06].map(|to| body(to).access_at(0).unwrap().writes), [true, false]);
    }
}
