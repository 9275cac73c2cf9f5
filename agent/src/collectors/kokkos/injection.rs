//! Makes each process that has Kokkos report its events. A launched process loads the helper as its tool. Otherwise the
//! helper is injected where that is possible. In any other process, probes on the functions that push and pop a region report regions only.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_code::system_code::is_system_library;
use rprofd_helper::KOKKOS_IMAGE;
use rprofd_shared::{
    event::KokkosEvent,
    kokkos::{HOOKED, WITHOUT_REGIONS},
    probe::Action,
};

use super::{runtime::Runtime, tool_variable};
use crate::{
    collector::Context,
    inject::{self, InjectionError},
    parser::Module,
    probes::{Group, Probes, Site},
    process::describe,
    time::{MILLISECOND, now},
    tracer::Held,
};

/// The most calls of the helper in one process. The helper is called again if it finds Kokkos not yet initialised.
const MAX_ATTEMPTS: u32 = 100;
/// How long Kokkos is given to load its tool once it has begun to initialise. The helper is then injected instead.
const TOOL_LOADING_NS: u64 = 500 * MILLISECOND;

const NO_SETTERS: InjectionError = "the linker has removed the functions that register a tool";

/// How far the injection into one process has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The environment names the helper as Kokkos's tool, and Kokkos has not begun to run.
    AwaitingKokkos,
    /// Kokkos has begun to run, and is expected to load its tool by this time.
    AwaitingTool(u64),
    /// The next thread that reaches the safe point is to call the helper.
    AwaitingSafePoint,
    /// The thread with this id has been redirected to call the helper.
    Calling(u32),
    /// The helper has registered its callbacks.
    Hooked,
    /// The helper has registered all callbacks but those of regions, so the process has probes on its region functions.
    HookedWithoutRegions,
    /// The injection has failed, so the process has probes on its region functions.
    RegionsOnly,
}

/// The injection into one process.
struct Injection {
    stage: Stage,
    /// The id of the module that has the process's Kokkos runtime.
    module: u32,
    attempts: u32,
    /// The thread that has been sent back to the safe point that it had just passed.
    repeating_thread: Option<u32>,
}

pub struct Injector {
    /// Whether the client has named the helper in the targets' environment.
    is_named_in_environment: bool,
    /// Whether the helper reports spans through a probe, and not through its ring.
    is_synchronous: bool,
    /// The variable from which the Kokkos in each module loads a tool, by module id.
    tool_variables: BTreeMap<u32, &'static str>,
    /// The processes whose tool variable has been examined, each with whether it names the helper.
    names_helper: BTreeMap<u32, bool>,
    /// The Kokkos runtimes that have been found, by module id.
    runtimes: BTreeMap<u32, Runtime>,
    /// The injection into each process that has Kokkos, by process id.
    injections: BTreeMap<u32, Injection>,
    safe_point_probes: Group,
    region_probes: Group,
    helper_probes: Group,
}

