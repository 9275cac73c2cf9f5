//! The gRPC service: checks who is calling, and gives each recording a thread.

mod listen;

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use rprofd_proto::v1::{
    DoctorRequest, DoctorResponse, ListRequest, ListResponse, Record, RecordRequest, StopRequest, StopResponse,
    profiler_server::Profiler, record::Kind,
};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

pub use self::listen::serve;
use crate::{
    doctor,
    error::{Attempt, Error, Result},
    list,
    recording::{self, BACKLOG, Sink, StopSwitch},
    trust::Caller,
};

/// Requests at work at once. Each holds tens of megabytes.
const MAX_REQUESTS: usize = 32;

#[derive(Default)]
struct Recordings {
    started: u64,
    /// Each with its owner.
    running: HashMap<u64, (u32, Arc<StopSwitch>)>,
}

#[derive(Clone)]
struct Service {
    recordings: Arc<Mutex<Recordings>>,
    room: Arc<Semaphore>,
}

fn caller<T>(request: &Request<T>) -> Arc<Caller> {
    Arc::clone(request.extensions().get().expect("every connection has its caller"))
}

impl Service {
    fn new() -> Self {
        Self { recordings: Arc::default(), room: Arc::new(Semaphore::new(MAX_REQUESTS)) }
    }

    fn recordings(&self) -> MutexGuard<'_, Recordings> {
        self.recordings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop_all(&self) {
        self.recordings().running.values().for_each(|(_, stop)| stop.press());
    }

    /// Runs `work` on a thread of its own, and hands its outcome to `done`. A panic fails this request alone.
    fn spawn<T>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, Status>) + Send + 'static,
    ) -> Result<()> {
        let busy = |_| Error::Limit(format!("rprofd is already serving {MAX_REQUESTS} requests; try again later"));
        let seat = Arc::clone(&self.room).try_acquire_owned().map_err(busy)?;
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work))
                .map_err(|_| Status::internal("rprofd hit a bug; its log says where"));
            drop(seat);
            done(outcome.and_then(|result| Ok(result?)));
        };
        // Parsers of nested names and debug info recurse.
        thread::Builder::new().stack_size(32 << 20).spawn(run).map(drop).to("start a thread")
    }

    async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.spawn(work, |outcome| drop(reply.send(outcome)))?;
        answer.await.to("finish the request")?.map(Response::new)
    }
}

#[tonic::async_trait]
impl Profiler for Service {
    type RecordStream = ReceiverStream<Result<Record, Status>>;

    async fn record(&self, request: Request<RecordRequest>) -> Result<Response<Self::RecordStream>, Status> {
        let (caller, request) = (caller(&request), request.into_inner());
        let (stop, (stream, records)) = (Arc::new(StopSwitch::new()?), mpsc::channel(BACKLOG));
        let mut recordings = self.recordings();
        recordings.started += 1;
        let (id, owner) = (recordings.started, caller.uid);
        tracing::info!(id, uid = owner, processes = request.pids.len(), "recording");

        let (sink, switch, service) = (Sink::new(stream.clone()), Arc::clone(&stop), self.clone());
        self.spawn(
            move || recording::record(id, caller, &request, sink, &switch),
            move |outcome| {
                service.recordings().running.remove(&id);
                let _ = stream.blocking_send(outcome.map(|finished| Kind::Finished(finished).into()));
            },
        )?;
        recordings.running.insert(id, (owner, stop));
        Ok(Response::new(ReceiverStream::new(records)))
    }

    async fn stop(&self, request: Request<StopRequest>) -> Result<Response<StopResponse>, Status> {
        let (uid, id) = (caller(&request).uid, request.get_ref().recording);
        let recordings = self.recordings();
        let own = recordings.running.get(&id).filter(|(owner, _)| uid == 0 || uid == *owner);
        own.ok_or(Error::NotFound(format!("you have no recording {id}")))?.1.press();
        Ok(Response::new(StopResponse {}))
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        self.answer(move || list::list(caller(&request), request.get_ref())).await
    }

    async fn doctor(&self, _: Request<DoctorRequest>) -> Result<Response<DoctorResponse>, Status> {
        self.answer(|| Ok(doctor::examine())).await
    }
}
