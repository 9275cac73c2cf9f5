//! The OpenCL collector. The helper reports the device's time in each command, and the host's time in the frequent calls.
//! Probes measure the other calls, and all calls of a process that has no helper.

mod api;
mod calls;
mod commands;
mod experiments;
mod handover;
mod injection;
mod names;

use std::{mem::take, rc::Rc};

use rprofd_helper::OPENCL_IMAGE;
use rprofd_proto::v1::{OpenCl, OpenClOptions, record::Kind};
use rprofd_shared::{
    event::{OpenClCall, OpenClEvent},
    opencl::{CALL, DONE, KEY_TAG, LAUNCH, UNFOLLOWED},
    probe::Action,
};

use self::{
    calls::HostCalls,
    commands::DeviceCommands,
    handover::Handover,
    injection::{HelperTasks, Injector, Outcome},
    names::Names,
};
use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Offerer, Setup},
    error::{Error, Result},
    inject::{self, HelperEvent},
    output::Runs,
    parser::Module,
    probes::{Group, spec::Scheme},
    time::{SECOND, now},
};

pub const TYPE: CollectorType =
    CollectorType { scheme: Some(&SCHEME), offers: Some(&experiments::OFFERS), ..CollectorType::new(build) };

/// `opencl:KERNEL` names the launches of the kernel that has this name.
static SCHEME: Scheme = Scheme {
    prefix: "opencl",
    placeholder: "KERNEL",
    key_tag: KEY_TAG,
    has_regions: false,
    is_recorded: |request| request.opencl.is_some(),
};

/// A record is sent as soon as this many events have gone into it.
const MAX_EVENTS_PER_RECORD: usize = 1 << 15;
/// The helper sees the command for which it was injected within this time.
const FIRST_COMMAND_TIMEOUT_NS: u64 = 2 * SECOND;

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let options = setup.request.opencl;
    let names_kernels = setup.is_scheme_used(&SCHEME) || experiments::OFFERS.is_selected_by(setup.request);
    if options.is_none() && !names_kernels {
        return Ok(None);
    }
    let OpenClOptions { no_inject, trace_queue } = options.unwrap_or_default();
    if no_inject && (names_kernels || trace_queue) {
        return Err(Error::Invalid("only the helper sees kernels and queues, so it must be injected".to_owned()));
    }
    setup.needs.hold_for_new_code = true;
    let (is_recorded, is_causal) = (options.is_some(), setup.request.causal.is_some());
    let tasks = HelperTasks { times: is_recorded || is_causal, dependencies: is_causal };
    let injector = if no_inject { None } else { Some(Injector::new(setup.take_map("OPENCL_DRIVERS")?, tasks)) };
    let handover = Handover::new(setup.probes);
    Ok(Some(Box::new(OpenClCollector {
        is_recorded,
        needs_synchronous_events: names_kernels || is_causal,
        is_causal,
        offerer: experiments::join_experiments(setup),
        runs: setup.runs(),
        calls: HostCalls::new(setup.probes, handover.probes, setup.runs(), is_recorded),
        handover,
        injector,
        helper_probes: setup.probes.new_group(),
        commands: DeviceCommands::new(setup.runs()),
        names: Names::new(),
        next_record: OpenCl { options, ..OpenCl::default() },
        // The options count as an event, so that the first record is sent even if the program never calls OpenCL.
        unsent_events: 1,
    })))
}

struct OpenClCollector {
    /// False if kernels serve only as points or selections, and no call or command goes into the profile.
    is_recorded: bool,
    needs_synchronous_events: bool,
    is_causal: bool,
    /// `None` unless commands may be candidates.
    offerer: Option<Offerer>,
    runs: Rc<Runs>,
    calls: HostCalls,
    handover: Handover,
    /// `None` if the request forbids injecting the helper.
    injector: Option<Injector>,
    helper_probes: Group,
    commands: DeviceCommands,
    names: Names,
    next_record: OpenCl,
    unsent_events: usize,
}

impl OpenClCollector {
    fn add_module(&mut self, context: &mut Context, id: u32, module: &Module) {
        let (probes, group) = (&mut *context.probes, self.helper_probes);
        if self.injector.is_some() {
            inject::probe_helper(probes, group, id, module, OPENCL_IMAGE, Action::OPENCL);
            if self.needs_synchronous_events {
                inject::probe_synchronous_events(probes, group, id, module, OPENCL_IMAGE, Action::OPENCL);
            }
        }
        self.calls.add_module(probes, context.sink, id, module, self.injector.is_some());
    }

    fn handle_probed_call(&mut self, context: &mut Context, event: &OpenClCall) {
        let pid = event.header.pid;
        let Some(call) = self.calls.call_of_probe(event) else { return };
        if self.calls.has_enqueued(&call) && self.injector.is_some() && event.start >= context.status.started_at {
            self.handover.note_missed_command(context.probes, context.sink, pid, event.start);
        }
        let is_injecting = self.injector.as_ref().is_some_and(|injector| injector.is_injecting(pid, event.tid));
        if !(is_injecting && self.calls.lists_platforms(&call)) {
            self.calls.add_call(context.status.started_at, &call, &mut self.names, &mut self.next_record);
        }
    }

