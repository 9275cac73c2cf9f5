//! Attaches to the targets' threads, and stops them when the eBPF programs ask for that.
//!
//! ptrace changes how a program behaves in small ways, so a recording that only observes has no tracer. It
//! [holds](holds) a single thread for the moment that needs it, by attaching [on demand](on_demand). A recording that
//! pauses threads, or that must see every exec before the new program runs, has a [persistent](persistent) tracer.
//! When a tracing thread ends, however it ends, the kernel resumes all its tracees, and a [watchdog] sees to it that
//! a daemon which is stopped or hung lets them go too.

mod handle;
mod holds;
mod on_demand;
mod pauses;
mod persistent;
mod priority;
mod restart;
mod signal_storm;
mod stops;
mod suspend;
mod threads;
mod tracees;
pub mod watchdog;

use std::{
    collections::HashMap,
    io,
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
};

use nix::sys::eventfd::EventFd;

use self::{
    handle::Command,
    on_demand::Listeners,
    persistent::PersistentTracer,
    watchdog::{Heartbeats, Watchdog},
};
pub use self::{
    handle::{Inbox, SamplingSwitch, TracerHandle},
    holds::Held,
    suspend::release_targets_on_sigtstp,
};
use crate::{
    error::{Attempt, Result},
    kernel::{ControlPage, Kernel},
    process::Process,
};

/// A thread that traces is named this and the id of its recording, so that whoever finds a target traced can tell by what.
const THREAD_NAME: &str = "rprof#";

/// A function that is called with the id of each thread that joins the recording.
pub type ThreadHook = Box<dyn Fn(u32) + Send>;

/// Keeps the probes of a caller who is not root out of processes that the caller may not debug.
pub trait ProbeGuard: Send + Sync {
    fn is_in_reach(&self, pid: u32) -> bool;
    /// Returns once the process has no probes left. `None` stands for every process.
    fn revoke_probes(&self, pid: Option<u32>);
}

pub struct Options {
    pub recording: u64,
    /// Whether every thread is traced for the whole recording.
    pub is_persistent: bool,
    pub follow_children: bool,
    /// The client's launchers, if the targets are being launched.
    pub launchers: Vec<u32>,
    /// The longest that one pause keeps a thread waiting.
    pub max_pause_ns: u64,
    /// The longest that a thread waits for the probes of its new code.
    pub max_hold_ns: u64,
    /// Needs a persistent tracer.
    pub guard: Option<Box<dyn ProbeGuard>>,
}

/// What each thread of the recording is given when it joins.
pub struct ThreadOptions {
    /// The range that each thread draws its sampling period from. `None` if threads get no timers.
    pub sample_periods: Option<Range<u64>>,
    pub hook: Option<ThreadHook>,
}

/// What the tracer tells the recording.
pub enum Notice {
    Held(Box<Held>),
    /// A thread could not be held, and has been running since `requested_at`.
    HoldMissed {
        pid: u32,
        reason: u8,
        requested_at: u64,
    },
    /// A thread cannot be sampled.
    Unsampled(io::Error),
    /// The persistent tracer has detached from a process, because the process needs ptrace for itself.
    ProcessReleased(u32),
    /// The persistent tracer has detached from every target, for this reason.
    AllReleased(&'static str),
}

/// What the tracing threads of one recording have in common.
struct Shared {
    options: Options,
    control: ControlPage,
    handle: TracerHandle,
    heartbeats: Heartbeats,
    notices: Sender<Notice>,
    recording_wakeup: Arc<EventFd>,
    /// The threads that have been redirected to the injection stub, with the time of that.
    injecting: Mutex<HashMap<u32, u64>>,
    /// Set while the daemon is about to stop, and so must not hold any thread.
    is_suspended: AtomicBool,
}

impl Shared {
    fn notify(&self, notice: Notice) {
        let _ = self.notices.send(notice);
        let _ = self.recording_wakeup.write(1);
    }

    fn is_suspended(&self) -> bool {
        self.is_suspended.load(Ordering::SeqCst)
    }

    fn thread_name(&self) -> String {
        format!("{THREAD_NAME}{}", self.options.recording)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping this lets every target go. The fields are dropped in this order, so the watchdog outlives all that it watches.
pub struct Tracer {
    shared: Arc<Shared>,
    pub notices: Receiver<Notice>,
    persistent: Option<PersistentTracer>,
    _listeners: Listeners,
    _watchdog: Watchdog,
}

impl Tracer {
    /// Starts the tracing threads, which write to `recording_wakeup` after each notice.
    pub fn start(
        kernel: &mut Kernel,
        (handle, inbox): (TracerHandle, Inbox),
        options: Options,
        thread_options: ThreadOptions,
        recording_wakeup: Arc<EventFd>,
    ) -> Result<Self> {
        let control = Arc::clone(kernel.control());
        control.follows_children.set(options.follow_children.into());
        control.checks_credentials.set(options.guard.is_some().into());
        if options.guard.is_some() {
            handle.syscall_hook().request();
        }
        handle.syscall_hook().attach_if_wanted().to("attach to a tracepoint")?;
        handle.threads().configure(kernel, thread_options)?;
        let (watchdog, heartbeats) = Watchdog::start().to("start the watchdog")?;
        let (sender, notices) = mpsc::channel();
        let shared = Arc::new(Shared {
            options,
            control,
            handle,
            heartbeats,
            notices: sender,
            recording_wakeup,
            injecting: Mutex::default(),
            is_suspended: AtomicBool::new(false),
        });
        suspend::register(&shared);
        let persistent = match shared.options.is_persistent {
            true => Some(PersistentTracer::start(kernel, &shared, inbox)?),
            false => None,
        };
        let listeners = Listeners::start(kernel, &shared)?;
        Ok(Self { shared, notices, persistent, _listeners: listeners, _watchdog: watchdog })
    }

    /// Adds every thread of a process to the recording, without stopping any.
    pub fn attach(&self, process: &Arc<Process>) -> Result<()> {
        if self.persistent.is_none() {
            return threads::add_untraced(&self.shared, process);
        }
        let (reply, answer) = mpsc::channel();
        self.shared.handle.send(Command::Seize(Arc::clone(process), reply));
        answer.recv().to("reach the tracer")?
    }

    /// Takes a process out of the recording.
    pub fn detach(&self, pid: u32) {
        match self.persistent {
            Some(_) => self.shared.handle.send(Command::Detach(pid)),
            None => self.shared.handle.threads().remove_process(pid),
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.shared.control.hold_for_new_code.set(0);
        self.shared.handle.threads().close_timers();
    }
}
