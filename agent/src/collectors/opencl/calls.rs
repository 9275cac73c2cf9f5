//! Host time: places the probes on the entry points of OpenCL, and keeps the totals and the timeline of their calls.

use std::rc::Rc;

use rprofd_proto::v1::{
    OpenCl,
    open_cl::{Calls, Thread},
};
use rprofd_shared::{event::OpenClCall, histogram::rounded};
use rustc_hash::FxHashMap;

use super::{
    api::{self, Function},
    names::Names,
};
use crate::{
    output::{Runs, Sink},
    parser::Module,
    probes::{Group, Probes, Site},
};

/// The most calls on the timeline. Further calls are only in the totals.
const MAX_ON_TIMELINE: u64 = 1_000_000;
/// The most distinct error statuses of one function. Once it has that many, its failures count under the highest.
const MAX_STATUSES: usize = 100;

pub struct HostCalls {
    runs: Rc<Runs>,
    /// The entry points that have been found. The id of a return probe is an index into this list.
    functions: Vec<Function>,
    entry_probes: Group,
    /// `None` if calls are not timed.
    return_probes: Option<Group>,
    /// The totals that have not been reported yet, by process id, name id and run.
    totals: FxHashMap<(u32, u32, u32), Calls>,
    /// The calls that have not been reported yet, by process id and thread id.
    timelines: FxHashMap<(u32, u32), Thread>,
    /// How many calls have been put on the timeline.
    on_timeline: u64,
    /// How many calls have succeeded in enqueueing a command.
    pub enqueued_commands: u64,
}

impl HostCalls {
    pub fn new(probes: &mut Probes, runs: Rc<Runs>, times_calls: bool) -> Self {
        Self {
            runs,
            functions: Vec::new(),
            entry_probes: probes.new_group(),
            return_probes: times_calls.then(|| probes.new_group()),
            totals: FxHashMap::default(),
            timelines: FxHashMap::default(),
            on_timeline: 0,
            enqueued_commands: 0,
        }
    }

    pub fn has_found_opencl(&self) -> bool {
        !self.functions.is_empty()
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
        let (mut entry_sites, mut return_sites) = (Vec::new(), Vec::new());
        for symbol in symbols {
            let function = Function::new(&symbol.name);
            let Some(address) = module.return_probe_site(&symbol, &[function.probed_argument()]) else { continue };
            if self.return_probes.is_some() || function.enqueues_command {
                entry_sites.push(Site::plain(address, function.entry_action(wants_helper)));
                return_sites.push(Site {
                    id: self.functions.len() as u32,
                    on_return: true,
                    ..Site::plain(address, function.return_action())
                });
            }
            self.functions.push(function);
        }
        probes.add_all(self.entry_probes, id, entry_sites);
        if let Some(group) = self.return_probes {
            probes.add_all(group, id, return_sites);
        }
    }

    /// Adds a call that has returned to the totals and the timeline, unless it began before `started_at`, which is the
    /// start of the recording.
    pub fn add_call(&mut self, started_at: u64, call: &OpenClCall, names: &mut Names, record: &mut OpenCl) {
        let Some(function) = self.functions.get(call.function as usize) else { return };
        let Some(start) = call.start.checked_sub(started_at) else { return };
        let pid = call.header.pid;
        let duration = call.end.saturating_sub(call.start);
        let has_failed = call.status != 0 && function.can_fail();
        self.enqueued_commands += u64::from(function.enqueues_command && !has_failed);
        let Some(run) = self.runs.number_at(start).filter(|_| call.is_outside == 0) else { return };
        let name = names.intern("", &function.name, record);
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
        if call.was_held == 0 {
            totals.min_ns = if totals.timed == 0 { duration } else { totals.min_ns.min(duration) };
            totals.max_ns = totals.max_ns.max(duration);
            totals.timed += 1;
            totals.total_ns += duration;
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
