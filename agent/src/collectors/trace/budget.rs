//! Keeps tracing within its overhead budget, by choosing the hottest functions and loops to stop tracing.

use rustc_hash::FxHashMap;

use super::plan::{ItemId, Plan};
use crate::{
    probes::budget::{BudgetState, OverheadBudget},
    target::Members,
};

pub struct TraceBudget {
    budget: OverheadBudget,
    /// The nanoseconds that each probe site has cost since the budget was last replenished or exceeded.
    cost_by_site: FxHashMap<usize, u64>,
}

impl TraceBudget {
    pub fn new(budget: OverheadBudget) -> Self {
        Self { budget, cost_by_site: FxHashMap::default() }
    }

    /// Charges one hit of a probe site to the budget.
    pub fn charge(&mut self, tid: u32, site: usize, is_emulated: bool) {
        *self.cost_by_site.entry(site).or_default() += self.budget.charge(tid, is_emulated);
    }

    /// If the budget is exceeded, flags the hottest items of the plan as dropped, and returns them.
    pub fn enforce(&mut self, plan: &mut Plan, members: &Members) -> Vec<ItemId> {
        let dropped = match self.budget.check(members) {
            BudgetState::WithinBudget => return Vec::new(),
            BudgetState::Replenished => Vec::new(),
            BudgetState::Exceeded { keep_fraction } => drop_hottest(plan, &self.cost_by_site, keep_fraction),
        };
        self.cost_by_site.clear();
        dropped
    }
}

/// Drops items, hottest first, until at most `keep_fraction` of the cost is left. Returns the items that it has dropped.
fn drop_hottest(plan: &mut Plan, cost_by_site: &FxHashMap<usize, u64>, keep_fraction: f64) -> Vec<ItemId> {
    let mut sites_of: FxHashMap<ItemId, Vec<usize>> = FxHashMap::default();
    for &site in cost_by_site.keys() {
        for &item in &plan.sites[site].needed_by {
            sites_of.entry(item).or_default().push(site);
        }
    }
    // The cost of a site is split among the items that need it, so that one hot exit does not get them all dropped.
    let weight = |item: &ItemId| {
        sites_of[item].iter().map(|site| cost_by_site[site] / plan.sites[*site].needed_by.len() as u64).sum::<u64>()
    };
    let mut hottest: Vec<ItemId> = sites_of.keys().copied().collect();
    hottest.sort_by_cached_key(|item| std::cmp::Reverse((weight(item), *item)));

    let mut remaining_sites = cost_by_site.clone();
    let mut remaining_cost: u64 = remaining_sites.values().sum();
    let allowed_cost = (remaining_cost as f64 * keep_fraction) as u64;
    let mut dropped = Vec::new();
    for item in hottest {
        if remaining_cost <= allowed_cost {
            break;
        }
        for item in plan.with_loops(item) {
            if !std::mem::replace(&mut plan.items[item].is_dropped, true) {
                dropped.push(item);
            }
            let freed = sites_of.get(&item).into_iter().flatten().filter(|&&site| !plan.is_needed(&plan.sites[site]));
            remaining_cost -= freed.filter_map(|site| remaining_sites.remove(site)).sum::<u64>();
        }
    }
    dropped
}
