//! The threads of the persistent tracer, which is attached to every thread of the targets for the whole recording.

use std::{
    io,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use aya::maps::{MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    Inbox, Shared,
    handle::{Command, TracerHandle},
    stops::StopLoop,
};
use crate::{
    error::{Attempt, Result},
    kernel::Kernel,
    sys::{alarm::Alarm, thread::set_real_time},
};

/// Dropping this lets every target go.
pub struct PersistentTracer {
    handle: TracerHandle,
    supervisor: Option<JoinHandle<()>>,
}

impl PersistentTracer {
    pub fn start(kernel: &mut Kernel, shared: &Arc<Shared>, inbox: Inbox) -> Result<Self> {
        let action = "start the tracer";
        let interrupts = kernel.take_map("INTERRUPT_REQUESTS")?;
        let ((tracer_ended, while_tracing), (ready, started)) = (io::pipe().to(action)?, mpsc::channel());
        let for_tracer = Arc::clone(shared);
        let trace = move || {
            let _while_tracing = while_tracing;
            match Alarm::for_this_thread() {
                Err(error) => _ = ready.send(Err(error)),
                Ok(alarm) => {
                    let alarm = for_tracer.handle.alarm.get_or_init(|| alarm);
                    let stop_loop = StopLoop::new(Arc::clone(&for_tracer));
                    let _ = ready.send(Ok(()));
                    stop_loop.run(&inbox.0, alarm);
                }
            }
        };
        let tracer = thread::Builder::new().name(shared.thread_name()).spawn(trace).to(action)?;
        let mut this = Self { handle: shared.handle.clone(), supervisor: None };
        started.recv().to(action)?.to(action)?;

        let shared = Arc::clone(shared);
        let supervise = move || {
            relay_interrupts(interrupts, &tracer_ended, &shared.handle);
            // The kernel detaches from the tracees only when the tracing thread has ended.
            let _ = tracer.join();
            shared.heartbeats.of_persistent_tracer().set(0);
        };
        this.supervisor = Some(thread::Builder::new().spawn(supervise).to(action)?);
        Ok(this)
    }
}

impl Drop for PersistentTracer {
    fn drop(&mut self) {
        self.handle.send(Command::Quit);
        if let Some(supervisor) = self.supervisor.take() {
            let _ = supervisor.join();
        }
    }
}

/// Passes on the eBPF programs' requests to interrupt a thread for a pause, until `tracer_ended` is closed. The tracer
/// cannot wait for those requests and for its tracees at once.
fn relay_interrupts(mut requests: RingBuf<MapData>, tracer_ended: &io::PipeReader, tracer: &TracerHandle) {
    let _ = set_real_time(true);
    loop {
        let mut sources = [requests.as_fd(), tracer_ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut sources, PollTimeout::NONE).is_ok() && sources[1].any() == Some(true) {
            return;
        }
        while let Some(request) = requests.next() {
            tracer.send(Command::Interrupt(request.first_chunk().map_or(0, |&tid| u32::from_ne_bytes(tid)), None));
        }
    }
}
