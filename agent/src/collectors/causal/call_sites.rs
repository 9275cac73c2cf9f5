//! Moves the probes of a progress point from a function's entry to the instructions that call it. The kernel has to
//! single-step the entry of some small functions, at over ten times the cost of a probe on a call.

use std::time::Duration;

use rprofd_shared::probe::Action;

use crate::{
    collector::Context,
    kernel::ProgressCounters,
    probes::{Group, Site},
    shadow_stack::ShadowStackHazards,
};

/// A function with more direct calls than this keeps its own probe.
const MAX_CALL_SITES: usize = 256;
/// For this long, both the function and its calls are counted, to see that no call comes by another way.
const CHECK_DURATION: Duration = Duration::from_millis(40);
/// The two counts may differ by one part in this many, since they are not read at one instant.
const TOLERANCE_DIVISOR: u64 = 50;

/// The direct calls of the functions that `group` probes, by module. `None` unless each of its sites is a
/// single-stepped entry of a function.
fn find_calls(context: &Context, group: Group) -> Option<Vec<(u32, u64)>> {
    let (modules, mut calls) = (&context.targets.modules, Vec::new());
    for (owner, site) in context.probes.sites_of(group) {
        let module = modules.get(owner)?;
        let function = module.function_at(site.address).filter(|function| function.addresses.start == site.address)?;
        if site.counter.is_some() || module.single_stepped_among(&[site.address]).is_empty() {
            return None;
        }
        for (id, caller) in modules.iter() {
            let found = caller.calls_of(&function.name, (id == owner).then_some(site.address));
            calls.extend(found.into_iter().map(|address| (id, address)));
        }
    }
    Some(calls).filter(|calls| (1..=MAX_CALL_SITES).contains(&calls.len()))
}

fn probe_calls(context: &mut Context, calls: &[(u32, u64)], action: Action) -> Group {
    let group = context.probes.new_group();
    calls.iter().for_each(|&(module, address)| context.probes.add(group, module, Site::plain(address, action)));
    context.attach_probes();
    group
}

/// Disables the probes of `group`, which count for the point `index`, and returns the group of the calls that count in
/// their place. Changes nothing if those calls would miss visits. Call this between experiments.
pub fn move_to_call_sites(
    context: &mut Context,
    counters: &ProgressCounters,
    index: u8,
    group: Group,
) -> Option<Group> {
    if ShadowStackHazards::of_this_host().probed_calls {
        return None;
    }
    let calls = find_calls(context, group)?;
    let check = probe_calls(context, &calls, Action::new(Action::CALL_OF_POINT, index));
    let read = || [counters.visits(index), counters.calls(index)];
    let (before, (), after) = (read(), std::thread::sleep(CHECK_DURATION), read());
    let [visits, direct_calls] = [0, 1].map(|count| after[count] - before[count]);
    context.probes.remove(check);
    if visits == 0 || visits.abs_diff(direct_calls) > 1 + visits / TOLERANCE_DIVISOR {
        return None;
    }
    context.probes.set_enabled(group, false);
    context.probes.await_removal();
    Some(probe_calls(context, &calls, Action::new(Action::PROGRESS, index)))
}
