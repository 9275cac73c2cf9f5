//! Tells where a return probe is safe. Such a probe replaces the return address on the stack, so nothing may read that
//! address, unwind past it or move it while the call lasts.

use std::collections::HashSet;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{landings::switches_stack, stack_growth};
use crate::{
    Module, Symbol,
    x86_64::{Body, is_call, target},
};

/// Bodies that are read for one function. It also keeps calls from nesting deeper than the kernel's 64 return probes.
const MAX_READ: usize = 32;

/// Errs on the side of yes.
fn may_read_return_address(body: &Body) -> bool {
    let mut depth = 0;
    let mut depths = HashSet::new();
    body.instructions.iter().any(|instruction: &Instruction| {
        let in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let offset = instruction.memory_displacement64() as i64;
        let reads = match instruction.memory_base() {
            Register::RBP => offset == 8,
            Register::RSP => offset == depth || depths.contains(&offset),
            _ => false,
        };
        if let Some(growth @ 1..) = stack_growth(instruction) {
            depth = depth.saturating_add(growth);
            depths.insert(depth);
        }
        in_memory && reads
    })
}

impl Module {
    /// Whether a signal handler of this module might unwind or switch away from whatever it has interrupted.
    pub fn may_leave_handlers(&self) -> bool {
        let uses = |names: &[&str]| names.iter().any(|name| self.symbols().mentions(name));
        uses(&["pthread_setcanceltype"])
            || (uses(&["sigaction", "signal\0", "signal@"]) && uses(&["__cxa_throw", "swapcontext", "setcontext"]))
    }

    /// Whether all the code that a call can reach is known, and none of it minds a return probe.
    pub(super) fn is_sealed(&self, function: &Symbol) -> bool {
        !self.is_go() && self.is_sealed_within(function, &mut { MAX_READ })
    }

    /// Recursion uses up `budget`.
    fn is_sealed_within(&self, function: &Symbol, budget: &mut usize) -> bool {
        let Some(left) = budget.checked_sub(1) else { return false };
        *budget = left;
        let body = self.body(function);
        let is_whole = body.instructions.last().is_some_and(|last| last.next_ip() == function.addresses.end);
        let mut is_harmless = |(index, instruction): (usize, &Instruction)| match target(instruction) {
            Some(to) if !is_call(instruction) && function.addresses.contains(&to) => true,
            Some(to) => match self.function_at(to) {
                Some(callee) => callee.addresses.start == to && self.is_sealed_within(&callee, budget),
                None => self.import_called_by(instruction).is_some_and(|name| name == "__stack_chk_fail"),
            },
            None => match instruction.flow_control() {
                FlowControl::Next => !switches_stack(instruction),
                FlowControl::IndirectBranch => body.cases.contains_key(&index),
                _ => matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Ud2),
            },
        };
        is_whole && !may_read_return_address(&body) && body.instructions.iter().enumerate().all(&mut is_harmless)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_of_the_return_address_is_told_from_one_of_a_local() {
        // push rbx; mov rax, [rsp + offset]; pop rbx; ret
        let reading = |offset| Body::decode(0, &[0x53, 0x48, 0x8b, 0x44, 0x24, offset, 0x5b, 0xc3]);
        assert!(may_read_return_address(&reading(8)) && !may_read_return_address(&reading(0)));
    }
}
