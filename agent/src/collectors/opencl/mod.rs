//! OpenCL: the host's time in each call, by probes, and the device's time in each command, by the helper.

mod api;
mod calls;
mod commands;
mod hooks;
mod names;

use rprofd_helper::OPENCL_IMAGE;
use rprofd_proto::v1::{self, RecordRequest, record::Kind};
use rprofd_shared::{
    event,
    opencl::{DONE, HOOKED, LAUNCH, REFUSED, WANTED},
    probe::Action,
};

use self::{calls::HostCalls, commands::DeviceCommands, hooks::Hooks, names::Names};
use super::{Collector, Diversion, Event, Next};
use crate::{
    error::{Error, Result},
    inject,
    probes::Group,
    recording::Context,
    sys::now,
    tracer::Held,
};

/// A record is due after this many events.
const EVENTS_IN_RECORD: usize = 1 << 15;

pub fn for_request(request: &RecordRequest, context: &mut Context) -> Result<Option<Box<dyn Collector>>> {
    let (options, has_points) = (request.opencl, context.kernel.uses_kernels);
    if options.is_none() && !has_points {
        return Ok(None);
    }
    let v1::OpenClOptions { no_inject, trace_queue } = options.unwrap_or_default();
    if no_inject && (has_points || trace_queue) {
        return Err(Error::Invalid("only the helper sees kernels and queues, so it must be injected".to_owned()));
    }
    context.kernel.control.hold_for_code.set(1);
    Ok(Some(Box::new(OpenCl {
        is_recorded: options.is_some(),
        is_causal: request.causal.is_some(),
        calls: HostCalls::new(context, options.is_some()),
        hooks: (!no_inject).then(|| Hooks::new(options.is_some())),
        helpers: context.probes.new_group(),
        commands: DeviceCommands::default(),
        names: Names::default(),
        next: v1::OpenCl { options, ..v1::OpenCl::default() },
        unsent: 1,
    })))
}

struct OpenCl {
    /// If not, kernels serve only as points.
    is_recorded: bool,
    is_causal: bool,
    calls: HostCalls,
    hooks: Option<Hooks>,
    helpers: Group,
    commands: DeviceCommands,
    names: Names,
    next: v1::OpenCl,
    unsent: usize,
}

impl OpenCl {
    fn hear(&mut self, context: &mut Context, event: &event::OpenCl) {
        let Some(hooks) = &mut self.hooks else { return };
        match event.what & 0xff {
            WANTED => hooks.want(event),
            HOOKED => hooks.conclude(context, event.header.pid, event.address, Ok(())),
            REFUSED => {
                let obstacle = "its driver is older than OpenCL 1.2, or its dispatch table cannot be changed";
                hooks.conclude(context, event.header.pid, event.address, Err(obstacle));
            }
            LAUNCH if self.is_recorded => self.commands.launch(context, event, &mut self.names, &mut self.next),
            DONE => self.commands.complete(context, event, &mut self.next),
            _ => {}
        }
        if self.is_causal && event.what == HOOKED {
            let message = "a device goes on working while the program's threads are paused, so gains can be too high \
                           where the program waits for a GPU";
            context.warn("device_not_paused", message);
        }
    }
}

impl Collector for OpenCl {
    fn handle(&mut self, context: &mut Context, event: &Event) -> Result<()> {
        match *event {
            Event::Call(call) => self.calls.add(context, call, &mut self.names, &mut self.next),
            Event::OpenCl(event) => self.hear(context, event),
            Event::Module(number, module) => {
                inject::listen(context, self.helpers, (number, module), OPENCL_IMAGE, Action::OPENCL);
                self.calls.add_module(context, number, module, self.hooks.is_some());
            }
            Event::Left(pid) => {
                self.commands.forget(pid);
                self.hooks.iter_mut().for_each(|hooks| hooks.forget(context, pid));
            }
            _ => {}
        }
        self.unsent += usize::from(matches!(event, Event::Call(_) | Event::OpenCl(_)));
        if self.unsent >= EVENTS_IN_RECORD {
            self.send(context);
        }
        Ok(())
    }

    fn advance(&mut self, context: &mut Context) -> Result<Next> {
        context.runs.has_stragglers = self.commands.pending() > 0;
        Ok(Next::At(self.hooks.as_mut().map_or(u64::MAX, |hooks| hooks.expire(context, now()))))
    }

    fn divert(&mut self, context: &mut Context, held: &Held) -> Option<Diversion> {
        self.hooks.as_mut()?.divert(context, held)
    }

    fn send(&mut self, context: &mut Context) {
        if std::mem::take(&mut self.unsent) > 0 && self.is_recorded {
            self.calls.report(&mut self.next);
            self.commands.report(&mut self.next);
            context.sink.send(Kind::Opencl(std::mem::take(&mut self.next)));
        }
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        (self.next.unfinished, self.unsent) = (self.commands.unfinished(), 1);
        self.send(context);
        if !self.calls.have_found_opencl() {
            context
                .warn("no_opencl", "no target has OpenCL loaded; `rprofctl list PID` shows the runtimes of a process");
        } else if self.hooks.as_ref().is_some_and(|hooks| !hooks.have_failed) {
            context.sink.lose_many("opencl_untimed", self.calls.commands.saturating_sub(self.commands.launches));
        }
        Ok(())
    }
}