    fn handle_helper_event(&mut self, context: &mut Context, event: &HelperEvent) {
        let (started_at, record) = (context.status.started_at, &mut self.next_record);
        match event.code() {
            CALL if let Some(call) = self.calls.call_of_helper(event) => {
                self.calls.add_call(started_at, &call, &mut self.names, record);
            }
            LAUNCH => {
                self.handover.note_command_of_helper(context.probes, event.pid);
                if self.is_recorded || self.offerer.is_some() {
                    self.commands.add_launch(context.sink, started_at, event, &mut self.names, record);
                }
            }
            DONE => self.commands.add_completion(context.sink, event.pid, event.numbers(), record),
            UNFOLLOWED if self.is_causal => experiments::warn_of_unfollowed(context.sink, event.numbers::<1>()[0]),
            _ => {}
        }
    }

    /// Acts on the injections that have ended.
    fn take_outcomes(&mut self, context: &mut Context) {
        for outcome in self.injector.iter_mut().flat_map(|injector| take(&mut injector.outcomes)) {
            match outcome {
                Outcome::Hooked { pid, time, has_all_drivers } => {
                    self.handover.note_hook(context.probes, pid, time, has_all_drivers);
                }
                Outcome::Failed { pid, message } => {
                    context.sink.warn("no_helper", message);
                    self.handover.note_known_gap(pid);
                    self.handover.has_unseen_commands = true;
                }
            }
        }
    }
}

impl Collector for OpenClCollector {
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        let members = &context.targets.members;
        match *event {
            Event::Helper(event) if event.role == Action::OPENCL => {
                self.handle_helper_event(context, event);
                self.unsent_events += 1;
            }
            Event::Kernel(raw) if let Some(call) = raw.get::<OpenClCall>() => {
                self.handle_probed_call(context, call);
                self.unsent_events += 1;
            }
            Event::Kernel(raw)
                if let (Some(event), Some(injector)) = (raw.get::<OpenClEvent>(), &mut self.injector) =>
            {
                injector.handle_event(event);
                self.take_outcomes(context);
            }
            Event::HeldForInjection(held) if let Some(injector) = &mut self.injector => {
                let loaders = members.get(held.pid).map(|member| self.calls.loaders_in(member)).unwrap_or_default();
                injector.take_held_thread(context, held, if let [only] = loaders[..] { only } else { 0 });
                self.take_outcomes(context);
            }
            Event::HelperEventsLost { pid, role: Action::OPENCL } => self.handover.note_known_gap(pid),
            Event::NewModule(id, module) => self.add_module(context, id, module),
            Event::MappingsChanged(pid) if let Some(member) = members.get(pid) => {
                self.handover.set_loader_count(context.probes, pid, self.calls.loaders_in(member).len());
            }
            Event::ProgramEnded(pid) => {
                self.commands.forget_process(pid);
                self.handover.forget_process(pid);
                if let Some(injector) = &mut self.injector {
                    injector.forget_process(pid);
                }
            }
            _ => {}
        }
        if self.unsent_events >= MAX_EVENTS_PER_RECORD {
            self.flush(context);
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        self.runs.has_pending_work.set(self.commands.has_pending());
        if let Some(offerer) = &self.offerer {
            self.commands.take_times().into_iter().for_each(|(id, ns)| offerer.add_time(self.names.text(id), ns));
        }
        let hooked_before = context.status.handled_until.saturating_sub(FIRST_COMMAND_TIMEOUT_NS);
        self.handover.warn_of_idle_helpers(context.sink, hooked_before);
        let Some(injector) = &mut self.injector else { return Ok(Next::IDLE) };
        let next_expiry = injector.expire_attempts(now(), context.status.held_ns);
        self.take_outcomes(context);
        Ok(next_expiry.map_or(Next::IDLE, Next::At))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.next_record.unfinished = self.commands.unfinished();
        // The number of unfinished commands counts as an event, so that the last flush sends a record.
        self.unsent_events += 1;
        if !self.calls.has_found_opencl() {
            let message = "no target has OpenCL loaded; `rprofctl list PID` shows the runtimes of a process";
            context.sink.warn("no_opencl", message);
        } else if self.is_causal && (self.injector.is_none() || self.handover.has_unseen_commands) {
            experiments::warn_of_real_time(context.sink, "some OpenCL commands have passed no helper");
        }
        Ok(())
    }

    fn flush(&mut self, context: &mut Context) {
        if take(&mut self.unsent_events) > 0 {
            self.calls.report(&mut self.next_record);
            self.commands.report(&mut self.next_record);
            let record = take(&mut self.next_record);
            if self.is_recorded {
                context.sink.send(Kind::Opencl(record));
            }
        }
    }
}
