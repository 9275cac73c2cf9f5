//! Which memory a sample is about.
//!
//! A timer interrupts a thread just *after* the instruction that it was waiting for. So the access is the last one
//! before the sampled address, and its address is worked out from registers that have moved on since.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use serde::{Deserialize, Serialize};

use crate::{
    Module,
    x86_64::{Body, is_store, is_write},
};

/// Instructions that cost next to nothing are retired together with the access before them. So many are looked past.
const REACH: usize = 4;

/// The general registers, in the order of their encoding.
pub type Registers = [u64; 16];

/// Why a sample has no address.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Obstacle {
    Undecodable,
    /// The instruction before it is not known.
    BranchTarget,
    NoAccess,
    /// The instruction at this address has lost a register that it needs, or goes through a segment or a vector.
    AddressLost(u64),
}

/// A sum of multiples of registers.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Formula {
    constant: u64,
    factors: Registers,
    /// It is an address in the module's file.
    is_static: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Access {
    /// The address of the instruction.
    pub instruction: u64,
    pub mnemonic: String,
    pub bytes: u32,
    /// Also set for a load whose value is stored back at once.
    pub writes: bool,
    formula: Option<Formula>,
}

impl Access {
    /// `bias` is that of the module.
    pub fn address(&self, registers: &Registers, bias: u64) -> Option<u64> {
        let Formula { constant, factors, is_static } = self.formula.as_ref()?;
        let start = if *is_static { constant.wrapping_add(bias) } else { *constant };
        Some(
            factors
                .iter()
                .zip(registers)
                .fold(start, |sum, (factor, value)| sum.wrapping_add(factor.wrapping_mul(*value))),
        )
    }
}

fn has_operand(instruction: &Instruction) -> bool {
    let is_idle = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Call);
    !is_idle && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn is_cheap(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Add | Sub | Inc | Dec | Cmp | Test | Lea | Mov | Movsxd | Nop)
}

impl Formula {
    fn add(&mut self, register: Register, factor: u64) -> Option<()> {
        if register != Register::None {
            let sum = self.factors.get_mut(register.number()).filter(|_| register.is_gpr64())?;
            *sum = sum.wrapping_add(factor);
        }
        Some(())
    }

    /// In terms of the registers before `instruction`.
    fn of(instruction: &Instruction) -> Option<Self> {
        let (constant, is_static) = (instruction.memory_displacement64(), instruction.is_ip_rel_memory_operand());
        let mut formula = Self { constant, is_static, ..Self::default() };
        if !is_static {
            formula.add(instruction.memory_base(), 1)?;
            formula.add(instruction.memory_index(), instruction.memory_index_scale().into())?;
        }
        (!matches!(instruction.segment_prefix(), Register::FS | Register::GS)).then_some(formula)
    }

    /// The same value, in terms of the registers after `instruction`.
    fn after(mut self, instruction: &Instruction) -> Option<Self> {
        let mut factory = InstructionInfoFactory::new();
        let written = factory.info(instruction).used_registers().iter().filter(|one| is_write(one.access()));
        let is_needed = |register: &Register| register.is_gpr64() && self.factors[register.number()] != 0;
        let Some(changed) = written.map(|one| one.register().full_register()).find(is_needed) else {
            return Some(self);
        };
        if instruction.op0_register() != changed || has_operand(instruction) {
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
    /// Describes the instruction at `index`, for a thread that has run all before the one at `next`.
    fn access(&self, index: usize, next: usize) -> Access {
        let instruction = &self.instructions[index];
        let formula_after = |run: &[Instruction]| run.iter().try_fold(Formula::of(instruction)?, Formula::after);
        let block = self.block(instruction.ip());
        let stores_back = |(len, store): (usize, &Instruction)| {
            is_store(store) && Formula::of(store).is_some_and(|formula| Some(formula) == formula_after(&block[..len]))
        };
        let is_stored =
            InstructionInfoFactory::new().info(instruction).used_memory().iter().any(|one| is_write(one.access()));
        Access {
            instruction: instruction.ip(),
            mnemonic: format!("{:?}", instruction.mnemonic()).to_lowercase(),
            bytes: instruction.memory_size().size() as u32,
            writes: is_stored || block.iter().enumerate().take(REACH).any(stores_back),
            formula: formula_after(&self.instructions[index..next]).filter(|_| has_operand(instruction)),
        }
    }

    fn access_before(&self, address: u64) -> Result<Access, Obstacle> {
        let next = self.index(address).ok_or(Obstacle::Undecodable)?;
        let here = &self.instructions[next];
        // A repeated instruction is interrupted in its middle.
        if here.is_string_instruction() && here.has_rep_prefix() {
            let mut formula = Formula::default();
            formula.add(if here.op0_kind() == OpKind::MemoryESRDI { Register::RDI } else { Register::RSI }, 1);
            return Ok(Access { formula: Some(formula), ..self.access(next, next) });
        }
        for index in (0..next).rev().take(REACH + 1) {
            let instruction = &self.instructions[index];
            if self.targets.contains(&instruction.next_ip())
                || self.cases.values().any(|cases| cases.contains(&(index + 1)))
            {
                return Err(if index + 1 == next { Obstacle::BranchTarget } else { Obstacle::NoAccess });
            } else if has_operand(instruction) && self.block(instruction.ip()).len() > 1 {
                let access = self.access(index, next);
                return if access.formula.is_some() {
                    Ok(access)
                } else {
                    Err(Obstacle::AddressLost(instruction.ip()))
                };
            } else if !is_cheap(instruction) {
                break;
            }
        }
        Err(if next == 0 { Obstacle::BranchTarget } else { Obstacle::NoAccess })
    }
}

impl Module {
    /// The access that a thread was waiting for when a timer interrupted it at `address`.
    pub fn access_before(&self, address: u64) -> Result<Access, Obstacle> {
        self.body(&self.function_at(address).ok_or(Obstacle::Undecodable)?).access_before(address)
    }

    /// The instruction at `address`, for a source that names it exactly.
    pub fn access_at(&self, address: u64) -> Option<Access> {
        let body = self.body(&self.function_at(address)?);
        body.index(address).map(|index| body.access(index, index))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn registers() -> Registers {
        std::array::from_fn(|index| 0x1000 * (index as u64 + 1))
    }

    #[test]
    fn steps_of_the_address_registers_are_undone() {
        // again: mulsd xmm0, [rdx + rax*8 + 16]; add rdx, rcx; sub rax, 1; jne again
        let body =
            Body::decode(0, &[0xf2, 0x0f, 0x59, 0x44, 0xc2, 0x10, 0x48, 0x01, 0xca, 0x48, 0x83, 0xe8, 1, 0x75, 0xf1]);
        let at = |address| body.access_before(address).map(|access| access.address(&registers(), 0).unwrap());
        assert_eq!([at(6), at(9), at(13)], [Ok(0xb010), Ok(0x9010), Ok(0x9018)]);
        assert_eq!((at(0), at(1)), (Err(Obstacle::BranchTarget), Err(Obstacle::Undecodable)));
    }

    #[test]
    fn a_load_into_its_own_address_is_lost_and_an_increment_is_a_write() {
        // mov rax, [rax]; ret
        assert_eq!(Body::decode(0, &[0x48, 0x8b, 0x00, 0xc3]).access_before(3), Err(Obstacle::AddressLost(0)));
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
