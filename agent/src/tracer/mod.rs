//! The thread that is the ptrace tracer of a recording's targets. The eBPF programs decide which threads must pause or
//! be held; the tracer makes them wait off the CPU. When the tracer ends, however it ends, the kernel resumes them all.

mod handle;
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
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::eventfd::EventFd,
};

pub use self::handle::{HeldThreads, Inbox, SamplingSwitch, TracerHandle};
use self::{stops::Worker, tracees::Tracees};
use crate::{
    arch::Registers,
    error::{Attempt, Result},
    kernel::Kernel,
    process::Process,
    sys::alarm::Alarm,
};

/// The tracer's thread is named this and the id of its recording, so that whoever finds a target traced can tell by what.
const THREAD_NAME: &str = "rprof#";

/// A function that is called with the id of each thread that joins the recording.
pub type ThreadHook = Box<dyn Fn(u32) + Send>;

pub struct Options {
    pub recording: u64,
    pub follow_children: bool,
    /// The range that each thread draws its sampling period from.
    pub sample_periods: Range<u64>,
    pub max_pause_ns: u64,
    pub thread_hook: Option<ThreadHook>,
}

enum Command {
    Seize(Arc<Process>, Sender<Result<()>>),
    /// Lets a new or newly exec'd process run if the flag is set, and detaches from it otherwise.
    Admit(u32, bool),
    Interrupt(u32),
    Release(u32, Option<Box<Registers>>),
    EndPauses,
    Sample(bool),
    Quit,
}

/// What the tracer tells the recording. After `Forked` and `Execed` the process waits for [`Tracer::admit`].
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

/// A thread that an eBPF program has stopped for the recording. The thread waits for [`HeldThreads::release`].
pub struct Held {
    pub pid: u32,
    pub tid: u32,
    /// Why the thread is held: a [`rprofd_shared::task::Thread::hold_reason`].
    pub reason: u8,
    pub registers: Registers,
}

pub struct Tracer {
    handle: TracerHandle,
    pub notices: Receiver<Notice>,
    /// Closing this pipe ends the thread that runs [`relay_interrupts`].
    relay_lifetime: Option<io::PipeWriter>,
    threads: Vec<JoinHandle<()>>,
}

impl Tracer {
    /// Starts the tracer, which writes to `wakeup` after each notice.
    pub fn start(
        kernel: &mut Kernel,
        (handle, inbox): (TracerHandle, Inbox),
        options: Options,
        wakeup: Arc<EventFd>,
    ) -> Result<Self> {
        let action = "start the tracer";
        let (control, sampler) = (Arc::clone(kernel.control()), kernel.perf_event_program("sample")?);
        let (threads, interrupts) = (kernel.take_map("THREADS")?, kernel.take_map("INTERRUPT_REQUESTS")?);
        let ((outbox, notices), (ready, started)) = (mpsc::channel(), mpsc::channel());
        let notify = move |notice: Notice| {
            let _ = outbox.send(notice);
            let _ = wakeup.write(1);
        };
        let (name, alarm_slot) = (format!("{THREAD_NAME}{}", options.recording), Arc::clone(&handle.alarm));
        let work = move || match Alarm::for_this_thread() {
            Err(error) => _ = ready.send(Err(error)),
            Ok(alarm) => {
                let (alarm, max_pause_ns) = (alarm_slot.get_or_init(|| alarm), options.max_pause_ns);
                let _ = ready.send(Ok(()));
                let tracees = Tracees::new(threads, sampler, options, Box::new(notify));
                Worker::new(control, tracees, max_pause_ns).run(&inbox.0, alarm);
            }
        };
        let worker = thread::Builder::new().name(name).spawn(work).to(action)?;
        started.recv().to(action)?.to(action)?;
        let mut tracer = Self { handle: handle.clone(), notices, relay_lifetime: None, threads: vec![worker] };

        let (lifetime, lifetime_writer) = io::pipe().to(action)?;
        tracer.relay_lifetime = Some(lifetime_writer);
        let relay = move || relay_interrupts(interrupts, &lifetime, &handle);
        tracer.threads.push(thread::Builder::new().spawn(relay).to(action)?);
        Ok(tracer)
    }

    /// Attaches to every thread of a process, without stopping any.
    pub fn seize(&self, process: Arc<Process>) -> Result<()> {
        let (reply, answer) = mpsc::channel();
        self.handle.send(Command::Seize(process, reply));
        answer.recv().to("reach the tracer")?
    }

    /// Lets a process run that has forked or exec'd. Unless `keep` is set, the tracer also detaches from it.
    pub fn admit(&self, pid: u32, keep: bool) {
        self.handle.send(Command::Admit(pid, keep));
    }

    pub fn held_threads(&self) -> HeldThreads {
        self.handle.held_threads()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.relay_lifetime = None;
        self.handle.send(Command::Quit);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// Passes on the programs' requests for an interrupt, since the tracer cannot wait for those and for its tracees at once.
fn relay_interrupts(mut requests: RingBuf<MapData>, lifetime: &io::PipeReader, tracer: &TracerHandle) {
    let _ = crate::sys::thread::set_real_time(true);
    loop {
        let mut waits = [requests.as_fd(), lifetime.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut waits, PollTimeout::NONE).is_ok() && waits[1].any() == Some(true) {
            return;
        }
        while let Some(request) = requests.next() {
            tracer.send(Command::Interrupt(request.first_chunk().map_or(0, |&tid| u32::from_ne_bytes(tid))));
        }
    }
}
