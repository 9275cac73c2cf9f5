//! Keeps tracing within its budget, by choosing the hottest probes to drop.

use rustc_hash::FxHashMap;

use super::plan::{Plan, UnitId};
use crate::{
    probes::budget::{Account, Budget},
    recording::Members,
};

pub struct Thrift {
    budget: Budget,
    /// The cost since the account was last cleared.
    by_station: FxHashMap<usize, u64>,
}

impl Thrift {
    pub fn new(budget: Budget) -> Self {
        Self { budget, by_station: FxHashMap::default() }
    }

    pub fn charge(&mut self, tid: u32, station: usize, cheap: bool) {
        *self.by_station.entry(station).or_default() += self.budget.charge(tid, cheap);
    }

    /// Marks units as dropped if the budget is spent, and returns those.
    pub fn enforce(&mut self, plan: &mut Plan, members: &Members) -> Vec<UnitId> {
        let dropped = match self.budget.settle(members) {
            Account::Open => return Vec::new(),
            Account::Cleared => Vec::new(),
            Account::Spent(keep) => drop_hottest(plan, &self.by_station, keep),
        };
        self.by_station.clear();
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
    let allowed = (left as f64 * keep) as u64;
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