impl Injector {
    pub fn new(probes: &mut Probes, is_named_in_environment: bool, is_synchronous: bool) -> Self {
        let injector = Self {
            is_named_in_environment,
            is_synchronous,
            tool_variables: BTreeMap::new(),
            names_helper: BTreeMap::new(),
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

    /// Whether the helper reports the regions of this process.
    pub fn reports_regions(&self, pid: u32) -> bool {
        self.injections.get(&pid).is_some_and(|injection| injection.stage == Stage::Hooked)
    }

    /// Keeps the safe-point probes and the region probes to the processes whose stage needs them.
    fn restrict_probes(&self, probes: &mut Probes) {
        let pids_at = |is_wanted: fn(Stage) -> bool| -> BTreeSet<u32> {
            self.injections.iter().filter(|(_, injection)| is_wanted(injection.stage)).map(|(&pid, _)| pid).collect()
        };
        let injecting =
            pids_at(|stage| matches!(stage, Stage::AwaitingKokkos | Stage::AwaitingSafePoint | Stage::Calling(_)));
        probes.restrict(self.safe_point_probes, injecting);
        probes.restrict(
            self.region_probes,
            pids_at(|stage| matches!(stage, Stage::HookedWithoutRegions | Stage::RegionsOnly)),
        );
    }

    /// Adds the probe sites of a new module, if the module is the helper or has a Kokkos runtime.
    pub fn add_module(&mut self, probes: &mut Probes, id: u32, module: &Module) {
        // The probe that activates the helper comes last.
        if self.is_synchronous {
            inject::probe_synchronous_events(probes, self.helper_probes, id, module, KOKKOS_IMAGE, Action::KOKKOS);
        }
        inject::probe_helper(probes, self.helper_probes, id, module, KOKKOS_IMAGE, Action::KOKKOS);
        let runtime = Runtime::find(module);
        if self.is_named_in_environment && (runtime.is_some() || !is_system_library(module.name())) {
            self.tool_variables.extend(tool_variable::read_by(module).map(|variable| (id, variable)));
        }
        let Some(runtime) = runtime else { return };
        for &address in &runtime.safe_points {
            probes.add(self.safe_point_probes, id, Site::plain(address, Action::new(Action::HOLD, Action::KOKKOS)));
        }
        for &(address, code) in &runtime.region_sites {
            probes.add(self.region_probes, id, Site::plain(address, Action::new(Action::KOKKOS, code as u8)));
        }
        self.runtimes.insert(id, runtime);
    }

    /// Begins the injection into a process if it has Kokkos by now. Call this whenever its mappings have changed.
    pub fn examine_process(&mut self, context: &mut Context, pid: u32) {
        if self.injections.contains_key(&pid) {
            return;
        }
        let Some(member) = context.targets.members.get(pid) else { return };
        let variable = member.modules().find_map(|(module, _)| self.tool_variables.get(&module));
        let will_load_helper = variable.is_some_and(|variable| {
            let rename =
                || tool_variable::point_at_helper(&member.process, &context.targets.caller, variable).is_some();
            *self.names_helper.entry(pid).or_insert_with(rename)
        });
        let runtimes = member.modules().filter_map(|(module, bias)| {
            Some((self.runtimes.get(&module)?.helper_arguments(bias, false).is_some(), module))
        });
        // Of several runtimes in a process, prefer a runtime that can register a tool.
        let Some((can_register_tool, module)) = runtimes.max() else { return };
        let stage = if will_load_helper { Stage::AwaitingKokkos } else { Stage::AwaitingSafePoint };
        self.injections.insert(pid, Injection { stage, module, attempts: 0, repeating_thread: None });
        if !can_register_tool && !will_load_helper {
            self.fall_back_to_regions(context, pid, NO_SETTERS);
        }
        self.restrict_probes(context.probes);
    }

    /// Begins the injection into each process whose Kokkos has not loaded the helper in time.
    pub fn stop_waiting_for_tools(&mut self, probes: &mut Probes) {
        let is_overdue = |injection: &&mut Injection| matches!(injection.stage, Stage::AwaitingTool(by) if by <= now());
        let overdue = self.injections.values_mut().filter(is_overdue);
        if overdue.map(|injection| injection.stage = Stage::AwaitingSafePoint).count() > 0 {
            self.restrict_probes(probes);
        }
    }

    pub fn forget_process(&mut self, probes: &mut Probes, pid: u32) {
        self.injections.remove(&pid);
        self.names_helper.remove(&pid);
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

    /// Handles the event with which the helper tells whether it has registered its callbacks.
    pub fn handle_helper_reply(&mut self, probes: &mut Probes, reply: &KokkosEvent) {
        let stage = match (reply.code, reply.size) {
            (HOOKED, WITHOUT_REGIONS) => Stage::HookedWithoutRegions,
            (HOOKED, _) => Stage::Hooked,
            _ => Stage::AwaitingSafePoint,
        };
        self.set_stage(probes, reply.header.pid, stage);
    }

    /// Makes a thread that is held at the safe point call the helper. Returns `None` if the thread is to go on unchanged.
    pub fn redirect_to_helper(&mut self, context: &mut Context, held: &Held) -> Option<()> {
        if held.reason != Action::KOKKOS || held.registers.syscall().is_some() {
            return None;
        }
        let injection = self.injections.get_mut(&held.pid)?;
        let member = context.targets.members.get(held.pid)?;
        let (module, bias) = member.modules().find(|&(module, _)| module == injection.module)?;
        let is_repeating = injection.repeating_thread.take_if(|tid| *tid == held.tid).is_some();
        let outcome = match injection.stage {
            // Kokkos was not initialised a moment ago, and cannot become so while this thread repeats one call.
            Stage::AwaitingSafePoint if is_repeating => return None,
            Stage::AwaitingKokkos => {
                self.set_stage(context.probes, held.pid, Stage::AwaitingTool(now() + TOOL_LOADING_NS));
                return None;
            }
            Stage::AwaitingSafePoint if injection.attempts < MAX_ATTEMPTS => {
                let (runtime, ip) = (&self.runtimes[&module], held.registers.ip());
                let stale_read = runtime.stale_read_before(ip.wrapping_sub(bias));
                let next_ip = stale_read.map_or(ip, |address| address.wrapping_add(bias));
                runtime.helper_arguments(bias, !self.is_synchronous).ok_or(NO_SETTERS).and_then(|arguments| {
                    inject::call_helper_and_go_to(context.targets, held, KOKKOS_IMAGE, &arguments, next_ip)?;
                    injection.repeating_thread = stale_read.map(|_| held.tid);
                    Ok(())
                })
            }
            Stage::AwaitingSafePoint => Err("Kokkos is not initialised"),
            // The redirected thread is back at the safe point with no reply from the helper, so the helper never ran.
            Stage::Calling(tid) if tid == held.tid => Err(inject::NOT_MAPPED),
            _ => return None,
        };
        if outcome == Err(inject::HOLD_EXPIRED) {
            return None;
        }
        injection.stage = Stage::Calling(held.tid);
        injection.attempts += 1;
        outcome.inspect_err(|reason| self.fall_back_to_regions(context, held.pid, reason)).ok()
    }
}
