//! A recording: a set of processes and the collectors that run on them, driven by one thread.

mod between;
mod events;
mod membership;
mod selector;

use std::{
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, SystemTime},
};

use nix::poll::{PollFd, PollFlags, ppoll};
use rprofd_proto::v1::{Finished, RecordRequest, Started, finished::Reason, record::Kind};

use self::{between::Between, events::EventRate};
use crate::{
    collector::{Collector, Context, Event, Next, Setup, Status},
    collectors::REGISTRY,
    error::Result,
    handle::Handle,
    kernel::{Bindings, EventRing, Kernel, UnwindTables},
    output::Sink,
    probes::Probes,
    target::{Members, ModuleCache, Targets},
    time::{MILLISECOND, SECOND, now},
    tracer::{self, Notice, Tracer, TracerHandle},
    trust::Caller,
};

/// Samples do not wake the recording, so it looks for them this often.
const POLL_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Frequent events are left to gather for this long, since taking them one by one would keep a CPU busy.
const BATCHING_DELAY: Duration = Duration::from_millis(5);
/// How often the targets are authorised again, and the collectors' data is sent.
const HOUSEKEEPING_INTERVAL_NS: u64 = SECOND;

/// The fields are dropped in this order: the collectors end their experiment, the probes leave the targets, the tracer
/// lets the targets go, and the eBPF programs are detached.
struct Recording {
    collectors: Vec<Box<dyn Collector>>,
    probes: Probes,
    tracer: Tracer,
    kernel: Kernel,
    events: EventRing,
    targets: Targets,
    sink: Sink,
    status: Status,
    between: Between,
    /// See `unwind_rows_early` in [`Setup::needs`].
    loads_unwind_rows_early: bool,
}

/// Records until the end. The targets have been let go by the time this returns.
pub fn record(
    id: u64,
    caller: Arc<Caller>,
    request: &RecordRequest,
    mut sink: Sink,
    handle: Arc<Handle>,
) -> Result<Finished> {
    let mut request = request.clone();
    REGISTRY.iter().try_for_each(|collector_type| (collector_type.complete_request)(&mut request))?;
    let named_processes = selector::targets(&caller, &request)?;
    let modules = ModuleCache::new(Arc::clone(&caller), &request.debug_dirs)?;

    let (mut kernel, probe_program) = Kernel::load()?;
    let schemes = REGISTRY.iter().filter_map(|collector_type| collector_type.scheme).collect();
    let mut probes = Probes::new(probe_program, Bindings::new(&mut kernel)?, schemes);
    let between = Between::new(request.between.as_ref(), &kernel, &mut probes)?;
    let (tracer, inbox) = TracerHandle::new();
    let (collectors, needs) =
        Setup::new(&request, REGISTRY, &mut kernel, &mut probes, &mut sink, &tracer, &handle).build_all()?;

    kernel.control().wants_stacks.set(needs.stacks.into());
    kernel.control().hold_for_new_code.set(needs.hold_for_new_code.into());
    kernel.attach_tracepoints()?;
    let jitter = needs.sample_period_ns * needs.sample_jitter_percent / 100;
    let options = tracer::Options {
        recording: id,
        follow_children: request.children,
        sample_periods: needs.sample_period_ns - jitter..needs.sample_period_ns + jitter,
        max_pause_ns: needs.max_pause_ns,
        thread_hook: needs.thread_hook,
    };
    let mut recording = Recording {
        collectors,
        probes,
        tracer: Tracer::start(&mut kernel, (tracer, inbox), options, Arc::clone(&handle.wakeup))?,
        events: EventRing::new(&mut kernel)?,
        targets: Targets { members: Members::new(UnwindTables::new(&mut kernel)?), modules, caller },
        kernel,
        sink,
        status: Status {
            is_launching: request.launching,
            started_at: now(),
            handled_until: 0,
            held_ns: 0,
            has_lost_events: false,
        },
        between,
        loads_unwind_rows_early: needs.unwind_rows_early,
    };
    recording.attach_to(named_processes, request.children)?;
    recording.start(id, request.collectors())?;

    let length = match request.duration_ns {
        0 => u64::MAX,
        duration_ns => duration_ns.saturating_add(needs.start_delay_ns),
    };
    let reason = recording.run(&handle, recording.status.started_at.saturating_add(length))?;
    recording.finish(reason)
}

impl Recording {
    /// The collectors, and the context to call them with.
    fn collectors(&mut self) -> (&mut [Box<dyn Collector>], Context<'_>) {
        let Self { collectors, targets, status, probes, sink, .. } = self;
        (collectors, Context { targets, status, probes, sink })
    }

