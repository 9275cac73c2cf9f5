//! Host time: places the probes on the entry points of OpenCL, and keeps the totals and the timeline of the calls that
//! the probes and the helper report.

use std::rc::Rc;

use rprofd_proto::v1::{
    OpenCl,
    open_cl::{Calls, Thread},
};
use rprofd_shared::{event::OpenClCall, histogram::rounded, opencl::HOOKED_FUNCTIONS};
use rustc_hash::FxHashMap;

use super::{
    api::{self, Function},
    names::Names,
};
use crate::{
    inject::HelperEvent,
    output::{Runs, Sink},
    parser::Module,
    probes::{Group, Probes, Site},
    target::Member,
};

const LIST_PLATFORMS: &str = "clGetPlatformIDs";
/// The most threads whose latest call is remembered.
const MAX_THREADS: usize = 1 << 16;
/// The most calls on the timeline. Further calls are only in the totals.
const MAX_ON_TIMELINE: u64 = 1_000_000;
/// The most distinct error statuses of one function. Once it has that many, its failures count under the highest.
const MAX_STATUSES: usize = 100;

/// A call that has returned.
pub struct Call {
    pid: u32,
    tid: u32,
    /// An index into [`HostCalls::functions`].
    function: usize,
    start: u64,
    end: u64,
    status: i32,
    /// Whether the thread was held during the call, for the injection of the helper.
    was_held: bool,
    is_outside: bool,
}

pub struct HostCalls {
    runs: Rc<Runs>,
    is_recorded: bool,
    /// The functions of [`HOOKED_FUNCTIONS`], and then the entry points that have been found. The id of a return probe
    /// is an index into this list.
    functions: Vec<Function>,
    /// The id of each function's name, by its index. Zero until the function has been called.
    name_ids: Vec<u32>,
    /// The modules that have entry points, by their ids, each with the address of its `clGetPlatformIDs`.
    loaders: FxHashMap<u32, Option<u64>>,
    /// The probes on the functions that the helper hooks, and on the others.
    hooked_probes: Group,
    other_probes: Group,
    /// The function and the start of the latest call that the helper has reported, by process id and thread id.
    latest_of_helper: FxHashMap<(u32, u32), (usize, u64)>,
    /// The totals that have not been reported yet, by process id, name id and run.
    totals: FxHashMap<(u32, u32, u32), Calls>,
    /// The calls that have not been reported yet, by process id and thread id.
    timelines: FxHashMap<(u32, u32), Thread>,
    /// How many calls have been put on the timeline.
    on_timeline: u64,
}

impl HostCalls {
    /// Unless calls are recorded, only the functions that enqueue commands get probes, which ask for the helper.
    pub fn new(probes: &mut Probes, hooked_probes: Group, runs: Rc<Runs>, is_recorded: bool) -> Self {
        Self {
            runs,
            is_recorded,
            functions: HOOKED_FUNCTIONS.map(|(_, name)| Function::new(name)).into(),
            name_ids: Vec::new(),
            loaders: FxHashMap::default(),
            hooked_probes,
            other_probes: probes.new_group(),
            latest_of_helper: FxHashMap::default(),
            totals: FxHashMap::default(),
            timelines: FxHashMap::default(),
            on_timeline: 0,
        }
    }

    pub fn has_found_opencl(&self) -> bool {
        !self.loaders.is_empty()
    }

    /// The address of `clGetPlatformIDs` in each module of a process that has entry points, or zero if it lacks that one.
    pub fn loaders_in(&self, member: &Member) -> Vec<u64> {
        let mut modules: Vec<_> = member.modules().filter(|(id, _)| self.loaders.contains_key(id)).collect();
        modules.dedup();
        modules.iter().map(|(id, bias)| self.loaders[id].map_or(0, |address| address.wrapping_add(*bias))).collect()
    }

    /// Probes the entry points of a new module. If `may_inject` is set and the module is an ICD loader, the probes of
    /// the functions that enqueue commands also ask for the helper.
    pub fn add_module(&mut self, probes: &mut Probes, sink: &mut Sink, id: u32, module: &Module, may_inject: bool) {
        let symbols = api::entry_points(module);
        if symbols.is_empty() {
            return;
        }
        let wants_helper = may_inject && api::is_icd_loader(module);
        if may_inject && !wants_helper {
            sink.warn("no_helper", format!("{} is no ICD loader, so there are no device times", module.name()));
        }
        let list_platforms = symbols.iter().find(|symbol| symbol.name == LIST_PLATFORMS);
        self.loaders.insert(id, list_platforms.map(|symbol| symbol.addresses.start));
        let (mut hooked_sites, mut other_sites) = (Vec::new(), Vec::new());
        for symbol in symbols {
            let function = Function::new(&symbol.name);
            let Some(address) = module.return_probe_site(&symbol, &[function.probed_argument()]) else { continue };
            let sites = if function.hook.is_some() { &mut hooked_sites } else { &mut other_sites };
            if self.is_recorded || function.enqueues_command {
                sites.push(Site::plain(address, function.entry_action(wants_helper)));
            }
            if self.is_recorded {
                let id = self.functions.len() as u32;
                sites.push(Site { id, on_return: true, ..Site::plain(address, function.return_action()) });
            }
            self.functions.push(function);
        }
        probes.add_all(self.hooked_probes, id, hooked_sites);
        probes.add_all(self.other_probes, id, other_sites);
    }

