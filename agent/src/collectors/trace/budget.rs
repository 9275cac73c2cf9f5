//! Keeps what probes cost the target within a share of its time, by choosing the hottest to drop.

use rustc_hash::FxHashMap;

use super::plan::{Plan, UnitId};
use crate::{
    collectors::{MILLISECOND, SECOND},
    probes::cost::HitCost,
    recording::Members,
    sys::now,
};

/// Accounts are settled no more often than this.
const WINDOW: u64 = 10 * MILLISECOND;
/// The part of the budget that may be used for good. The rest is for bursts, and for the time that dropping takes.
const STEADY: f64 = 0.7;
/// A drop goes down to this part of the budget, so that the next is far off.
const AFTER_DROP: f64 = 0.4;
/// The budget for this long may be spent in one burst.
const BURST: u64 = SECOND;

pub struct Budget {
    share: f64,
    cost: HitCost,
    /// Nanoseconds that may still be spent.
    credit: f64,
    settled_at: u64,
    cpu_ns: u64,
    /// Since accounts were last settled.
    by_thread: FxHashMap<u32, u64>,
    /// Since the credit was last full: the cost by station, the delay, and the time.
    by_station: FxHashMap<usize, u64>,
    delay: f64,
    elapsed: f64,
}

impl Budget {
    pub fn new(percent: f64, cost: HitCost) -> Self {
        let (share, by_thread, by_station) = (percent / 100.0, FxHashMap::default(), FxHashMap::default());
        let credit = share * BURST as f64;
        Self { share, cost, credit, settled_at: now(), cpu_ns: 0, by_thread, by_station, delay: 0.0, elapsed: 0.0 }
    }

    pub fn charge(&mut self, tid: u32, station: usize, cheap: bool) {
        let cost = if cheap { self.cost.emulated } else { self.cost.stepped };
        *self.by_thread.entry(tid).or_default() += cost;
        *self.by_station.entry(station).or_default() += cost;
    }

    /// Marks units as dropped if the budget is spent, and returns those.
    pub fn enforce(&mut self, plan: &mut Plan, members: &Members) -> Vec<UnitId> {
        let time = now();
        if time < self.settled_at + WINDOW {
            return Vec::new();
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

        let full = self.share * BURST as f64;
        if (0.0..full).contains(&self.credit) {
            return Vec::new();
        }
        // Without the probes the program runs faster, and so hits the remaining ones more often.
        let useful = (self.elapsed - self.delay).max(self.elapsed / 50.0);
        let keep = AFTER_DROP * self.share * useful / self.delay;
        let dropped = if self.credit < 0.0 { drop_hottest(plan, &self.by_station, keep) } else { Vec::new() };
        self.by_station.clear();
        (self.credit, self.delay, self.elapsed) = (self.credit.clamp(full / 10.0, full), 0.0, 0.0);
        dropped
    }
}

/// Drops units until the share `keep` of the cost is left.
fn drop_hottest(plan: &mut Plan, by_station: &FxHashMap<usize, u64>, keep: f64) -> Vec<UnitId> {
    let mut stations_of: FxHashMap<UnitId, Vec<usize>> = FxHashMap::default();
    for &station in by_station.keys() {
        plan.stations[station].units.iter().for_each(|&unit| stations_of.entry(unit).or_default().push(station));
    }
    // A probe that several units need counts a little for each, so that one hot exit does not cost them all.
    let weight = |unit: &UnitId| {
        stations_of[unit].iter().map(|at| by_station[at] / plan.stations[*at].units.len() as u64).sum::<u64>()
    };
    let mut hottest: Vec<UnitId> = stations_of.keys().copied().collect();
    hottest.sort_by_cached_key(|unit| std::cmp::Reverse((weight(unit), *unit)));

    let (mut costs, mut dropped) = (by_station.clone(), Vec::new());
    let mut left: u64 = costs.values().sum();
    let allowed = (left as f64 * keep.min(1.0 - AFTER_DROP)) as u64;
    for unit in hottest {
        if left <= allowed {
            break;
        }
        for unit in plan.family(unit) {
            if !std::mem::replace(&mut plan.units[unit].dropped, true) {
                dropped.push(unit);
            }
            let freed = stations_of.get(&unit).into_iter().flatten().filter(|&&at| !plan.is_needed(&plan.stations[at]));
            left -= freed.filter_map(|station| costs.remove(station)).sum::<u64>();
        }
    }
    dropped
}
