//! Merges the records of any number of daemons into one stream. Records from several hosts are moved onto one clock. If
//! a host is lost, the stream misses only the records that the host had yet to send.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use anyhow::{Context, Result, anyhow, bail};
use rprofd_proto::v1::{
    ClockRequest, Finished, Lost, Record, RecordRequest, Started, StopRequest, Warning, record::Kind,
};
use tokio::task::JoinSet;
use tokio_stream::{StreamExt, StreamMap};
use tonic::{Code, Status, Streaming};

use crate::{
    daemon::{Client, Daemon},
    profile::{
        self,
        relocation::{MAX_HOSTS, Relocation},
    },
    proofs::Proofs,
    terminal::{self, wrong_usage},
};

/// How many times a host's clock is read. The reading with the shortest round trip is used.
const CLOCK_READINGS: usize = 8;
/// The user is warned if a host's clock cannot be aligned to within this error.
const MAX_CLOCK_ERROR_NS: u64 = 1_000_000;

/// The recording on one host.
struct HostRecording {
    client: Client,
    recording: u64,
    relocation: Relocation,
    /// The host's latest totals of lost events.
    lost: Lost,
}

/// A recording whose `Started` record has arrived.
struct StartedRecording {
    records: Streaming<Record>,
    started: Started,
    /// When the recording started, by the client's clock.
    start_ns: i128,
    /// How far off `start_ns` may be.
    error_ns: u64,
}

/// What to add to a host's monotonic clock to get the client's. The ordering puts the most exact offset first.
#[derive(Default, Eq, Ord, PartialEq, PartialOrd)]
struct ClockOffset {
    /// Half the round trip of the reading.
    error_ns: u64,
    offset_ns: i128,
}

/// Measures the offset between a host's monotonic clock and the client's time since `epoch`.
async fn measure_clock_offset(client: &mut Client, epoch: Instant) -> Result<ClockOffset, Status> {
    let mut best = ClockOffset { error_ns: u64::MAX, offset_ns: 0 };
    for _ in 0..CLOCK_READINGS {
        let sent = epoch.elapsed();
        let host_ns = client.clock(ClockRequest {}).await?.into_inner().monotonic_ns;
        let half_trip = (epoch.elapsed() - sent) / 2;
        let offset_ns = (sent + half_trip).as_nanos() as i128 - i128::from(host_ns);
        best = best.min(ClockOffset { error_ns: half_trip.as_nanos() as u64, offset_ns });
    }
    Ok(best)
}

/// Starts the recording on one host. `epoch` is `None` if there is no other host to align the clock with.
async fn start_recording(
    mut client: Client,
    request: RecordRequest,
    epoch: Option<Instant>,
) -> Result<StartedRecording, Status> {
    let ClockOffset { error_ns, offset_ns } = match epoch {
        Some(epoch) => measure_clock_offset(&mut client, epoch).await?,
        None => ClockOffset::default(),
    };
    let mut records = client.record(request).await?.into_inner();
    match records.message().await?.and_then(|first| first.kind) {
        Some(Kind::Started(started)) => {
            Ok(StartedRecording { records, start_ns: i128::from(started.monotonic_ns) + offset_ns, error_ns, started })
        }
        _ => Err(Status::internal("rprofd ended the recording without a word")),
    }
}

/// The records of one recording on one or more hosts. The first record is `Started`, and the last is `Finished`.
#[derive(Default)]
pub struct MultiHostStream {
    hosts: Vec<HostRecording>,
    /// The streams that have not ended, by index into `hosts`.
    streams: StreamMap<usize, Streaming<Record>>,
    /// Records that [`Self::next`] has yet to return.
    ready: VecDeque<Kind>,
    /// The `Finished` record with the longest elapsed time so far, held back until every stream has ended.
    finished: Option<Finished>,
}

