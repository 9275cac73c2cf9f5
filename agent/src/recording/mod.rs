//! A recording: a set of processes and the collectors that run on them, driven by one thread.

mod context;
mod handle;
mod members;
mod membership;
mod messages;
mod runs;
mod selector;
mod sink;

use std::{
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, SystemTime},
};

use nix::poll::{PollFd, PollFlags, ppoll};
use rprofd_proto::v1::{Finished, RecordRequest, Started, finished::Reason, record::Kind};
use rprofd_shared::probe::Action;

pub use self::{
    context::Context,
    handle::{Handle, Order},
    members::Members,
    sink::{Outlet, Sink},
};
use self::{messages::Flow, runs::Runs};
use crate::{
    collectors::{self, Collector, Event, Next},
    error::{Error, Result},
    kernel,
    probes::{Group, Probes, spec::Spec},
    spans::Spans,
    sys::now,
    target::Library,
    tracer::{Notice, Tracer},
    trust::Caller,
};

/// Samples do not wake the recording, so it looks for them this often.
const COLLECT_NS: u64 = 50_000_000;
/// A stream of hits is left to gather for this long, since taking them one by one would keep a CPU busy.
const GATHER: Duration = Duration::from_millis(5);
const HOUSEKEEPING_NS: u64 = 1_000_000_000;

struct Recording {
    context: Context,
    collectors: Vec<Box<dyn Collector>>,
    /// The probes of `--between`.
    gate: Group,
}

/// Records until the end. The targets have been let go by the time this returns.
pub fn record(
    id: u64,
    caller: Arc<Caller>,
    request: &RecordRequest,
    sink: Sink,
    handle: Arc<Handle>,
) -> Result<Finished> {
    let request = &collectors::complete(request.clone())?;
    let periods = collectors::sampling_periods(request)?;
    let named = selector::targets(&caller, request)?;
    let library = Library::new(Arc::clone(&caller), &request.debug_dirs)?;
    let (kernel, maps) = kernel::load()?;
    kernel.control.wants_stacks.set((request.causal.is_some() || request.sample.is_some()).into());
    let tracer = Tracer::start(id, maps, request.children, periods, Arc::clone(&handle.doorbell))?;
    let (probes, members) = (Probes::new(), Members::default());
    let mut context = Context {
        probes,
        tracer,
        kernel,
        library,
        members,
        sink,
        spans: Spans::default(),
        runs: Runs::new(request.bench.as_ref()),
        held_ns: 0,
        heard_until: 0,
        caller,
        handle: Arc::clone(&handle),
        failure: None,
        started_at: now(),
        launching: request.launching,
    };

    let gate = context.probes.new_group();
    if let Some(between) = &request.between {
        context.kernel.control.gate.closed_at.set(context.started_at);
        for (text, role) in [(&between.begin, Action::OPEN_GATE), (&between.end, Action::CLOSE_GATE)] {
            context.probes.request(&mut context.kernel, Spec::parse(text)?, gate, Action::new(role, 0))?;
        }
    }
    let collectors = collectors::for_request(request, &mut context)?;
    let mut recording = Recording { context, collectors, gate };
    recording.gather(named, request.children)?;
    recording.start(id, request.collectors())?;

    let waiting = request.causal.as_ref().map_or(0, |causal| causal.wait_ns);
    let length = if request.duration_ns == 0 { u64::MAX } else { request.duration_ns.saturating_add(waiting) };
    let reason = recording.run(&handle, recording.context.started_at.saturating_add(length))?;
    recording.finish(reason)
}

impl Recording {
    fn require_gate(&self) -> Result<()> {
        self.context
            .probes
            .absence(self.gate, &self.context.library)
            .map_or(Ok(()), |absence| Err(Error::NotFound(absence)))
    }

    fn start(&mut self, recording: u64, collectors: Vec<String>) -> Result<()> {
        if !self.context.launching {
            self.require_gate()?;
        }
        self.context.attach_probes();
        self.context.failure.take().map_or(Ok(()), Err)?;
        self.context.started_at = now();
        self.collectors.iter_mut().try_for_each(|collector| collector.start(&mut self.context))?;
        let unix_time_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        self.context.sink.open_with(Kind::Started(Started {
            recording,
            unix_time_ns,
            daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
            collectors,
            launched: self.context.launching,
            monotonic_ns: self.context.started_at,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }));
        Ok(())
    }

    fn run(&mut self, handle: &Handle, deadline: u64) -> Result<Reason> {
        let mut housekeeping_at = 0;
        loop {
            let _ = handle.doorbell.read();
            let mut since = now();
            let flow = self.take_messages()?;
            while let Ok(notice) = self.context.tracer.notices.try_recv() {
                let holds = !matches!(notice, Notice::Exited { .. } | Notice::Unsampled(_));
                self.take_notice(notice)?;
                let before = std::mem::replace(&mut since, now());
                self.context.held_ns += if holds { since - before } else { 0 };
            }
            self.context.failure.take().map_or(Ok(()), Err)?;
            let time = now();
            if handle.is_stopped() || self.context.sink.is_closed() {
                return Ok(Reason::Stopped);
            } else if self.context.members.processes().len() == 0 {
                return Ok(Reason::TargetsExited);
            } else if time >= deadline {
                return Ok(Reason::Duration);
            } else if time >= housekeeping_at {
                housekeeping_at = time + HOUSEKEEPING_NS;
                self.authorise_again()?;
                self.collectors.iter_mut().for_each(|collector| collector.send(&mut self.context));
                self.context.report_trouble();
            }

            let mut wake_at = deadline.min(time + COLLECT_NS);
            for collector in &mut self.collectors {
                match collector.advance(&mut self.context)? {
                    Next::At(time) => wake_at = wake_at.min(time),
                    Next::Settled => return Ok(Reason::Settled),
                }
            }
            self.context.attach_probes();
            let mut waits =
                [self.context.kernel.doorbell(), handle.doorbell.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let rest = Duration::from_nanos(wake_at.saturating_sub(now()));
            let (waits, rest) =
                if flow == Flow::Stream { (&mut waits[1..], rest.min(GATHER)) } else { (&mut waits[..], rest) };
            let _ = ppoll(waits, Some(rest.into()), None);
        }
    }

    fn dispatch(&mut self, event: &Event) -> Result<()> {
        self.collectors.iter_mut().try_for_each(|collector| collector.handle(&mut self.context, event))
    }

    fn finish(mut self, reason: Reason) -> Result<Finished> {
        let elapsed_ns = now() - self.context.started_at;
        self.collectors.iter_mut().for_each(|collector| collector.stop(&mut self.context));
        self.drain()?;
        let finished = self.collectors.iter_mut().try_for_each(|collector| collector.finish(&mut self.context));
        if self.context.kernel.control.gate.closed_at.get() != 0
            && self.context.kernel.control.gate.closed_for.get() == 0
        {
            self.context.warn("never_between", "the start of --between was never reached, so nothing was collected");
        }
        self.context.report_trouble();
        finished.and_then(|()| self.require_gate())?;
        Ok(Finished { reason: reason.into(), elapsed_ns })
    }
}
