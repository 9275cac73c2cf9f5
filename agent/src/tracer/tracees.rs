//! The threads that the tracer is attached to, as they come and go.

use std::{
    collections::{HashMap, HashSet},
    os::fd::{AsFd, OwnedFd},
};

use aya::maps::MapData;
use nix::{
    errno::Errno,
    sys::ptrace,
    unistd::{Pid, gettid},
};
use procfs::process::Status;
use rprofd_shared::{clock::SAMPLE_PERIOD, task::Thread};

use super::{Held, Notice, Options, THREAD_NAME, restart::Restart};
use crate::{
    arch::Registers,
    error::{Attempt, Error, Result},
    process::{Process, describe},
    sys::{self, perf::CpuTimer},
};

pub struct Tracee {
    pid: u32,
    timer: Option<CpuTimer>,
    pub restart: Restart,
    /// The recording has it.
    pub is_held: bool,
}

/// Where a new or newly exec'd process stands with the recording.
enum Admission {
    /// Announced, but not yet stopped.
    Expected,
    Stopped,
    /// Turned away before it had stopped.
    Refused,
}

pub struct Tracees {
    all: HashMap<u32, Tracee>,
    admissions: HashMap<u32, Admission>,
    threads: aya::maps::HashMap<MapData, u32, Thread>,
    sampler: OwnedFd,
    options: Options,
    /// The collectors that want samples.
    sampling: u32,
    notify: Box<dyn Fn(Notice)>,
}

impl Tracees {
    pub fn new(
        threads: aya::maps::HashMap<MapData, u32, Thread>,
        sampler: OwnedFd,
        options: Options,
        notify: Box<dyn Fn(Notice)>,
    ) -> Self {
        Self { all: HashMap::new(), admissions: HashMap::new(), threads, sampler, options, sampling: 0, notify }
    }

    pub fn get_mut(&mut self, tid: u32) -> Option<&mut Tracee> {
        self.all.get_mut(&tid)
    }

    /// What the eBPF programs know of a thread.
    pub fn state(&self, tid: u32) -> Option<Thread> {
        self.threads.get(&tid, 0).ok()
    }

    pub fn sample(&mut self, on: bool) {
        self.sampling = self.sampling.saturating_add_signed(if on { 1 } else { -1 });
        self.all
            .values()
            .filter_map(|tracee| tracee.timer.as_ref())
            .for_each(|timer| timer.set_enabled(self.sampling > 0));
    }

    pub fn close_timers(&mut self) {
        self.all.values_mut().for_each(|tracee| tracee.timer = None);
    }

    pub fn interrupted_since(&self, time: u64) -> Vec<u32> {
        self.all.iter().filter(|(_, tracee)| tracee.restart.interrupted_at > time).map(|(&tid, _)| tid).collect()
    }

    fn open_timer(&self, tid: u32) -> std::io::Result<CpuTimer> {
        // A period of its own keeps a thread's samples from falling in step with the program.
        let timer = CpuTimer::open(tid, rand::random_range(self.options.sample_periods.clone()))?;
        timer.attach_program(self.sampler.as_fd())?;
        timer.set_enabled(self.sampling > 0);
        Ok(timer)
    }

