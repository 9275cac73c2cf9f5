//! Serves the eBPF programs' [requests](ThreadRequest) for a thread: opens its perf events, and holds it by attaching
//! with ptrace for just that long.
//!
//! Each CPU has a listener, a real-time thread that is bound to it. A request wakes the listener of the CPU that it is
//! made on, which preempts the target's thread before that is back in user mode. So the thread stops exactly where it
//! asked to, and no syscall is interrupted. Where that fails, the recording is told that the hold was late or missed.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, TryRecvError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use aya::maps::{
    MapData, PerfEventArray,
    perf::{PerfEvent, PerfEventArrayBuffer},
};
use libc::{PTRACE_EVENT_STOP, SIGTRAP};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sched::{CpuSet, sched_setaffinity},
    sys::eventfd::{EfdFlags, EventFd},
    unistd::Pid,
};
use rprofd_shared::hold::{self, ThreadRequest};
use zerocopy::FromBytes;

use super::{
    Notice, Shared,
    handle::Command,
    holds::{Holds, StoppedThread},
    priority::Priority,
    restart::Restart,
    watchdog::HEARTBEAT_INTERVAL_NS,
};
use crate::{
    arch::Registers,
    error::{Attempt, Result},
    kernel::Kernel,
    process::Process,
    sys::ptrace::{self, WaitStatus},
    time::{MILLISECOND, now},
};

const BUFFER_PAGES: usize = 8;
const STACK_BYTES: usize = 256 << 10;
/// A thread that asked for a hold longer ago than this is left alone. It has run on, and may be blocked in a syscall.
const MAX_REQUEST_AGE_NS: u64 = 10 * MILLISECOND;
/// The shortest and the longest time between two looks for a stop that has been asked for.
const MIN_POLL_NS: u64 = 30_000;
const MAX_POLL_NS: u64 = 2 * MILLISECOND;
/// How long a listener keeps a thread off its CPU while the persistent tracer interrupts that thread.
const MAX_HANDOVER_NS: u64 = 2 * MILLISECOND;

/// The listeners of one recording. Dropping this ends them, and with that their holds.
pub struct Listeners {
    must_quit: Arc<AtomicBool>,
    threads: Vec<(Arc<EventFd>, JoinHandle<()>)>,
}

impl Listeners {
    pub fn start(kernel: &mut Kernel, shared: &Arc<Shared>) -> Result<Self> {
        let action = "start the tracer";
        let mut requests: PerfEventArray<MapData> = kernel.take_map("THREAD_REQUESTS")?;
        let mut listeners = Self { must_quit: Arc::default(), threads: Vec::new() };
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error).to(action)? {
            let wakeup = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).to(action)?);
            let for_holds = Arc::clone(&wakeup);
            let listener = Listener {
                cpu: cpu as usize,
                requests: requests.open(cpu, Some(BUFFER_PAGES)).to("open a perf buffer")?,
                wakeup: Arc::clone(&wakeup),
                shared: Arc::clone(shared),
                stopping: HashMap::new(),
                holds: Holds::new(Arc::clone(shared), Arc::new(move || _ = for_holds.write(1))),
            };
            let (must_quit, (ready, is_ready)) = (Arc::clone(&listeners.must_quit), mpsc::channel::<()>());
            let builder = thread::Builder::new().name(shared.thread_name()).stack_size(STACK_BYTES);
            listeners.threads.push((wakeup, builder.spawn(move || listener.run(&must_quit, ready)).to(action)?));
            let _ = is_ready.recv();
        }
        Ok(listeners)
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.must_quit.store(true, Ordering::SeqCst);
        for (wakeup, thread) in self.threads.drain(..) {
            let _ = wakeup.write(1);
            let _ = thread.join();
        }
    }
}

struct Listener {
    cpu: usize,
    requests: PerfEventArrayBuffer<MapData>,
    wakeup: Arc<EventFd>,
    shared: Arc<Shared>,
    /// The threads that have been seized and interrupted, and have not stopped yet.
    stopping: HashMap<u32, ThreadRequest>,
    holds: Holds,
}

