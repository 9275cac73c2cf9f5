//! Who joins and leaves a recording. Each process is authorised when it joins, at every exec, and every second.

use std::sync::Arc;

use rprofd_proto::v1::{self, record::Kind};
use rprofd_shared::{place::MAX_MAPPINGS, task::MAX_PROCESSES};

use super::Recording;
use crate::{
    collectors::{Diversion, Event},
    error::{Error, Result},
    target::{Process, children_by_parent},
    tracer::Notice,
};

impl Recording {
    /// Attaches to the processes that the caller named and, if asked, to their descendants.
    pub(super) fn gather(&mut self, named: Vec<Process>, descendants: bool) -> Result<()> {
        let mut generation = Vec::new();
        for process in named {
            generation.push(process.pid);
            self.seize(Arc::new(process))?;
        }
        // Each generation is seized before its children are listed, so none can be born unseen.
        while descendants && !generation.is_empty() {
            let mut children = children_by_parent();
            generation = generation.iter().filter_map(|parent| children.remove(parent)).flatten().collect();
            generation.retain(|&pid| pid != std::process::id() && !self.context.caller.is_process(pid));
            for &pid in &generation {
                let joined =
                    Process::open(pid).and_then(|process| self.vet(process)).and_then(|process| self.seize(process));
                self.excuse(joined);
            }
        }
        Ok(())
    }

    fn seize(&mut self, process: Arc<Process>) -> Result<()> {
        if self.context.members.get(process.pid).is_some() {
            return Ok(());
        }
        self.context.tracer.seize(Arc::clone(&process))?;
        // It may have exec'd since it was first checked. From here on we hear of that.
        self.context.caller.authorise(&process)?;
        self.join(process, self.context.launching)
    }

    fn vet(&self, process: Process) -> Result<Arc<Process>> {
        if self.context.members.processes().len() >= MAX_PROCESSES {
            return Err(Error::Limit(format!("a recording holds at most {MAX_PROCESSES} processes at once")));
        }
        self.context.caller.authorise(&process).map(|()| Arc::new(process))
    }

    /// A process that cannot join costs only a warning. Tells whether it joined.
    fn excuse(&mut self, joined: Result<()>) -> bool {
        match &joined {
            Ok(()) | Err(Error::NoProcess(_)) => {}
            Err(error) => self.context.warn("process_left_out", error.to_string()),
        }
        joined.is_ok()
    }

    fn join(&mut self, process: Arc<Process>, is_launcher: bool) -> Result<()> {
        let pid = process.pid;
        if !is_launcher {
            self.context.sink.send(Kind::Process(v1::Process {
                pid,
                command: process.command(),
                rank: process.rank(),
                owner: Some(crate::trust::owner_of(&process)),
                ..v1::Process::default()
            }));
        }
        self.context.members.insert(process, is_launcher);
        self.rescan(pid)
    }

    fn leave(&mut self, pid: u32) -> Result<()> {
        if self.context.members.get(pid).is_some() {
            self.drain()?;
            self.dispatch(&Event::Left(pid))?;
        }
        self.context.probes.forget_process(pid);
        self.context.members.remove(&mut self.context.kernel, pid);
        Ok(())
    }

    pub(super) fn rescan(&mut self, pid: u32) -> Result<()> {
        let context = &mut self.context;
        let known = context.library.modules().count();
        let changed = context.members.rescan(&mut context.kernel, &mut context.library, pid);
        if !matches!(changed, Ok(false)) {
            context.probes.invalidate();
        }
        if context.members.get(pid).is_some_and(|member| member.has_too_many_mappings()) {
            context.warn(
                "too_many_mappings",
                format!("process {pid} has code in over {MAX_MAPPINGS} mappings; the rest counts as unknown"),
            );
        }
        let new: Vec<_> =
            context.library.modules().skip(known).map(|(number, module)| (number, module.clone())).collect();
        for (number, module) in new {
            self.context.probes.search(&mut self.context.kernel, number, &module)?;
            self.dispatch(&Event::Module(number, &module))?;
        }
        if changed? { self.dispatch(&Event::Remapped(pid)) } else { Ok(()) }
    }

    pub(super) fn take_notice(&mut self, notice: Notice) -> Result<()> {
        let (pid, is_launcher) = match notice {
            Notice::Unsampled(error) => {
                self.context.note_unsampled(&error);
                return Ok(());
            }
            Notice::Held(held) => {
                // It waits so that the code which it has mapped gets its probes, or for a collector that wants it.
                self.drain()?;
                self.context.attach_probes();
                let diversion =
                    self.collectors.iter_mut().find_map(|collector| collector.divert(&mut self.context, &held));
                self.context.attach_probes();
                match diversion {
                    None => self.context.tracer.release(held.tid, None),
                    Some(Diversion::To(registers)) => self.context.tracer.release(held.tid, Some(*registers)),
                    Some(Diversion::Keep) => {}
                }
                return Ok(());
            }
            Notice::Exited { pid, has_failed } => {
                self.leave(pid)?;
                return self.dispatch(&Event::Exited { pid, has_failed });
            }
            Notice::Forked { pid, parent } => {
                let by_launcher = self.context.members.get(parent).is_some_and(|parent| parent.is_launcher);
                if by_launcher {
                    self.dispatch(&Event::Launched(pid))?;
                }
                (pid, by_launcher)
            }
            Notice::Execed(pid) => (pid, false),
        };
        self.leave(pid)?;
        let joined = Process::open(pid)
            .and_then(|process| self.vet(process))
            .and_then(|process| self.join(process, is_launcher));
        let keep = self.excuse(joined);
        if !keep {
            self.leave(pid)?;
        }
        self.context.attach_probes();
        self.context.tracer.admit(pid, keep);
        Ok(())
    }

    /// A process can also put itself out of reach without an exec. That ends the recording.
    pub(super) fn authorise_again(&self) -> Result<()> {
        let objection = |process: &Arc<Process>| {
            // One that is exiting looks undumpable, and one that is stopped at an exec is judged by its notice.
            let is_running = || process.proc.stat().is_ok_and(|stat| stat.vsize > 0 && stat.state != 't');
            self.context
                .caller
                .authorise(process)
                .err()
                .filter(|error| matches!(error, Error::Denied { .. }) && is_running())
        };
        self.context.members.processes().find_map(objection).map_or(Ok(()), Err)
    }
}
