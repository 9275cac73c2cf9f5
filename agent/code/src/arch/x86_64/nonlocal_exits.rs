//! Finds the jumps with which an exception, a panic or `longjmp` arrives in an outer frame, and a thread in another
//! fiber.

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

    /// The probes for a function that resumes a fiber: one on each way out and, if the function `suspends` the calling
    /// fiber, one on its entry.
    pub fn fiber_switch_probes(&self, suspends: bool) -> Vec<TraceProbe> {
        let way_out = |instruction: &Instruction| match instruction.flow_control() {
            FlowControl::Return => Some(probe_at(instruction, TraceEvent::ResumeFiber(RETURN_ADDRESS_SIZE))),
            FlowControl::IndirectBranch => Some(probe_at(instruction, TraceEvent::ResumeFiber(0))),
            _ => None,
        };
        let entry = self.entry_probe().filter(|_| suspends).and_then(|probe| match probe.event {
            TraceEvent::Enter(distance) => Some(TraceProbe { event: TraceEvent::SuspendFiber(distance), ..probe }),
            _ => None,
        });
        entry.into_iter().chain(self.instructions.iter().filter_map(way_out)).collect()
    }
}
