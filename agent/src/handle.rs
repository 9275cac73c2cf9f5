//! Steers a recording from another thread: stops it, and passes on the requests of a script.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rprofd_proto::v1::{CandidatesResponse, ExperimentRequest, ExperimentResponse};
use tokio::sync::oneshot::Sender;

use crate::error::{Attempt, Error, Result};

const MAX_WAITING_REQUESTS: usize = 64;

/// What a script asks of a causal recording. A request is cancelled when the script drops the receiver of its reply.
pub enum ScriptRequest {
    Candidates(Sender<Result<CandidatesResponse>>),
    Experiment(ExperimentRequest, Sender<Result<ExperimentResponse>>),
}

pub struct Handle {
    is_stopped: AtomicBool,
    requests: Mutex<VecDeque<ScriptRequest>>,
    /// Writing to this wakes the recording's thread.
    pub wakeup: Arc<EventFd>,
}

impl Handle {
    pub fn new() -> Result<Self> {
        let wakeup = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).to("make an eventfd")?;
        Ok(Self { is_stopped: AtomicBool::new(false), requests: Mutex::default(), wakeup: Arc::new(wakeup) })
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        let _ = self.wakeup.write(1);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    fn requests(&self) -> MutexGuard<'_, VecDeque<ScriptRequest>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn submit(&self, request: ScriptRequest) -> Result<()> {
        let mut requests = self.requests();
        requests.retain(|request| match request {
            ScriptRequest::Candidates(reply) => !reply.is_closed(),
            ScriptRequest::Experiment(_, reply) => !reply.is_closed(),
        });
        if requests.len() == MAX_WAITING_REQUESTS {
            return Err(Error::Limit(format!("{MAX_WAITING_REQUESTS} calls are already waiting for this recording")));
        }
        requests.push_back(request);
        let _ = self.wakeup.write(1);
        Ok(())
    }

    pub fn next_script_request(&self) -> Option<ScriptRequest> {
        self.requests().pop_front()
    }
}
