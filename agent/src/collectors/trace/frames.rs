//! Follows the calls and loops that are open on one stack, from the probes that it passes.
//!
//! A call is over once the stack pointer has reached the top of its frame, however that came about. So an exit that
//! was never seen costs accuracy, and never leaves a call open for good.

use rprofd_code::trace_probes::{TraceEvent, TraceProbe};

use super::plan::{Function, UnitId};

/// No stack of 8 MiB holds more.
const MAX_DEPTH: usize = 1 << 19;

#[derive(Debug, Eq, PartialEq)]
pub enum Change {
    /// With whether the beginning itself was seen.
    Begin(UnitId, bool),
    End,
    /// This function has ended in a jump that cannot be followed.
    Escape(UnitId),
    TooDeep,
}

struct Frame {
    function: usize,
    top: u64,
    /// The innermost of its loops that is open.
    within: Option<u32>,
    /// It is on its way back to its own start.
    repeats: bool,
}

#[derive(Default)]
pub struct Frames(Vec<Frame>);

/// A loop and those around it, from the inside out.
fn outwards(function: &Function, from: Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(from, |&index| function.loops[index as usize].parent)
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn pop_while(&mut self, functions: &[Function], is_over: impl Fn(&Frame) -> bool, changes: &mut Vec<Change>) {
        while let Some(frame) = self.0.pop_if(|frame| is_over(frame)) {
            changes.extend(outwards(&functions[frame.function], frame.within).map(|_| Change::End));
            changes.push(Change::End);
        }
    }

    /// Ends the calls whose frames have their tops at `top` or below.
    pub fn leave(&mut self, functions: &[Function], top: u64, changes: &mut Vec<Change>) {
        self.pop_while(functions, |frame| frame.top <= top, changes);
    }

    fn push(&mut self, functions: &[Function], function: usize, top: u64, seen: bool, changes: &mut Vec<Change>) {
        if self.0.len() == MAX_DEPTH {
            return changes.push(Change::TooDeep);
        }
        self.0.push(Frame { function, top, within: None, repeats: false });
        changes.push(Change::Begin(functions[function].unit, seen));
    }

    fn enter(&mut self, functions: &[Function], function: usize, top: u64, changes: &mut Vec<Change>) {
        self.pop_while(functions, |frame| frame.top < top, changes);
        if let Some(frame) =
            self.0.last_mut().filter(|frame| frame.repeats && (frame.function, frame.top) == (function, top))
        {
            frame.repeats = false;
            return;
        }
        // A tail call nests in its caller, unless it closes a circle of them.
        let closes_circle =
            self.0.iter().rev().take_while(|frame| frame.top == top).any(|frame| frame.function == function);
        let callee = &functions[function];
        let hands_over = |frame: &Frame| {
            let caller = &functions[frame.function];
            !closes_circle
                && caller.module == callee.module
                && caller.tail_callees.contains(&callee.symbol.addresses.start)
        };
        self.pop_while(functions, |frame| frame.top == top && !hands_over(frame), changes);
        self.push(functions, function, top, true, changes);
    }

    /// Brings the open loops of the innermost call to `to` and those around it.
    fn go_within(&mut self, functions: &[Function], to: Option<u32>, entered: &[u32], changes: &mut Vec<Change>) {
        let Some(frame) = self.0.last_mut() else { return };
        let function = &functions[frame.function];
        let shared = outwards(function, to).find(|&outer| outwards(function, frame.within).any(|open| open == outer));
        let inside_shared = |from| outwards(function, from).take_while(move |&index| Some(index) != shared);
        changes.extend(inside_shared(frame.within).map(|_| Change::End));
        let first = changes.len();
        changes.extend(inside_shared(to).map(|index| Change::Begin(function.unit_of(index), entered.contains(&index))));
        changes[first..].reverse();
        frame.within = to;
    }

    /// The stack pointer is at `sp`, and passes a waypoint of `owner`.
    pub fn pass(
        &mut self,
        functions: &[Function],
        owner: Option<usize>,
        waypoint: &TraceProbe,
        sp: u64,
        changes: &mut Vec<Change>,
    ) {
        self.leave(functions, sp, changes);
        let is_innermost = |frames: &Self| frames.0.last().is_some_and(|frame| Some(frame.function) == owner);
        match (waypoint.event, owner) {
            (TraceEvent::Enter(distance), Some(function)) => {
                self.enter(functions, function, sp.saturating_add(distance), changes)
            }
            (TraceEvent::InLoop(to) | TraceEvent::NextInLoop(to), Some(function)) => {
                // The call began before the probes were in place.
                if !is_innermost(self) && !functions[function].has_return_probe {
                    self.push(functions, function, sp.saturating_add(8), false, changes);
                }
                if is_innermost(self) {
                    self.go_within(functions, to, &waypoint.loops, changes);
                }
            }
            (TraceEvent::Restart, _) if is_innermost(self) => {
                self.go_within(functions, None, &[], changes);
                self.0.last_mut().into_iter().for_each(|frame| frame.repeats = true);
            }
            (TraceEvent::Exit(distance), _) => self.leave(functions, sp.saturating_add(distance), changes),
            (TraceEvent::UnknownTailCall, _) => {
                let ending = self.0.last().filter(|frame| frame.top <= sp.saturating_add(8));
                changes.extend(ending.map(|frame| Change::Escape(functions[frame.function].unit)));
                self.leave(functions, sp.saturating_add(8), changes);
            }
            _ => {}
        }
    }
}
