//! Finds the instructions with which a call ends: the function's own returns, and those of the code that it jumps to.

use iced_x86::FlowControl;

use super::{
    Body, BranchCondition, RETURN_ADDRESS_SIZE,
    instruction::{jump_target, probe_at},
};
use crate::{
    Module, Symbol, names,
    trace_probes::{FunctionProbes, TraceEvent, TraceProbe},
};

/// The most symbols (tail callees and split-off parts) that are searched for the exits of one function.
const MAX_FOLLOWED_SYMBOLS: usize = 64;

impl Module {
    /// The probes on the exits of `function`, whose code is `body`, and its tail callees. The result has no loops.
    pub(crate) fn exit_probes(&self, function: &Symbol, body: &Body) -> FunctionProbes {
        let mut found = FunctionProbes::default();
        let mut reached = vec![function.clone()];
        self.add_exits(body, true, &mut reached, &mut found.probes);
        let mut next = 1;
        while let Some(other) = reached.get(next).cloned() {
            let is_same_function = names::base_name(&other.name) == names::base_name(&function.name);
            found.tail_callees.push(other.addresses.start);
            self.add_exits(&self.body(&other), is_same_function, &mut reached, &mut found.probes);
            next += 1;
        }
        found
    }

    /// Adds the exits in `body` to `probes`, and the symbols that `body` jumps to to `reached`. The first symbol in
    /// `reached` is the traced function, and `is_same_function` tells whether `body` is a part of that function.
    fn add_exits<'a>(
        &'a self,
        body: &Body,
        is_same_function: bool,
        reached: &mut Vec<Symbol<'a>>,
        probes: &mut Vec<TraceProbe>,
    ) {
        for (index, instruction) in body.instructions.iter().enumerate() {
            let event = match (instruction.flow_control(), jump_target(instruction)) {
                (FlowControl::Return, _) => TraceEvent::Exit(RETURN_ADDRESS_SIZE),
                // This event ends no call whose frame is still on the stack, so an unrecognised jump table is harmless.
                (FlowControl::IndirectBranch, _) if !body.switch_cases.contains_key(&index) => {
                    TraceEvent::UnknownTailCall
                }
                (_, Some(to)) if is_same_function && to == reached[0].addresses.start => TraceEvent::Restart,
                (_, Some(to)) if !reached.iter().any(|known| known.addresses.contains(&to)) => {
                    match self.function_at(to).filter(|_| reached.len() < MAX_FOLLOWED_SYMBOLS) {
                        Some(other) => {
                            reached.push(other);
                            continue;
                        }
                        None => TraceEvent::UnknownTailCall,
                    }
                }
                _ => continue,
            };
            probes
                .push(TraceProbe { condition: BranchCondition::of(instruction, true), ..probe_at(instruction, event) });
        }
    }
}
