//! The jumps with which an exception, a panic or `longjmp` arrives in an outer frame.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Step, Waypoint};
use crate::{Module, x86_64::Body};

const UNWINDERS: [&str; 4] =
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind", "_Unwind_Resume_or_Rethrow"];
/// These leave the jump to a function that has no symbol.
const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];

/// Whether it takes the stack pointer from somewhere other than the frame pointer.
pub fn switches_stack(instruction: &Instruction) -> bool {
    let source = match instruction.op1_kind() {
        OpKind::Register => instruction.op1_register(),
        _ => instruction.memory_base(),
    };
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Xchg)
        && instruction.op0_register() == Register::RSP
        && ![Register::RBP, Register::RSP].contains(&source)
}

fn landings(body: &Body) -> impl Iterator<Item = Waypoint> {
    let switches = body.instructions.iter().filter(|instruction| switches_stack(instruction));
    switches.filter_map(|switch| {
        let last =
            body.instructions[body.index(switch.ip())?..].iter().find(|one| one.flow_control() != FlowControl::Next)?;
        match last.flow_control() {
            FlowControl::Return => Some(Waypoint::at(last, Step::Leave(8))),
            FlowControl::IndirectBranch => Some(Waypoint::at(last, Step::Leave(0))),
            _ => None,
        }
    })
}

impl Module {
    /// Probes that end the calls which are left without a return.
    pub fn landings(&self) -> Vec<Waypoint> {
        let named = |names: &'static [&str]| self.functions().filter(move |symbol| names.contains(&&*symbol.name));
        let callees = |function| {
            let body = self.body(&function);
            body.calls().filter_map(|(_, entry)| self.function_at(entry)).chain([function]).collect::<Vec<_>>()
        };
        let functions = named(&UNWINDERS).chain(named(&LONG_JUMPS).flat_map(callees));
        functions.flat_map(|function| landings(&self.body(&function)).collect::<Vec<_>>()).collect()
    }
}
