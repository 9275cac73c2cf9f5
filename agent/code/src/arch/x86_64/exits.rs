//! Finds the instructions with which a call ends: the function's own returns, and those of the code that it jumps to.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::{
    Body, BranchCondition, RETURN_ADDRESS_SIZE,
    instruction::{is_call, is_emulated, is_probeable, jump_target, probe_at, stack_growth},
};
use crate::{
    Module, ReturnSite, Symbol, names,
    trace_probes::{FunctionProbes, TraceEvent, TraceProbe},
};

/// The most symbols (tail callees and split-off parts) that are searched for the exits of one function.
const MAX_FOLLOWED_SYMBOLS: usize = 64;
/// The most branches that are probed in place of one `ret`. A probe on a branch also fires when the branch goes the
/// other way.
const MAX_BRANCHES_FOR_RETURN: usize = 3;
/// A function with more instructions than this always has its `ret`s probed.
const MAX_INSTRUCTIONS_FOR_BRANCHES: usize = 1000;
/// The functions that return their first argument, and with a tail call of which an allocator may end.
const RETURN_FIRST_ARGUMENT: [&str; 3] = ["memset", "memcpy", "memmove"];

/// A symbol that the traced function can reach by jumps.
#[derive(Clone)]
struct Reached<'a> {
    symbol: Symbol<'a>,
    /// Whether the way there leads through a [`TraceEvent::TailCall`].
    is_tail_callee: bool,
}

/// Whether an instruction takes no time worth measuring, because it is simple and touches only registers and the stack.
fn is_trivial(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let reads_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory) && instruction.mnemonic() != Nop;
    !reads_memory && matches!(instruction.mnemonic(), Pop | Mov | Movzx | Movsxd | Add | Sub | Xor | And | Or | Nop)
}

impl Body {
    /// Whether every jump of the function is known and stays inside it, so that no other code jumps back into it.
    fn is_self_contained(&self) -> bool {
        self.jump_targets.iter().all(|&target| self.index_of(target).is_some())
            && self.instructions.iter().all(|instruction| instruction.flow_control() != FlowControl::IndirectBranch)
    }

    /// Probes on emulated branches that together fire whenever the `ret` at `index` is about to run, with only an
    /// epilogue in between. They spare the single step that a probe on the `ret` costs. `None` if there are no such
    /// branches.
    fn branches_to_return(&self, index: usize) -> Option<Vec<TraceProbe>> {
        let code = &self.instructions;
        if code.len() > MAX_INSTRUCTIONS_FOR_BRANCHES || !self.is_self_contained() {
            return None;
        }
        let (mut probes, mut cfa_offset) = (Vec::new(), RETURN_ADDRESS_SIZE);
        for at in (0..=index).rev() {
            let mut add_edge = |branch: &Instruction, taken: bool| {
                let is_cheap = is_emulated(branch) && !is_call(branch) && !self.is_in_loop(branch.ip());
                let condition = BranchCondition::of(branch, taken);
                probes.push(TraceProbe { condition, ..probe_at(branch, TraceEvent::Exit(cfa_offset)) });
                (is_cheap && probes.len() <= MAX_BRANCHES_FOR_RETURN).then_some(())
            };
            for jump in code.iter().filter(|jump| jump_target(jump) == Some(code[at].ip())) {
                add_edge(jump, true)?;
            }
            let previous = &code[at.checked_sub(1)?];
            match previous.flow_control() {
                FlowControl::Next if is_trivial(previous) => {
                    cfa_offset = cfa_offset.checked_add_signed(stack_growth(previous)?.checked_neg()?)?;
                    continue;
                }
                FlowControl::ConditionalBranch => add_edge(previous, false)?,
                FlowControl::UnconditionalBranch | FlowControl::Return => {}
                _ => return None,
            }
            break;
        }
        (!probes.is_empty()).then_some(probes)
    }
}

impl Module {
    /// The sites at which the result of a call of `function` can be read, including those in its tail callees.
    pub fn return_sites(&self, function: &Symbol) -> Vec<ReturnSite> {
        let is_listed = |name: &str| RETURN_FIRST_ARGUMENT.contains(&name);
        let site_for = |probe: &TraceProbe| {
            let part = self.function_at(probe.address).filter(|part| !is_listed(&part.name))?;
            if matches!(probe.event, TraceEvent::Exit(_)) {
                return Some(ReturnSite { address: probe.address, returns_first_argument: false });
            }
            let body = self.body(&part);
            let jump = &body.instructions[body.index_of(probe.address)?];
            let returns_first_argument = match (self.import_called_by(jump), jump_target(jump)) {
                (Some(name), _) => is_listed(name),
                // A PLT entry with no name is an ifunc of the module itself, as the C library's own `memset` is.
                (None, Some(to)) => self.function_at(to).is_none_or(|callee| is_listed(&callee.name)),
                (None, None) => false,
            };
            (returns_first_argument && jump.flow_control() != FlowControl::ConditionalBranch)
                .then_some(ReturnSite { address: probe.address, returns_first_argument })
        };
        self.exit_probes(function, &self.body(function), false).probes.iter().filter_map(site_for).collect()
    }

