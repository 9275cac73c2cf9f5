//! A recording: a set of processes and the collectors that run on them, driven by one thread.

mod between;
mod cgroup_members;
mod copied_code;
mod demand;
mod events;
mod generated_code;
mod guard;
mod helper_events;
mod holds;
mod membership;
mod selector;
mod unwind_rows;
mod waits;

use std::{
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, SystemTime},
};

use nix::poll::{PollFd, PollFlags, ppoll};
use rprofd_proto::v1::{Finished, RecordRequest, Started, finished::Reason, record::Kind};

use self::{
    between::Between, cgroup_members::RecordedCgroup, events::EventRate, guard::CallerGuard, holds::AwaitingProbes,
    unwind_rows::UnwindQueue,
};
use crate::{
    collector::{Collector, Context, Event, Next, Setup, Status},
    collectors::REGISTRY,
    error::{Error, Result},
    handle::Handle,
    inject::Rings,
    kernel::{Bindings, EventRing, Kernel, UnwindTables},
    output::Sink,
    probes::Probes,
    target::{Members, ModuleCache, Targets},
    time::{MILLISECOND, SECOND, now},
    tracer::{self, ThreadOptions, Tracer, TracerHandle},
    trust::Caller,
    waits::Waits,
};

/// Samples do not wake the recording, so it looks for them this often.
const POLL_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Frequent events are left to gather for this long, since taking them one by one would keep a CPU busy.
const BATCHING_DELAY: Duration = Duration::from_millis(5);
/// How often the targets are authorised again, and the collectors' data is sent.
const HOUSEKEEPING_INTERVAL_NS: u64 = SECOND;

const DEFAULT_MAX_PAUSE_NS: u64 = 20 * MILLISECOND;
/// Placing even one probe waits for an RCU grace period, which takes some ticks of the scheduler.
const DEFAULT_MAX_HOLD_NS: u64 = 50 * MILLISECOND;

/// The fields are dropped in this order: the collectors end their experiment, held threads go on, the probes leave the
/// targets, the tracer lets the targets go, and the eBPF programs are detached.
struct Recording {
    collectors: Vec<Box<dyn Collector>>,
    awaiting_probes: Vec<AwaitingProbes>,
    probes: Probes,
    tracer: Tracer,
    kernel: Kernel,
    events: EventRing,
    rings: Rings,
    targets: Targets,
    sink: Sink,
    status: Status,
    between: Between,
    /// The cgroup whose processes are the targets, if the request has named one.
    cgroup: Option<RecordedCgroup>,
    /// `None` if no collector needs waits.
    waits: Option<Waits>,
    unwind_queue: UnwindQueue,
    /// The time up to which holds have been added to [`Status::held_ns`].
    held_time_counted_until: u64,
    /// Whether a process has left the recording because the tracer had to let it go.
    has_released_a_process: bool,
    /// See `unwind_rows_early` in [`Setup::needs`].
    loads_unwind_rows_early: bool,
    /// The number of batches of events that have been taken.
    batch_count: u64,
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
    let cgroup = selector::cgroup_name(&request)?.map(|name| RecordedCgroup::find(&caller, name)).transpose()?;
    let named_processes = if cgroup.is_some() { Vec::new() } else { selector::targets(&caller, &request)? };
    request.children |= cgroup.is_some();
    let mut modules = ModuleCache::new(Arc::clone(&caller), &request.debug_dirs)?;

    let (mut kernel, probe_program) = Kernel::load(demand::of(&request))?;
    let schemes = REGISTRY.iter().filter_map(|collector_type| collector_type.scheme).collect();
    let mut probes = Probes::new(probe_program, Bindings::new(&mut kernel)?, schemes);
    let between = Between::new(request.between.as_ref(), &kernel, &mut probes)?;
    let (tracer, inbox) = TracerHandle::new(&mut kernel)?;
    let (collectors, needs) =
        Setup::new((&request, caller.uid), REGISTRY, &mut kernel, &mut probes, &mut sink, &tracer, &handle)
            .build_all()?;

