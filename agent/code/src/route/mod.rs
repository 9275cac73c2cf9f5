//! Where to put probes so that they tell when a function and its loops begin and end.
//!
//! A call is known by the top of its frame: the stack pointer before the call was made.

mod exits;
mod landings;
mod loops;
mod sealed;

use iced_x86::{
    Code, ConditionCode, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};
use serde::{Deserialize, Serialize};

pub use self::loops::Loop;
use crate::{
    Module, Symbol,
    x86_64::{Body, is_emulated, is_write},
};

/// What passing a probe means. Several at one address apply in this order.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Step {
    /// A call begins, whose frame's top is this far above the stack pointer.
    Enter(u64),
    /// The function is in this loop and those around it, or in none: before the instruction, and after it.
    Within(Option<u32>),
    Into(Option<u32>),
    /// It jumps back to its own start, which is no new call.
    Repeat,
    /// Every call whose frame's top is up to this far above the stack pointer is over.
    Leave(u64),
    /// It ends with a jump to code whose end cannot be seen.
    Escape,
}

/// The outcome of a conditional branch on which a step depends.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Guard(ConditionCode, bool);

impl Guard {
    const ALWAYS: Self = Self(ConditionCode::None, true);

    fn of(branch: &Instruction, taken: bool) -> Self {
        if branch.is_jcc_short_or_near() { Self(branch.condition_code(), taken) } else { Self::ALWAYS }
    }

    pub fn holds(self, flags: u32) -> bool {
        use ConditionCode::*;
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 != 0);
        let taken = match self.0 {
            None => true,
            o | no => overflow == (self.0 == o),
            b | ae => carry == (self.0 == b),
            e | ne => zero == (self.0 == e),
            be | a => (carry || zero) == (self.0 == be),
            s | ns => sign == (self.0 == s),
            p | np => parity == (self.0 == p),
            l | ge => (sign != overflow) == (self.0 == l),
            le | g => (zero || sign != overflow) == (self.0 == le),
        };
        taken == self.1
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Waypoint {
    pub address: u64,
    /// It fires when the call that passed the address returns.
    pub on_return: bool,
    /// Whether it costs one trap, and no single step.
    pub cheap: bool,
    pub guard: Guard,
    pub step: Step,
    /// The loops that need it. With none, the function does.
    pub loops: Vec<u32>,
}

impl Waypoint {
    fn at(instruction: &Instruction, step: Step) -> Self {
        let (address, cheap) = (instruction.ip(), is_emulated(instruction));
        Self { address, on_return: false, cheap, guard: Guard::ALWAYS, step, loops: Vec::new() }
    }

    fn if_taken(instruction: &Instruction, step: Step) -> Self {
        Self { guard: Guard::of(instruction, true), ..Self::at(instruction, step) }
    }
}

#[derive(Default, Deserialize, Serialize)]
pub struct Route {
    pub waypoints: Vec<Waypoint>,
    /// Each comes after the loops around it.
    pub loops: Vec<Loop>,
    /// The starts of the functions that can take over its frame by a tail call.
    pub tail_callees: Vec<u64>,
}

/// The kernel refuses some prefixes, and may rewrite a long `nop` to a call, which overwrites the red zone.
fn is_probeable(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && (instruction.mnemonic() != Mnemonic::Nop || instruction.len() == 1)
}

/// By how much an instruction lowers the stack pointer, unless it sets it in some other way.
fn stack_growth(instruction: &Instruction) -> Option<i64> {
    if instruction.op0_register() != Register::RSP || instruction.op0_kind() != OpKind::Register {
        let is_plain = instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Leave;
        return is_plain.then(|| -i64::from(instruction.stack_pointer_increment()));
    }
    let amount = instruction.try_immediate(1).ok()? as i64;
    match instruction.mnemonic() {
        Mnemonic::Sub => Some(amount),
        Mnemonic::Add => amount.checked_neg(),
        _ => None,
    }
}

/// The instructions that run once at the start of each call, each with the distance to the frame's top before it.
fn opening(body: &Body) -> Vec<(&Instruction, u64)> {
    let mut distance = Some(8u64);
    let block = body.instructions.first().map_or(&[][..], |first| body.block(first.ip()));
    let place = |instruction| {
        let before = distance?;
        distance = stack_growth(instruction).and_then(|growth| before.checked_add_signed(growth));
        Some((instruction, before))
    };
    block.iter().map_while(place).collect()
}

fn best<'a>(places: impl Iterator<Item = (&'a Instruction, u64)>) -> Option<(&'a Instruction, u64)> {
    places.min_by_key(|(instruction, _)| {
        (!is_emulated(instruction), !is_probeable(instruction), instruction.code() == Code::Endbr64)
    })
}

