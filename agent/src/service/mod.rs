//! The gRPC service. This file has its methods. Each method passes through `admission`, and work that takes a while
//! runs on a thread from `workers`.

mod admission;
mod authority;
mod connection;
mod listen;
mod recordings;
mod spool;
mod spool_writer;
mod tls;
mod workers;

use std::{pin::Pin, sync::Arc, thread};

use rprofd_proto::v1::{profiler_server::Profiler, record::Kind, *};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{Stream, wrappers::ReceiverStream};
use tonic::{Request, Response, Status};

pub use self::listen::{Options, serve};
use self::{
    recordings::{Recordings, Running},
    workers::Workers,
};
use crate::{
    doctor,
    error::{Attempt, Error, Result},
    handle::{Handle, ScriptRequest},
    list,
    output::{self, Sink},
    recording,
    time::now,
    trust::Caller,
};

type Reply<T> = Result<Response<T>, Status>;
type RecordStream = Pin<Box<dyn Stream<Item = Result<Record, Status>> + Send>>;

#[derive(Clone)]
struct Service {
    recordings: Arc<Recordings>,
    workers: Arc<Workers>,
}

/// Describes a request for the audit log by all its fields.
fn describe_fully(request: &impl std::fmt::Debug) -> String {
    format!("{request:?}")
}

/// Describes a request to record for the audit log, by its collectors and targets.
fn describe_recording(request: &RecordRequest) -> String {
    let targets = request.selector.as_ref().map_or_else(|| format!("{:?}", request.pids), describe_fully);
    format!("{} of {targets}", request.collectors().join("+"))
}

impl Service {
    /// Starts a recording on a worker thread, and returns its id, its entry in the table and the stream of its records.
    ///
    /// A recording leaves the table when it ends, unless it is `detached`. The caller of this function removes a
    /// detached recording once its last record is in the spool.
    fn start(
        &self,
        caller: Arc<Caller>,
        request: RecordRequest,
        detached: bool,
    ) -> Result<(u64, Running, output::RecordStream)> {
        let running = Running { owner: caller.uid, handle: Arc::new(Handle::new()?), request: Arc::new(request) };
        let id = self.recordings.add(running.clone());
        let (sink, records) = Sink::new(Arc::clone(&caller.account));
        let send_outcome = sink.final_sender();
        let recordings = Arc::clone(&self.recordings);
        let on_done = move |outcome: Result<Finished, Status>| {
            if !detached {
                recordings.remove_running(id);
            }
            send_outcome(outcome.map(|finished| Kind::Finished(finished).into()));
        };
        let Running { handle, request, .. } = running.clone();
        let owner = Arc::clone(&caller);
        let record =
            move || recording::record(id, caller.with_proofs(&request.memory_descriptors)?, &request, sink, handle);
        self.workers.spawn(&owner, record, on_done).inspect_err(|_| self.recordings.remove_running(id))?;
        Ok((id, running, records))
    }

    /// Sends a script's command to one of the caller's scripted recordings, and waits for the reply.
    async fn send_script_command<T>(
        &self,
        caller: &Caller,
        id: u64,
        command: impl FnOnce(oneshot::Sender<Result<T>>) -> ScriptRequest,
    ) -> Result<T, Status> {
        let running = self.recordings.find_running(caller.uid, id)?;
        if !running.request.causal.as_ref().is_some_and(|causal| causal.scripted) {
            return Err(Error::Lacking(format!("recording {id} was not opened with causal.scripted")).into());
        }
        let (reply, answer) = oneshot::channel();
        running.handle.submit(command(reply))?;
        // The handle owns the queued command. If this function kept the handle past the end of the recording, the reply
        // channel would never close, and the wait below would never end.
        drop(running);
        Ok(answer.await.map_err(|_| Status::aborted(format!("recording {id} has ended")))??)
    }
}

#[tonic::async_trait]
impl Profiler for Service {
    type RecordStream = RecordStream;
    type FetchStream = RecordStream;

    async fn record(&self, request: Request<RecordRequest>) -> Reply<RecordStream> {
        admission::serve("Record", request, describe_recording, async |caller, request| {
            let (_, _, mut records) = self.start(caller, request, false)?;
            records.await_start().await?;
            Ok(Box::pin(records) as RecordStream)
        })
        .await
    }

