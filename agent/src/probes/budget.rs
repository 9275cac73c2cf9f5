//! The overhead budget: keeps account of what probes cost the targets, against a share of their time.

use rustc_hash::FxHashMap;

use super::{Probes, cost::HitCost};
use crate::{
    error::{Error, Result},
    target::Members,
    time::{MILLISECOND, SECOND, now},
};

const DEFAULT_PERCENT: f64 = 10.0;
/// The least time between two checks of the budget.
const CHECK_INTERVAL_NS: u64 = 10 * MILLISECOND;
/// A longer time since the last check means that the daemon has been busy with something else.
const MAX_CHECK_GAP_NS: u64 = 100 * MILLISECOND;
/// The part of the budget that may be used continuously. The rest is for bursts, and for the time that dropping takes.
const STEADY_FRACTION: f64 = 0.7;
/// Probes are dropped until their cost is down to this part of the budget, so that the next drop is far off.
const FRACTION_AFTER_DROP: f64 = 0.4;
/// The budget for this much time may be spent in one burst.
const BURST_NS: f64 = SECOND as f64;

pub enum BudgetState {
    /// Some of the allowance has been used.
    WithinBudget,
    /// The whole allowance is available again, so the hits that were charged so far no longer matter.
    Replenished,
    /// Probes must be dropped until only this fraction is left of their cost since the budget was last replenished.
    Exceeded { keep_fraction: f64 },
}

/// A token bucket for the time that running targets wait for their probes. It fills by the part of the budget that hits
/// may not use continuously.
pub struct HoldAllowance {
    share: f64,
    /// The nanoseconds that could be spent at `updated_at`. Negative after a hold that took longer than expected.
    allowance_ns: f64,
    updated_at: u64,
}

impl HoldAllowance {
    fn new(share: f64, time: u64) -> Self {
        Self { share, allowance_ns: share * BURST_NS, updated_at: time }
    }

    fn allowance_at(&self, time: u64) -> f64 {
        let earned = (1.0 - STEADY_FRACTION) * self.share * time.saturating_sub(self.updated_at) as f64;
        (self.allowance_ns + earned).min(self.share * BURST_NS)
    }

    pub(super) fn available_at(&self, time: u64) -> u64 {
        self.allowance_at(time).max(0.0) as u64
    }

    pub(super) fn charge(&mut self, held_ns: u64, time: u64) {
        self.allowance_ns = (self.allowance_at(time) - held_ns as f64).max(-self.share * BURST_NS);
        self.updated_at = time;
    }
}

/// A token bucket of nanoseconds.
pub struct OverheadBudget {
    /// The share of the targets' time that probes may take.
    share: f64,
    cost: HitCost,
    /// The nanoseconds that may still be spent.
    allowance_ns: f64,
    checked_at: u64,
    /// The targets' CPU time at the last check.
    cpu_ns: u64,
    /// Whether `checked_at` has been moved on since `cpu_ns` was read.
    has_skipped_time: bool,
    /// The cost of the hits since the last check.
    by_thread: FxHashMap<u32, u64>,
    /// The time by which probes have delayed the targets since the budget was last replenished.
    delay_ns: f64,
    /// The time since the budget was last replenished.
    elapsed_ns: f64,
}

impl OverheadBudget {
    /// `None` if `percent` is zero, which means no limit.
    pub fn new(percent: Option<f64>, probes: &Probes) -> Result<Option<Self>> {
        let share = match percent.unwrap_or(DEFAULT_PERCENT) {
            0.0 => return Ok(None),
            percent @ 0.0..=10_000.0 => percent / 100.0,
            _ => return Err(Error::Invalid("the overhead budget is a percentage, or 0 for no limit".to_owned())),
        };
        Ok(Some(Self {
            share,
            cost: probes.measure_hit_cost()?,
            allowance_ns: share * BURST_NS,
            checked_at: now(),
            cpu_ns: 0,
            has_skipped_time: true,
            by_thread: FxHashMap::default(),
            delay_ns: 0.0,
            elapsed_ns: 0.0,
        }))
    }

    /// The allowance for the time that targets wait for probes under this budget.
    pub fn hold_allowance(&self) -> HoldAllowance {
        HoldAllowance::new(self.share, now())
    }

    /// Notes that a hit happened at `time`. If no check has been made for long, as while the first probes are attached,
    /// the time before the first hit only refills the allowance, and cannot pay for a larger burst.
    pub fn skip_idle_time(&mut self, time: u64) {
        if self.by_thread.is_empty() && time > self.checked_at + MAX_CHECK_GAP_NS {
            let earned = STEADY_FRACTION * self.share * (time - self.checked_at) as f64;
            self.allowance_ns = (self.allowance_ns + earned).min(self.share * BURST_NS);
            self.checked_at = time;
            self.has_skipped_time = true;
        }
    }

    /// Charges one hit of a probe to a thread, and returns its cost. `is_emulated` tells whether the kernel emulates the
    /// probed instruction.
    pub fn charge(&mut self, tid: u32, is_emulated: bool) -> u64 {
        let cost = self.cost.of(is_emulated);
        *self.by_thread.entry(tid).or_default() += cost;
        cost
    }

    /// Sets the hits since the last check against the time that has passed.
    pub fn check(&mut self, members: &Members) -> BudgetState {
        let time = now();
        if time < self.checked_at + CHECK_INTERVAL_NS {
            return BudgetState::WithinBudget;
        }
        let cpu_ns: u64 = members.processes().filter_map(|process| process.cpu_ns()).sum();
        let elapsed = (time - std::mem::replace(&mut self.checked_at, time)) as f64;
        let busy_cpus = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns)) as f64 / elapsed;
        let busy_cpus = if std::mem::take(&mut self.has_skipped_time) { 1.0 } else { busy_cpus };
        // Any one thread may be what the others wait for, and the costs of threads that take turns add up.
        let (worst, total) =
            self.by_thread.drain().fold((0, 0), |(worst, total), (_, cost)| (cost.max(worst), total + cost));
        let delay = (worst as f64).max(total as f64 / busy_cpus.max(1.0));
        self.delay_ns += delay;
        self.elapsed_ns += elapsed;
        self.allowance_ns += STEADY_FRACTION * self.share * (elapsed - delay).max(0.0) - delay;

        let full = self.share * BURST_NS;
        if (0.0..full).contains(&self.allowance_ns) {
            return BudgetState::WithinBudget;
        }
        // Without the dropped probes the program runs faster, and so hits the remaining ones more often.
        let useful = (self.elapsed_ns - self.delay_ns).max(self.elapsed_ns / 50.0);
        let keep_fraction = (FRACTION_AFTER_DROP * self.share * useful / self.delay_ns).min(1.0 - FRACTION_AFTER_DROP);
        let state =
            if self.allowance_ns < 0.0 { BudgetState::Exceeded { keep_fraction } } else { BudgetState::Replenished };
        self.allowance_ns = self.allowance_ns.clamp(full / 10.0, full);
        (self.delay_ns, self.elapsed_ns) = (0.0, 0.0);
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_children_is_held_for_no_more_than_its_share() {
        let (mut allowance, mut time, mut held_ns) = (HoldAllowance::new(0.1, 0), 0, 0);
        while time < 100 * SECOND {
            // Each hold takes ten times as long as expected.
            if allowance.available_at(time) >= MILLISECOND {
                time += 10 * MILLISECOND;
                held_ns += 10 * MILLISECOND;
                allowance.charge(10 * MILLISECOND, time);
            }
            time += MILLISECOND;
        }
        assert!((3 * SECOND..3200 * MILLISECOND).contains(&held_ns), "{held_ns}");
    }
}
