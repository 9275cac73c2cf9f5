//! The tracer's loop: what to do at each kind of stop.

use std::{collections::BTreeSet, sync::mpsc::Receiver, time::Duration};

use libc::{PTRACE_EVENT_EXEC, PTRACE_EVENT_STOP, SIGTRAP};
use nix::unistd::{Pid, gettid};
use rprofd_shared::task::{BY_INTERRUPT, LIBC_SIGNAL, Thread};

use super::{Command, pauses::Pauses, priority::Priority, tracees::Tracees};
use crate::{
    arch::Registers,
    kernel::ControlPage,
    sys::{
        alarm::Alarm,
        ptrace::{self, WaitStatus},
    },
    time::now,
};

/// Before the tracer ends, the stops that it has caused get this long to arrive.
const LAST_CALL: Duration = Duration::from_millis(2);
/// A thread whose call was interrupted this lately is expected to be so again.
const LATELY_NS: u64 = 1_000_000_000;

pub struct Worker {
    control: ControlPage,
    tracees: Tracees,
    pauses: Pauses,
    /// When repeated calls run out of time.
    timeouts: BTreeSet<(u64, u32)>,
}

impl Worker {
    pub fn new(control: ControlPage, tracees: Tracees, max_pause_ns: u64) -> Self {
        control.tracer_tid.set(gettid().as_raw() as u64);
        Self { control, tracees, pauses: Pauses::new(max_pause_ns), timeouts: BTreeSet::new() }
    }

    pub fn run(mut self, inbox: &Receiver<Command>, alarm: &Alarm) {
        let mut priority = Priority::default();
        loop {
            let time = now();
            priority.review(time);
            self.expire(time);
            // The inbox is read after the alarm is set, so a command sent at any moment either is read or rings it.
            alarm.set(self.pauses.next_end().into_iter().chain(self.timeouts.first().map(|&(end, _)| end)).min());
            let command = match inbox.try_recv() {
                Ok(command) => command,
                Err(_) => match ptrace::peek(true) {
                    Err(error) if error.raw_os_error() == Some(libc::ECHILD) => inbox.recv().unwrap_or(Command::Quit),
                    result => {
                        result.into_iter().flatten().for_each(|(tid, report)| self.handle(tid, report));
                        continue;
                    }
                },
            };
            match command {
                Command::Seize(process, reply) => drop(reply.send(self.tracees.seize(&process))),
                Command::Admit(pid, keep) => self.tracees.admit(pid, keep),
                Command::Interrupt(tid) => self.interrupt_if(tid, |thread| {
                    thread.stop_request == BY_INTERRUPT && thread.state == Thread::RUNNABLE
                }),
                Command::Release(tid, registers) => self.tracees.take_back(tid, registers.map(|boxed| *boxed)),
                Command::EndPauses => self.resume_all(),
                Command::Sample(on) => self.tracees.sample(on),
                Command::Quit => break,
            }
        }
        alarm.set(None);
        self.leave();
    }

    /// A stop that comes between the last one handled and the end of this thread goes unrepaired.
    fn leave(&mut self) {
        self.control.hold_for_new_code.set(0);
        self.pauses.max_pause_ns = 0;
        self.resume_all();
        self.tracees.close_timers();
        std::thread::sleep(LAST_CALL);
        let limit = now() + 50 * LAST_CALL.as_nanos() as u64;
        while let Some((tid, report)) = ptrace::peek(false).ok().flatten().filter(|_| now() < limit) {
            self.handle(tid, report);
        }
        // So threads that signals keep waking are left stopped, for the kernel to resume once they are untraced.
        let mut woken = self.tracees.interrupted_since(now().saturating_sub(LATELY_NS));
        woken.retain(|&tid| self.tracees.state(tid).is_some_and(|thread| thread.does_bulk_io == 0));
        woken.iter().for_each(|&tid| ptrace::interrupt(tid));
        let limit = now() + 50 * LAST_CALL.as_nanos() as u64;
        while !woken.is_empty() && now() < limit {
            std::thread::sleep(LAST_CALL / 20);
            woken.retain(|&tid| self.repair(tid).is_none());
        }
    }

