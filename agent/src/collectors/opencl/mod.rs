//! The OpenCL collector. Probes measure the host's time in each call, and the helper reports the device's time in each
//! command.

mod api;
mod calls;
mod commands;
mod injection;
mod names;

use std::{mem::take, rc::Rc};

use rprofd_helper::OPENCL_IMAGE;
use rprofd_proto::v1::{OpenCl, OpenClOptions, record::Kind};
use rprofd_shared::{
    event::{OpenClCall, OpenClEvent},
    opencl::{DONE, HOOKED, KEY_TAG, LAUNCH, REFUSED, WANTED},
    probe::Action,
};

use self::{calls::HostCalls, commands::DeviceCommands, injection::Injector, names::Names};
use crate::{
    collector::{Collector, CollectorType, Context, Event, Next, Setup},
    error::{Error, Result},
    inject,
    output::Runs,
    probes::{Group, spec::Scheme},
    time::now,
};

pub const TYPE: CollectorType = CollectorType { scheme: Some(&SCHEME), ..CollectorType::new(build) };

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
/// The bits of [`OpenClEvent::code`] that hold the code itself. A launch has more in the other bits.
const CODE_MASK: u32 = 0xff;

fn build(setup: &mut Setup) -> Result<Option<Box<dyn Collector>>> {
    let options = setup.request.opencl;
    let has_points = setup.is_scheme_used(&SCHEME);
    if options.is_none() && !has_points {
        return Ok(None);
    }
    let OpenClOptions { no_inject, trace_queue } = options.unwrap_or_default();
    if no_inject && (has_points || trace_queue) {
        return Err(Error::Invalid("only the helper sees kernels and queues, so it must be injected".to_owned()));
    }
    setup.needs.hold_for_new_code = true;
    let is_recorded = options.is_some();
    let injector = if no_inject { None } else { Some(Injector::new(setup.take_map("OPENCL_DRIVERS")?, is_recorded)) };
    Ok(Some(Box::new(OpenClCollector {
        is_recorded,
        is_causal: setup.request.causal.is_some(),
        runs: setup.runs(),
        calls: HostCalls::new(setup.probes, setup.runs(), is_recorded),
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
    /// False if kernels serve only as points, and no call or command goes into the profile.
    is_recorded: bool,
    is_causal: bool,
    runs: Rc<Runs>,
    calls: HostCalls,
    /// `None` if the request forbids injecting the helper.
    injector: Option<Injector>,
    helper_probes: Group,
    commands: DeviceCommands,
    names: Names,
    next_record: OpenCl,
    unsent_events: usize,
}

impl OpenClCollector {
    /// Handles a report of the helper, or a probe's request for the helper.
    fn handle_helper_event(&mut self, context: &mut Context, event: &OpenClEvent) {
        let Some(injector) = &mut self.injector else { return };
        match event.code & CODE_MASK {
            WANTED => injector.expect_held_thread(event),
            HOOKED => injector.conclude(context.sink, event.header.pid, event.address, Ok(())),
            REFUSED => {
                let reason = "its driver is older than OpenCL 1.2, or its dispatch table cannot be changed";
                injector.conclude(context.sink, event.header.pid, event.address, Err(reason));
            }
            LAUNCH if self.is_recorded => {
                let started_at = context.status.started_at;
                self.commands.add_launch(context.sink, started_at, event, &mut self.names, &mut self.next_record);
            }
            DONE => self.commands.add_completions(context.sink, event, &mut self.next_record),
            _ => {}
        }
        if self.is_causal && event.code == HOOKED {
            let message = "a device goes on working while the program's threads are paused, so gains can be too high \
                           where the program waits for a GPU";
            context.sink.warn("device_not_paused", message);
        }
    }
}

impl Collector for OpenClCollector {
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Kernel(raw) if let Some(call) = raw.get::<OpenClCall>() => {
                self.calls.add_call(context.status.started_at, call, &mut self.names, &mut self.next_record);
                self.unsent_events += 1;
            }
            Event::Kernel(raw) if let Some(event) = raw.get::<OpenClEvent>() => {
                self.handle_helper_event(context, event);
                self.unsent_events += 1;
            }
            Event::HeldForInjection(held) if let Some(injector) = &mut self.injector => {
                injector.take_held_thread(context, held);
            }
            Event::NewModule(id, module) => {
                inject::probe_helper(context.probes, self.helper_probes, id, module, OPENCL_IMAGE, Action::OPENCL);
                self.calls.add_module(context.probes, context.sink, id, module, self.injector.is_some());
            }
            Event::ProgramEnded(pid) => {
                self.commands.forget_process(pid);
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
        let Some(injector) = &mut self.injector else { return Ok(Next::IDLE) };
        Ok(injector.expire_attempts(context.sink, now(), context.status.held_ns).map_or(Next::IDLE, Next::At))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.next_record.unfinished = self.commands.unfinished();
        // The number of unfinished commands counts as an event, so that the last flush sends a record.
        self.unsent_events += 1;
        if !self.calls.has_found_opencl() {
            let message = "no target has OpenCL loaded; `rprofctl list PID` shows the runtimes of a process";
            context.sink.warn("no_opencl", message);
        } else if self.injector.as_ref().is_some_and(|injector| !injector.has_failed) {
            let unseen_by_helper = self.calls.enqueued_commands.saturating_sub(self.commands.launches);
            context.sink.count_losses("opencl_untimed", unseen_by_helper);
        }
        Ok(())
    }

    fn flush(&mut self, context: &mut Context) {
        if take(&mut self.unsent_events) > 0 && self.is_recorded {
            self.calls.report(&mut self.next_record);
            self.commands.report(&mut self.next_record);
            context.sink.send(Kind::Opencl(take(&mut self.next_record)));
        }
    }
}