impl Listener {
    /// `ready` is dropped once the listener is on its CPU and has its priority.
    fn run(mut self, must_quit: &AtomicBool, ready: mpsc::Sender<()>) {
        // Where the daemon may not use this CPU, holds are merely late more often.
        let mut cpus = CpuSet::new();
        let _ = cpus.set(self.cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus));
        let mut priority = Priority::default();
        priority.review(now());
        drop(ready);
        while !must_quit.load(Ordering::SeqCst) {
            self.take_requests().into_iter().for_each(|request| self.serve(request));
            while let Ok(Some((tid, status))) = ptrace::peek(false) {
                self.handle_stop(tid, status);
            }
            let due = if self.shared.is_suspended() { self.holds.end_all() } else { self.holds.end_due(now()) };
            due.into_iter().for_each(|(tid, signal)| ptrace::detach(tid, signal));
            priority.review(now());
            self.wait();
        }
        self.holds.end_all().into_iter().for_each(|(tid, signal)| ptrace::detach(tid, signal));
    }

    fn wait(&self) {
        let time = now();
        // Nothing can wake this thread for the stop of a tracee, so it polls, less often as the wait grows.
        let poll_at =
            self.stopping.values().map(|request| time + ((time - request.time) / 4).clamp(MIN_POLL_NS, MAX_POLL_NS));
        // A tracee that is killed during its hold has to be reaped before its parent can see the exit.
        let reap_at = self.has_tracees().then_some(time + HEARTBEAT_INTERVAL_NS);
        let wake_at = poll_at.chain(self.holds.next_deadline()).chain(reap_at).min();
        self.shared.heartbeats.of_listener(self.cpu).set(if reap_at.is_some() { time } else { 0 });
        let mut sources = [self.requests.as_fd(), self.wakeup.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = wake_at.map(|wake_at| Duration::from_nanos(wake_at.saturating_sub(time)).into());
        let _ = ppoll(&mut sources, timeout, None);
        if sources[1].any() == Some(true) {
            let _ = self.wakeup.read();
        }
    }

    fn has_tracees(&self) -> bool {
        !matches!(ptrace::peek(false), Err(error) if error.raw_os_error() == Some(libc::ECHILD))
    }

    fn take_requests(&mut self) -> Vec<ThreadRequest> {
        let mut requests = Vec::new();
        self.requests.for_each(|event| match event {
            PerfEvent::Sample { head, tail } => {
                requests
                    .extend(ThreadRequest::read_from_prefix(&[head, tail].concat()).ok().map(|(request, _)| request));
            }
            PerfEvent::Lost { .. } => {
                self.shared.notify(Notice::Unsampled(io::Error::other("they started while rprofd could not keep up")));
            }
        });
        requests
    }

    fn serve(&mut self, request: ThreadRequest) {
        let (tid, reason) = (request.tid, request.reason as u8);
        if self.shared.options.is_persistent {
            return self.hand_to_persistent_tracer(tid);
        }
        // The hold comes first, because opening a perf event can sleep and so let the thread run.
        if reason != hold::NO_HOLD && !self.seize(request) {
            self.report_missed(&request);
        }
        if reason == hold::FOR_EXEC && request.related != tid {
            self.shared.handle.threads().remove(request.related);
        }
        // An exec that changes privileges closes perf events.
        if matches!(reason, hold::NO_HOLD | hold::FOR_FORK | hold::FOR_EXEC) && self.is_member(&request) {
            self.shared.open_perf_events(tid);
        }
    }

    fn is_member(&self, request: &ThreadRequest) -> bool {
        self.shared.handle.threads().state(request.tid).is_some_and(|thread| thread.pid == u64::from(request.pid))
    }

    /// Only a thread's tracer can interrupt it, so the listener occupies the CPU until the persistent tracer has done that.
    fn hand_to_persistent_tracer(&self, tid: u32) {
        let ((done, is_done), give_up_at) = (mpsc::channel(), now() + MAX_HANDOVER_NS);
        self.shared.handle.send(Command::Interrupt(tid, Some(done)));
        while is_done.try_recv() == Err(TryRecvError::Empty) && now() < give_up_at {
            thread::yield_now();
        }
    }

    /// Attaches to a thread and asks it to stop. Fails for a thread that has a tracer already.
    fn seize(&mut self, request: ThreadRequest) -> bool {
        let time = now();
        self.shared.heartbeats.of_listener(self.cpu).set(time);
        let is_fresh = time - request.time < MAX_REQUEST_AGE_NS;
        let is_seized = is_fresh
            && !self.shared.is_suspended()
            && nix::sys::ptrace::seize(Pid::from_raw(request.tid as i32), nix::sys::ptrace::Options::empty()).is_ok();
        if is_seized {
            ptrace::interrupt(request.tid);
            self.stopping.insert(request.tid, request);
        }
        is_seized
    }

    fn report_missed(&self, request: &ThreadRequest) {
        let (pid, reason, requested_at) = (request.pid, request.reason as u8, request.time);
        self.shared.notify(Notice::HoldMissed { pid, reason, requested_at });
    }

    fn handle_stop(&mut self, tid: u32, status: WaitStatus) {
        let request = self.stopping.remove(&tid);
        let is_for_trap = request.is_some_and(|request| request.reason == hold::FOR_TRAP.into());
        let has_trap_pending = || Process::status_of(tid).is_some_and(|status| status.sigpnd >> (SIGTRAP - 1) & 1 != 0);
        let is_wanted = match status {
            WaitStatus::Event(PTRACE_EVENT_STOP, SIGTRAP) => !is_for_trap,
            WaitStatus::Signal(SIGTRAP) => is_for_trap && ptrace::is_signal_from_kernel(tid),
            _ => false,
        };
        match (status, request, Registers::read(tid)) {
            (_, Some(request), Some(registers)) if is_wanted => {
                if !ptrace::consume(tid) {
                    self.begin_hold(&request, registers);
                }
                return;
            }
            // A signal can be suppressed only at its own stop, which comes next.
            (WaitStatus::Event(PTRACE_EVENT_STOP, SIGTRAP), Some(request), _) if has_trap_pending() => {
                self.stopping.insert(tid, request);
                return ptrace::resume(tid, 0);
            }
            (WaitStatus::Exited, ..) => _ = ptrace::consume(tid),
            // The thread has met a signal of its own or job control, which must take their course.
            (WaitStatus::Signal(signal), ..) => ptrace::detach(tid, signal),
            (WaitStatus::Event(..), ..) => ptrace::detach(tid, 0),
        }
        self.holds.cancel(tid);
        request.iter().for_each(|request| self.report_missed(request));
    }

    fn begin_hold(&mut self, request: &ThreadRequest, registers: Registers) {
        let &ThreadRequest { tid, pid, related: parent, time: requested_at, ip, sp, .. } = request;
        let reason = request.reason as u8;
        let is_late = match hold::is_for_injection(reason) {
            true => !registers.is_just_after(ip, sp, |address| ptrace::read_word(tid, address)),
            false => registers.syscall().is_none() || registers.ip() != ip,
        };
        if is_late && let Some(thread) = self.shared.handle.threads().state(tid) {
            Restart::default().repair(tid, registers, &thread, now());
        }
        self.holds.begin(StoppedThread { pid, tid, reason, parent, registers, requested_at, is_late });
    }
}