    /// Has an interrupted call repeated. Returns what is known of the thread, if it is stopped.
    fn repair(&mut self, tid: u32) -> Option<(Registers, Thread)> {
        // Reading the registers waits until the thread is off its CPU, and so until its state is up to date.
        let (registers, thread) = Registers::read(tid).zip(self.tracees.state(tid))?;
        let deadline =
            self.tracees.get_mut(tid).and_then(|tracee| tracee.restart.repair(tid, registers, &thread, now()));
        self.timeouts.extend(deadline.map(|deadline| (deadline, tid)));
        Some((registers, thread))
    }

    fn interrupt_if(&self, tid: u32, wanted: impl FnOnce(&Thread) -> bool) {
        if self.tracees.state(tid).as_ref().is_some_and(wanted) {
            ptrace::interrupt(tid);
        }
    }

    fn resume_all(&mut self) {
        std::iter::from_fn(|| self.pauses.pop(u64::MAX)).for_each(|tid| ptrace::resume(tid, 0));
    }

    fn expire(&mut self, time: u64) {
        while let Some(tid) = self.pauses.pop(time) {
            // The pending delay may have grown meanwhile.
            match self.tracees.state(tid).and_then(|thread| self.pauses.end_for(&self.control, &thread, time)) {
                Some(end) => self.pauses.insert(tid, end),
                None => ptrace::resume(tid, 0),
            }
        }
        while let Some(&(_, tid)) = self.timeouts.first().filter(|(end, _)| *end <= time) {
            self.timeouts.pop_first();
            if let Some((thread, tracee)) = self.tracees.state(tid).zip(self.tracees.get_mut(tid))
                && tracee.restart.is_due(&thread, time)
            {
                ptrace::interrupt(tid);
            }
        }
    }

    fn handle(&mut self, tid: u32, report: WaitStatus) {
        self.pauses.cancel(tid);
        let related = || nix::sys::ptrace::getevent(Pid::from_raw(tid as i32)).map_or(tid, |other| other as u32);
        match report {
            WaitStatus::Exited { .. } => self.tracees.consume(tid),
            WaitStatus::Signal(signal) => self.stopped(tid, signal),
            _ if !self.tracees.adopt(tid) => self.tracees.release(tid),
            WaitStatus::Event(PTRACE_EVENT_STOP, SIGTRAP) => {
                if !self.tracees.detain(tid) {
                    self.stopped(tid, 0);
                }
            }
            WaitStatus::Event(PTRACE_EVENT_STOP, _) => {
                if let Some(((registers, thread), tracee)) =
                    Registers::read(tid).zip(self.tracees.state(tid)).zip(self.tracees.get_mut(tid))
                {
                    tracee.restart.undo(tid, registers, &thread);
                }
                ptrace::listen(tid);
            }
            WaitStatus::Event(PTRACE_EVENT_EXEC, _) => {
                self.tracees.exec(tid, related());
                self.tracees.detain(tid);
            }
            // A new thread or process. It is taken on now, in case its parent exits before it first stops.
            WaitStatus::Event(..) => {
                self.tracees.adopt(related());
                ptrace::resume(tid, 0);
            }
        }
    }

    /// A thread is about to be given `signal`, or was interrupted if that is zero.
    fn stopped(&mut self, tid: u32, signal: i32) {
        let Some((registers, thread)) = self.repair(tid) else { return ptrace::resume(tid, signal) };
        let from_kernel = || {
            nix::sys::ptrace::getsiginfo(Pid::from_raw(tid as i32)).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
        };
        let ours = signal == 0 || ([thread.stop_request, LIBC_SIGNAL].contains(&(signal as u32)) && from_kernel());
        match self.pauses.end_for(&self.control, &thread, now()) {
            _ if !ours => ptrace::resume(tid, signal),
            _ if signal != 0 && thread.hold_reason != 0 => {
                self.tracees.hand_over(tid, thread.hold_reason as u8, registers)
            }
            Some(end) if thread.stop_request != 0 => {
                self.pauses.insert(tid, end);
                self.tracees.consume(tid);
            }
            _ => ptrace::resume(tid, 0),
        }
    }
}
