//! What a call instruction calls: which import of another module, and whether the callee can return.

use iced_x86::{FlowControl, Instruction};

use super::instruction::{branch_target, static_operand};
use crate::{Module, Symbol, imports};

const PLT_ENTRY_SIZE: u64 = 16;
/// A function with more bytes of code than this is assumed to return.
const MAX_NORETURN_SIZE: u64 = 1024;

impl Module {
    /// The name of the import that `call` reaches, through the PLT or straight through the global offset table.
    pub(super) fn import_called_by(&self, call: &Instruction) -> Option<&str> {
        let slot_behind_plt = || {
            let start = branch_target(call)?;
            let stub = self.body(&Symbol { name: "".into(), addresses: start..start.checked_add(PLT_ENTRY_SIZE)? });
            let jump =
                stub.rest_of_block(start).last().filter(|last| last.flow_control() == FlowControl::IndirectBranch)?;
            static_operand(jump, 8)
        };
        self.imports().get(&static_operand(call, 8).or_else(slot_behind_plt)?).map(String::as_str)
    }

    /// Whether the callee of `call` is known not to return: it is an import such as `abort`, or a short function with
    /// no return and no jump out of it.
    pub(super) fn never_returns(&self, call: &Instruction) -> bool {
        let Some(callee) = branch_target(call).and_then(|entry| self.function_at(entry)) else {
            return self.import_called_by(call).is_some_and(imports::never_returns);
        };
        if callee.addresses.end - callee.addresses.start > MAX_NORETURN_SIZE {
            return false;
        }
        let stays_in_callee = |instruction: &Instruction| match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => false,
            FlowControl::Call => true,
            _ => branch_target(instruction).is_none_or(|to| callee.addresses.contains(&to)),
        };
        let body = self.body(&callee);
        body.is_decoded_up_to(callee.addresses.end) && body.instructions.iter().all(stays_in_callee)
    }
}