    modules.names.reads_system_debug_info = needs.system_source_lines;
    let uses_probes = needs.pauses || needs.hold_for_new_code || probes.has_requests();
    // Only a tracer can keep an exec'd setuid program from running before the probes have left it.
    let needs_guard = caller.uid != 0 && uses_probes;
    let guard = CallerGuard { caller: Arc::clone(&caller), revoker: probes.revoker() };
    let is_persistent = needs.pauses || needs_guard;
    let options = tracer::Options {
        recording: id,
        is_persistent,
        follow_children: request.children,
        launchers: named_processes.iter().map(|process| process.pid).filter(|_| request.launching).collect(),
        max_pause_ns: longest_wait_ns(needs.max_pause_ns, DEFAULT_MAX_PAUSE_NS)?,
        max_hold_ns: longest_wait_ns(needs.max_pause_ns, DEFAULT_MAX_HOLD_NS)?,
        guard: needs_guard.then(|| Box::new(guard) as _),
    };
    let jitter = needs.sample_period_ns * needs.sample_jitter_percent / 100;
    let sample_periods = needs.timers.then(|| needs.sample_period_ns - jitter..needs.sample_period_ns + jitter);
    let thread_options = ThreadOptions { sample_periods, hook: needs.thread_hook };
    kernel.control().uses_probes.set(uses_probes.into());
    kernel.control().wants_stacks.set(needs.stacks.into());
    kernel.control().hold_for_new_code.set(needs.hold_for_new_code.into());
    kernel.attach_tracepoints(options.is_persistent)?;
    let waits = needs.waits.then(|| Waits::new(&mut kernel, needs.every_wait, needs.replies)).transpose()?;
    let mut recording = Recording {
        collectors,
        probes,
        tracer: Tracer::start(&mut kernel, (tracer, inbox), options, thread_options, Arc::clone(&handle.wakeup))?,
        awaiting_probes: Vec::new(),
        held_time_counted_until: 0,
        has_released_a_process: false,
        events: EventRing::new(&mut kernel)?,
        rings: Rings::default(),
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
        cgroup,
        waits,
        unwind_queue: UnwindQueue::default(),
        loads_unwind_rows_early: needs.unwind_rows_early,
        batch_count: 0,
    };
    recording.attach_to(named_processes, request.children)?;
    recording.attach_to_cgroup(is_persistent)?;
    if needs.stacks {
        recording.read_symbol_files()?;
    }
    recording.kernel.forget_types();
    recording.start(id, request.collectors())?;

    let length = match request.duration_ns {
        0 => u64::MAX,
        duration_ns => duration_ns.saturating_add(needs.start_delay_ns),
    };
    let reason = recording.run(&handle, recording.status.started_at.saturating_add(length))?;
    recording.finish(reason)
}

/// The longest that a pause or a hold may last, given what the user has asked for.
fn longest_wait_ns(requested: u64, default: u64) -> Result<u64> {
    match requested {
        0 => Ok(default),
        _ if (MILLISECOND..=10 * SECOND).contains(&requested) => Ok(requested),
        _ => Err(Error::Invalid("the longest pause is from 1ms to 10s".to_owned())),
    }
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

    fn start(&mut self, recording: u64, collectors: Vec<String>) -> Result<()> {
        if !self.status.is_launching {
            self.between.require_found(&self.probes, &self.targets.modules)?;
        }
        self.load_all_unwind_rows()?;
        // The set-up outlasts a hold, so the children that were born meanwhile need their probes before the start too.
        self.handle_all_events()?;
        self.probes.attach(&self.targets, &mut self.sink);
        self.probes.check()?;
        self.status.started_at = now();
        if let Some(waits) = &mut self.waits {
            waits.start(&mut self.kernel, &self.targets, self.status.is_launching)?;
        }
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
            let rate = self.handle_events()?;
            if !self.handle_notices()? {
                return Ok(Reason::Stopped);
            }
            self.follow_cgroup()?;
            self.probes.check()?;
            let time = now();
            if handle.is_stopped() || self.sink.is_closed() {
                return Ok(Reason::Stopped);
            } else if self.have_targets_gone(deadline) {
                return Ok(if self.has_released_a_process { Reason::Stopped } else { Reason::TargetsExited });
            } else if time >= deadline {
                return Ok(Reason::Duration);
            } else if time >= housekeeping_at {
                housekeeping_at = time + HOUSEKEEPING_INTERVAL_NS;
                self.drop_vanished_processes()?;
                self.authorise_again()?;
                self.flush();
            }

            let mut wake_at = deadline.min(time + POLL_INTERVAL_NS).min(self.read_waits_if_due()?);
            let (collectors, mut context) = self.collectors();
            for collector in collectors {
                match collector.advance(&mut context)? {
                    Next::At(time) => wake_at = wake_at.min(time),
                    Next::Settled => return Ok(Reason::Settled),
                }
            }
            let has_all_probes = self.attach_some_probes();
            if has_all_probes && !self.load_next_unwind_rows()? {
                self.wait(handle, rate, wake_at);
            }
        }
    }

    /// Whether no target is left, and none is to be waited for. An empty cgroup may get new processes, so it is watched
    /// for a while, or up to a `deadline` that the request has set.
    fn have_targets_gone(&self, deadline: u64) -> bool {
        let may_get_more = self.cgroup.as_ref().is_some_and(|cgroup| deadline != u64::MAX || !cgroup.has_ended());
        self.targets.members.processes().len() == 0 && !may_get_more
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
        // The wait for more processes in an empty cgroup is no part of the program's run.
        let emptied_at = self.cgroup.as_ref().and_then(RecordedCgroup::empty_since);
        let elapsed_ns =
            emptied_at.filter(|_| reason == Reason::TargetsExited).unwrap_or_else(now) - self.status.started_at;
        let (collectors, mut context) = self.collectors();
        collectors.iter_mut().for_each(|collector| collector.stop(&mut context));
        self.read_last_waits()?;
        self.handle_all_events()?;
        let finished = self.each_collector(|collector, context| collector.finish(context));
        self.between.warn_if_never_entered(&mut self.sink);
        self.warn_of_unnamed_runtimes();
        self.flush();
        finished?;
        self.between.require_found(&self.probes, &self.targets.modules)?;
        Ok(Finished { reason: reason.into(), elapsed_ns })
    }
}
