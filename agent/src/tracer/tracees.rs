//! The threads that the persistent tracer is attached to, as they come and go.

use std::{collections::HashMap, sync::Arc};

use nix::{
    errno::Errno,
    sys::ptrace::{self, Options},
    unistd::{Pid, gettid},
};
use procfs::process::Status;

use super::{Shared, THREAD_NAME, restart::Restart, threads::for_all_threads};
use crate::{
    error::{Error, Result},
    process::{Process, describe},
    sys,
    time::now,
};

pub struct Tracee {
    pub pid: u32,
    pub restart: Restart,
    /// For the first thread of a new process, until its first stop: the id of the parent process.
    pub forked_by: Option<u32>,
    /// Whether the tracer is to detach from the thread at its next stop.
    pub is_detaching: bool,
}

pub struct Tracees {
    shared: Arc<Shared>,
    by_tid: HashMap<u32, Tracee>,
}

impl Tracees {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, by_tid: HashMap::new() }
    }

    pub fn get_mut(&mut self, tid: u32) -> Option<&mut Tracee> {
        self.by_tid.get_mut(&tid)
    }

    /// The ids of the tracees for which `wanted` holds.
    pub fn select(&self, wanted: impl Fn(&Tracee) -> bool) -> Vec<u32> {
        self.by_tid.iter().filter(|(_, tracee)| wanted(tracee)).map(|(&tid, _)| tid).collect()
    }

    /// A tracee of the process `pid`, which is its main thread unless that had exited before the tracer attached.
    fn any_of(&self, pid: u32) -> Option<&Tracee> {
        self.by_tid.get(&pid).or_else(|| self.by_tid.values().find(|tracee| tracee.pid == pid))
    }

    fn add(&mut self, tid: u32, pid: u32, forked_by: Option<u32>) {
        self.shared.handle.threads().insert(tid, pid);
        self.shared.open_perf_events(tid);
        self.by_tid.insert(tid, Tracee { pid, restart: Restart::default(), forked_by, is_detaching: false });
    }

    /// Attaches to every thread of a process, without stopping any.
    pub fn seize(&mut self, process: &Process) -> Result<()> {
        let pid = process.pid;
        let mut options = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEEXEC;
        options.set(Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK, self.shared.options.follow_children);

        // Once the leader is traced, a signal that the process ignores can interrupt any thread, so the leader comes
        // last. A leader that will be refused comes first, before any thread has been touched.
        let is_free = |status: Status| status.tracerpid == 0 && !status.state.starts_with(['Z', 'X']);
        let leader_last = Process::status_of(pid).is_some_and(is_free);
        // The kernel attaches the threads that seized threads start, and those do not run before the tracer says so.
        for_all_threads(process, |mut tids| {
            tids.sort_by_key(|&tid| (tid == pid) == leader_last);
            for tid in tids {
                self.shared.heartbeats.of_persistent_tracer().set(now());
                match ptrace::seize(Pid::from_raw(tid as i32), options) {
                    Ok(()) if process.proc.task_from_tid(tid as i32).is_ok() => self.add(tid, pid, None),
                    // The thread has exited, or its id now belongs to another process. In the second case the
                    // interrupt makes it stop, and the tracer detaches from it then.
                    Ok(()) => sys::ptrace::interrupt(tid),
                    Err(_) if tid == pid && process.live_thread() != pid => {}
                    Err(errno) => refusal(pid, tid, errno).map_or(Ok(()), Err)?,
                }
            }
            Ok(())
        })
    }

    /// Takes on a task that the kernel has attached for the tracer. Tells whether the task belongs to the recording.
    pub fn adopt(&mut self, tid: u32) -> bool {
        if self.by_tid.contains_key(&tid) {
            return true;
        }
        let Some(status) = Process::status_of(tid).filter(|status| status.tracerpid == gettid().as_raw()) else {
            return false;
        };
        let pid = status.tgid as u32;
        if pid == tid && self.shared.options.follow_children {
            self.add(tid, pid, Some(status.ppid as u32));
        } else if self.any_of(pid).is_some_and(|sibling| !sibling.is_detaching) {
            self.add(tid, pid, None);
        }
        self.by_tid.contains_key(&tid)
    }

    /// Notes that the thread `former` has exec'd, and is now the only thread of the process `pid`.
    pub fn exec(&mut self, pid: u32, former: u32) {
        if former != pid {
            self.remove(former);
        }
        // An exec that changes privileges closes perf events, so they are opened again.
        self.add(pid, pid, None);
    }

    /// Lets go of a stopped thread, which goes on with `signal` unless that is zero.
    pub fn detach(&mut self, tid: u32, signal: i32) {
        self.remove(tid);
        sys::ptrace::detach(tid, signal);
    }

    /// Takes a thread's wait status, so that it is not reported again, and tells whether the thread is still alive.
    pub fn consume(&mut self, tid: u32) -> bool {
        let has_exited = sys::ptrace::consume(tid);
        if has_exited {
            self.remove(tid);
        }
        !has_exited
    }

    fn remove(&mut self, tid: u32) {
        self.shared.handle.threads().remove(tid);
        self.by_tid.remove(&tid);
    }
}

/// Why a thread could not be seized. `None` if that does not matter, because it has exited or is a tracee already.
fn refusal(pid: u32, tid: u32, errno: Errno) -> Option<Error> {
    let Some(status) = Process::status_of(tid).filter(|status| !status.state.starts_with(['Z', 'X'])) else {
        return (tid == pid).then_some(Error::NoProcess(pid));
    };
    let reason = match status.tracerpid {
        tracer if tracer == gettid().as_raw() => return None,
        0 => {
            format!("the kernel refuses to let rprofd trace it ({errno}); `rprofctl doctor` shows what this host lacks")
        }
        tracer => {
            let (name, thread) = (describe(tracer as u32), Process::status_of(tracer as u32).map(|status| status.name));
            match thread.as_deref().and_then(|thread| thread.strip_prefix(THREAD_NAME)) {
                Some(id) => format!(
                    "it is already traced by {name}, in recording {id}; end that first, as with `rprofctl stop {id}`"
                ),
                None => format!("it is already traced by {name}; detach that debugger first"),
            }
        }
    };
    Some(Error::Unsuitable { pid, reason })
}
