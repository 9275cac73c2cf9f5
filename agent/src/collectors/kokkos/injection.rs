//! Makes each process that has Kokkos report its events. The helper is injected where that is possible. In any other
//! process, probes on the functions that push and pop a region report regions only.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_helper::KOKKOS_IMAGE;
use rprofd_shared::probe::Action;

use super::runtime::Runtime;
use crate::{
    collector::Context,
    inject::{self, InjectionError},
    parser::Module,
    probes::{Group, Probes, Site},
    process::describe,
    tracer::Held,
};

/// The most calls of the helper in one process. The helper is called again if it finds Kokkos not yet initialised.
const MAX_ATTEMPTS: u32 = 100;

/// How far the injection into one process has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The next thread that reaches the safe point is to call the helper.
    AwaitingSafePoint,
    /// The thread with this id has been redirected to call the helper.
    Calling(u32),
    /// The helper has registered its callbacks.
    Hooked,
    /// The injection has failed, so the process has probes on its region functions.
    RegionsOnly,
}

/// The injection into one process.
struct Injection {
    stage: Stage,
    /// The id of the module that has the process's Kokkos runtime.
    module: u32,
    attempts: u32,
}

pub struct Injector {
    /// Whether Kokkos itself loads the helper as a tool, so that nothing is injected.
    is_loaded_as_tool: bool,
    /// The Kokkos runtimes that have been found, by module id.
    runtimes: BTreeMap<u32, Runtime>,
    /// The injection into each process that has Kokkos, by process id.
    injections: BTreeMap<u32, Injection>,
    safe_point_probes: Group,
    region_probes: Group,
    helper_probes: Group,
}

impl Injector {
    pub fn new(probes: &mut Probes, is_loaded_as_tool: bool) -> Self {
        let injector = Self {
            is_loaded_as_tool,
            runtimes: BTreeMap::new(),
            injections: BTreeMap::new(),
            safe_point_probes: probes.new_group(),
            region_probes: probes.new_group(),
            helper_probes: probes.new_group(),
        };
        injector.restrict_probes(probes);
        injector
    }

    pub fn has_found_kokkos(&self) -> bool {
        !self.runtimes.is_empty()
    }

    /// Whether the helper reports the events of this process.
    pub fn is_hooked(&self, pid: u32) -> bool {
        self.injections.get(&pid).is_some_and(|injection| injection.stage == Stage::Hooked)
    }

    /// Keeps the safe-point probes and the region probes to the processes whose stage needs them.
    fn restrict_probes(&self, probes: &mut Probes) {
        let pids_at = |is_wanted: fn(Stage) -> bool| -> BTreeSet<u32> {
            self.injections.iter().filter(|(_, injection)| is_wanted(injection.stage)).map(|(&pid, _)| pid).collect()
        };
        let injecting = pids_at(|stage| matches!(stage, Stage::AwaitingSafePoint | Stage::Calling(_)));
        probes.restrict(self.safe_point_probes, injecting);
        probes.restrict(self.region_probes, pids_at(|stage| stage == Stage::RegionsOnly));
    }

    /// Adds the probe sites of a new module, if the module is the helper or has a Kokkos runtime.
    pub fn add_module(&mut self, probes: &mut Probes, id: u32, module: &Module) {
        inject::probe_helper(probes, self.helper_probes, id, module, KOKKOS_IMAGE, Action::KOKKOS);
        let Some(runtime) = Runtime::find(module) else { return };
        if let Some(address) = runtime.safe_point {
            probes.add(self.safe_point_probes, id, Site::plain(address, Action::new(Action::HOLD, Action::KOKKOS)));
        }
        for &(address, code) in &runtime.region_sites {
            probes.add(self.region_probes, id, Site::plain(address, Action::new(Action::KOKKOS, code as u8)));
        }
        self.runtimes.insert(id, runtime);
    }

    /// Begins the injection into a process if it has Kokkos by now. Call this whenever its mappings have changed.
    pub fn examine_process(&mut self, context: &mut Context, pid: u32) {
        if self.is_loaded_as_tool || self.injections.contains_key(&pid) {
            return;
        }
        let Some(member) = context.targets.members.get(pid) else { return };
        let runtimes = member
            .modules()
            .filter_map(|(module, bias)| Some((self.runtimes.get(&module)?.helper_arguments(bias).is_some(), module)));
        // Of several runtimes in a process, prefer a runtime that can register a tool.
        let Some((can_register_tool, module)) = runtimes.max() else { return };
        self.injections.insert(pid, Injection { stage: Stage::AwaitingSafePoint, module, attempts: 0 });
        if !can_register_tool {
            self.fall_back_to_regions(context, pid, "the linker has removed the functions that register a tool");
        }
        self.restrict_probes(context.probes);
    }

    pub fn forget_process(&mut self, probes: &mut Probes, pid: u32) {
        self.injections.remove(&pid);
        self.restrict_probes(probes);
    }

    fn set_stage(&mut self, probes: &mut Probes, pid: u32, stage: Stage) {
        if let Some(injection) = self.injections.get_mut(&pid) {
            injection.stage = stage;
        }
        self.restrict_probes(probes);
    }

    fn fall_back_to_regions(&mut self, context: &mut Context, pid: u32, reason: InjectionError) {
        self.set_stage(context.probes, pid, Stage::RegionsOnly);
        let message = format!(
            "{} cannot take the helper, because {reason}; its Kokkos regions are traced, but no kernels or \
             allocations. `rprofctl run --kokkos` needs no injection",
            describe(pid)
        );
        context.sink.warn("no_helper", message);
    }

    /// Handles the helper's reply to a call, which tells whether the helper has registered its callbacks.
    pub fn handle_helper_reply(&mut self, probes: &mut Probes, pid: u32, is_hooked: bool) {
        self.set_stage(probes, pid, if is_hooked { Stage::Hooked } else { Stage::AwaitingSafePoint });
    }

    /// Makes a thread that is held at the safe point call the helper. Returns `None` if the thread is to go on unchanged.
    pub fn redirect_to_helper(&mut self, context: &mut Context, held: &Held) -> Option<()> {
        if held.reason != Action::KOKKOS || held.registers.syscall().is_some() {
            return None;
        }
        let injection = self.injections.get_mut(&held.pid)?;
        let member = context.targets.members.get(held.pid)?;
        let (module, bias) = member.modules().find(|&(module, _)| module == injection.module)?;
        let outcome = match injection.stage {
            Stage::AwaitingSafePoint if injection.attempts < MAX_ATTEMPTS => {
                let arguments = self.runtimes[&module].helper_arguments(bias)?;
                inject::call_helper(context.targets, held, KOKKOS_IMAGE, &arguments)
            }
            Stage::AwaitingSafePoint => Err("Kokkos is not initialised"),
            // The redirected thread is back at the safe point with no reply from the helper, so the helper never ran.
            Stage::Calling(tid) if tid == held.tid => Err(inject::NOT_MAPPED),
            _ => return None,
        };
        injection.stage = Stage::Calling(held.tid);
        injection.attempts += 1;
        outcome.inspect_err(|reason| self.fall_back_to_regions(context, held.pid, reason)).ok()
    }
}
