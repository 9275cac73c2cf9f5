//! The ways in which other threads give orders to the tracer's thread.

use std::sync::{
    Arc, OnceLock,
    mpsc::{self, Receiver, Sender},
};

use super::Command;
use crate::{arch::Registers, sys::alarm::Alarm};

/// Orders can be given before the tracer has started, and wait for it.
#[derive(Clone)]
pub struct TracerHandle {
    commands: Sender<Command>,
    /// Interrupts the tracer's wait for its tracees. The tracer sets this when it starts.
    pub(super) alarm: Arc<OnceLock<Alarm>>,
}

/// The tracer's end of a [`TracerHandle`].
pub struct Inbox(pub(super) Receiver<Command>);

impl TracerHandle {
    pub fn new() -> (Self, Inbox) {
        let (commands, inbox) = mpsc::channel();
        (Self { commands, alarm: Arc::default() }, Inbox(inbox))
    }

    pub(super) fn send(&self, command: Command) {
        if self.commands.send(command).is_ok()
            && let Some(alarm) = self.alarm.get()
        {
            alarm.set(Some(0));
        }
    }

    /// Resumes every paused thread, because the experiment that gave them pending delay is over.
    pub fn end_pauses(&self) {
        self.send(Command::EndPauses);
    }

    pub fn sampling_switch(&self) -> SamplingSwitch {
        SamplingSwitch { tracer: self.clone(), is_on: false }
    }

    pub fn held_threads(&self) -> HeldThreads {
        HeldThreads(self.clone())
    }
}

/// One collector's wish for timer samples. Threads are sampled while any switch is on. A new switch is off.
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
            self.tracer.send(Command::Sample(on));
        }
    }
}

/// Lets threads go on that are [held](super::Held).
pub struct HeldThreads(TracerHandle);

impl HeldThreads {
    /// Lets a held thread go on, with other registers if they are given.
    pub fn release(&self, tid: u32, registers: Option<Registers>) {
        self.0.send(Command::Release(tid, registers.map(Box::new)));
    }
}
