//! The probe sites that make each call of a function a request of a latency point.

use std::collections::BTreeMap;

use rprofd_code::{
    Symbol,
    trace_probes::{BranchCondition, TraceEvent, TraceProbe},
};
use rprofd_shared::{
    arch::{BRANCH_FLAGS, RETURN_ADDRESS_SIZE, branch_flags_bit},
    probe::{Action, MAX_FRAME_WORDS},
};

use super::Site;
use crate::{parser::Module, shadow_stack::ShadowStackHazards};

/// The sites of one latency point in one module.
pub struct TimedCallSites {
    pub sites: Vec<Site>,
    /// Whether any function could be decoded.
    pub has_entry: bool,
    /// Whether a function may end in a jump to code whose exits are not probed.
    pub has_unknown_tail_call: bool,
}

/// The bits of all the settings of the flags for which `condition` holds.
fn truth_table(condition: BranchCondition) -> u32 {
    let settings = (0..=BRANCH_FLAGS).filter(|flags| flags & !BRANCH_FLAGS == 0);
    settings.filter(|&flags| condition.holds(flags)).fold(0, |table, flags| table | branch_flags_bit(flags))
}

impl TimedCallSites {
    /// Finds the entries and exits of `functions`, and the jumps with which the module's unwinder or `longjmp` leaves
    /// a call. An instruction gets one site whatever its events, since probes at one address fire in no fixed order.
    pub fn find(module: &Module, functions: &[Symbol<'static>], point: u8) -> Self {
        let found = module.function_probes(functions, false, ShadowStackHazards::of_this_host().probed_calls);
        let mut probes: Vec<TraceProbe> = found.into_iter().flatten().flat_map(|one| one.probes).collect();
        let has_entry = !probes.is_empty();
        let has_unknown_tail_call = probes.iter().any(|probe| probe.event == TraceEvent::UnknownTailCall);
        probes.extend(module.nonlocal_exit_probes());
        probes.sort_by_key(|probe| probe.event);

        let mut sites: BTreeMap<u64, Site> = BTreeMap::new();
        for probe in probes {
            let (role, distance) = match probe.event {
                TraceEvent::Enter(distance) => (Action::ENTER_TIMED_CALL, distance),
                TraceEvent::Restart => (Action::RESTART_TIMED_CALL, RETURN_ADDRESS_SIZE),
                TraceEvent::Exit(distance) => (Action::LEAVE_TIMED_CALL, distance),
                TraceEvent::UnknownTailCall => (Action::LEAVE_TIMED_CALL, RETURN_ADDRESS_SIZE),
                _ => continue,
            };
            let frame_words = (distance / 8).min(MAX_FRAME_WORDS) as u16;
            let first = Site { frame_words, ..Site::plain(probe.address, Action::new(role, point)) };
            let site = sites.entry(probe.address).or_insert(first);
            if role == Action::LEAVE_TIMED_CALL {
                site.id |= truth_table(probe.condition);
            }
        }
        Self { sites: sites.into_values().collect(), has_entry, has_unknown_tail_call }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_of_the_flags_has_a_bit_of_its_own() {
        assert_eq!((BRANCH_FLAGS.count_ones(), truth_table(BranchCondition::ALWAYS)), (5, u32::MAX));
        assert_eq!(branch_flags_bit(!BRANCH_FLAGS), 1);
    }
}