impl MultiHostStream {
    /// Starts the recording on every daemon. A host that has no matching process is skipped with a warning, provided
    /// that another host has one.
    pub async fn open(daemons: &[Daemon], request: &RecordRequest) -> Result<Self> {
        let epoch = (daemons.len() > 1).then(Instant::now);
        if epoch.is_some() && request.causal.is_some() {
            bail!(
                "a causal recording cannot span hosts: it pauses threads by one kernel's clocks, and a wake-up over the network carries none"
            );
        } else if daemons.len() > MAX_HOSTS as usize {
            return Err(wrong_usage(&format!("give at most {MAX_HOSTS} hosts")));
        }
        // Several daemons are all on other hosts, and take no proofs.
        let proofs = daemons.first().map(|daemon| Proofs::for_recording(daemon, request)).unwrap_or_default();
        let request = RecordRequest { memory_descriptors: proofs.descriptors(), ..request.clone() };
        let attempt = |(index, daemon): (usize, &Daemon)| {
            let opening = start_recording(daemon.client.clone(), request.clone(), epoch);
            async move { (index, opening.await) }
        };
        let outcomes: BTreeMap<_, _> =
            daemons.iter().enumerate().map(attempt).collect::<JoinSet<_>>().join_all().await.into_iter().collect();
        let first = outcomes
            .values()
            .flatten()
            .min_by_key(|recording| recording.start_ns)
            .map(|recording| (recording.start_ns, recording.started.clone()));
        let mut stream = Self {
            ready: first.iter().map(|(_, started)| Kind::Started(started.clone())).collect(),
            ..Self::default()
        };
        for (index, outcome) in outcomes {
            let host = daemons[index].host.clone().filter(|_| epoch.is_some());
            let (StartedRecording { records, started, start_ns, error_ns }, host) = match (outcome, host) {
                (Ok(started_recording), host) => (started_recording, host.unwrap_or_default()),
                (Err(status), None) => return Err(status.into()),
                (Err(status), Some(host)) if status.code() == Code::NotFound && first.is_some() => {
                    stream.warn("host_left_out", format!("{host}: {}", status.message()));
                    continue;
                }
                (Err(status), Some(host)) => bail!("{host}: {}", terminal::describe_status(&status)),
            };
            if error_ns > MAX_CLOCK_ERROR_NS {
                stream.warn(
                    "clock_skew",
                    format!(
                        "the times of {host} may be off by {:.1} ms, since it answers slowly",
                        error_ns as f64 / 1e6
                    ),
                );
            }
            let shift_ns = (start_ns - first.as_ref().map_or(0, |first| first.0)) as u64;
            let relocation = Relocation {
                host,
                index: index as u32,
                id_stride: daemons.len() as u32,
                id_offset: index as u32,
                shift_ns,
            };
            stream.streams.insert(stream.hosts.len(), records);
            stream.hosts.push(HostRecording {
                client: daemons[index].client.clone(),
                recording: started.recording,
                relocation,
                lost: Lost::default(),
            });
        }
        Ok(stream)
    }

    fn warn(&mut self, kind: &str, message: String) {
        self.ready.push_back(Kind::Warning(Warning::new(kind, message)));
    }

    /// Returns the next record from any host. The future is cancel-safe: dropping it loses no record.
    pub async fn next(&mut self) -> Result<Kind> {
        while self.ready.is_empty() {
            match self.streams.next().await {
                None => return self.finished.map(Kind::Finished).context("rprofd ended the recording without a word"),
                Some((index, Ok(Record { kind: Some(record) }))) => self.handle_record(index, record),
                Some((_, Ok(Record { kind: None }))) => {}
                Some((index, Err(status))) if self.hosts[index].relocation.host.is_empty() => {
                    return Err(anyhow!(status));
                }
                Some((index, Err(status))) => {
                    self.streams.remove(&index);
                    let host = &self.hosts[index].relocation.host;
                    self.warn(
                        "host_lost",
                        format!(
                            "{host} was lost, and what it had sent is kept: {}",
                            terminal::describe_status(&status)
                        ),
                    );
                }
            }
        }
        Ok(self.ready.remove(0).expect("one is ready"))
    }

    /// Queues a record from host `index`, with lost events summed over all hosts.
    fn handle_record(&mut self, index: usize, mut record: Kind) {
        profile::relocate(&mut record, &self.hosts[index].relocation);
        match record {
            Kind::Finished(finished) => {
                self.streams.remove(&index);
                self.finished = self.finished.into_iter().chain([finished]).max_by_key(|finished| finished.elapsed_ns);
            }
            Kind::Lost(lost) => {
                self.hosts[index].lost = lost;
                let mut total = Lost::default();
                for (cause, count) in self.hosts.iter().flat_map(|host| &host.lost.events) {
                    total
                        .events
                        .entry(cause.clone())
                        .and_modify(|sum| *sum = sum.saturating_add(*count))
                        .or_insert(*count);
                }
                self.ready.push_back(Kind::Lost(total));
            }
            record => self.ready.push_back(record),
        }
    }

    /// Asks every daemon to stop. The replies are ignored, because a recording may have ended by itself meanwhile, and
    /// its stream says how it ended.
    pub fn stop(&self) {
        for HostRecording { client, recording, .. } in &self.hosts {
            let (mut client, recording) = (client.clone(), *recording);
            tokio::spawn(async move { client.stop(StopRequest { recording }).await });
        }
    }
}
