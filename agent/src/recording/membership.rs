//! Which processes join and leave a recording. Each is authorised when it joins, at every exec, and every second.

use std::sync::Arc;

use rprofd_proto::v1::{self, record::Kind};
use rprofd_shared::{address::MAX_MAPPINGS, task::MAX_PROCESSES};

use super::Recording;
use crate::{
    collector::{Event, HoldOutcome},
    error::{Error, Result},
    process::{Process, children_by_parent},
    target::Member,
    tracer::{Held, Notice},
};

impl Recording {
    /// Attaches to the processes that the caller named and, if asked, to their descendants.
    pub(super) fn attach_to(&mut self, named: Vec<Process>, with_descendants: bool) -> Result<()> {
        let mut generation = Vec::new();
        for process in named {
            generation.push(process.pid);
            self.seize(Arc::new(process))?;
        }
        // Each generation is seized before its children are listed, so that no child can be born unseen.
        while with_descendants && !generation.is_empty() {
            let mut children = children_by_parent();
            generation = generation.iter().filter_map(|parent| children.remove(parent)).flatten().collect();
            generation.retain(|&pid| pid != std::process::id() && !self.targets.caller.is_process(pid));
            for &pid in &generation {
                let joined = self.open_authorised(pid).and_then(|process| self.seize(process));
                self.warn_if_left_out(joined);
            }
        }
        Ok(())
    }

    fn seize(&mut self, process: Arc<Process>) -> Result<()> {
        if self.targets.members.get(process.pid).is_some() {
            return Ok(());
        }
        self.tracer.seize(Arc::clone(&process))?;
        // The process may have exec'd since it was first authorised. From here on the tracer reports each exec.
        self.targets.caller.authorise(&process)?;
        self.join(process, self.status.is_launching)
    }

    /// Opens a process, if the caller may profile it and the recording has room for it.
    fn open_authorised(&self, pid: u32) -> Result<Arc<Process>> {
        let process = Process::open(pid)?;
        if self.targets.members.processes().len() >= MAX_PROCESSES {
            return Err(Error::Limit(format!("a recording holds at most {MAX_PROCESSES} processes at once")));
        }
        self.targets.caller.authorise(&process).map(|()| Arc::new(process))
    }

    /// Turns the failure of a process to join into a warning, and tells whether the process has joined.
    fn warn_if_left_out(&mut self, joined: Result<()>) -> bool {
        match &joined {
            Ok(()) | Err(Error::NoProcess(_)) => {}
            Err(error) => self.sink.warn("process_left_out", error.to_string()),
        }
        joined.is_ok()
    }

    fn join(&mut self, process: Arc<Process>, is_launcher: bool) -> Result<()> {
        let pid = process.pid;
        if !is_launcher {
            let (command, rank) = (process.command(), process.rank());
            self.sink.send(Kind::Process(v1::Process { pid, command, rank, ..v1::Process::default() }));
        }
        self.targets.members.insert(process, is_launcher);
        self.rescan(pid)
    }

    fn leave(&mut self, pid: u32) -> Result<()> {
        if self.targets.members.get(pid).is_some() {
            self.handle_all_events()?;
            self.dispatch(&Event::ProgramEnded(pid))?;
        }
        self.probes.forget_process(pid);
        self.targets.members.remove(pid);
        Ok(())
    }

    /// Reads the mappings of a process again, and announces the modules that are new.
    pub(super) fn rescan(&mut self, pid: u32) -> Result<()> {
        let known = self.targets.modules.iter().count();
        let changed = self.targets.members.rescan(&mut self.targets.modules, pid);
        if !matches!(changed, Ok(false)) {
            self.probes.mappings_changed();
        }
        if self.targets.members.get(pid).is_some_and(Member::has_too_many_mappings) {
            let message = format!("process {pid} has code in over {MAX_MAPPINGS} mappings; the rest counts as unknown");
            self.sink.warn("too_many_mappings", message);
        }
        let new: Vec<_> = self.targets.modules.iter().skip(known).map(|(id, module)| (id, module.clone())).collect();
        for (id, module) in new {
            self.probes.find_points(id, &module)?;
            if self.loads_unwind_rows_early {
                self.load_unwind_rows(id)?;
            }
            self.dispatch(&Event::NewModule(id, &module))?;
        }
        if changed? { self.dispatch(&Event::MappingsChanged(pid)) } else { Ok(()) }
    }

    pub(super) fn handle_notice(&mut self, notice: Notice) -> Result<()> {
        match notice {
            Notice::Unsampled(error) => {
                self.sink.report_unsampled_thread(&error);
                Ok(())
            }
            Notice::Held(held) => self.serve_held_thread(&held),
            Notice::Exited { pid, has_failed } => {
                self.leave(pid)?;
                self.dispatch(&Event::Exited { pid, time: self.kernel.control().last_exit.time.get(), has_failed })
            }
            Notice::Forked { pid, parent } => {
                let by_launcher = self.targets.members.get(parent).is_some_and(|parent| parent.is_launcher);
                if by_launcher {
                    self.dispatch(&Event::Launched(pid))?;
                }
                self.admit(pid, by_launcher)
            }
            Notice::Execed(pid) => self.admit(pid, false),
        }
    }

    /// Gives a held thread's new code its probes, offers the thread to the collectors, and lets it go on.
    fn serve_held_thread(&mut self, held: &Held) -> Result<()> {
        self.handle_all_events()?;
        self.attach_probes();
        let (collectors, mut context) = self.collectors();
        let outcome = collectors.iter_mut().find_map(|collector| collector.take_held_thread(&mut context, held));
        self.attach_probes();
        match outcome {
            None => self.tracer.held_threads().release(held.tid, None),
            Some(HoldOutcome::Redirect(registers)) => self.tracer.held_threads().release(held.tid, Some(*registers)),
            Some(HoldOutcome::Keep) => {}
        }
        Ok(())
    }

    /// Decides whether a process that has forked or exec'd belongs to the recording, and lets it run.
    fn admit(&mut self, pid: u32, is_launcher: bool) -> Result<()> {
        self.leave(pid)?;
        let joined = self.open_authorised(pid).and_then(|process| self.join(process, is_launcher));
        let keep = self.warn_if_left_out(joined);
        if !keep {
            self.leave(pid)?;
        }
        self.attach_probes();
        self.tracer.admit(pid, keep);
        Ok(())
    }

    /// Fails if a process has put itself out of the caller's reach without an exec, which ends the recording.
    pub(super) fn authorise_again(&self) -> Result<()> {
        let denial = |process: &Arc<Process>| {
            // An exiting process looks undumpable, and a process that is stopped at an exec is judged by its notice.
            let is_running = || process.proc.stat().is_ok_and(|stat| stat.vsize > 0 && stat.state != 't');
            let error = self.targets.caller.authorise(process).err();
            error.filter(|error| matches!(error, Error::Denied { .. }) && is_running())
        };
        self.targets.members.processes().find_map(denial).map_or(Ok(()), Err)
    }
}
