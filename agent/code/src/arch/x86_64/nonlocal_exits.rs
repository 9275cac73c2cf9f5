//! Finds the jumps with which an exception, a panic or `longjmp` arrives in an outer frame.

use iced_x86::{FlowControl, Instruction};

use super::{
    Body, RETURN_ADDRESS_SIZE,
    instruction::{probe_at, switches_stack},
};
use crate::trace_probes::{TraceEvent, TraceProbe};

impl Body {
    /// A probe on each return or indirect jump that is the first control transfer after a switch of the stack pointer.
    pub fn nonlocal_exit_probes(&self) -> Vec<TraceProbe> {
        let probe_after = |switch: &Instruction| {
            let following = &self.instructions[self.index_of(switch.ip())?..];
            let transfer = following.iter().find(|instruction| instruction.flow_control() != FlowControl::Next)?;
            match transfer.flow_control() {
                FlowControl::Return => Some(probe_at(transfer, TraceEvent::Exit(RETURN_ADDRESS_SIZE))),
                FlowControl::IndirectBranch => Some(probe_at(transfer, TraceEvent::Exit(0))),
                _ => None,
            }
        };
        self.instructions.iter().filter(|instruction| switches_stack(instruction)).filter_map(probe_after).collect()
    }
}
