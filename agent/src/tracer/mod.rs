//! The thread that holds a recording's targets through ptrace. The eBPF programs decide who must pause; this makes
//! them wait off the CPU. When the thread ends, however it ends, the kernel lets every target go.

mod pauses;
mod priority;
mod restart;
mod stops;
mod tracees;

use std::{
    io,
    ops::Range,
    os::fd::AsFd,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use aya::maps::{MapData, RingBuf};
use libc::user_regs_struct;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::eventfd::EventFd,
};

use self::stops::Worker;
use crate::{
    error::{Attempt, Result},
    kernel::TracerMaps,
    sys::alarm::Alarm,
    target::Process,
};

/// The number of its recording follows, so that whoever finds a target traced can tell by what.
const THREAD_NAME: &str = "rprof#";

/// Takes the id of a thread.
type Greeting = Box<dyn Fn(u32) + Send>;

enum Command {
    Seize(Arc<Process>, Sender<Result<()>>),
    /// Lets a new or newly exec'd process run, or lets go of it.
    Admit(u32, bool),
    Interrupt(u32),
    Release(u32, Option<Box<user_regs_struct>>),
    /// A round has begun, so nobody is in debt.
    Forgive,
    Sample(bool),
    Greet(Greeting),
    LimitPauses(u64),
    Quit,
}

/// After `Forked` and `Execed` the process waits for [`Tracer::admit`].
pub enum Notice {
    Forked {
        pid: u32,
        parent: u32,
    },
    Execed(u32),
    Exited {
        pid: u32,
        has_failed: bool,
    },
    /// A thread cannot be sampled.
    Unsampled(io::Error),
    Held(Box<Held>),
}

/// A thread that a program has summoned. It waits for [`Tracer::release`].
pub struct Held {
    pub pid: u32,
    pub tid: u32,
    pub registers: user_regs_struct,
}

impl Held {
    /// A thread is also held as it leaves mmap, where it may be inside the dynamic loader.
    pub fn is_in_syscall(&self) -> bool {
        self.registers.orig_rax as i64 != -1
    }
}

#[derive(Clone)]
struct Mailbox {
    commands: Sender<Command>,
    alarm: Arc<Alarm>,
}

impl Mailbox {
    fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            self.alarm.set(Some(0));
        }
    }
}

pub struct Tracer {
    mailbox: Mailbox,
    pub notices: Receiver<Notice>,
    /// Closing it ends the relay.
    relay_lifeline: Option<io::PipeWriter>,
    threads: Vec<JoinHandle<()>>,
}

impl Tracer {
    /// `doorbell` is rung for each notice. Each thread draws its sampling period from `periods`.
    pub fn start(
        recording: u64,
        maps: TracerMaps,
        follow_children: bool,
        periods: Range<u64>,
        doorbell: Arc<EventFd>,
    ) -> Result<Self> {
        let action = "start the tracer";
        let TracerMaps { control, threads, interrupts, sampler } = maps;
        let ((commands, inbox), (outbox, notices), (ready, started)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let notify = move |notice: Notice| drop((outbox.send(notice), doorbell.write(1)));
        let work = move || match Alarm::for_this_thread().map(Arc::new) {
            Err(error) => drop(ready.send(Err(error))),
            Ok(alarm) => {
                let _ = ready.send(Ok(Arc::clone(&alarm)));
                let tracees = tracees::Tracees::new(threads, sampler, periods, follow_children, Box::new(notify));
                Worker::new(control, tracees).run(&inbox, &alarm);
            }
        };
        let worker = thread::Builder::new().name(format!("{THREAD_NAME}{recording}")).spawn(work).to(action)?;
        let mailbox = Mailbox { commands, alarm: started.recv().to(action)?.to(action)? };
        let mut tracer = Self { mailbox: mailbox.clone(), notices, relay_lifeline: None, threads: vec![worker] };

        let (lifeline, held_end) = io::pipe().to(action)?;
        tracer.relay_lifeline = Some(held_end);
        tracer.threads.push(thread::Builder::new().spawn(move || relay(interrupts, &lifeline, &mailbox)).to(action)?);
        Ok(tracer)
    }

    /// Attaches to every thread, without stopping any.
    pub fn seize(&self, process: Arc<Process>) -> Result<()> {
        let (reply, answer) = mpsc::channel();
        self.mailbox.send(Command::Seize(process, reply));
        answer.recv().to("reach the tracer")?
    }

    pub fn admit(&self, pid: u32, keep: bool) {
        self.mailbox.send(Command::Admit(pid, keep));
    }

    /// Lets a held thread go on, with other registers if they are given.
    pub fn release(&self, tid: u32, registers: Option<user_regs_struct>) {
        self.mailbox.send(Command::Release(tid, registers.map(Box::new)));
    }

    pub fn forgive_debts(&self) {
        self.mailbox.send(Command::Forgive);
    }

    /// Threads are sampled as long as it has been switched on more often than off.
    pub fn sample(&self, on: bool) {
        self.mailbox.send(Command::Sample(on));
    }

    /// Has `greeting` called for each thread that joins from now on, and again after an exec. A new one waits meanwhile.
    pub fn greet(&self, greeting: Greeting) {
        self.mailbox.send(Command::Greet(greeting));
    }

    pub fn limit_pauses(&self, longest_ns: u64) {
        self.mailbox.send(Command::LimitPauses(longest_ns));
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.relay_lifeline = None;
        self.mailbox.send(Command::Quit);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// Passes on requests for an interrupt, since the tracer cannot wait for them and for its tracees at once.
fn relay(mut requests: RingBuf<MapData>, lifeline: &io::PipeReader, mailbox: &Mailbox) {
    let _ = crate::sys::thread::set_real_time(true);
    loop {
        let mut waits = [requests.as_fd(), lifeline.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut waits, PollTimeout::NONE).is_ok() && waits[1].any() == Some(true) {
            return;
        }
        while let Some(request) = requests.next() {
            mailbox.send(Command::Interrupt(request.first_chunk().map_or(0, |&tid| u32::from_ne_bytes(tid))));
        }
    }
}
