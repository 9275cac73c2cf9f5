//! Turns samples and waits into the time of candidates: finds the code on each stack, and then the candidates for that
//! code's resource.

use rprofd_proto::v1::{Activity, CausalOptions, off_cpu::Cause};
use rprofd_shared::event::NewKernelName;

use super::{
    activity::ActivityTotals, candidate::CandidateKind, candidate_index::CandidateIndex, kernels::Kernels,
    lock_holders::LockHolders, offered::OfferedCandidates, probe_addresses::ProbeAddresses, resources::Resources,
    spin_loops::SpinLoops,
};
use crate::{
    collector::{Context, Event},
    error::Result,
    kernel::Sample,
    time::now,
    virtual_clock::{Selection, VirtualClock},
    waits::{Wait, WaitBatch, Waker, is_event_loop_call},
};

pub struct Attribution {
    pub index: CandidateIndex,
    pub activity: ActivityTotals,
    pub kernels: Kernels,
    pub offered: OfferedCandidates,
    resources: Resources,
    spin_loops: SpinLoops,
    probe_addresses: ProbeAddresses,
    /// `None` if the recording does not see waits.
    lock_holders: Option<LockHolders>,
    /// Whether code that only waits may not have been found yet.
    pub awaits_first_waits: bool,
    /// Whether a call may wait without that showing as its wait.
    has_hidden_waits: bool,
    /// The candidates that have been found since the last [`Self::take_found`], each after the code that it is part of.
    found: Vec<u32>,
}

/// Says what a thread waits for, in words that follow "the time goes to".
fn describe(wait: &Wait) -> String {
    let call = match (wait.syscall, wait.cause) {
        (Some(syscall), _) => syscall.name(),
        (None, Cause::PageFault) => "page faults",
        (None, _) if wait.object.is_some() => "requests",
        (None, _) => "waits outside any syscall",
    };
    let object = wait.object.as_ref().map(|object| format!(" on {object}")).unwrap_or_default();
    match &wait.waker {
        Waker::Outside { name: Some(name), .. } => format!("{call}{object}, until the process {name} answers"),
        _ => format!("{call}{object}"),
    }
}

impl Attribution {
    pub fn new(
        options: &CausalOptions,
        selections: Vec<CandidateKind>,
        offered: OfferedCandidates,
        sees_waits: bool,
        has_hidden_waits: bool,
    ) -> Result<Self> {
        Ok(Self {
            awaits_first_waits: sees_waits && !selections.is_empty(),
            index: CandidateIndex::new(options, selections)?,
            activity: ActivityTotals::default(),
            kernels: Kernels::default(),
            offered,
            resources: Resources::new(options),
            spin_loops: SpinLoops::default(),
            probe_addresses: ProbeAddresses::default(),
            lock_holders: sees_waits.then(LockHolders::default),
            has_hidden_waits,
            found: Vec::new(),
        })
    }

    pub fn handle(&mut self, context: &mut Context, event: &Event) {
        match *event {
            Event::Sample(sample) if !sample.is_on_device => self.add_sample(context, sample),
            Event::Waits(batch) if self.lock_holders.is_some() => self.add_waits(context, batch),
            Event::NewModule(id, module) => {
                self.has_hidden_waits |= module.is_go();
                self.index.add_module(id, module);
                let found = self.index.registry.selections().filter(|(_, kind)| kind.is_found());
                self.found.extend(found.map(|(id, _)| id));
            }
            Event::Kernel(raw)
                if let Some(new) = raw.get::<NewKernelName>()
                    && let Some(scheme) = context.probes.scheme_with_tag(new.key[0]) =>
            {
                self.kernels.add_name(scheme.prefix, new);
            }
            Event::GeneratedCodeChanged(changes) => self.index.follow_generated_code(changes),
            Event::ProgramEnded(pid) => self.index.forget_process(context.targets, pid),
            _ => {}
        }
    }

    /// Adds the time that other collectors have offered since the last call.
    pub fn collect_offers(&mut self) {
        self.found.extend(self.offered.collect(&mut self.index.registry, &mut self.activity));
    }

