//! Which processes join and leave a recording. Each is authorised when it joins, at every exec, and every second.

use std::{sync::Arc, time::Duration};

use rprofd_proto::v1::{self, record::Kind};
use rprofd_shared::{address::MAX_MAPPINGS, event::ProcessForked, task::MAX_PROCESSES};

use super::Recording;
use crate::{
    collector::Event,
    error::{Error, Result},
    process::{Process, children_by_parent},
    target::Member,
    time::now,
    trust::owner_of,
};

/// The time from the change of credentials in an exec to the exec's event is taken to be shorter than this.
const EXEC_GRACE: Duration = Duration::from_millis(10);

/// How a process has come to run its present program in the recording.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The process was there when the recording began.
    Attach,
    Fork {
        by_launcher: bool,
        shares_memory: bool,
    },
    Exec,
}

impl Recording {
    /// Attaches to the processes that the caller named and, if asked, to their descendants.
    pub(super) fn attach_to(&mut self, named: Vec<Process>, with_descendants: bool) -> Result<()> {
        let mut generation = Vec::new();
        for process in named {
            generation.push(process.pid);
            self.attach(Arc::new(process))?;
        }
        // Each generation is attached to before its children are listed, so that no child can be born unseen.
        while with_descendants && !generation.is_empty() {
            let mut children = children_by_parent();
            generation = generation.iter().filter_map(|parent| children.remove(parent)).flatten().collect();
            generation.retain(|&pid| pid != std::process::id() && !self.targets.caller.is_process(pid));
            for &pid in &generation {
                let joined = self.open_authorised(pid).and_then(|process| self.attach(process));
                if !self.warn_if_left_out(&joined) {
                    self.tracer.detach(pid);
                }
            }
        }
        Ok(())
    }

    /// Follows the threads of a process that was running before the recording, and makes the process a member.
    pub(super) fn attach(&mut self, process: Arc<Process>) -> Result<()> {
        if self.targets.members.get(process.pid).is_some() {
            return Ok(());
        }
        self.tracer.attach(&process)?;
        // The process may have exec'd since it was first authorised. From here on each exec is reported.
        self.targets.caller.authorise(&process)?;
        self.join(process, Origin::Attach)
    }

    /// Opens a process, if the caller may profile it and the recording has room for it.
    fn open_authorised(&self, pid: u32) -> Result<Arc<Process>> {
        let process = Process::open(pid)?;
        self.require_room()?;
        self.targets.caller.authorise(&process).map(|()| Arc::new(process))
    }

    pub(super) fn require_room(&self) -> Result<()> {
        if self.targets.members.processes().len() >= MAX_PROCESSES {
            return Err(Error::Limit(format!("a recording holds at most {MAX_PROCESSES} processes at once")));
        }
        Ok(())
    }

    /// Turns the failure of a process to join into a warning, and tells whether the process has joined.
    pub(super) fn warn_if_left_out(&mut self, joined: &Result<()>) -> bool {
        match joined {
            Ok(()) | Err(Error::NoProcess(_)) => {}
            Err(error) => self.sink.warn("process_left_out", error.to_string()),
        }
        joined.is_ok()
    }

    /// Makes a process a member: sends its record, and reads its code.
    fn join(&mut self, process: Arc<Process>, origin: Origin) -> Result<()> {
        let pid = process.pid;
        let (is_launcher, shares_parent_memory) = match origin {
            Origin::Attach => (self.status.is_launching, false),
            Origin::Fork { by_launcher, shares_memory } => (by_launcher, shares_memory),
            Origin::Exec => (false, false),
        };
        if !is_launcher {
            let (command, rank) = (process.command(), process.rank());
            let owner = Some(owner_of(&process).ok_or(Error::NoProcess(pid))?);
            self.sink.send(Kind::Process(v1::Process { pid, command, rank, owner, ..v1::Process::default() }));
        }
        self.targets.members.insert(process, is_launcher, shares_parent_memory);
        if let Some(waits) = &mut self.waits {
            waits.add_process(pid, is_launcher);
        }
        self.rescan(pid)
    }

    fn leave(&mut self, pid: u32) -> Result<()> {
        if self.targets.members.get(pid).is_some() {
            self.warn_of_unnamed_runtime(pid);
            self.close_rings(pid)?;
            self.dispatch(&Event::ProgramEnded(pid))?;
        }
        self.probes.forget_process(pid);
        self.targets.members.remove(pid);
        Ok(())
    }