    fn add(&mut self, tid: u32, pid: u32) {
        // The programs have added the thread already if they saw it start. If not, it may have been asleep for long;
        // if it is running, its next sample says so.
        let _ = self.threads.insert(
            tid,
            Thread { state: Thread::ASLEEP, ..Thread::default() },
            aya_obj::generated::BPF_NOEXIST.into(),
        );
        let timer = match self.open_timer(tid) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => None,
            result => result.map_err(|error| (self.notify)(Notice::Unsampled(error))).ok(),
        };
        if let Some(hook) = &self.options.thread_hook {
            hook(tid);
        }
        self.all.insert(tid, Tracee { pid, timer, restart: Restart::default(), is_held: false });
    }

    pub fn seize(&mut self, process: &Process) -> Result<()> {
        let pid = process.pid;
        CpuTimer::open(0, SAMPLE_PERIOD).to("open a perf event for sampling")?;
        let mut options = ptrace::Options::PTRACE_O_TRACECLONE | ptrace::Options::PTRACE_O_TRACEEXEC;
        options.set(
            ptrace::Options::PTRACE_O_TRACEFORK | ptrace::Options::PTRACE_O_TRACEVFORK,
            self.options.follow_children,
        );

        // Once the leader is traced, a signal that the process ignores can interrupt any thread, so it comes last.
        // One that will be refused comes first, before any thread has been touched.
        let is_free = |status: Status| status.tracerpid == 0 && !status.state.starts_with(['Z', 'X']);
        let (leader_last, mut tried) = (Process::status_of(pid).is_some_and(is_free), HashSet::new());
        // A thread that is not seized yet can start another. Those started by seized ones are ours already, and
        // do not run before we say so.
        loop {
            let tasks = process.proc.tasks().map_err(|_| Error::NoProcess(pid))?;
            let listed = tasks.flatten().map(|task| task.tid as u32).filter(|&tid| tid != pid);
            let mut pending: Vec<u32> = listed.chain([pid]).filter(|tid| !tried.contains(tid)).collect();
            if pending.is_empty() {
                return Ok(());
            }
            pending.sort_by_key(|&tid| (tid == pid) == leader_last);
            for tid in pending {
                tried.insert(tid);
                match ptrace::seize(Pid::from_raw(tid as i32), options) {
                    Ok(()) if process.proc.task_from_tid(tid as i32).is_ok() => self.add(tid, pid),
                    // It has exited, or its number has passed to a stranger. The first stop settles which.
                    Ok(()) => sys::ptrace::interrupt(tid),
                    Err(errno) => refusal(pid, tid, errno).map_or(Ok(()), Err)?,
                }
            }
        }
    }

    /// Takes on a task that the kernel attached for us. Tells whether it is one of ours.
    pub fn adopt(&mut self, tid: u32) -> bool {
        if self.all.contains_key(&tid) {
            return true;
        }
        let Some(status) = Process::status_of(tid).filter(|status| status.tracerpid == gettid().as_raw()) else {
            return false;
        };
        let pid = status.tgid as u32;
        let is_child = pid == tid && self.options.follow_children;
        if is_child {
            self.admissions.insert(pid, Admission::Expected);
            (self.notify)(Notice::Forked { pid, parent: status.ppid as u32 });
        }
        let ours = is_child || self.all.contains_key(&pid);
        if ours {
            self.add(tid, pid);
        }
        ours
    }

    /// `tid` has exec'd. It was `former` before, and is now the only thread of its process.
    pub fn exec(&mut self, tid: u32, former: u32) {
        if former != tid {
            self.remove(former);
        }
        // An exec that changes privileges closes perf events.
        self.add(tid, tid);
        self.admissions.insert(tid, Admission::Expected);
        (self.notify)(Notice::Execed(tid));
    }

    /// Tells whether a stopped thread must stay so until the recording has admitted its process.
    pub fn detain(&mut self, tid: u32) -> bool {
        match self.admissions.get_mut(&tid) {
            None => return false,
            Some(Admission::Refused) => self.release(tid),
            Some(admission) => {
                *admission = Admission::Stopped;
                self.consume(tid);
            }
        }
        true
    }

    pub fn admit(&mut self, pid: u32, keep: bool) {
        match (self.admissions.remove(&pid), keep) {
            (Some(Admission::Stopped), true) => sys::ptrace::resume(pid, 0),
            (Some(Admission::Stopped), false) => self.release(pid),
            (Some(_), false) => drop(self.admissions.insert(pid, Admission::Refused)),
            _ => {}
        }
    }

    /// Hands a stopped thread to the recording.
    pub fn hand_over(&mut self, tid: u32, reason: u8, registers: Registers) {
        let Some(tracee) = self.all.get_mut(&tid) else { return sys::ptrace::resume(tid, 0) };
        tracee.is_held = true;
        (self.notify)(Notice::Held(Box::new(Held { pid: tracee.pid, tid, reason, registers })));
        self.consume(tid);
    }

    pub fn take_back(&mut self, tid: u32, registers: Option<Registers>) {
        if self.all.get_mut(&tid).is_some_and(|tracee| std::mem::take(&mut tracee.is_held)) {
            if let Some(registers) = registers {
                registers.write(tid);
            }
            sys::ptrace::resume(tid, 0);
        }
    }

    /// Lets go of a stopped thread.
    pub fn release(&mut self, tid: u32) {
        self.remove(tid);
        sys::ptrace::detach(tid);
    }

    /// Takes a thread's report, so that it is not made again. By now that may be the report of its death.
    pub fn consume(&mut self, tid: u32) {
        if let Some(has_failed) = sys::ptrace::consume(tid)
            && self.remove(tid).is_some_and(|tracee| tracee.pid == tid)
        {
            (self.notify)(Notice::Exited { pid: tid, has_failed });
        }
    }

    fn remove(&mut self, tid: u32) -> Option<Tracee> {
        let _ = self.threads.remove(&tid);
        self.admissions.remove(&tid);
        self.all.remove(&tid)
    }
}

/// Why a thread could not be seized, unless that is no obstacle.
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
