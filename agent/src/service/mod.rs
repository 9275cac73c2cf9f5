//! The methods of the gRPC service.

mod connection;
mod door;
mod keeper;
mod listen;
mod recordings;
mod spool;
mod tls;
mod work;

use std::{pin::Pin, sync::Arc, thread};

use rprofd_proto::v1::{profiler_server::Profiler, record::Kind, *};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{Stream, wrappers::ReceiverStream};
use tonic::{Request, Response, Status};

pub use self::listen::{Options, serve};
use self::{
    recordings::{Recordings, Running},
    work::Workshop,
};
use crate::{
    doctor,
    error::{Attempt, Error, Result},
    list,
    recording::{self, Handle, Order, Outlet, Sink},
    sys::now,
    trust::Caller,
};

type Reply<T> = Result<Response<T>, Status>;
type Records = Pin<Box<dyn Stream<Item = Result<Record, Status>> + Send>>;

#[derive(Clone)]
struct Service {
    recordings: Arc<Recordings>,
    workshop: Arc<Workshop>,
}

fn whole(request: &impl std::fmt::Debug) -> String {
    format!("{request:?}")
}

fn summary(request: &RecordRequest) -> String {
    let targets = request.selector.as_ref().map_or_else(|| format!("{:?}", request.pids), whole);
    format!("{} of {targets}", request.collectors().join("+"))
}

impl Service {
    /// A recording that is `detached` stays in the table until its last record is stored.
    fn start(&self, caller: Arc<Caller>, request: RecordRequest, detached: bool) -> Result<(u64, Running, Outlet)> {
        let running = Running { owner: caller.uid, handle: Arc::new(Handle::new()?), request: Arc::new(request) };
        let (id, (sink, outlet)) = (self.recordings.add(running.clone()), Sink::new(Arc::clone(&caller.account)));
        let (Running { handle, request, .. }, last_word) = (running.clone(), sink.last_word());
        let (recordings, owner) = (Arc::clone(&self.recordings), Arc::clone(&caller));
        let done = move |outcome: Result<Finished, Status>| {
            if !detached {
                recordings.forget(id);
            }
            last_word(outcome.map(|finished| Kind::Finished(finished).into()));
        };
        let spawned = self.workshop.spawn(&owner, move || recording::record(id, caller, &request, sink, handle), done);
        spawned.inspect_err(|_| self.recordings.forget(id)).map(|()| (id, running, outlet))
    }

    async fn order<T>(
        &self,
        caller: &Caller,
        id: u64,
        order: impl FnOnce(oneshot::Sender<Result<T>>) -> Order,
    ) -> Result<T, Status> {
        let (running, (reply, answer)) = (self.recordings.running(caller.uid, id)?, oneshot::channel());
        if !running.request.causal.as_ref().is_some_and(|causal| causal.scripted) {
            return Err(Error::Lacking(format!("recording {id} was not opened with causal.scripted")).into());
        }
        // The order must not outlive the recording, or its reply would never be dropped.
        running.handle.give(order(reply)).map(|()| drop(running))?;
        Ok(answer.await.map_err(|_| Status::aborted(format!("recording {id} has ended")))??)
    }
}

#[tonic::async_trait]
impl Profiler for Service {
    type RecordStream = Records;
    type FetchStream = Records;

    async fn record(&self, request: Request<RecordRequest>) -> Reply<Records> {
        door::serve("Record", request, summary, async |caller, request| {
            let (_, _, mut outlet) = self.start(caller, request, false)?;
            outlet.await_start().await?;
            Ok(Box::pin(outlet) as Records)
        })
        .await
    }

    async fn detach(&self, request: Request<RecordRequest>) -> Reply<Started> {
        door::serve("Detach", request, summary, async |caller, request| {
            self.recordings.spool.room(caller.uid, 0)?;
            let ((id, running, outlet), (started, answer)) = (self.start(caller, request, true)?, oneshot::channel());
            let recordings = Arc::clone(&self.recordings);
            let store = move || {
                keeper::store(&recordings.spool, id, &running, outlet, started);
                recordings.forget(id);
            };
            thread::Builder::new().spawn(store).inspect_err(|_| self.recordings.forget(id)).to("start a thread")?;
            answer.await.to("finish the request")?
        })
        .await
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<StopResponse> {
        door::serve("Stop", request, whole, async |caller, StopRequest { recording }| {
            match self.recordings.running(caller.uid, recording) {
                Ok(running) => running.handle.stop(),
                Err(_) => _ = self.recordings.spooled(caller.uid, recording)?,
            }
            Ok(StopResponse {})
        })
        .await
    }

    async fn recordings(&self, request: Request<RecordingsRequest>) -> Reply<RecordingsResponse> {
        door::serve("Recordings", request, whole, async |caller, _| {
            let recordings = Arc::clone(&self.recordings);
            let entries = tokio::task::spawn_blocking(move || recordings.list(caller.uid)).await;
            Ok(RecordingsResponse { entries: entries.to("finish the request")? })
        })
        .await
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<Records> {
        door::serve("Fetch", request, whole, async |caller, FetchRequest { recording }| {
            let mut records = self.recordings.spool.records(&self.recordings.spooled(caller.uid, recording)?)?;
            let (sender, receiver) = mpsc::channel(4);
            let send_all =
                move || Ok(records.try_for_each(|record| sender.blocking_send(record.map_err(Status::from)).ok()));
            self.workshop.spawn(&caller, send_all, drop)?;
            Ok(Box::pin(ReceiverStream::new(receiver)) as Records)
        })
        .await
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Reply<RemoveResponse> {
        door::serve("Remove", request, whole, async |caller, RemoveRequest { recording }| {
            if self.recordings.running(caller.uid, recording).is_ok() {
                return Err(Error::Lacking(format!("recording {recording} is still running; stop it first")).into());
            }
            self.recordings.spool.remove(&self.recordings.spooled(caller.uid, recording)?)?;
            Ok(RemoveResponse {})
        })
        .await
    }

    async fn candidates(&self, request: Request<CandidatesRequest>) -> Reply<CandidatesResponse> {
        door::serve("Candidates", request, whole, async |caller, request| {
            self.order(&caller, request.recording, Order::Candidates).await
        })
        .await
    }

    async fn experiment(&self, request: Request<ExperimentRequest>) -> Reply<ExperimentResponse> {
        door::serve("Experiment", request, whole, async |caller, request| {
            if !(1..=100).contains(&request.speedup) {
                return Err(Error::Invalid("the speedup is a percentage from 1 to 100".to_owned()).into());
            }
            self.order(&caller, request.recording, |reply| Order::Experiment(request, reply)).await
        })
        .await
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        door::serve("List", request, whole, async |caller, request| {
            self.workshop.answer(&Arc::clone(&caller), move || list::list(caller, &request)).await
        })
        .await
    }

    async fn doctor(&self, request: Request<DoctorRequest>) -> Reply<DoctorResponse> {
        door::serve("Doctor", request, whole, async |caller, _| {
            self.workshop.answer(&Arc::clone(&caller), move || Ok(doctor::examine(caller))).await
        })
        .await
    }

    async fn clock(&self, request: Request<ClockRequest>) -> Reply<ClockResponse> {
        door::serve("Clock", request, whole, async |_, _| Ok(ClockResponse { monotonic_ns: now() })).await
    }
}