    /// Reads the mappings of a process again, and announces the modules that are new.
    pub(super) fn rescan(&mut self, pid: u32) -> Result<()> {
        let known = self.targets.modules.iter().count();
        let former = self.targets.members.get(pid).map(|member| member.code_mappings().to_vec()).unwrap_or_default();
        let changed = self.targets.members.rescan(&mut self.targets.modules, pid);
        if !matches!(changed, Ok(false)) {
            self.repair_remapped_code(pid, &former);
            self.probes.mappings_changed();
        }
        if self.targets.members.get(pid).is_some_and(Member::has_too_many_mappings) {
            let message = format!("process {pid} has code in over {MAX_MAPPINGS} mappings; the rest counts as unknown");
            self.sink.warn("too_many_mappings", message);
        }
        let new: Vec<_> = self.targets.modules.iter().skip(known).map(|(id, module)| (id, module.clone())).collect();
        for (id, module) in new {
            let (name, path) = (module.name().to_owned(), module.path().to_string_lossy().into_owned());
            self.sink.send(Kind::Module(v1::Module { name, path, build_id: module.build_id().to_vec() }));
            self.probes.find_points(id, &module)?;
            if self.loads_unwind_rows_early {
                self.unwind_queue.push(id);
            }
            self.dispatch(&Event::NewModule(id, &module))?;
        }
        if changed? { self.dispatch(&Event::MappingsChanged(pid)) } else { Ok(()) }
    }

    pub(super) fn handle_fork(&mut self, fork: &ProcessForked) -> Result<()> {
        let (child, members) = (fork.child, &self.targets.members);
        // The child may have been found by listing its parent's children already.
        if members.get(child).is_some_and(|member| member.process.is_alive()) {
            return Ok(());
        }
        let Some(by_launcher) = members.get(fork.header.pid).map(|parent| parent.is_launcher) else {
            self.tracer.detach(child);
            return Ok(());
        };
        if by_launcher {
            // The child's run begins now, so the time for which it has been held so far is no part of the run.
            self.held_time_counted_until = now();
            self.dispatch(&Event::Launched(child))?;
        }
        self.rejoin_or_skip(child, Origin::Fork { by_launcher, shares_memory: fork.shares_memory != 0 })
    }

    /// Makes a process that has forked or exec'd a member with its new program, in place of whatever had its id before.
    /// A process that the caller may not profile is skipped with a warning.
    pub(super) fn rejoin_or_skip(&mut self, pid: u32, origin: Origin) -> Result<()> {
        self.leave(pid)?;
        let joined = self.open_authorised(pid).and_then(|process| self.join(process, origin));
        if !self.warn_if_left_out(&joined) {
            if let Some(waits) = &mut self.waits {
                waits.exclude_process(pid);
            }
            self.leave(pid)?;
            self.tracer.detach(pid);
        }
        Ok(())
    }

    pub(super) fn handle_exit(&mut self, pid: u32, time: u64, has_failed: bool) -> Result<()> {
        self.leave(pid)?;
        if let Some(waits) = &mut self.waits {
            waits.note_exit(pid);
        }
        self.dispatch(&Event::Exited { pid, time, has_failed })
    }

    /// Takes out a process that the tracer has detached from. Its threads can no longer be paused.
    pub(super) fn drop_released_process(&mut self, pid: u32) -> Result<()> {
        self.handle_all_events()?;
        let message = "a process has left the recording because it needs ptrace for itself, as a sanitizer does for its \
                       leak check at the exit; ASAN_OPTIONS=detect_leaks=0 turns that check off";
        self.sink.warn("targets_released", message);
        self.cgroup.iter_mut().for_each(|recorded| recorded.skip(pid));
        self.has_released_a_process |= !self.status.is_launching;
        self.handle_exit(pid, now(), true)
    }

    /// Takes out the processes whose exit was never reported, as when they were exiting while they were attached to.
    pub(super) fn drop_vanished_processes(&mut self) -> Result<()> {
        let dead = self.targets.members.processes().filter(|process| !process.is_alive());
        let dead: Vec<Arc<Process>> = dead.cloned().collect();
        if !dead.is_empty() {
            self.handle_all_events()?;
        }
        for process in dead {
            if self.targets.members.get(process.pid).is_some_and(|member| Arc::ptr_eq(&member.process, &process)) {
                self.handle_exit(process.pid, now(), true)?;
            }
        }
        Ok(())
    }

    /// Fails if a process has put itself out of the caller's reach without an exec, which ends the recording.
    pub(super) fn authorise_again(&mut self) -> Result<()> {
        let denial = |recording: &Self| {
            recording.targets.members.processes().find_map(|process| {
                // An exiting process looks undumpable.
                let is_running = || process.with_live_folder(|folder| folder.stat()).is_ok_and(|stat| stat.vsize > 0);
                let error = recording.targets.caller.authorise(process).err();
                error.filter(|error| matches!(error, Error::Denied { .. }) && is_running())
            })
        };
        if denial(self).is_none() {
            return Ok(());
        }
        // The process may be in the middle of an exec, after which it merely leaves the recording.
        std::thread::sleep(EXEC_GRACE);
        self.handle_all_events()?;
        denial(self).map_or(Ok(()), Err)
    }
}