    pub fn take_found(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.found)
    }

    fn code_of(&mut self, context: &mut Context, sample: &Sample) -> Vec<u32> {
        let code = self.index.attribute(sample, context.targets, context.sink);
        self.found.extend(&code);
        code
    }

    fn add_sample(&mut self, context: &mut Context, sample: &Sample) {
        self.has_hidden_waits |= sample.syscall.is_some_and(is_event_loop_call);
        self.probe_addresses.update(context.probes, &context.targets.modules);
        let is_in_probe = |ip| sample.syscall.is_none() && self.probe_addresses.current.contains(ip);
        if sample
            .frames
            .first()
            .is_some_and(|ip| is_in_probe(ip) || self.spin_loops.contains(&context.targets.modules, *ip))
        {
            return self.activity.add_sample(&[], sample.cpu_ns);
        }
        let code = self.code_of(context, sample);
        let mut candidates = self.resources.of_sample(&mut self.index.registry, code, sample.syscall);
        candidates.extend(self.kernels.add_sample(&mut self.index.registry, sample));
        self.activity.add_sample(&candidates, sample.cpu_ns);
        if let Some(lock_holders) = &mut self.lock_holders {
            lock_holders.add_sample(sample, &candidates);
        }
        self.found.extend(candidates);
    }

    fn candidates_of_wait(&mut self, context: &mut Context, wait: &Wait) -> Vec<u32> {
        if !Resources::may_count(&self.index.registry, wait) {
            return Vec::new();
        }
        let (pid, syscall, frames) = (wait.pid, wait.syscall, &wait.stack.frames[..]);
        let code = self.code_of(
            context,
            &Sample { pid, tid: 0, time: 0, open_regions: 0, syscall, is_on_device: false, cpu_ns: 0, frames },
        );
        let candidates = self.resources.of_wait(&mut self.index.registry, &code, wait);
        self.found.extend(&candidates);
        candidates
    }

    fn add_waits(&mut self, context: &mut Context, batch: &WaitBatch) {
        self.awaits_first_waits = false;
        self.resources.note_wait_count(batch.totals.iter().map(|total| total.count).sum());
        self.has_hidden_waits |= batch.totals.iter().any(|total| total.wait.is_in_event_loop());
        for total in &batch.totals {
            for candidate in self.candidates_of_wait(context, &total.wait) {
                let by_deadline = total.wait.waker == Waker::Deadline;
                self.activity.add_wait(candidate, describe(&total.wait), by_deadline, total.total_ns);
            }
        }
        for (peer, total) in &batch.replies {
            // A thread that blocks on the connection itself has the wait on its own stack.
            let blocks_thread = |wait: &Wait| wait.object == total.wait.object && !wait.is_in_event_loop();
            if !batch.totals.iter().any(|other| blocks_thread(&other.wait)) {
                for candidate in self.resources.of_replies(&mut self.index.registry, *peer, &total.wait) {
                    self.activity.add_wait(candidate, describe(&total.wait), false, total.total_ns);
                    self.found.push(candidate);
                }
            }
        }

        let Some(mut lock_holders) = self.lock_holders.take() else { return };
        for interval in &batch.timeline {
            let candidates = self.candidates_of_wait(context, &interval.wait);
            lock_holders.add_own_wait(interval.tid, interval.blocked(), &candidates);
        }
        lock_holders.add_batch(batch, &context.targets.modules, now());
        self.lock_holders = Some(lock_holders);
    }

    /// Describes a candidate in the form by which the eBPF programs recognise its time.
    pub fn selection_of(&self, candidate: u32) -> Selection {
        let mut selection = self.index.selection_of(candidate);
        selection.table.extend(self.spin_loops.table_entries(&self.probe_addresses.current));
        self.resources.narrow(&self.index.registry, candidate, &mut selection);
        selection
    }

    /// Ends and returns the present activity record, and begins the next.
    pub fn take_activity(&mut self, clock: &mut VirtualClock) -> Activity {
        let lock_waits = self.lock_holders.as_mut().map(LockHolders::take_records).unwrap_or_default();
        Activity { lock_waits, has_hidden_waits: self.has_hidden_waits, ..self.activity.take_record(clock) }
    }
}
