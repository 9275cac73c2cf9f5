//! The ways in which other threads steer the tracer and the sampling timers.

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        mpsc::{self, Receiver, Sender},
    },
};

use super::{lock, threads::Threads};
use crate::{
    error::Result,
    kernel::{Kernel, SyscallHook},
    process::Process,
    sys::alarm::Alarm,
};

/// An order for the persistent tracer.
pub(super) enum Command {
    Seize(Arc<Process>, Sender<Result<()>>),
    Detach(u32),
    /// Stops a thread that no signal could stop. The sender, if there is one, is dropped when that is done.
    Interrupt(u32, Option<Sender<()>>),
    EndPauses,
    /// Only makes the tracer look at its holds and at whether the daemon is about to stop.
    Wake,
    Quit,
}

/// Orders can be given before the tracer has started, and wait for it.
#[derive(Clone)]
pub struct TracerHandle {
    commands: Sender<Command>,
    /// Interrupts the persistent tracer's wait for its tracees. That tracer sets this when it starts.
    pub(super) alarm: Arc<OnceLock<Alarm>>,
    threads: Arc<Mutex<Threads>>,
    syscall_hook: Arc<SyscallHook>,
}

/// The persistent tracer's end of a [`TracerHandle`].
pub struct Inbox(pub(super) Receiver<Command>);

impl TracerHandle {
    pub fn new(kernel: &mut Kernel) -> Result<(Self, Inbox)> {
        let ((commands, inbox), threads) = (mpsc::channel(), Threads::new(kernel)?);
        let (threads, syscall_hook) = (Arc::new(Mutex::new(threads)), Arc::new(kernel.load_syscall_hook()?));
        Ok((Self { commands, alarm: Arc::default(), threads, syscall_hook }, Inbox(inbox)))
    }

    pub fn syscall_hook(&self) -> &SyscallHook {
        &self.syscall_hook
    }

    /// Replaces the timer of each thread by one timer on each CPU, which costs nothing at a context switch.
    pub fn sample_by_cpu(&self) -> io::Result<()> {
        self.threads().sample_by_cpu()
    }

    pub(super) fn send(&self, command: Command) {
        if self.commands.send(command).is_ok()
            && let Some(alarm) = self.alarm.get()
        {
            alarm.set(Some(0));
        }
    }

    pub(super) fn threads(&self) -> MutexGuard<'_, Threads> {
        lock(&self.threads)
    }

    /// Resumes every paused thread, because the experiment that gave them pending delay is over.
    pub fn end_pauses(&self) {
        self.send(Command::EndPauses);
    }

    pub fn sampling_switch(&self) -> SamplingSwitch {
        SamplingSwitch { tracer: self.clone(), is_on: false }
    }
}

/// One collector's demand for timer samples. Threads are sampled while any switch is on. A new switch is off.
pub struct SamplingSwitch {
    tracer: TracerHandle,
    is_on: bool,
}

impl SamplingSwitch {
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn set(&mut self, on: bool) {
        if std::mem::replace(&mut self.is_on, on) != on {
            self.tracer.threads().count_sampling_switch(on);
        }
    }
}
