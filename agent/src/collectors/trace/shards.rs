//! Places the probes of a plan. The kernel removes probes only by the whole set, and until it has, a hot one can slow
//! the target a hundredfold. So they are kept in small sets, and a drop replaces only those that it touches.

use std::collections::BTreeMap;

use rprofd_shared::probe::{Action, SHARDS, shard_of};

use super::plan::{Plan, UnitId};
use crate::{
    probes::{Group, Site},
    recording::Context,
    sys::now,
};

pub struct Shards {
    /// The probes that count, and the number by which the kernel tells them from those that they replaced.
    current: [(Group, u8); SHARDS],
}

impl Shards {
    pub fn new(context: &mut Context) -> Self {
        Self { current: std::array::from_fn(|_| (context.probes.new_group(), 1)) }
    }

    /// Asks for the probes whose numbers are `wanted`.
    pub fn place(&self, context: &mut Context, plan: &Plan, wanted: impl Fn(u32) -> bool) {
        let mut sets: BTreeMap<(Group, u32), (Action, Vec<Site>)> = BTreeMap::new();
        for (number, station) in
            (0..).zip(&plan.stations).filter(|(at, station)| wanted(*at) && plan.is_needed(station))
        {
            let (group, generation) = self.current[shard_of(number)];
            let (action, sites) = sets.entry((group, station.module)).or_insert_with(|| {
                let in_go = context.library.get(station.module).is_some_and(|module| module.is_go());
                (Action::new(Action::TRACE, generation | if in_go { Action::IN_GO } else { 0 }), Vec::new())
            });
            sites.push(Site { number, on_return: station.on_return, ..Site::plain(station.address, *action) });
        }
        sets.into_iter().for_each(|((group, module), (_, sites))| context.probes.add_all(group, module, sites));
    }

    pub fn start(&self, context: &Context) {
        let control = &context.kernel.control;
        control.generations.iter().zip(self.current).for_each(|(word, (_, generation))| word.set(generation.into()));
    }

    /// Replaces each set at one stroke, so that what stays traced loses no hit and sees none twice.
    pub fn take_out(&mut self, context: &mut Context, plan: &Plan, dropped: &[UnitId]) {
        let (mut is_dropped, mut old) = (vec![false; plan.units.len()], BTreeMap::new());
        dropped.iter().for_each(|&unit| is_dropped[unit] = true);
        for (number, station) in (0..).zip(&plan.stations) {
            if station.units.iter().any(|&unit| is_dropped[unit]) && !plan.is_needed(station) {
                old.insert(shard_of(number), self.current[shard_of(number)]);
            }
        }
        for (&shard, (_, generation)) in &old {
            self.current[shard] = (context.probes.new_group(), generation % (Action::IN_GO - 1) + 1);
        }
        self.place(context, plan, |number| old.contains_key(&shard_of(number)));
        context.attach_probes();
        self.start(context);
        old.into_values().for_each(|(group, _)| context.probes.remove(group));
    }

    /// Returns the time after which no hit counts.
    pub fn stop(&self, context: &mut Context) -> u64 {
        context.kernel.control.generations.iter().for_each(|word| word.set(0));
        let time = now();
        self.current.iter().for_each(|&(group, _)| context.probes.remove(group));
        time
    }
}