    /// The probes on the exits of `function`, whose code is `body`, and its tail callees. The result has no loops. With
    /// `may_probe_branches`, a probe may fire a few instructions before a `ret`.
    pub(crate) fn exit_probes(&self, function: &Symbol, body: &Body, may_probe_branches: bool) -> FunctionProbes {
        let mut found = FunctionProbes::default();
        let mut reached = vec![Reached { symbol: function.clone(), is_tail_callee: false }];
        let mut next = 0;
        while let Some(part) = reached.get(next).cloned() {
            let other_body = (next > 0).then(|| self.body(&part.symbol));
            let body = other_body.as_ref().unwrap_or(body);
            if next > 0 {
                found.tail_callees.push(part.symbol.addresses.start);
            }
            for (index, instruction) in body.instructions.iter().enumerate() {
                let Some(event) = self.exit_event(body, index, &part, &mut reached) else { continue };
                // A part that is entered in its middle has ways to a `ret` that its own code does not show.
                let is_return = matches!(event, TraceEvent::Exit(_));
                let branches = (may_probe_branches && is_return && next == 0).then(|| body.branches_to_return(index));
                let condition = BranchCondition::of(instruction, true);
                let probes = branches
                    .flatten()
                    .unwrap_or_else(|| vec![TraceProbe { condition, ..probe_at(instruction, event) }]);
                let is_in_tail_callee = part.is_tail_callee;
                found.probes.extend(probes.into_iter().map(|probe| TraceProbe { is_in_tail_callee, ..probe }));
            }
            next += 1;
        }
        found
    }

    /// What the instruction at `index` of `body`, which is the code of `part`, means for a call of the first symbol in
    /// `reached`. A symbol that the instruction jumps to is added to `reached`.
    fn exit_event<'a>(
        &'a self,
        body: &Body,
        index: usize,
        part: &Reached,
        reached: &mut Vec<Reached<'a>>,
    ) -> Option<TraceEvent> {
        let instruction = &body.instructions[index];
        match instruction.flow_control() {
            FlowControl::Return => return Some(TraceEvent::Exit(RETURN_ADDRESS_SIZE)),
            // This event ends no call whose frame is still on the stack, so an unrecognised jump table is harmless. The
            // kernel refuses `notrack jmp`, which compilers use only for jump tables.
            FlowControl::IndirectBranch if !body.switch_cases.contains_key(&index) && is_probeable(instruction) => {
                return Some(TraceEvent::UnknownTailCall);
            }
            _ => {}
        }
        let to = jump_target(instruction)?;
        let function = &reached[0].symbol;
        let is_same_function = |symbol: &Symbol| names::base_name(&symbol.name) == names::base_name(&function.name);
        if to == function.addresses.start && is_same_function(&part.symbol) {
            return Some(TraceEvent::Restart);
        }
        // A conditional jump usually leads to a cold part, and a probe on it would fire whichever way it goes.
        let is_unconditional = instruction.flow_control() == FlowControl::UnconditionalBranch;
        let is_tail_callee = match reached.iter().find(|known| known.symbol.addresses.contains(&to)) {
            Some(known) => known.is_tail_callee,
            None => {
                let Some(symbol) = self.function_at(to).filter(|_| reached.len() < MAX_FOLLOWED_SYMBOLS) else {
                    return Some(TraceEvent::UnknownTailCall);
                };
                let is_tail_callee = part.is_tail_callee || (is_unconditional && !is_same_function(&symbol));
                reached.push(Reached { symbol, is_tail_callee });
                is_tail_callee
            }
        };
        (is_tail_callee && is_unconditional && !part.is_tail_callee).then_some(TraceEvent::TailCall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The address and event of each probe that replaces one on the last instruction of `bytes`.
    fn branches(bytes: &[u8]) -> Option<Vec<(u64, TraceEvent)>> {
        let body = Body::decode(0, bytes);
        let probes = body.branches_to_return(body.instructions.len() - 1)?;
        Some(probes.iter().map(|probe| (probe.address, probe.event)).collect())
    }

    #[test]
    fn branches_stand_in_for_a_return_only_if_they_cover_every_way_to_it() {
        // push rbx; je out; call f; jmp last; out: pop rbx; last: ret
        let covered = [0x53, 0x74, 7, 0xe8, 0, 1, 0, 0, 0xeb, 1, 0x5b, 0xc3];
        assert_eq!(branches(&covered), Some(vec![(8, TraceEvent::Exit(8)), (1, TraceEvent::Exit(16))]));
        // push rbx; je out; call f; out: pop rbx; ret
        assert_eq!(branches(&[0x53, 0x74, 5, 0xe8, 0, 1, 0, 0, 0x5b, 0xc3]), None);
        // again: dec eax; jne again; ret
        assert_eq!(branches(&[0xff, 0xc8, 0x75, 0xfc, 0xc3]), None);
        // je next; next: mov eax, [rdi]; ret
        assert_eq!(branches(&[0x74, 0, 0x8b, 0x07, 0xc3]), None);
    }
}
