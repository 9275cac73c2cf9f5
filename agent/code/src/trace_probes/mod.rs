//! Where to put probes so that they report when a function and its loops begin and end.
//!
//! A call is identified by its CFA (canonical frame address): the value of the stack pointer before the call was made.
//! A loop is probed on its ways in and out, so that as a rule no probe fires in each iteration.

mod loops;

use serde::{Deserialize, Serialize};

pub use self::loops::Loop;
pub(crate) use self::loops::{ControlFlowGraph, LoopNest};
pub use crate::arch::BranchCondition;
use crate::{Module, Symbol};

/// The functions of the unwinder that jump to the landing pad of an exception or a panic.
const UNWINDERS: [&str; 4] =
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind", "_Unwind_Resume_or_Rethrow"];
/// The variants of `longjmp`. Each leaves the jump itself to a callee that has no symbol.
const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];

/// What a hit of a probe means. Several events at one address apply in the order of the variants.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum TraceEvent {
    /// A call begins. Its CFA is this many bytes above the stack pointer.
    Enter(u64),
    /// The probed instruction is in this loop and the loops around it, or in no loop.
    InLoop(Option<u32>),
    /// After the probed instruction, the function will be in this loop and the loops around it, or in no loop.
    NextInLoop(Option<u32>),
    /// The function jumps back to its own start, which is not a new call.
    Restart,
    /// Every call whose CFA is at most this many bytes above the stack pointer has ended.
    Exit(u64),
    /// The function ends with a jump to code whose exits are not probed.
    UnknownTailCall,
}

/// One event that a probe at an address reports.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TraceProbe {
    pub address: u64,
    /// Whether this is a return probe, which fires when the call that passed `address` returns.
    pub on_return: bool,
    /// Whether a hit costs one trap, and no single step.
    pub is_emulated: bool,
    /// A hit counts as `event` only if this condition holds.
    pub condition: BranchCondition,
    pub event: TraceEvent,
    /// The loops that need this probe. If there are none, the function itself needs it.
    pub loops: Vec<u32>,
}

/// All that is needed to trace one function.
#[derive(Default, Deserialize, Serialize)]
pub struct FunctionProbes {
    pub probes: Vec<TraceProbe>,
    /// Outer loops come before the loops inside them.
    pub loops: Vec<Loop>,
    /// The start addresses of the functions that can take over this function's frame by a tail call.
    pub tail_callees: Vec<u64>,
}

impl Module {
    /// The probes that trace `function`, or `None` if it cannot be decoded. One return probe replaces the probes on the
    /// exits if `may_probe_returns` is set and that is safe for this function.
    pub fn function_probes(
        &self,
        function: &Symbol,
        with_loops: bool,
        may_probe_returns: bool,
    ) -> Option<FunctionProbes> {
        let body = self.body(function);
        let mut found = self.exit_probes(function, &body);

        let restarts = found.probes.iter().any(|probe| probe.event == TraceEvent::Restart);
        let uses_return_probe = may_probe_returns && !restarts && self.is_safe_for_return_probe(function);
        let entry = body.entry_probe(uses_return_probe)?;
        if uses_return_probe {
            let event = TraceEvent::Exit(0);
            found.probes = vec![TraceProbe { on_return: true, is_emulated: true, event, ..entry.clone() }];
        }
        found.probes.push(entry);
        if with_loops {
            let graph = self.control_flow_graph(function, &body);
            if let Some(nest) = LoopNest::find(&graph, &body) {
                found.probes.extend(body.loop_probes(&graph, &nest));
                found.loops = nest.loops;
            }
        }
        Some(found)
    }

    /// The probes that end the calls which an exception, a panic or `longjmp` leaves without a return.
    pub fn nonlocal_exit_probes(&self) -> Vec<TraceProbe> {
        let named = |names: &'static [&str]| self.functions().filter(move |symbol| names.contains(&&*symbol.name));
        let with_callees = |function| {
            let body = self.body(&function);
            body.direct_calls().filter_map(|(_, entry)| self.function_at(entry)).chain([function]).collect::<Vec<_>>()
        };
        let functions = named(&UNWINDERS).chain(named(&LONG_JUMPS).flat_map(with_callees));
        functions.flat_map(|function| self.body(&function).nonlocal_exit_probes()).collect()
    }

    /// Whether a signal handler of this module might unwind, or switch away from, the code that it has interrupted.
    /// A return probe on that code would then be unsafe.
    pub fn may_unwind_from_signal_handler(&self) -> bool {
        let uses = |names: &[&str]| names.iter().any(|name| self.symbol_names_contain(name));
        uses(&["pthread_setcanceltype"])
            || (uses(&["sigaction", "signal\0", "signal@"]) && uses(&["__cxa_throw", "swapcontext", "setcontext"]))
    }
}
