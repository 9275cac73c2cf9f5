//! Worker threads. Each request that takes a while gets a thread of its own, within the daemon's limit and the user's
//! quota.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use tokio::sync::{Semaphore, oneshot};
use tonic::Status;

use crate::{
    error::{Attempt, Error, Result},
    sys::heap,
    trust::Caller,
};

/// The most requests that have a worker thread at once. Each takes tens of megabytes of memory.
pub const MAX_REQUESTS: usize = 32;
/// A worker needs a large stack, because demanglers recurse on nested names.
const STACK_BYTES: usize = 32 << 20;

/// Starts worker threads, and keeps their number within [`MAX_REQUESTS`].
pub struct Workers(Arc<Semaphore>);

impl Workers {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_REQUESTS)))
    }

    /// Runs `work` on a new thread, and hands its outcome to `on_done`. A panic in `work` fails only this request.
    pub fn spawn<T>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        on_done: impl FnOnce(Result<T, Status>) + Send + 'static,
    ) -> Result<()> {
        let busy = |_| Error::Limit(format!("rprofd is already serving {MAX_REQUESTS} requests; try again later"));
        let permits = (caller.account.recordings.take(1)?, Arc::clone(&self.0).try_acquire_owned().map_err(busy)?);
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work))
                .map_err(|_| Status::internal("rprofd hit a bug; its log says where"));
            drop(permits);
            on_done(outcome.and_then(|result| Ok(result?)));
            heap::release_free_memory();
        };
        thread::Builder::new().stack_size(STACK_BYTES).spawn(run).to("start a thread")?;
        Ok(())
    }

    /// Runs `work` on a new thread, and waits for its result.
    pub async fn run<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.spawn(caller, work, |outcome| _ = reply.send(outcome))?;
        answer.await.to("finish the request")?
    }
}
