//! Host time: the probes on the entry points, and the tallies of their calls.

use rprofd_proto::v1::{
    OpenCl,
    open_cl::{Calls, Thread},
};
use rprofd_shared::event::Call;
use rustc_hash::FxHashMap;

use super::{
    api::{self, Function},
    names::Names,
};
use crate::{
    parser::Module,
    probes::{Group, Site},
    recording::Context,
};

const MAX_ON_TIMELINE: u64 = 1_000_000;
/// Further statuses of one call are counted under the last.
const MAX_STATUSES: usize = 100;

pub struct HostCalls {
    /// A probe carries its function's index.
    functions: Vec<Function>,
    entries: Group,
    /// `None` if calls are not timed.
    returns: Option<Group>,
    /// By process, function and run.
    tallies: FxHashMap<(u32, u32, u32), Calls>,
    threads: FxHashMap<(u32, u32), Thread>,
    on_timeline: u64,
    /// The calls that have enqueued a command.
    pub commands: u64,
}

impl HostCalls {
    pub fn new(context: &mut Context, timed: bool) -> Self {
        let (entries, returns) = (context.probes.new_group(), timed.then(|| context.probes.new_group()));
        let (functions, tallies, threads) = Default::default();
        Self { functions, entries, returns, tallies, threads, on_timeline: 0, commands: 0 }
    }

    pub fn have_found_opencl(&self) -> bool {
        !self.functions.is_empty()
    }

    pub fn add_module(&mut self, context: &mut Context, number: u32, module: &Module, injecting: bool) {
        let symbols = api::entry_points(module);
        let wants_helper = injecting && !symbols.is_empty() && api::is_icd_loader(module);
        if injecting && !symbols.is_empty() && !wants_helper {
            context.warn("no_helper", format!("{} is no ICD loader, so there are no device times", module.name()));
        }
        let (mut entries, mut returns) = (Vec::new(), Vec::new());
        for symbol in symbols {
            let (function, index) = (Function::new(&symbol.name), self.functions.len() as u32);
            let Some(address) = module.return_probe_site(&symbol, &[function.argument_read()]) else { continue };
            if self.returns.is_some() || function.enqueues_command {
                entries.push(Site::plain(address, function.on_entry(wants_helper)));
                returns.push(Site { number: index, on_return: true, ..Site::plain(address, function.on_return()) });
            }
            self.functions.push(function);
        }
        context.probes.add_all(self.entries, number, entries);
        self.returns.into_iter().for_each(|group| context.probes.add_all(group, number, returns.clone()));
    }

    pub fn add(&mut self, context: &Context, call: &Call, names: &mut Names, record: &mut OpenCl) {
        let Some(function) = self.functions.get(call.function as usize).filter(|_| call.start >= context.started_at)
        else {
            return;
        };
        let (pid, failed) = (call.header.pid, call.status != 0 && function.can_fail());
        self.commands += u64::from(function.enqueues_command && !failed);
        let (start, duration) = (call.start - context.started_at, call.end.saturating_sub(call.start));
        let Some(run) = context.runs.at(start).filter(|_| call.gate_closed == 0) else { return };
        let name = names.number("", &function.name, record);
        let tally =
            self.tallies.entry((pid, name, run)).or_insert_with(|| Calls { pid, name, run, ..Calls::default() });
        tally.count += 1;
        if failed {
            let last = tally.errors.keys().next_back().filter(|_| tally.errors.len() == MAX_STATUSES).copied();
            *tally.errors.entry(last.unwrap_or(call.status)).or_default() += 1;
        }
        if call.is_held == 0 {
            tally.min_ns = if tally.timed == 0 { duration } else { tally.min_ns.min(duration) };
            (tally.timed, tally.total_ns) = (tally.timed + 1, tally.total_ns + duration);
            tally.max_ns = tally.max_ns.max(duration);
        }
        if self.on_timeline == MAX_ON_TIMELINE {
            record.off_timeline += 1;
            return;
        }
        self.on_timeline += 1;
        let thread = self.threads.entry((pid, call.tid)).or_default();
        thread.names.push(name);
        thread.starts_ns.push(start);
        thread.durations_ns.push(duration);
    }

    pub fn report(&mut self, record: &mut OpenCl) {
        record.calls.extend(self.tallies.drain().map(|(_, tally)| tally));
        record.threads.extend(self.threads.drain().map(|((pid, tid), thread)| Thread { pid, tid, ..thread }));
    }
}
