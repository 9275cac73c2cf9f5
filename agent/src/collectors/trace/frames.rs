//! Keeps a shadow stack of the calls and loops that are open on one thread, from the probes that the thread hits.
//!
//! A call is over once the stack pointer has reached its CFA (canonical frame address), however that came about. So an
//! exit that was never seen costs accuracy, and never leaves a call open for good.

use rprofd_code::trace_probes::{TraceEvent, TraceProbe};
use rprofd_shared::arch::RETURN_ADDRESS_SIZE;

use super::plan::{Function, ItemId};

/// The most calls that are open on one thread. No stack of 8 MiB holds more.
const MAX_DEPTH: usize = 1 << 19;

/// What a hit of a probe has done to a shadow stack.
#[derive(Debug, Eq, PartialEq)]
pub enum Change {
    /// A call or loop is open. `was_seen` is false if it turns out to have begun earlier, unseen.
    Begin { item: ItemId, was_seen: bool },
    /// The innermost call or loop has ended.
    End,
    /// This function has ended in a jump that cannot be followed.
    UnknownTailCall(ItemId),
    /// A call was left out, because [`MAX_DEPTH`] calls are open.
    TooDeep,
}

/// A call that is open.
struct Frame {
    /// The function's index in the plan.
    function: usize,
    cfa: u64,
    /// The innermost of the function's loops that is open.
    open_loop: Option<u32>,
    /// Whether the function is jumping back to its own start, so that the next hit of its entry is no new call.
    is_restarting: bool,
}

/// The methods append what they change to `changes`. `functions` are those of the plan.
#[derive(Default)]
pub struct ShadowStack(Vec<Frame>);

/// A loop and the loops around it, from the inside out.
fn enclosing_loops(function: &Function, innermost: Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(innermost, |&index| function.loops[index as usize].parent)
}

impl ShadowStack {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn pop_while(&mut self, functions: &[Function], is_over: impl Fn(&Frame) -> bool, changes: &mut Vec<Change>) {
        while let Some(frame) = self.0.pop_if(|frame| is_over(frame)) {
            changes.extend(enclosing_loops(&functions[frame.function], frame.open_loop).map(|_| Change::End));
            changes.push(Change::End);
        }
    }

    /// Ends the calls whose CFA is at most `cfa`.
    pub fn unwind_to(&mut self, functions: &[Function], cfa: u64, changes: &mut Vec<Change>) {
        self.pop_while(functions, |frame| frame.cfa <= cfa, changes);
    }

    fn push(&mut self, functions: &[Function], function: usize, cfa: u64, was_seen: bool, changes: &mut Vec<Change>) {
        if self.0.len() == MAX_DEPTH {
            return changes.push(Change::TooDeep);
        }
        self.0.push(Frame { function, cfa, open_loop: None, is_restarting: false });
        changes.push(Change::Begin { item: functions[function].item, was_seen });
    }

    /// Handles the entry of a function, which may be a call, a tail call, or a jump back to the function's own start.
    fn enter(&mut self, functions: &[Function], function: usize, cfa: u64, changes: &mut Vec<Change>) {
        self.pop_while(functions, |frame| frame.cfa < cfa, changes);
        if let Some(frame) = self.0.last_mut()
            && frame.is_restarting
            && (frame.function, frame.cfa) == (function, cfa)
        {
            frame.is_restarting = false;
            return;
        }
        // A tail call nests in its caller, unless it closes a cycle of tail calls.
        let closes_cycle =
            self.0.iter().rev().take_while(|frame| frame.cfa == cfa).any(|frame| frame.function == function);
        let callee = &functions[function];
        let is_tail_caller = |frame: &Frame| {
            let caller = &functions[frame.function];
            !closes_cycle
                && caller.module == callee.module
                && caller.tail_callees.contains(&callee.symbol.addresses.start)
        };
        self.pop_while(functions, |frame| frame.cfa == cfa && !is_tail_caller(frame), changes);
        self.push(functions, function, cfa, true, changes);
    }

    /// Ends and begins loops of the innermost call, until `target` and the loops around it are the open ones. The start
    /// of a loop counts as seen if the loop is in `entered`.
    fn move_to_loop(
        &mut self,
        functions: &[Function],
        target: Option<u32>,
        entered: &[u32],
        changes: &mut Vec<Change>,
    ) {
        let Some(frame) = self.0.last_mut() else { return };
        let function = &functions[frame.function];
        let is_open = |index: &u32| enclosing_loops(function, frame.open_loop).any(|open| open == *index);
        let common = enclosing_loops(function, target).find(is_open);
        let inside_common = |from| enclosing_loops(function, from).take_while(move |&index| Some(index) != common);
        changes.extend(inside_common(frame.open_loop).map(|_| Change::End));
        let first_begin = changes.len();
        let begin = |index| Change::Begin { item: function.loop_item(index), was_seen: entered.contains(&index) };
        changes.extend(inside_common(target).map(begin));
        changes[first_begin..].reverse();
        frame.open_loop = target;
    }

    /// Applies one event of the function with the index `owner`, which the thread has hit with its stack pointer at `sp`.
    pub fn apply(
        &mut self,
        functions: &[Function],
        owner: Option<usize>,
        probe: &TraceProbe,
        sp: u64,
        changes: &mut Vec<Change>,
    ) {
        self.unwind_to(functions, sp, changes);
        let owner_is_innermost = |stack: &Self| stack.0.last().is_some_and(|frame| Some(frame.function) == owner);
        // The CFA of a call that has nothing on the stack but its return address.
        let lowest_cfa = sp.saturating_add(RETURN_ADDRESS_SIZE);
        match (probe.event, owner) {
            (TraceEvent::Enter(distance), Some(function)) => {
                self.enter(functions, function, sp.saturating_add(distance), changes)
            }
            (TraceEvent::InLoop(target) | TraceEvent::NextInLoop(target), Some(function)) => {
                // A loop of a function that has no frame belongs to a call that began before the probes were in place.
                if !owner_is_innermost(self) {
                    self.push(functions, function, lowest_cfa, false, changes);
                }
                if owner_is_innermost(self) {
                    self.move_to_loop(functions, target, &probe.loops, changes);
                }
            }
            (TraceEvent::Restart, _) if owner_is_innermost(self) => {
                self.move_to_loop(functions, None, &[], changes);
                if let Some(frame) = self.0.last_mut() {
                    frame.is_restarting = true;
                }
            }
            (TraceEvent::Exit(distance) | TraceEvent::ResumeFiber(distance), _) => {
                self.unwind_to(functions, sp.saturating_add(distance), changes)
            }
            (TraceEvent::UnknownTailCall | TraceEvent::TailCall, _) => {
                if let Some(frame) = self.0.last().filter(|frame| frame.cfa <= lowest_cfa) {
                    changes.push(Change::UnknownTailCall(functions[frame.function].item));
                }
                self.unwind_to(functions, lowest_cfa, changes);
            }
            _ => {}
        }
    }
}
