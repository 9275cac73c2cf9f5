//! Attaches the probes of a plan. The kernel removes probes only by the whole link, and until it has, a hot probe can
//! slow the target a hundredfold. So the probes are split into small shards, and a drop replaces only the shards that it
//! affects. [`rprofd_shared::trace`] tells how the eBPF program knows a shard from its replacement.

use std::collections::BTreeMap;

use rprofd_shared::{
    probe::Action,
    trace::{IN_GO, SHARDS, TraceControl, shard_of},
};

use super::plan::{ItemId, Plan};
use crate::{
    collector::Context,
    kernel::ControlSection,
    probes::{Group, Probes, Site},
    target::ModuleCache,
    time::now,
};

/// Generations count from one to this and then start again, since they share a byte with [`IN_GO`].
const MAX_GENERATION: u8 = IN_GO - 1;

#[derive(Clone, Copy)]
struct Shard {
    group: Group,
    /// The number by which the eBPF program tells the shard's probes from the probes that they have replaced.
    generation: u8,
}

pub struct Shards {
    control: ControlSection<TraceControl>,
    current: [Shard; SHARDS],
}

impl Shards {
    pub fn new(control: ControlSection<TraceControl>, probes: &mut Probes) -> Self {
        Self { control, current: std::array::from_fn(|_| Shard { group: probes.new_group(), generation: 1 }) }
    }

    /// Adds a probe for each site of the plan that is still needed and whose id `is_wanted`.
    pub fn add_probes(&self, probes: &mut Probes, modules: &ModuleCache, plan: &Plan, is_wanted: impl Fn(u32) -> bool) {
        let mut by_group_and_module: BTreeMap<(Group, u32), Vec<Site>> = BTreeMap::new();
        for (id, site) in (0..).zip(&plan.sites).filter(|(id, site)| is_wanted(*id) && plan.is_needed(site)) {
            let Shard { group, generation } = self.current[shard_of(id)];
            let in_go = modules.get(site.module).is_some_and(|module| module.is_go());
            let action = Action::new(Action::TRACE, generation | if in_go { IN_GO } else { 0 });
            let probe = Site { id, on_return: site.on_return, ..Site::plain(site.address, action) };
            by_group_and_module.entry((group, site.module)).or_default().push(probe);
        }
        for ((group, module), sites) in by_group_and_module {
            probes.add_all(group, module, sites);
        }
    }

    /// Makes the hits of each shard's current generation count, and no others.
    pub fn activate(&self) {
        for (word, shard) in self.control.generations.iter().zip(self.current) {
            word.set(shard.generation.into());
        }
    }

    /// Removes the probes that only the `dropped` items needed. Each affected shard is replaced atomically, so that the
    /// code which stays traced loses no hit and reports none twice.
    pub fn remove_dropped(&mut self, context: &mut Context, plan: &Plan, dropped: &[ItemId]) {
        let mut is_newly_dropped = vec![false; plan.items.len()];
        for &item in dropped {
            is_newly_dropped[item] = true;
        }
        let mut replaced = BTreeMap::new();
        for (id, site) in (0..).zip(&plan.sites) {
            if site.needed_by.iter().any(|&item| is_newly_dropped[item]) && !plan.is_needed(site) {
                replaced.insert(shard_of(id), self.current[shard_of(id)]);
            }
        }
        for (&index, old) in &replaced {
            let generation = old.generation % MAX_GENERATION + 1;
            self.current[index] = Shard { group: context.probes.new_group(), generation };
        }
        self.add_probes(context.probes, &context.targets.modules, plan, |id| replaced.contains_key(&shard_of(id)));
        context.attach_probes();
        self.activate();
        for old in replaced.into_values() {
            context.probes.remove(old.group);
        }
    }

    /// Removes all the probes, and returns the time after which no hit counts.
    pub fn stop(&self, probes: &mut Probes) -> u64 {
        self.control.generations.iter().for_each(|word| word.set(0));
        let time = now();
        self.current.iter().for_each(|shard| probes.remove(shard.group));
        time
    }
}
