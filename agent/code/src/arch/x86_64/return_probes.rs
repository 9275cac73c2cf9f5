//! Tells where a return probe is safe. Such a probe replaces the return address on the stack, so nothing may read that
//! address, unwind past it or move it while the call lasts.

use std::collections::HashSet;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{
    Body,
    instruction::{branch_target, is_call, stack_growth, switches_stack},
};
use crate::{Module, Symbol};

/// The most function bodies that are checked for one return probe. The limit also keeps probed calls from nesting
/// deeper than the 64 return probes that the kernel allows a thread.
const MAX_FUNCTIONS_CHECKED: usize = 32;

/// Whether the function might read its own return address. If in doubt, the answer is yes.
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
    /// Whether all the code that a call of `function` can reach is known, and a return probe would disturb none of it.
    pub(crate) fn is_safe_for_return_probe(&self, function: &Symbol) -> bool {
        !self.is_go() && self.is_call_tree_safe(function, &mut { MAX_FUNCTIONS_CHECKED })
    }

    /// Checks `function` and its callees, and takes one from `budget` for each. A recursive function uses up the
    /// budget, and so counts as unsafe.
    fn is_call_tree_safe(&self, function: &Symbol, budget: &mut usize) -> bool {
        let Some(left) = budget.checked_sub(1) else { return false };
        *budget = left;
        let body = self.body(function);
        let mut is_harmless = |(index, instruction): (usize, &Instruction)| match branch_target(instruction) {
            Some(to) if !is_call(instruction) && function.addresses.contains(&to) => true,
            Some(to) => match self.function_at(to) {
                Some(callee) => callee.addresses.start == to && self.is_call_tree_safe(&callee, budget),
                None => self.import_called_by(instruction).is_some_and(|name| name == "__stack_chk_fail"),
            },
            None => match instruction.flow_control() {
                FlowControl::Next => !switches_stack(instruction),
                FlowControl::IndirectBranch => body.switch_cases.contains_key(&index),
                _ => matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Ud2),
            },
        };
        body.is_decoded_up_to(function.addresses.end)
            && !may_read_return_address(&body)
            && body.instructions.iter().enumerate().all(&mut is_harmless)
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
