//! Attaches the probes of a plan. The kernel removes probes only by the whole link, and until it has, a hot probe can
//! slow the target a hundredfold. So the probes are split into small shards, and a drop replaces only the shards that it
//! affects, the hottest first. [`rprofd_shared::trace`] tells how the eBPF program knows a shard from its replacement.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_shared::{
    probe::Action,
    trace::{IN_GO, SHARDS, SITES_IN_ROW, TraceControl, shard_of},
};

use super::plan::{ItemId, Plan};
use crate::{
    collector::Context,
    kernel::ControlSection,
    probes::{Group, Probes, Site},
    target::ModuleCache,
    time::{MILLISECOND, now},
};

/// Generations count from one to this and then start again, since they share a byte with [`IN_GO`].
const MAX_GENERATION: u8 = IN_GO - 1;
/// Shards are replaced for about this long at a time, so that events and the budget are seen to in between.
const REPLACEMENT_SLICE_NS: u64 = 10 * MILLISECOND;

#[derive(Clone, Copy)]
struct Shard {
    group: Group,
    /// The number by which the eBPF program tells the shard's probes from the probes that they have replaced.
    generation: u8,
}

pub struct Shards {
    control: ControlSection<TraceControl>,
    current: Vec<Shard>,
    /// The shards that still have probes which are no longer needed, each with what those probes have cost lately.
    stale: BTreeMap<usize, u64>,
}

impl Shards {
    pub fn new(control: ControlSection<TraceControl>, probes: &mut Probes) -> Self {
        let current = (0..SHARDS).map(|_| Shard { group: probes.new_group(), generation: 1 }).collect();
        Self { control, current, stale: BTreeMap::new() }
    }

    /// Adds a probe for each of the sites with these `ids` that is still needed. The probes are attached in the order of
    /// their ids, so a function's entry is not probed before its exits are.
    pub fn add_probes(
        &self,
        probes: &mut Probes,
        modules: &ModuleCache,
        plan: &Plan,
        ids: impl Iterator<Item = usize>,
    ) {
        let mut by_group_and_module: BTreeMap<(Group, u32), Vec<Site>> = BTreeMap::new();
        for (id, site) in ids.map(|id| (id as u32, &plan.sites[id])).filter(|(_, site)| plan.is_needed(site)) {
            let Shard { group, generation } = self.current[shard_of(id)];
            let in_go = modules.get(site.module).is_some_and(|module| module.is_go());
            let action = Action::new(Action::TRACE, generation | if in_go { IN_GO } else { 0 });
            let probe = Site { id, ..Site::plain(site.address, action) };
            by_group_and_module.entry((group, site.module)).or_default().push(probe);
        }
        for ((group, module), sites) in by_group_and_module {
            probes.add_all(group, module, sites);
        }
    }

    /// Makes the hits of each shard's current generation count, and no others.
    pub fn activate(&self) {
        for (word, shard) in self.control.generations.iter().zip(&self.current) {
            word.set(shard.generation.into());
        }
    }

    /// Notes the shards that have probes which only the `dropped` items needed. `cost_of` a site sets their order.
    pub fn mark_stale(&mut self, plan: &Plan, dropped: &[ItemId], cost_of: impl Fn(usize) -> u64) {
        let mut is_newly_dropped = vec![false; plan.items.len()];
        for &item in dropped {
            is_newly_dropped[item] = true;
        }
        for (id, site) in plan.sites.iter().enumerate() {
            if site.needed_by.iter().any(|&item| is_newly_dropped[item]) && !plan.is_needed(site) {
                *self.stale.entry(shard_of(id as u32)).or_default() += cost_of(id);
            }
        }
    }

    /// Notes the cost of a hit of a probe that is no longer needed, which brings its shard's replacement forward.
    pub fn charge_needless_hit(&mut self, id: u32, cost_ns: u64) {
        if let Some(cost) = self.stale.get_mut(&shard_of(id)) {
            *cost += cost_ns;
        }
    }

    /// Replaces the costliest stale shards for a slice of time, and tells whether any are left.
    pub fn replace_stale(&mut self, context: &mut Context, plan: &Plan) -> bool {
        let deadline = now() + REPLACEMENT_SLICE_NS;
        while let Some((&index, _)) = self.stale.iter().max_by_key(|&(_, cost)| cost) {
            if now() >= deadline {
                return true;
            }
            self.stale.remove(&index);
            self.replace(context, plan, index);
        }
        false
    }

    /// Replaces a shard atomically, so that the code which stays traced loses no hit and reports none twice.
    fn replace(&mut self, context: &mut Context, plan: &Plan, index: usize) {
        let old = self.current[index];
        let new = Shard { group: context.probes.new_group(), generation: old.generation % MAX_GENERATION + 1 };
        self.current[index] = new;
        let rows = (index * SITES_IN_ROW..plan.sites.len()).step_by(SHARDS * SITES_IN_ROW);
        let ids = rows.flat_map(|first| first..plan.sites.len().min(first + SITES_IN_ROW));
        self.add_probes(context.probes, &context.targets.modules, plan, ids);
        context.probes.attach_group(new.group, context.targets, context.sink);
        self.control.generations[index].set(new.generation.into());
        context.probes.remove(old.group);
    }

    /// Removes all the probes, and returns the time after which no hit counts.
    pub fn stop(&mut self, probes: &mut Probes) -> u64 {
        self.control.generations.iter().for_each(|word| word.set(0));
        let time = now();
        self.stale.clear();
        let groups: BTreeSet<Group> = self.current.iter().map(|shard| shard.group).collect();
        probes.remove_all(|group| groups.contains(&group));
        time
    }
}
