//! The instructions with which a call ends: its own returns, and those of the code that it jumps to.

use iced_x86::FlowControl;

use super::{Route, Step, Waypoint};
use crate::{
    Module, Symbol, names,
    x86_64::{Body, is_call, target},
};

/// Functions and pieces that are followed from one function.
const MAX_FOLLOWED: usize = 64;

impl Module {
    pub(super) fn add_exits(&self, function: &Symbol, body: &Body, route: &mut Route) {
        let mut reached = vec![function.clone()];
        self.add_exits_of(body, true, &mut reached, route);
        let mut next = 1;
        while let Some(other) = reached.get(next).cloned() {
            let is_piece = names::identity(&other.name) == names::identity(&function.name);
            route.tail_callees.push(other.addresses.start);
            self.add_exits_of(&self.body(&other), is_piece, &mut reached, route);
            next += 1;
        }
    }

    /// `reached` begins with the function itself. `is_own` tells whether `body` is a piece of that.
    fn add_exits_of<'a>(&'a self, body: &Body, is_own: bool, reached: &mut Vec<Symbol<'a>>, route: &mut Route) {
        for (index, instruction) in body.instructions.iter().enumerate() {
            let step = match (instruction.flow_control(), target(instruction).filter(|_| !is_call(instruction))) {
                (FlowControl::Return, _) => Step::Leave(8),
                // With a frame still on the stack it ends nothing, so a table that was not recognised does no harm.
                (FlowControl::IndirectBranch, _) if !body.cases.contains_key(&index) => Step::Escape,
                (_, Some(to)) if is_own && to == reached[0].addresses.start => Step::Repeat,
                (_, Some(to)) if !reached.iter().any(|known| known.addresses.contains(&to)) => {
                    match self.function_at(to).filter(|_| reached.len() < MAX_FOLLOWED) {
                        Some(other) => {
                            reached.push(other);
                            continue;
                        }
                        None => Step::Escape,
                    }
                }
                _ => continue,
            };
            route.waypoints.push(Waypoint::if_taken(instruction, step));
        }
    }
}
