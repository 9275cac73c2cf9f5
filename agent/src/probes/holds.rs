//! Decides whether a running process waits for its probes. The wait is overhead like any other, so a process whose probes
//! would take too long runs on without them, and gets them later.

use super::{Probes, budget::HoldAllowance};
use crate::{
    target::Targets,
    time::{MILLISECOND, now},
};

/// What is assumed about the speed of attaching until more is known: this many sites take [`ASSUMED_NS`].
const ASSUMED_SITES: u64 = 1000;
const ASSUMED_NS: u64 = 20 * MILLISECOND;
/// The time of a smaller batch is mostly fixed cost, and tells nothing about the time for each site.
const MIN_TIMED_SITES: usize = 64;
/// A process that is not held gets no probe for as long as attaching would take, within these bounds. Most children
/// exec or exit sooner, and attaching to them would only slow them and their parent's next fork.
const MIN_DEFERRAL_NS: u64 = 20 * MILLISECOND;
const MAX_DEFERRAL_NS: u64 = 100 * MILLISECOND;

/// How fast the kernel has attached probes so far.
pub(super) struct AttachSpeed {
    sites: u64,
    ns: u64,
}

impl Default for AttachSpeed {
    fn default() -> Self {
        Self { sites: ASSUMED_SITES, ns: ASSUMED_NS }
    }
}

impl AttachSpeed {
    pub(super) fn record(&mut self, sites: usize, ns: u64) {
        if sites >= MIN_TIMED_SITES {
            self.sites += sites as u64;
            self.ns += ns;
        }
    }

    fn time_for(&self, sites: usize) -> u64 {
        self.ns / self.sites * sites as u64
    }
}

impl Probes {
    /// Makes the time that targets wait for probes count against an overhead budget.
    pub fn limit_holds(&mut self, allowance: HoldAllowance) {
        self.hold_allowance = Some(allowance);
    }

    /// Charges the time for which a running process has been held to the overhead budget, if there is one.
    pub fn charge_hold(&mut self, held_ns: u64) {
        if let Some(allowance) = &mut self.hold_allowance {
            allowance.charge(held_ns, now());
        }
    }

    /// Tells whether a process should be held until it has its probes, which is so if that fits in both `limit_ns` and
    /// the overhead budget. If not, its probes are put off for a moment.
    pub fn decide_hold(&mut self, pid: u32, targets: &Targets, limit_ns: u64) -> bool {
        let missing: usize = self.missing_in(pid, targets).map(|(_, missing)| missing).sum();
        let (time, needed_ns) = (now(), self.speed.time_for(missing));
        let available_ns = self.hold_allowance.as_ref().map_or(u64::MAX, |allowance| allowance.available_at(time));
        let is_held = needed_ns <= limit_ns.min(available_ns);
        if is_held {
            self.needs_attaching |= self.deferred_until.remove(&pid).is_some();
        } else if self.last_attached_at(pid) == 0 {
            self.deferred_until.entry(pid).or_insert(time + needed_ns.clamp(MIN_DEFERRAL_NS, MAX_DEFERRAL_NS));
            self.queue.retain(|key| key.pid != pid);
        }
        is_held
    }
}
