//! Works out which memory address a timer sample is about.
//!
//! A timer interrupts a thread just *after* the instruction that it was waiting for. So the access is the last one
//! before the sampled instruction, and its address is recovered from registers that may have changed since.

use serde::{Deserialize, Serialize};

pub use crate::arch::Registers;
use crate::{Module, arch::BranchCondition};

/// Why a sample cannot be resolved to a memory address.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum UnresolvedReason {
    /// No known instruction starts at the sampled address.
    Undecodable,
    /// The sampled instruction is the target of a branch, and it is not known which instruction ran before it.
    BranchTarget,
    /// The thread was computing, and not waiting for memory.
    NoAccess,
    /// The instruction at this address made the access, but a register of its operand has been overwritten, or the
    /// operand goes through a segment or a vector.
    AddressLost(u64),
}

/// A memory address, as a constant plus multiples of registers.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct AddressFormula {
    pub constant: u64,
    /// What each register is multiplied by.
    pub factors: Registers,
    /// Whether `constant` is an address in the module's file, to which the load bias must be added.
    pub is_static: bool,
}

/// An instruction that accesses memory.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Access {
    /// The address of the instruction.
    pub instruction: u64,
    pub mnemonic: String,
    pub bytes: u32,
    /// Whether the instruction stores, or loads a value that is stored back at once.
    pub writes: bool,
    /// Whether the instruction makes many accesses, between which it can be interrupted.
    pub is_repeated: bool,
    pub(crate) formula: Option<AddressFormula>,
}

impl Access {
    /// The memory address that was accessed, given the sample's `registers` and the module's load `bias`.
    pub fn address(&self, registers: &Registers, bias: u64) -> Option<u64> {
        let AddressFormula { constant, factors, is_static } = self.formula.as_ref()?;
        let start = if *is_static { constant.wrapping_add(bias) } else { *constant };
        let terms = factors.iter().zip(registers).map(|(factor, value)| factor.wrapping_mul(*value));
        Some(terms.fold(start, u64::wrapping_add))
    }

    /// The address as a constant and a factor for each register, in a module that is loaded with `bias`.
    pub fn linear_formula(&self, bias: u64) -> Option<(u64, Registers)> {
        Some((self.address(&Registers::default(), bias)?, self.formula.as_ref()?.factors))
    }
}

/// One of the ways in which a thread can have come to a sampled instruction.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Arrival {
    /// What the thread's flags show if it has come this way.
    pub(crate) condition: BranchCondition,
    /// The access that the thread was then waiting for.
    pub access: Result<Access, UnresolvedReason>,
}

impl Arrival {
    /// The access on which all the `arrivals` agree that are possible for a thread with these `flags`.
    pub fn access_given(arrivals: &[Self], flags: u32) -> Result<&Access, UnresolvedReason> {
        let mut possible = arrivals.iter().filter(|arrival| arrival.condition.holds(flags));
        let first = possible.next().filter(|first| possible.all(|other| other.access == first.access));
        first.ok_or(UnresolvedReason::BranchTarget)?.access.as_ref().map_err(|&reason| reason)
    }
}

impl Module {
    /// The ways in which a thread that a timer interrupts at `address` can have come there. `None` in no function.
    pub fn arrivals_at(&self, address: u64) -> Option<Vec<Arrival>> {
        Some(self.body(&self.function_at(address)?).arrivals_at(address))
    }

    /// Whether the function at `address` looks as if it was compiled without optimisation.
    pub fn is_unoptimised_at(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|function| self.body(&function).is_unoptimised())
    }

    /// Describes the instruction at `address`, for a sample source that reports the accessing instruction exactly.
    pub fn access_at(&self, address: u64) -> Option<Access> {
        self.body(&self.function_at(address)?).access_at(address)
    }
}
