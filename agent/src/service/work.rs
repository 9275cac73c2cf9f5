//! Gives each request that takes a while a thread, within the daemon's limit and the user's quota.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use tokio::sync::{Semaphore, oneshot};
use tonic::Status;

use crate::{
    error::{Attempt, Error, Result},
    trust::Caller,
};

/// Requests at work at once. Each holds tens of megabytes.
pub const MAX_REQUESTS: usize = 32;

pub struct Workshop(Arc<Semaphore>);

impl Workshop {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_REQUESTS)))
    }

    /// Runs `work` on a thread of its own, and hands its outcome to `done`. A panic fails this request alone.
    pub fn spawn<T>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, Status>) + Send + 'static,
    ) -> Result<()> {
        let busy = |_| Error::Limit(format!("rprofd is already serving {MAX_REQUESTS} requests; try again later"));
        let seats = (caller.account.recordings.take(1)?, Arc::clone(&self.0).try_acquire_owned().map_err(busy)?);
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work))
                .map_err(|_| Status::internal("rprofd hit a bug; its log says where"));
            drop(seats);
            done(outcome.and_then(|result| Ok(result?)));
        };
        // Demanglers of nested names recurse.
        thread::Builder::new().stack_size(32 << 20).spawn(run).map(drop).to("start a thread")
    }

    pub async fn answer<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.spawn(caller, work, |outcome| drop(reply.send(outcome)))?;
        answer.await.to("finish the request")?
    }
}
