//! Keeps account of what probes cost the target, against a share of its time.

use rustc_hash::FxHashMap;

use super::cost::HitCost;
use crate::{
    error::{Error, Result},
    kernel::Kernel,
    recording::Members,
    sys::now,
};

const DEFAULT_PERCENT: f64 = 10.0;
/// Accounts are settled no more often than this.
const WINDOW_NS: u64 = 10_000_000;
/// The part of the budget that may be used for good. The rest is for bursts, and for the time that dropping takes.
const STEADY: f64 = 0.7;
/// A drop goes down to this part of the budget, so that the next is far off.
const AFTER_DROP: f64 = 0.4;
/// The budget for this long may be spent in one burst.
const BURST_NS: f64 = 1e9;

pub enum Account {
    Open,
    /// All the credit is back, so what was charged so far no longer matters.
    Cleared,
    /// Only this share of the cost since it was last cleared may stay.
    Spent(f64),
}

pub struct Budget {
    share: f64,
    cost: HitCost,
    /// Nanoseconds that may still be spent.
    credit: f64,
    settled_at: u64,
    cpu_ns: u64,
    /// Since accounts were last settled.
    by_thread: FxHashMap<u32, u64>,
    /// Since the credit was last full: the delay, and the time.
    delay: f64,
    elapsed: f64,
}

impl Budget {
    /// `None` if there is no limit.
    pub fn new(percent: Option<f64>, kernel: &Kernel) -> Result<Option<Self>> {
        let share = match percent.unwrap_or(DEFAULT_PERCENT) {
            0.0 => return Ok(None),
            percent @ 0.0..=10_000.0 => percent / 100.0,
            _ => return Err(Error::Invalid("the overhead budget is a percentage, or 0 for no limit".to_owned())),
        };
        let (cost, credit, by_thread) = (HitCost::measure(kernel)?, share * BURST_NS, FxHashMap::default());
        Ok(Some(Self { share, cost, credit, settled_at: now(), cpu_ns: 0, by_thread, delay: 0.0, elapsed: 0.0 }))
    }

    /// Returns the cost of the hit.
    pub fn charge(&mut self, tid: u32, cheap: bool) -> u64 {
        let cost = if cheap { self.cost.emulated } else { self.cost.stepped };
        *self.by_thread.entry(tid).or_default() += cost;
        cost
    }

    pub fn settle(&mut self, members: &Members) -> Account {
        let time = now();
        if time < self.settled_at + WINDOW_NS {
            return Account::Open;
        }
        let cpu_ns: u64 = members.processes().filter_map(|process| process.cpu_ns()).sum();
        let elapsed = (time - std::mem::replace(&mut self.settled_at, time)) as f64;
        let busy_cpus = (cpu_ns - cpu_ns.min(std::mem::replace(&mut self.cpu_ns, cpu_ns))) as f64 / elapsed;
        // Any one thread may be what the others wait for, and threads that take turns add up.
        let (worst, total) =
            self.by_thread.drain().fold((0, 0), |(worst, total), (_, cost)| (cost.max(worst), total + cost));
        let delay = (worst as f64).max(total as f64 / busy_cpus.max(1.0));
        (self.delay, self.elapsed) = (self.delay + delay, self.elapsed + elapsed);
        self.credit += STEADY * self.share * (elapsed - delay).max(0.0) - delay;

        let full = self.share * BURST_NS;
        if (0.0..full).contains(&self.credit) {
            return Account::Open;
        }
        // Without the probes the program runs faster, and so hits the remaining ones more often.
        let useful = (self.elapsed - self.delay).max(self.elapsed / 50.0);
        let keep = (AFTER_DROP * self.share * useful / self.delay).min(1.0 - AFTER_DROP);
        let account = if self.credit < 0.0 { Account::Spent(keep) } else { Account::Cleared };
        (self.credit, self.delay, self.elapsed) = (self.credit.clamp(full / 10.0, full), 0.0, 0.0);
        account
    }
}
