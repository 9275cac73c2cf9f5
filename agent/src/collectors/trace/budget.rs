//! Keeps tracing within its overhead budget, by choosing the costliest functions and loops to stop tracing.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::plan::{ItemId, Plan};
use crate::{
    probes::budget::{BudgetState, OverheadBudget},
    target::Members,
};

/// An item is not dropped before it has cost this much in all. A flood of hits spends the budget within a millisecond of
/// the program's own time, and in so short a time even a function that is called once looks hot.
const MIN_COST_TO_DROP_NS: u64 = 500_000;

/// Nanoseconds, by the index of a probe site.
pub type CostBySite = FxHashMap<usize, u64>;

pub struct TraceBudget {
    pub budget: OverheadBudget,
    /// What each site has cost since the budget was last replenished or exceeded.
    recent: CostBySite,
    /// What each site had cost before that.
    earlier: CostBySite,
}

impl TraceBudget {
    pub fn new(budget: OverheadBudget) -> Self {
        Self { budget, recent: CostBySite::default(), earlier: CostBySite::default() }
    }

    /// Charges one hit of a probe site, which happened at `time`, to the budget.
    pub fn charge(&mut self, tid: u32, site: usize, is_emulated: bool, time: u64) {
        self.budget.skip_idle_time(time);
        *self.recent.entry(site).or_default() += self.budget.charge(tid, is_emulated);
    }

    /// If the budget is exceeded, flags the costliest items of the plan as dropped. Returns them, with the recent costs.
    pub fn enforce(&mut self, plan: &mut Plan, members: &Members) -> (Vec<ItemId>, CostBySite) {
        let dropped = match self.budget.check(members) {
            BudgetState::WithinBudget => return Default::default(),
            BudgetState::Replenished => Vec::new(),
            BudgetState::Exceeded { keep_fraction } => drop_costliest(plan, &self.recent, &self.earlier, keep_fraction),
        };
        for (&site, cost) in &self.recent {
            *self.earlier.entry(site).or_default() += cost;
        }
        (dropped, std::mem::take(&mut self.recent))
    }
}

/// The items that are to blame for the hits of a site, and the number of ways in which its cost is split among them.
///
/// The exits of a function are hit by all its calls, so they are not blamed on the other functions that can end in a
/// tail call of it. Where only such tail exits need a site, each bears the whole cost, since they are dropped together.
fn blamed_for(plan: &Plan, site: usize) -> (Vec<ItemId>, u64) {
    let traced = plan.sites[site].needed_by.iter().copied().filter(|&item| !plan.items[item].is_dropped);
    let (tail_exits, owners): (Vec<ItemId>, Vec<ItemId>) = traced.partition(|&item| plan.is_tail_exits(item));
    match owners.len() as u64 {
        0 => (tail_exits, 1),
        count => (owners, count),
    }
}

