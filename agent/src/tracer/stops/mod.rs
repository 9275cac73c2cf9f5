//! The persistent tracer's loop: what to do at each kind of ptrace stop.
//!
//! A thread with pending delay stops for a signal that the eBPF programs have sent it. The loop suppresses that signal,
//! and leaves the thread stopped until the delay is served. Every other signal is passed on.

mod detach;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, mpsc::Receiver},
};

use libc::{PTRACE_EVENT_EXEC, PTRACE_EVENT_STOP, SIGTRAP};
use nix::unistd::{Pid, gettid};
use rprofd_shared::{
    hold,
    task::{BY_INTERRUPT, LIBC_SIGNAL, Thread},
};

use self::detach::LastToDetach;
use super::{
    Notice, Shared,
    handle::Command,
    holds::{Holds, StoppedThread},
    pauses::Pauses,
    priority::Priority,
    signal_storm::SignalStorm,
    tracees::{Tracee, Tracees},
    watchdog::HEARTBEAT_INTERVAL_NS,
};
use crate::{
    arch::Registers,
    sys::{
        alarm::Alarm,
        ptrace::{self, WaitStatus},
    },
    time::now,
};

const DAEMON_STOPPED: &str = "rprofd was being stopped, which would have frozen them";
const SIGNAL_STORM: &str = "they get over 5,000 signals a second, and each stops a traced thread for a moment";
const NO_SYSCALL_HOOK: &str = "the kernel refused the hook by which interrupted syscalls are repeated";

pub struct StopLoop {
    shared: Arc<Shared>,
    tracees: Tracees,
    pauses: Pauses,
    holds: Holds,
    /// The times at which repeated syscalls run out of time, each with its thread.
    timeouts: BTreeSet<(u64, u32)>,
    /// By process that the tracer is detaching from.
    last_to_detach: HashMap<u32, LastToDetach>,
    storm: SignalStorm,
    is_in_storm: bool,
}

impl StopLoop {
    /// Call this on the thread that is to be the tracer.
    pub fn new(shared: Arc<Shared>) -> Self {
        shared.control.tracer_tid.set(gettid().as_raw() as u64);
        let handle = shared.handle.clone();
        Self {
            tracees: Tracees::new(Arc::clone(&shared)),
            pauses: Pauses::new(shared.options.max_pause_ns),
            holds: Holds::new(Arc::clone(&shared), Arc::new(move || handle.send(Command::Wake))),
            timeouts: BTreeSet::new(),
            last_to_detach: HashMap::new(),
            storm: SignalStorm::default(),
            is_in_storm: false,
            shared,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Command>, alarm: &Alarm) {
        let mut priority = Priority::default();
        let early_end = loop {
            if self.shared.is_suspended() {
                break Some(DAEMON_STOPPED);
            } else if self.is_in_storm {
                break Some(SIGNAL_STORM);
            }
            let time = now();
            self.shared.heartbeats.of_persistent_tracer().set(time);
            priority.review(time);
            if self.shared.handle.syscall_hook().attach_if_wanted().is_err() {
                break Some(NO_SYSCALL_HOOK);
            }
            self.end_what_is_due(time);
            // The inbox is read after the alarm is set, so a command sent at any moment either is read or fires it.
            let timeout = self.timeouts.first().map(|&(end, _)| end);
            let due = [self.pauses.next_end(), self.holds.next_deadline(), timeout, Some(time + HEARTBEAT_INTERVAL_NS)];
            alarm.set(due.into_iter().flatten().min());
            let command = match inbox.try_recv() {
                Ok(command) => command,
                Err(_) => match ptrace::peek(true) {
                    Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                        alarm.set(None);
                        self.shared.heartbeats.of_persistent_tracer().set(0);
                        inbox.recv().unwrap_or(Command::Quit)
                    }
                    result => {
                        if let Ok(Some((tid, status))) = result {
                            self.handle_stop(tid, status);
                        }
                        continue;
                    }
                },
            };
            match command {
                Command::Seize(process, reply) => _ = reply.send(self.tracees.seize(&process)),
                Command::Detach(pid) => self.detach_process(pid, None),
                Command::Interrupt(tid, _done) => {
                    let is_waiting =
                        |thread: Thread| thread.stop_request == BY_INTERRUPT && thread.state == Thread::RUNNABLE;
                    if self.state(tid).is_some_and(is_waiting) {
                        ptrace::interrupt(tid);
                    }
                }
                Command::EndPauses => self.end_pauses(),
                Command::Wake => {}
                Command::Quit => break None,
            }
        };
        alarm.set(None);
        if let Some(reason) = early_end {
            self.shared.notify(Notice::AllReleased(reason));
        }
        self.detach_all();
    }

