//! Gets each process that has Kokkos to report its events: through the helper or, failing that, by probes on regions.

use std::collections::{BTreeMap, BTreeSet};

use libc::user_regs_struct;
use rprofd_helper::KOKKOS_IMAGE;
use rprofd_shared::probe::Action;

use super::runtime::Runtime;
use crate::{
    inject::{self, Obstacle},
    parser::Module,
    probes::{Group, Site},
    recording::Context,
    target::describe,
    tracer::Held,
};

/// Calls of the helper that may find Kokkos not yet initialised.
const MAX_ATTEMPTS: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The next thread at the safe point takes the helper.
    Wanted,
    /// This thread has been sent to call the helper.
    Calling(u32),
    Hooked,
    RegionsOnly,
}

struct Target {
    stage: Stage,
    module: u32,
    attempts: u32,
}

pub struct Hooks {
    as_tool: bool,
    /// By module.
    runtimes: BTreeMap<u32, Runtime>,
    /// By process.
    targets: BTreeMap<u32, Target>,
    safe_points: Group,
    regions: Group,
    helpers: Group,
}

impl Hooks {
    pub fn new(context: &mut Context, as_tool: bool) -> Self {
        context.kernel.control.hold_for_code.set(1);
        let [safe_points, regions, helpers] = [(); 3].map(|()| context.probes.new_group());
        let hooks =
            Self { as_tool, runtimes: BTreeMap::new(), targets: BTreeMap::new(), safe_points, regions, helpers };
        hooks.update_probes(context);
        hooks
    }

    pub fn have_found_kokkos(&self) -> bool {
        !self.runtimes.is_empty()
    }

    /// Whether the helper speaks for this process.
    pub fn is_hooked(&self, pid: u32) -> bool {
        self.targets.get(&pid).is_some_and(|target| target.stage == Stage::Hooked)
    }

    fn update_probes(&self, context: &mut Context) {
        let at = |wanted: fn(Stage) -> bool| -> BTreeSet<u32> {
            self.targets.iter().filter(|(_, target)| wanted(target.stage)).map(|(&pid, _)| pid).collect()
        };
        context.probes.confine(self.safe_points, at(|stage| matches!(stage, Stage::Wanted | Stage::Calling(_))));
        context.probes.confine(self.regions, at(|stage| stage == Stage::RegionsOnly));
    }

    pub fn add_module(&mut self, context: &mut Context, number: u32, module: &Module) {
        inject::listen(context, self.helpers, (number, module), KOKKOS_IMAGE, Action::KOKKOS);
        if let Some(runtime) = Runtime::find(module) {
            if let Some(address) = runtime.safe_point {
                context.probes.add(self.safe_points, number, Site::plain(address, Action::new(Action::SUMMON, 0)));
            }
            for &(address, event) in &runtime.region_sites {
                context.probes.add(
                    self.regions,
                    number,
                    Site::plain(address, Action::new(Action::KOKKOS, event as u8)),
                );
            }
            self.runtimes.insert(number, runtime);
        }
    }

    /// Call when a process has mapped other modules.
    pub fn examine(&mut self, context: &mut Context, pid: u32) {
        let Some(member) = context.members.get(pid).filter(|_| !self.as_tool && !self.targets.contains_key(&pid))
        else {
            return;
        };
        let runtimes = member
            .modules()
            .filter_map(|(module, bias)| Some((self.runtimes.get(&module)?.arguments(bias).is_some(), module)));
        let Some((is_whole, module)) = runtimes.max() else { return };
        self.targets.insert(pid, Target { stage: Stage::Wanted, module, attempts: 0 });
        if !is_whole {
            self.give_up(context, pid, "the linker has removed the functions that register a tool");
        }
        self.update_probes(context);
    }

    pub fn forget(&mut self, context: &mut Context, pid: u32) {
        self.targets.remove(&pid);
        self.update_probes(context);
    }

    fn set_stage(&mut self, context: &mut Context, pid: u32, stage: Stage) {
        self.targets.entry(pid).and_modify(|target| target.stage = stage);
        self.update_probes(context);
    }

    fn give_up(&mut self, context: &mut Context, pid: u32, obstacle: Obstacle) {
        self.set_stage(context, pid, Stage::RegionsOnly);
        let message = format!(
            "{} cannot take the helper, because {obstacle}; its Kokkos regions are traced, but no kernels or \
             allocations. `rprofctl run --kokkos` needs no injection",
            describe(pid)
        );
        context.warn("no_helper", message);
    }

    /// The helper has been called, and tells whether its callbacks are in place.
    pub fn hear(&mut self, context: &mut Context, pid: u32, hooked: bool) {
        self.set_stage(context, pid, if hooked { Stage::Hooked } else { Stage::Wanted });
    }

    pub fn divert(&mut self, context: &mut Context, held: &Held) -> Option<user_regs_struct> {
        let target = self.targets.get_mut(&held.pid).filter(|_| !held.is_in_syscall())?;
        let (module, bias) = context.members.get(held.pid)?.modules().find(|&(module, _)| module == target.module)?;
        let outcome = match target.stage {
            Stage::Wanted if target.attempts < MAX_ATTEMPTS => {
                inject::call_helper(context, held, KOKKOS_IMAGE, &self.runtimes[&module].arguments(bias)?)
            }
            Stage::Wanted => Err("Kokkos is not initialised"),
            // It is back, and the helper has said nothing.
            Stage::Calling(tid) if tid == held.tid => Err(inject::NOT_MAPPED),
            _ => return None,
        };
        (target.stage, target.attempts) = (Stage::Calling(held.tid), target.attempts + 1);
        outcome.map_err(|obstacle| self.give_up(context, held.pid, obstacle)).ok()
    }
}
