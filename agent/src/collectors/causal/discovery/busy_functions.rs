//! The first step of discovery: finds, in sampled stacks, the functions whose calls are worth counting.

use std::collections::{BTreeSet, HashMap};

use rprofd_code::{Frame, Symbol, names};
use rprofd_estimate::point_choice::Contender;
use rprofd_shared::address::ModuleAddress;

use super::possible_point::{Kind, PointSites, PossiblePoint};
use crate::{collectors::causal::scope::Scope, parser::Module, target::ModuleCache};

/// The most functions whose calls are counted at once.
const MAX_FUNCTIONS: usize = 40;

pub struct SampledStack {
    /// The innermost frame comes first.
    pub frames: Vec<ModuleAddress>,
    pub in_syscall: bool,
}

/// A stack frame whose function is known.
struct ResolvedFrame {
    address: ModuleAddress,
    /// Where the frame's function begins.
    entry: ModuleAddress,
}

/// Whether a readable name is that of a destructor of C++ or Rust. A destructor counts objects, and not work.
fn is_destructor(name: &str) -> bool {
    name.contains("::~") || name.starts_with("core::ptr::drop_in_place") || name.ends_with("::Drop>::drop")
}

impl PossiblePoint {
    /// `None` if the symbol is not the entry of a function, is a destructor, or has no place for a probe.
    fn new(module_id: u32, module: &Module, symbol: &Symbol, scope: &Scope) -> Option<Self> {
        let frame = Frame { function: symbol.name.to_string(), ..Frame::default() };
        let in_scope = scope.has_module(module) && scope.has_frame(module, &frame);
        let site = module.probe_site(symbol.addresses.start).filter(|_| names::is_entry(&symbol.name))?;
        Some(Self {
            name: Some(names::readable(&symbol.name)).filter(|name| !is_destructor(name))?,
            kind: if in_scope { Kind::FunctionInScope } else { Kind::Callee },
            sites: PointSites { module: module_id, addresses: vec![(site, None)] },
            has_cheap_probe: module.is_emulated_site(site),
            is_too_hot: false,
            contender: Contender::default(),
        })
    }
}

/// The functions that are most often on `stacks`, the busiest first.
pub fn find(stacks: &[SampledStack], modules: &ModuleCache, scope: &Scope) -> Vec<PossiblePoint> {
    let mut by_entry: HashMap<ModuleAddress, Option<PossiblePoint>> = HashMap::new();
    let mut resolved_stacks = Vec::new();
    for stack in stacks {
        let resolve = |&address: &ModuleAddress| {
            let module = modules.get(address.module())?;
            let symbol = module.function_at(address.address().into())?;
            let entry = ModuleAddress::new(address.module(), symbol.addresses.start as u32);
            by_entry.entry(entry).or_insert_with(|| PossiblePoint::new(address.module(), module, &symbol, scope));
            Some(ResolvedFrame { address, entry })
        };
        let frames: Vec<ResolvedFrame> = stack.frames.iter().filter_map(resolve).collect();
        count_sample(&mut by_entry, &frames, stack.in_syscall);
        resolved_stacks.push(frames);
    }

    let mut busiest: Vec<(ModuleAddress, PossiblePoint)> =
        by_entry.into_iter().filter_map(|(entry, function)| Some((entry, function?))).collect();
    busiest.retain(|(_, function)| function.contender.samples > 0);
    busiest.sort_by_key(|(entry, function)| (std::cmp::Reverse(function.contender.samples), *entry));
    busiest.truncate(MAX_FUNCTIONS);
    record_nesting(&mut busiest, &resolved_stacks, modules);
    busiest.into_iter().map(|(_, function)| function).collect()
}

/// Counts a sample for each function in scope on its stack, and for the function that the innermost of those has called.
fn count_sample(
    by_entry: &mut HashMap<ModuleAddress, Option<PossiblePoint>>,
    frames: &[ResolvedFrame],
    in_syscall: bool,
) {
    let in_scope = |frame: &&ResolvedFrame| {
        by_entry[&frame.entry].as_ref().is_some_and(|function| function.kind == Kind::FunctionInScope)
    };
    let innermost_in_scope = frames.iter().position(|frame| in_scope(&frame));
    let callee = innermost_in_scope.and_then(|position| frames[..position].last());
    let entries: BTreeSet<_> = frames.iter().filter(in_scope).chain(callee).map(|frame| frame.entry).collect();
    for entry in entries {
        if let Some(Some(PossiblePoint { contender, .. })) = by_entry.get_mut(&entry) {
            contender.samples += 1;
            contender.in_syscall += u64::from(in_syscall);
        }
    }
}

/// Records how deep each function is on the stack, and which of the others it calls from inside a loop. Each function
/// comes with its entry.
fn record_nesting(
    functions: &mut [(ModuleAddress, PossiblePoint)],
    stacks: &[Vec<ResolvedFrame>],
    modules: &ModuleCache,
) {
    let positions: HashMap<ModuleAddress, usize> = functions.iter().map(|(entry, _)| *entry).zip(0..).collect();
    let mut known_in_loop: HashMap<ModuleAddress, bool> = HashMap::new();
    let mut is_in_loop = |address: ModuleAddress| {
        let look_up =
            || modules.get(address.module()).is_some_and(|module| module.is_in_loop(address.address().into()));
        *known_in_loop.entry(address).or_insert_with(look_up)
    };
    for frames in stacks {
        // The positions of the functions met so far on the way out, of which the first few are called from a loop.
        let mut callees = Vec::new();
        let mut callees_in_loop = 0;
        for (frame, depth) in frames.iter().zip((0..frames.len()).rev()) {
            if !callees.is_empty() && is_in_loop(frame.address) {
                callees_in_loop = callees.len();
            }
            if let Some(&position) = positions.get(&frame.entry) {
                let contender = &mut functions[position].1.contender;
                contender.loops_over.extend(&callees[..callees_in_loop]);
                contender.depth = depth;
                callees.push(position);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destructors_are_told_from_other_functions() {
        let is = |raw| is_destructor(&names::readable(raw));
        assert!(is("_ZN5QueueIiED2Ev") && is("_ZN4core3ptr29drop_in_place$LT$app..Job$GT$17h0123456789abcdefE"));
        assert!(is("_ZN50_$LT$app..Job$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE"));
        assert!(!is("_ZN5QueueIiE3popEv") && !is("_ZN4BitscoEv") && !is("drop_table"));
    }
}