    async fn detach(&self, request: Request<RecordRequest>) -> Reply<Started> {
        admission::serve("Detach", request, describe_recording, async |caller, request| {
            self.recordings.spool.bytes_left(caller.uid, 0)?;
            let (id, running, records) = self.start(caller, request, true)?;
            let (started, answer) = oneshot::channel();
            let recordings = Arc::clone(&self.recordings);
            let store = move || {
                spool_writer::store(&recordings.spool, id, &running, records, started);
                recordings.remove_running(id);
            };
            thread::Builder::new()
                .spawn(store)
                .inspect_err(|_| self.recordings.remove_running(id))
                .to("start a thread")?;
            answer.await.to("finish the request")?
        })
        .await
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<StopResponse> {
        admission::serve("Stop", request, describe_fully, async |caller, StopRequest { recording }| {
            match self.recordings.find_running(caller.uid, recording) {
                Ok(running) => running.handle.stop(),
                // Stopping a detached recording that has already ended is no error.
                Err(_) => _ = self.recordings.find_spooled(caller.uid, recording)?,
            }
            Ok(StopResponse {})
        })
        .await
    }

    async fn recordings(&self, request: Request<RecordingsRequest>) -> Reply<RecordingsResponse> {
        admission::serve("Recordings", request, describe_fully, async |caller, _| {
            let recordings = Arc::clone(&self.recordings);
            let entries = tokio::task::spawn_blocking(move || recordings.list(caller.uid)).await;
            Ok(RecordingsResponse { entries: entries.to("finish the request")? })
        })
        .await
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<RecordStream> {
        admission::serve("Fetch", request, describe_fully, async |caller, FetchRequest { recording }| {
            let mut records = self.recordings.spool.records(&self.recordings.find_spooled(caller.uid, recording)?)?;
            let (sender, receiver) = mpsc::channel(4);
            let send_all =
                move || Ok(records.try_for_each(|record| sender.blocking_send(record.map_err(Status::from)).ok()));
            self.workers.spawn(&caller, send_all, drop)?;
            Ok(Box::pin(ReceiverStream::new(receiver)) as RecordStream)
        })
        .await
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Reply<RemoveResponse> {
        admission::serve("Remove", request, describe_fully, async |caller, RemoveRequest { recording }| {
            if self.recordings.find_running(caller.uid, recording).is_ok() {
                return Err(Error::Lacking(format!("recording {recording} is still running; stop it first")).into());
            }
            self.recordings.spool.remove(&self.recordings.find_spooled(caller.uid, recording)?)?;
            Ok(RemoveResponse {})
        })
        .await
    }

    async fn candidates(&self, request: Request<CandidatesRequest>) -> Reply<CandidatesResponse> {
        admission::serve("Candidates", request, describe_fully, async |caller, request| {
            self.send_script_command(&caller, request.recording, ScriptRequest::Candidates).await
        })
        .await
    }

    async fn experiment(&self, request: Request<ExperimentRequest>) -> Reply<ExperimentResponse> {
        admission::serve("Experiment", request, describe_fully, async |caller, request| {
            if !(1..=100).contains(&request.speedup) {
                return Err(Error::Invalid("the speedup is a percentage from 1 to 100".to_owned()).into());
            }
            self.send_script_command(&caller, request.recording, |reply| ScriptRequest::Experiment(request, reply))
                .await
        })
        .await
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        admission::serve("List", request, describe_fully, async |caller, request| {
            self.workers
                .run(&Arc::clone(&caller), move || {
                    list::list(caller.with_proofs(&request.memory_descriptors)?, &request)
                })
                .await
        })
        .await
    }

    async fn doctor(&self, request: Request<DoctorRequest>) -> Reply<DoctorResponse> {
        admission::serve("Doctor", request, describe_fully, async |caller, _| {
            self.workers.run(&Arc::clone(&caller), move || Ok(doctor::examine(caller))).await
        })
        .await
    }

    async fn clock(&self, request: Request<ClockRequest>) -> Reply<ClockResponse> {
        admission::serve("Clock", request, describe_fully, async |_, _| Ok(ClockResponse { monotonic_ns: now() })).await
    }
}