/// Drops items, costliest first, until at most `keep_fraction` of the `recent` cost is left. Returns those items.
fn drop_costliest(plan: &mut Plan, recent: &CostBySite, earlier: &CostBySite, keep_fraction: f64) -> Vec<ItemId> {
    #[derive(Default)]
    struct Account {
        sites: Vec<usize>,
        recent_ns: u64,
        total_ns: u64,
    }
    let mut accounts: FxHashMap<ItemId, Account> = FxHashMap::default();
    for (&site, &cost) in recent {
        let (blamed, ways) = blamed_for(plan, site);
        for item in blamed {
            let account = accounts.entry(item).or_default();
            account.sites.push(site);
            account.recent_ns += cost / ways;
            account.total_ns += (cost + earlier.get(&site).unwrap_or(&0)) / ways;
        }
    }
    let mut costliest: Vec<ItemId> = accounts.keys().copied().collect();
    costliest.retain(|item| accounts[item].total_ns >= MIN_COST_TO_DROP_NS);
    costliest.sort_by_key(|item| Reverse((accounts[item].recent_ns, *item)));

    let mut remaining_sites = recent.clone();
    let mut remaining_cost: u64 = remaining_sites.values().sum();
    let allowed_cost = (remaining_cost as f64 * keep_fraction) as u64;
    let mut dropped = Vec::new();
    for item in costliest {
        if remaining_cost <= allowed_cost {
            break;
        }
        let mut pending: Vec<ItemId> = plan.with_parts(item).collect();
        while let Some(item) = pending.pop() {
            if std::mem::replace(&mut plan.items[item].is_dropped, true) {
                continue;
            }
            dropped.push(item);
            for &site in accounts.get(&item).map_or(&[][..], |account| &account.sites) {
                let (others, _) = blamed_for(plan, site);
                if others.iter().all(|&other| plan.is_tail_exits(other)) {
                    pending.extend(others);
                    remaining_cost -= remaining_sites.remove(&site).unwrap_or(0);
                }
            }
        }
    }
    dropped
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rprofd_code::{
        Symbol,
        trace_probes::{BranchCondition, FunctionProbes, TraceEvent, TraceProbe},
    };

    use super::*;

    const ENTRY_NS: u64 = 1000;
    const EXIT_NS: u64 = 9000;

    /// A plan and its costs for functions that are each called some number of times, and can each end in a tail call of
    /// another, which they never make. Also returns the item of each function.
    fn plan_of(functions: &[(u64, Option<usize>)]) -> (Plan, CostBySite, Vec<ItemId>) {
        let probe = |address, event, is_in_tail_callee| TraceProbe {
            address,
            event,
            is_in_tail_callee,
            is_emulated: false,
            condition: BranchCondition::ALWAYS,
            loops: Vec::new(),
        };
        let (mut plan, mut items) = (Plan::default(), Vec::new());
        for (index, &(_, callee)) in functions.iter().enumerate() {
            let start = 2 * index as u64;
            let mut probes =
                vec![probe(start + 1, TraceEvent::Exit(8), false), probe(start, TraceEvent::Enter(8), false)];
            let callee = callee.map(|callee| callee % functions.len()).filter(|&callee| callee != index);
            probes.extend(callee.map(|callee| probe(2 * callee as u64 + 1, TraceEvent::Exit(8), true)));
            let symbol = Symbol { name: "f".into(), addresses: start..start + 2 };
            items.push(plan.add_function(1, symbol, FunctionProbes { probes, ..FunctionProbes::default() }));
        }
        let cost_of = |address: u64| functions[address as usize / 2].0 * [ENTRY_NS, EXIT_NS][address as usize % 2];
        let costs = plan.sites.iter().map(|site| cost_of(site.address)).enumerate().collect();
        (plan, costs, items)
    }

    #[test]
    fn a_function_is_not_dropped_for_a_hot_one_that_it_could_jump_to() {
        let (mut plan, costs, items) = plan_of(&[(190, Some(2)), (14_000, None), (1_000_000, None)]);
        drop_costliest(&mut plan, &costs, &CostBySite::default(), 0.1);
        assert_eq!(items.iter().map(|&item| plan.items[item].is_dropped).collect::<Vec<_>>(), [false, false, true]);
        assert!(plan.has_dropped_tail_exits(0));
    }

    #[test]
    fn a_function_that_has_cost_next_to_nothing_outlives_a_flood() {
        let (mut plan, costs, items) = plan_of(&[(3, None), (10_000, None)]);
        drop_costliest(&mut plan, &costs, &CostBySite::default(), 0.0);
        assert_eq!(items.iter().map(|&item| plan.items[item].is_dropped).collect::<Vec<_>>(), [false, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn the_costliest_functions_are_dropped_and_no_more_than_needed(
            functions in prop::collection::vec(((6..24u32).prop_map(|bits| 1u64 << bits), any::<Option<usize>>()), 1..40),
            keep_fraction in 0.0..0.6,
        ) {
            let (mut plan, costs, items) = plan_of(&functions);
            drop_costliest(&mut plan, &costs, &CostBySite::default(), keep_fraction);
            let calls_where = |is_dropped: bool| {
                let all = items.iter().zip(&functions);
                all.filter(|&(&item, _)| plan.items[item].is_dropped == is_dropped).map(|(_, f)| f.0).collect::<Vec<_>>()
            };
            let fewest_dropped = calls_where(true).into_iter().min().unwrap();
            prop_assert!(calls_where(false).iter().all(|&calls| calls <= fewest_dropped));

            let left: u64 = costs.iter().filter(|&(&site, _)| plan.is_needed(&plan.sites[site])).map(|(_, ns)| ns).sum();
            let allowed = (costs.values().sum::<u64>() as f64 * keep_fraction) as u64;
            prop_assert!(left <= allowed && left + fewest_dropped * (ENTRY_NS + EXIT_NS) > allowed);
        }
    }
}