impl Module {
    /// `None` if the function cannot be decoded. A return probe is used only if `may_probe_returns`.
    pub fn route(&self, function: &Symbol, with_loops: bool, may_probe_returns: bool) -> Option<Route> {
        let body = self.body(function);
        let opening = opening(&body);
        let mut route = Route::default();
        self.add_exits(function, &body, &mut route);

        let repeats = route.waypoints.iter().any(|waypoint| waypoint.step == Step::Repeat);
        let sealed = may_probe_returns && !repeats && self.is_sealed(function);
        // A return probe needs the return address on top of the stack.
        let (entry, distance) = best(opening.into_iter().filter(|&(_, distance)| !sealed || distance == 8))?;
        if sealed {
            route.waypoints = vec![Waypoint { on_return: true, cheap: true, ..Waypoint::at(entry, Step::Leave(0)) }];
        }
        route.waypoints.push(Waypoint::at(entry, Step::Enter(distance)));
        if with_loops {
            self.add_loops(function, &body, &mut route);
        }
        Some(route)
    }

    /// A probe for the start of a function, at a place where the arguments are still in their registers.
    pub fn argument_site(&self, function: &Symbol) -> Option<u64> {
        self.body(function).argument_site()
    }

    /// A place for a return probe, at which the arguments on the stack and those at `positions` are as the caller gave
    /// them. Positions count from one.
    pub fn call_site(&self, function: &Symbol, positions: &[u8]) -> Option<u64> {
        use Register::*;
        let (body, mut factory) = (self.body(function), InstructionInfoFactory::new());
        let is_wanted = |register: Register| {
            (1..)
                .zip([RDI, RSI, RDX, RCX, R8, R9])
                .any(|(position, own)| own == register && positions.contains(&position))
        };
        let mut is_intact = true;
        let untouched = opening(&body).into_iter().take_while(|&(instruction, distance)| {
            let info = factory.info(instruction);
            let spoils = info.used_memory().iter().any(|memory| is_write(memory.access()))
                || info
                    .used_registers()
                    .iter()
                    .any(|one| is_wanted(one.register().full_register()) && is_write(one.access()));
            std::mem::replace(&mut is_intact, !spoils) && distance == 8
        });
        best(untouched).map(|(instruction, _)| instruction.ip())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_distance_to_the_frame_follows_the_prologue() {
        // sub rsp, 24; xor eax, eax; call next; ret
        let body = Body::decode(0, &[0x48, 0x83, 0xec, 24, 0x31, 0xc0, 0xe8, 0, 0, 0, 0, 0xc3]);
        assert_eq!(best(opening(&body).into_iter()).map(|(call, distance)| (call.ip(), distance)), Some((6, 32)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn a_guard_agrees_with_the_comparison_that_set_the_flags(left: i8, right: i8) {
            use ConditionCode::*;
            let (difference, overflow) = left.overflowing_sub(right);
            let (low, high) = (left as u8, right as u8);
            let flags = [(0, low < high), (6, difference == 0), (7, difference < 0), (11, overflow)];
            let flags = flags.iter().map(|&(bit, set)| u32::from(set) << bit).sum();
            let signed = [(l, left < right), (le, left <= right), (g, left > right), (ge, left >= right)];
            let unsigned = [(b, low < high), (be, low <= high), (a, low > high), (ae, low >= high)];
            for (condition, taken) in [signed, unsigned].concat().into_iter().chain([(e, low == high), (ne, low != high)]) {
                prop_assert!(Guard(condition, taken).holds(flags) && !Guard(condition, !taken).holds(flags));
            }
        }
    }
}