    /// The call in a record of the helper.
    pub fn call_of_helper(&mut self, event: &HelperEvent) -> Option<Call> {
        let ([hook, began, status], &HelperEvent { pid, tid, time: end, is_outside, .. }) = (event.numbers(), event);
        let function = Some(hook as usize).filter(|&hook| self.is_recorded && hook < HOOKED_FUNCTIONS.len())?;
        let start = end.saturating_sub(event.time().saturating_sub(began));
        if self.latest_of_helper.len() == MAX_THREADS {
            self.latest_of_helper.clear();
        }
        self.latest_of_helper.insert((pid, tid), (function, start));
        Some(Call { pid, tid, function, start, end, status: status as i32, was_held: false, is_outside })
    }

    /// The call that a probe has reported, unless the helper has reported that call too.
    pub fn call_of_probe(&self, event: &OpenClCall) -> Option<Call> {
        let (&OpenClCall { header, tid, start, end, status, .. }, function) = (event, event.function as usize);
        let hook = self.functions.get(function)?.hook;
        let latest = self.latest_of_helper.get(&(header.pid, tid));
        let is_duplicate = latest.is_some_and(|&(latest, began)| hook == Some(latest) && began >= start);
        let (was_held, is_outside) = (event.was_held != 0, event.is_outside != 0);
        (!is_duplicate).then_some(Call { pid: header.pid, tid, function, start, end, status, was_held, is_outside })
    }

    /// Whether a call has succeeded in enqueueing a command.
    pub fn has_enqueued(&self, call: &Call) -> bool {
        self.functions[call.function].enqueues_command && call.status == 0
    }

    pub fn lists_platforms(&self, call: &Call) -> bool {
        self.functions[call.function].name == LIST_PLATFORMS
    }

    /// Adds a call to the totals and the timeline, unless it began before `started_at`, which is the start of the
    /// recording.
    pub fn add_call(&mut self, started_at: u64, call: &Call, names: &mut Names, record: &mut OpenCl) {
        let (function, pid) = (&self.functions[call.function], call.pid);
        let Some(start) = call.start.checked_sub(started_at) else { return };
        let duration = call.end.saturating_sub(call.start);
        let has_failed = call.status != 0 && function.can_fail();
        let Some(run) = self.runs.number_at(start).filter(|_| !call.is_outside) else { return };
        self.name_ids.resize(self.functions.len(), 0);
        if self.name_ids[call.function] == 0 {
            self.name_ids[call.function] = names.intern("", function.name.as_bytes(), record);
        }
        let name = self.name_ids[call.function];
        let totals =
            self.totals.entry((pid, name, run)).or_insert_with(|| Calls { pid, name, run, ..Calls::default() });
        totals.count += 1;
        if has_failed {
            let status = match totals.errors.last_key_value() {
                Some((&highest, _)) if totals.errors.len() == MAX_STATUSES => highest,
                _ => call.status,
            };
            *totals.errors.entry(status).or_default() += 1;
        }
        // The duration of a call that was held includes the injection of the helper, so such a call is not timed.
        if !call.was_held {
            totals.min_ns = if totals.timed == 0 { duration } else { totals.min_ns.min(duration) };
            totals.max_ns = totals.max_ns.max(duration);
            totals.timed += 1;
            totals.total_ns = totals.total_ns.saturating_add(duration);
            *totals.histogram.entry(rounded(duration)).or_default() += 1;
        }
        if self.on_timeline == MAX_ON_TIMELINE {
            record.off_timeline += 1;
            return;
        }
        self.on_timeline += 1;
        let timeline = self.timelines.entry((pid, call.tid)).or_default();
        timeline.names.push(name);
        timeline.starts_ns.push(start);
        timeline.durations_ns.push(duration);
    }

    /// Moves the totals and the timelines that have gathered into `record`.
    pub fn report(&mut self, record: &mut OpenCl) {
        record.calls.extend(self.totals.drain().map(|(_, totals)| totals));
        record.threads.extend(self.timelines.drain().map(|((pid, tid), timeline)| Thread { pid, tid, ..timeline }));
    }
}
