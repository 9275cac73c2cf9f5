//! Serves the threads that are held: keeps each waiting until its process has its probes, and reports the probes that
//! came too late.

use rprofd_shared::hold;

use super::Recording;
use crate::{
    collector::Event,
    error::Result,
    process::{Process, describe},
    time::{MILLISECOND, now},
    tracer::{Held, Notice},
};

/// Probes are attached for this long at a time, so that events are handled and the overhead budget is kept meanwhile.
const ATTACH_SLICE_NS: u64 = 10 * MILLISECOND;

/// A process whose new code may still lack probes.
pub struct AwaitingProbes {
    pid: u32,
    /// `None` if the thread could not be held.
    held: Option<Held>,
    /// From when the new code runs, with or without its probes.
    runs_from: u64,
    /// From when the thread's wait counts against the overhead budget, if it does.
    charged_from: Option<u64>,
}

impl Recording {
    /// Acts on what the tracer has to tell. Returns false if the tracer has let every target go.
    pub(super) fn handle_notices(&mut self) -> Result<bool> {
        while let Ok(notice) = self.tracer.notices.try_recv() {
            match notice {
                Notice::Held(held) => self.serve_held_thread(*held)?,
                Notice::HoldMissed { reason: hold::FOR_HELPER_RING, .. } => {}
                Notice::HoldMissed { pid, reason, .. } if hold::is_for_injection(reason) => self.warn_if_debugged(pid),
                Notice::HoldMissed { pid, requested_at, .. } => {
                    self.handle_all_events()?;
                    self.await_probes(pid, None, requested_at);
                }
                Notice::Unsampled(error) => self.sink.report_unsampled_thread(&error),
                Notice::ProcessReleased(pid) => self.drop_released_process(pid)?,
                Notice::AllReleased(reason) => {
                    let message = format!("the recording ended early and the targets were let go, because {reason}");
                    self.sink.warn("targets_released", message);
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn serve_held_thread(&mut self, mut held: Held) -> Result<()> {
        // The event that tells of the thread's fork, exec or mapping was sent before the thread was held.
        self.handle_all_events()?;
        if held.reason == hold::FOR_TRAP {
            self.recover_from_trap(&held);
        } else if !hold::is_for_injection(held.reason) {
            // A launched program that has not begun can wait for its unwind rows too, and so loses no sample.
            if held.deadline == u64::MAX {
                self.load_all_unwind_rows()?;
            }
            let runs_from = if held.is_late { held.requested_at } else { held.deadline };
            self.await_probes(held.pid, Some(held), runs_from);
        } else if !held.is_late && now() < held.deadline && self.targets.members.get(held.pid).is_some() {
            self.read_seccomp_filters(&mut held);
            self.dispatch(&Event::HeldForInjection(&held))?;
            // A collector whose injection has failed may have asked for probes instead.
            let (pid, runs_from) = (held.pid, held.deadline);
            self.awaiting_probes.push(AwaitingProbes { pid, held: Some(held), runs_from, charged_from: None });
        }
        Ok(())
    }

    /// Gives a held thread its seccomp filters. If they cannot be read, the thread has none, and no helper is injected.
    fn read_seccomp_filters(&mut self, held: &mut Held) {
        if Process::status_of(held.tid).is_some_and(|status| status.seccomp == Some(libc::SECCOMP_MODE_FILTER)) {
            let filters = self.kernel.seccomp_filters(held.tid).inspect_err(|error| tracing::warn!("{error}"));
            held.seccomp_filters = filters.unwrap_or_default().into();
        }
    }

    /// Keeps a thread held until its process has its probes, unless that would take longer than the pause limit or the
    /// overhead budget allows. A launched program that has not yet begun always waits.
    pub(super) fn await_probes(&mut self, pid: u32, held: Option<Held>, runs_from: u64) {
        let time = now();
        let deadline = held.as_ref().map(|held| held.deadline).filter(|&deadline| deadline > time);
        let mut charged_from = None;
        if deadline != Some(u64::MAX) && !self.probes.is_complete_for(pid, &self.targets) {
            let limit_ns = deadline.map_or(u64::MAX, |deadline| deadline - time);
            if !self.probes.decide_hold(pid, &self.targets, limit_ns) {
                if let Some(held) = held {
                    self.count_held_time(&held);
                }
                return self.report_late_probes();
            }
            charged_from = Some(time);
        }
        self.awaiting_probes.push(AwaitingProbes { pid, held, runs_from, charged_from });
    }

    fn warn_if_debugged(&mut self, pid: u32) {
        if let Some(tracer) =
            Process::status_of(pid).map(|status| status.tracerpid as u32).filter(|&tracer| tracer != 0)
        {
            let (name, tracer) = (describe(pid), describe(tracer));
            self.sink.warn("no_helper", format!("{name} cannot take the helper while it is traced by {tracer}"));
        }
    }

    /// Adds the time for which a thread has been held to the total. Holds that overlap count once.
    fn count_held_time(&mut self, held: &Held) {
        let (start, end) = (held.requested_at.max(self.held_time_counted_until), held.deadline.min(now()));
        self.status.held_ns += end.saturating_sub(start);
        self.held_time_counted_until = start.max(end);
    }

    /// Attaches some of the missing probes, and releases the threads that have theirs. Tells whether all are attached.
    pub(super) fn attach_some_probes(&mut self) -> bool {
        self.release_probed_processes();
        let is_complete = self.probes.attach_some(&self.targets, &mut self.sink, ATTACH_SLICE_NS);
        self.release_probed_processes();
        is_complete
    }

    fn release_probed_processes(&mut self) {
        let is_probed = |awaiting: &mut AwaitingProbes| self.probes.is_complete_for(awaiting.pid, &self.targets);
        for AwaitingProbes { pid, held, runs_from, charged_from } in
            self.awaiting_probes.extract_if(.., is_probed).collect::<Vec<_>>()
        {
            if let Some(held) = held {
                if let Some(start) = charged_from.map(|start| start.max(self.held_time_counted_until)) {
                    self.probes.charge_hold(held.deadline.min(now()).saturating_sub(start));
                }
                self.count_held_time(&held);
            }
            // A process that ran on may also have exited before it got any probe.
            let attached_at = self.probes.last_attached_at(pid);
            let runs_from = runs_from.max(self.status.started_at);
            if attached_at > runs_from || (charged_from.is_some() && attached_at == 0 && now() > runs_from) {
                self.report_late_probes();
            }
        }
    }

    fn report_late_probes(&mut self) {
        self.sink.count_loss("probes_late");
        let message = "some new processes or libraries ran before they had their probes, so their first calls may be missing; \
                       a larger --max-pause and --overhead-budget let them wait for longer, unless a debugger traces them";
        self.sink.warn("probes_late", message);
    }
}