    /// What the eBPF programs know of a thread.
    fn state(&self, tid: u32) -> Option<Thread> {
        self.shared.handle.threads().state(tid)
    }

    /// Lets a stopped thread go on, with `signal` unless that is zero.
    fn resume(&mut self, tid: u32, signal: i32) {
        match self.tracees.get_mut(tid).is_some_and(|tracee| tracee.is_detaching) {
            true => self.tracees.detach(tid, signal),
            false => ptrace::resume(tid, signal),
        }
    }

    fn end_pauses(&mut self) {
        while let Some(tid) = self.pauses.pop(u64::MAX) {
            self.resume(tid, 0);
        }
    }

    fn end_what_is_due(&mut self, time: u64) {
        while let Some(tid) = self.pauses.pop(time) {
            // The pending delay may have grown during the pause.
            match self.state(tid).and_then(|thread| self.pauses.end_for(&self.shared.control, &thread, time)) {
                Some(end) => self.pauses.insert(tid, end),
                None => self.resume(tid, 0),
            }
        }
        self.holds.end_due(time).into_iter().for_each(|(tid, signal)| self.resume(tid, signal));
        while let Some(&(_, tid)) = self.timeouts.first().filter(|(end, _)| *end <= time) {
            self.timeouts.pop_first();
            if let Some((thread, tracee)) = self.state(tid).zip(self.tracees.get_mut(tid))
                && tracee.restart.is_due(&thread, time)
            {
                ptrace::interrupt(tid);
            }
        }
        self.detach_last_threads(time);
    }

    /// Has the syscall of a stopped thread repeated, if the stop has interrupted one. Returns what is known of the
    /// thread, or `None` if it is not stopped.
    fn repair(&mut self, tid: u32) -> Option<(Registers, Thread)> {
        // Reading the registers waits until the thread is off its CPU, and so until its state is up to date.
        let (registers, thread) = Registers::read(tid).zip(self.state(tid))?;
        let Some(Tracee { restart, is_detaching, .. }) = self.tracees.get_mut(tid) else {
            return Some((registers, thread));
        };
        let hook = self.shared.handle.syscall_hook();
        let deadline = restart.repair(tid, registers, &thread, now());
        self.timeouts.extend(deadline.map(|deadline| (deadline, tid)));
        // Only the hook tells when the repeated call has ended. If it is refused, the loop ends at its next turn.
        if restart.is_repeating(&thread) && !*is_detaching {
            hook.request();
            let _ = hook.attach_if_wanted();
        }
        Some((registers, thread))
    }

    fn handle_stop(&mut self, tid: u32, status: WaitStatus) {
        self.pauses.cancel(tid);
        self.holds.cancel(tid);
        let related = || nix::sys::ptrace::getevent(Pid::from_raw(tid as i32)).map_or(tid, |other| other as u32);
        match status {
            WaitStatus::Exited => _ = self.tracees.consume(tid),
            WaitStatus::Signal(signal) => self.handle_signal_stop(tid, signal),
            // A thread that has got a new id by its exec refuses every ptrace request until its status has been taken.
            WaitStatus::Event(PTRACE_EVENT_EXEC, _) if !self.tracees.consume(tid) => {}
            _ if !self.tracees.adopt(tid) => self.tracees.detach(tid, 0),
            WaitStatus::Event(PTRACE_EVENT_STOP, SIGTRAP) => {
                match self.tracees.get_mut(tid).and_then(|tracee| tracee.forked_by.take()) {
                    Some(parent) => self.hold(tid, hold::FOR_FORK, parent),
                    None => self.handle_signal_stop(tid, 0),
                }
            }
            WaitStatus::Event(PTRACE_EVENT_STOP, _) => self.handle_group_stop(tid),
            WaitStatus::Event(PTRACE_EVENT_EXEC, _) => {
                self.tracees.exec(tid, related());
                self.hold(tid, hold::FOR_EXEC, 0);
            }
            // The thread has started a task, which is taken on now in case its parent exits before it first stops.
            WaitStatus::Event(..) => {
                self.tracees.adopt(related());
                self.resume(tid, 0);
            }
        }
    }

