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
/// The same for a while after the budget has been exceeded. A program that has been slowed to a crawl goes on to reach
/// further hot probes as each is dropped, and loses all the time until the next drop.
const ALERT_CHECK_INTERVAL_NS: u64 = 2 * MILLISECOND;
const ALERT_NS: u64 = 200 * MILLISECOND;
/// A longer time since the last check means that the daemon has been busy with something else.
const MAX_CHECK_GAP_NS: u64 = 100 * MILLISECOND;
/// The part of the budget that may be used continuously. The rest is for bursts, and for the time that dropping takes.
const STEADY_FRACTION: f64 = 0.7;
/// Probes are dropped until their cost is down to this part of the budget, so that the next drop is far off.
const FRACTION_AFTER_DROP: f64 = 0.4;
/// While an overrun is being made up for, the two fractions above are scaled by this.
const SCALE_IN_DEBT: f64 = 0.5;
/// Soon after a drop, probes that take this share of the time beyond their budget are dropped without waiting for the
/// allowance to run out.
const FLOOD_SHARE: f64 = 0.5;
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
    /// By how much the probes have cost more than the budget, since it was first exceeded.
    debt_ns: f64,
    /// The time until which checks are frequent.
    alert_until: u64,
}

impl OverheadBudget {
    /// `None` if `percent` is zero, which means no limit.
    pub fn new(percent: Option<f64>, probes: &Probes) -> Result<Option<Self>> {
        let share = match percent.unwrap_or(DEFAULT_PERCENT) {
            0.0 => return Ok(None),
            percent @ 0.0..=10_000.0 => percent / 100.0,
            _ => return Err(Error::Invalid("the overhead budget is a percentage, or 0 for no limit".to_owned())),
        };
        Ok(Some(Self::with_share(share, probes.measure_hit_cost()?)))
    }

    fn with_share(share: f64, cost: HitCost) -> Self {
        Self {
            share,
            cost,
            allowance_ns: share * BURST_NS,
            checked_at: now(),
            cpu_ns: 0,
            has_skipped_time: true,
            by_thread: FxHashMap::default(),
            delay_ns: 0.0,
            elapsed_ns: 0.0,
            debt_ns: 0.0,
            alert_until: 0,
        }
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

    /// Charges a hit of a probe that has been dropped, but has not left the target yet.
    pub fn charge_overrun(&mut self, cost_ns: u64) {
        self.debt_ns += cost_ns as f64;
    }

    /// When the next check is due.
    pub fn next_check_at(&self) -> u64 {
        self.checked_at + if self.checked_at < self.alert_until { ALERT_CHECK_INTERVAL_NS } else { CHECK_INTERVAL_NS }
    }

    /// Sets the hits since the last check against the time that has passed.
    pub fn check(&mut self, members: &Members) -> BudgetState {
        let time = now();
        if time < self.next_check_at() {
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
        self.settle(time, elapsed, delay)
    }

    /// The factor by which the fractions of the budget are scaled.
    fn scale(&self) -> f64 {
        if self.debt_ns > 0.0 { SCALE_IN_DEBT } else { 1.0 }
    }

    /// Accounts for the `elapsed` nanoseconds up to `time`, of which probes have taken `delay`.
    fn settle(&mut self, time: u64, elapsed: f64, delay: f64) -> BudgetState {
        let (earned, was_in_debt) = (self.share * (elapsed - delay).max(0.0), self.debt_ns > 0.0);
        self.delay_ns += delay;
        self.elapsed_ns += elapsed;
        self.allowance_ns += self.scale() * STEADY_FRACTION * earned - delay;
        if was_in_debt {
            self.debt_ns = (self.debt_ns + delay - earned).max(0.0);
        }

        let full = self.share * BURST_NS;
        let is_flooded = time < self.alert_until && delay - earned > FLOOD_SHARE * elapsed;
        if (0.0..full).contains(&self.allowance_ns) && !is_flooded {
            return BudgetState::WithinBudget;
        }
        let mut state = BudgetState::Replenished;
        if self.allowance_ns < 0.0 || is_flooded {
            // Without the dropped probes the program runs faster, and so hits the remaining ones more often.
            let useful = (self.elapsed_ns - self.delay_ns).max(self.elapsed_ns / 50.0);
            if !was_in_debt {
                self.debt_ns = (self.delay_ns - self.share * useful).max(0.0);
            }
            let keep_fraction = self.scale() * FRACTION_AFTER_DROP * self.share * useful / self.delay_ns;
            state = BudgetState::Exceeded { keep_fraction: keep_fraction.min(1.0 - FRACTION_AFTER_DROP) };
            self.alert_until = time + ALERT_NS;
        }
        self.allowance_ns = self.allowance_ns.clamp(full / 10.0, full);
        (self.delay_ns, self.elapsed_ns) = (0.0, 0.0);
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for `steps` milliseconds from `time`, of which probes take `part`. Returns whether the budget was exceeded.
    fn is_exceeded(budget: &mut OverheadBudget, time: &mut u64, steps: u64, part: f64) -> bool {
        (0..steps).any(|_| {
            *time += MILLISECOND;
            matches!(budget.settle(*time, 1e6, part * 1e6), BudgetState::Exceeded { .. })
        })
    }

    #[test]
    fn an_overrun_is_made_up_for_and_a_second_flood_is_cut_short() {
        let (budget, time) = (&mut OverheadBudget::with_share(0.1, HitCost::default()), &mut 0);
        assert!(!is_exceeded(budget, time, 10_000, 0.06) && !is_exceeded(budget, time, 100, 0.9));
        assert!(is_exceeded(budget, time, 20, 0.9) && is_exceeded(budget, time, 1, 0.9));
        assert!(is_exceeded(budget, time, 1000, 0.06));
        assert!(!is_exceeded(budget, time, 2000, 0.02) && !is_exceeded(budget, time, 10_000, 0.06));
    }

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