    /// Calls `call` on each collector, up to the first error.
    fn each_collector(&mut self, mut call: impl FnMut(&mut dyn Collector, &mut Context) -> Result<()>) -> Result<()> {
        let (collectors, mut context) = self.collectors();
        collectors.iter_mut().try_for_each(|collector| call(collector.as_mut(), &mut context))
    }

    fn dispatch(&mut self, event: &Event) -> Result<()> {
        self.each_collector(|collector, context| collector.handle(context, event))
    }

    fn attach_probes(&mut self) {
        self.probes.attach(&self.targets, &mut self.sink);
    }

    fn start(&mut self, recording: u64, collectors: Vec<String>) -> Result<()> {
        if !self.status.is_launching {
            self.between.require_found(&self.probes, &self.targets.modules)?;
        }
        self.attach_probes();
        self.probes.check()?;
        self.status.started_at = now();
        self.each_collector(|collector, context| collector.start(context))?;
        self.sink.open_with(Kind::Started(Started {
            recording,
            unix_time_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
            collectors,
            launched: self.status.is_launching,
            monotonic_ns: self.status.started_at,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }));
        Ok(())
    }

    /// The main loop. Returns why the recording has ended.
    fn run(&mut self, handle: &Handle, deadline: u64) -> Result<Reason> {
        let mut housekeeping_at = 0;
        loop {
            let _ = handle.wakeup.read();
            let mut busy_since = now();
            let rate = self.handle_events()?;
            while let Ok(notice) = self.tracer.notices.try_recv() {
                let target_waits = !matches!(notice, Notice::Exited { .. } | Notice::Unsampled(_));
                self.handle_notice(notice)?;
                let began = std::mem::replace(&mut busy_since, now());
                self.status.held_ns += if target_waits { busy_since - began } else { 0 };
            }
            self.probes.check()?;
            let time = now();
            if handle.is_stopped() || self.sink.is_closed() {
                return Ok(Reason::Stopped);
            } else if self.targets.members.processes().len() == 0 {
                return Ok(Reason::TargetsExited);
            } else if time >= deadline {
                return Ok(Reason::Duration);
            } else if time >= housekeeping_at {
                housekeeping_at = time + HOUSEKEEPING_INTERVAL_NS;
                self.authorise_again()?;
                self.flush();
            }

            let mut wake_at = deadline.min(time + POLL_INTERVAL_NS);
            let (collectors, mut context) = self.collectors();
            for collector in collectors {
                match collector.advance(&mut context)? {
                    Next::At(time) => wake_at = wake_at.min(time),
                    Next::Settled => return Ok(Reason::Settled),
                }
            }
            self.attach_probes();
            self.wait(handle, rate, wake_at);
        }
    }

    /// Sleeps until `wake_at`, or until there is something to do.
    fn wait(&self, handle: &Handle, rate: EventRate, wake_at: u64) {
        let mut sources = [handle.wakeup.as_fd(), self.events.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = Duration::from_nanos(wake_at.saturating_sub(now()));
        let _ = match rate {
            EventRate::Frequent => ppoll(&mut sources[..1], Some(timeout.min(BATCHING_DELAY).into()), None),
            _ => ppoll(&mut sources, Some(timeout.into()), None),
        };
    }

    /// Sends the collectors' data, and what has gone wrong since the last call.
    fn flush(&mut self) {
        let (collectors, mut context) = self.collectors();
        collectors.iter_mut().for_each(|collector| collector.flush(&mut context));
        self.targets.modules.take_warnings().into_iter().for_each(|warning| self.sink.send_warning(warning));
        let losses = &self.kernel.control().losses;
        self.sink.report_losses([
            ("ring_full", losses.ring_full.get()),
            ("thread_table_full", losses.thread_table_full.get()),
        ]);
    }

    fn finish(mut self, reason: Reason) -> Result<Finished> {
        let elapsed_ns = now() - self.status.started_at;
        let (collectors, mut context) = self.collectors();
        collectors.iter_mut().for_each(|collector| collector.stop(&mut context));
        self.handle_all_events()?;
        let finished = self.each_collector(|collector, context| collector.finish(context));
        self.between.warn_if_never_entered(&mut self.sink);
        self.flush();
        finished?;
        self.between.require_found(&self.probes, &self.targets.modules)?;
        Ok(Finished { reason: reason.into(), elapsed_ns })
    }
}