    /// Leaves a thread stopped for job control.
    fn handle_group_stop(&mut self, tid: u32) {
        let stopped = Registers::read(tid).zip(self.state(tid));
        let Some(tracee) = self.tracees.get_mut(tid) else { return };
        if let Some((registers, thread)) = stopped {
            tracee.restart.undo(tid, registers, &thread);
        }
        if tracee.is_detaching { self.tracees.detach(tid, 0) } else { ptrace::listen(tid) }
    }

    /// Handles a thread that is about to be given `signal`, or that was interrupted if `signal` is zero.
    fn handle_signal_stop(&mut self, tid: u32, signal: i32) {
        let Some((_, mut thread)) = Registers::read(tid).zip(self.state(tid)) else { return self.resume(tid, signal) };
        let is_ours = signal == 0
            || ([thread.stop_request, LIBC_SIGNAL].contains(&(signal as u32)) && ptrace::is_signal_from_kernel(tid));
        // Until the hook is wanted, every signal has had a handler, and interrupts a syscall with or without us.
        if is_ours || self.shared.handle.syscall_hook().is_wanted() {
            let Some((_, repaired)) = self.repair(tid) else { return self.resume(tid, signal) };
            thread = repaired;
        }
        if !is_ours {
            self.is_in_storm |= self.storm.count_stop(now());
            let may_be_copied_probe =
                signal == SIGTRAP && self.shared.control.uses_probes.get() != 0 && ptrace::is_signal_from_kernel(tid);
            return if may_be_copied_probe { self.hold(tid, hold::FOR_TRAP, 0) } else { self.resume(tid, signal) };
        }
        let is_requested_stop = signal != 0 || thread.stop_request == BY_INTERRUPT;
        let is_detaching = self.tracees.get_mut(tid).is_some_and(|tracee| tracee.is_detaching);
        match self.pauses.end_for(&self.shared.control, &thread, now()) {
            _ if is_detaching => self.resume(tid, 0),
            _ if is_requested_stop && thread.hold_reason != 0 => self.hold(tid, thread.hold_reason as u8, 0),
            Some(end) if thread.stop_request != 0 => self.pause(tid, end),
            _ => self.resume(tid, 0),
        }
    }

    fn pause(&mut self, tid: u32, until: u64) {
        if self.tracees.consume(tid) {
            self.pauses.insert(tid, until);
        }
    }

    /// Acts on a thread that has stopped for a hold. `parent` is for a fork.
    fn hold(&mut self, tid: u32, reason: u8, parent: u32) {
        let Some((pid, registers)) = self.tracees.get_mut(tid).map(|tracee| tracee.pid).zip(Registers::read(tid))
        else {
            return self.resume(tid, 0);
        };
        let is_out_of_reach = || self.shared.options.guard.as_ref().is_some_and(|guard| !guard.is_in_reach(pid));
        match reason {
            hold::FOR_EXEC | hold::FOR_CREDENTIALS if is_out_of_reach() => self.detach_process(pid, Some(tid)),
            hold::FOR_CREDENTIALS => self.resume(tid, 0),
            hold::FOR_UNTRACED_CLONE => {
                self.shared.notify(Notice::ProcessReleased(pid));
                self.detach_process(pid, Some(tid));
            }
            // Without a tracer, a fatal signal ends the process as it is sent. With one it does so only once another
            // thread has been resumed with it, so the sender waits, lest it exit first with a status of its own.
            hold::FOR_FATAL_SIGNAL => self.pause(tid, now() + self.pauses.max_pause_ns),
            _ if self.tracees.consume(tid) => {
                self.holds.begin(StoppedThread {
                    pid,
                    tid,
                    reason,
                    parent,
                    registers,
                    requested_at: now(),
                    is_late: false,
                });
            }
            _ => {}
        }
    }
}
