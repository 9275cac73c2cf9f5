//! Where to put probes so that they report when a function and its loops begin and end.
//!
//! A call is identified by its CFA (canonical frame address): the value of the stack pointer before the call was made.
//! The end of a call is probed at its decoded exits. A return probe is never used: it replaces the return address, and
//! any function can be interrupted by a signal whose handler unwinds or switches stacks.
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
/// The functions of the C library and of Boost.Context that suspend the calling fiber and resume another.
const FIBER_SWITCHES: [&str; 2] = ["swapcontext", "jump_fcontext"];
/// The function that resumes a fiber and suspends none.
const FIBER_JUMPS: [&str; 1] = ["setcontext"];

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
    /// The function jumps to another, whose exits end the call as long as they are probed.
    TailCall,
    /// The thread is about to leave its fiber, which will go on with its stack pointer this many bytes higher.
    SuspendFiber(u64),
    /// The thread goes on in the fiber whose stack pointer is this many bytes above the present one.
    ResumeFiber(u64),
}

/// One event that a probe at an address reports.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TraceProbe {
    pub address: u64,
    /// Whether the address is in another function, which the traced one reaches after a [`TraceEvent::TailCall`].
    pub is_in_tail_callee: bool,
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
    /// The probes that trace each of `functions`, or `None` for a function that cannot be decoded. With `avoids_calls`,
    /// probes are kept off `call` instructions.
    pub fn function_probes(
        &self,
        functions: &[Symbol],
        with_loops: bool,
        avoids_calls: bool,
    ) -> Vec<Option<FunctionProbes>> {
        functions.iter().map(|function| self.probes_of(function, with_loops, avoids_calls)).collect()
    }

    /// The probes that trace one function: those on its exits, then the one on its entry, then those of its loops.
    fn probes_of(&self, function: &Symbol, with_loops: bool, avoids_calls: bool) -> Option<FunctionProbes> {
        let body = self.body(function).avoiding_calls(avoids_calls);
        let mut found = self.exit_probes(function, &body, true);
        found.probes.push(body.entry_probe()?);
        if with_loops {
            let graph = self.control_flow_graph(function, &body);
            if let Some(nest) = LoopNest::find(&graph, &body) {
                found.probes.extend(body.loop_probes(&graph, &nest));
                found.loops = nest.loops;
            }
        }
        Some(found)
    }

    /// The probes that end the calls which an exception, a panic or `longjmp` leaves without a return, and the probes
    /// that follow a thread from one fiber to another.
    pub fn nonlocal_exit_probes(&self) -> Vec<TraceProbe> {
        let named = |names: &'static [&str]| self.functions().filter(move |symbol| names.contains(&&*symbol.name));
        let with_callees = |function| {
            let body = self.body(&function);
            body.direct_calls().filter_map(|(_, entry)| self.function_at(entry)).chain([function]).collect::<Vec<_>>()
        };
        let functions = named(&UNWINDERS).chain(named(&LONG_JUMPS).flat_map(with_callees));
        let exits = functions.flat_map(|function| self.body(&function).nonlocal_exit_probes());
        let switches = named(&FIBER_SWITCHES).flat_map(|function| self.body(&function).fiber_switch_probes(true));
        let jumps = named(&FIBER_JUMPS).flat_map(|function| self.body(&function).fiber_switch_probes(false));
        exits.chain(switches).chain(jumps).collect()
    }
}
