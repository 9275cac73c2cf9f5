//! One stream of records from any number of daemons. Those of several hosts are put on one clock, and a host that is
//! lost costs only what it had yet to send.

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
    profile::relocation::{MAX_HOSTS, Relocation},
    terminal::{self, wrong_usage},
};

/// Of so many readings of a host's clock, the one that came back soonest counts.
const READINGS: usize = 8;
/// A larger error of the alignment is worth a warning.
const SKEW_NS: u64 = 1_000_000;

struct Voice {
    client: Client,
    recording: u64,
    relocation: Relocation,
    lost: Lost,
}

struct Opened {
    records: Streaming<Record>,
    started: Started,
    /// When it started by our clock, and how far off that may be.
    start_ns: i128,
    error_ns: u64,
}

async fn open(mut client: Client, request: RecordRequest, epoch: Option<Instant>) -> Result<Opened, Status> {
    let mut best = (if epoch.is_some() { u64::MAX } else { 0 }, 0);
    for epoch in epoch.into_iter().flat_map(|epoch| [epoch; READINGS]) {
        let (sent, theirs) = (epoch.elapsed(), client.clock(ClockRequest {}).await?.into_inner().monotonic_ns);
        let half = (epoch.elapsed() - sent) / 2;
        best = best.min((half.as_nanos() as u64, (sent + half).as_nanos() as i128 - i128::from(theirs)));
    }
    let mut records = client.record(request).await?.into_inner();
    match records.message().await?.and_then(|first| first.kind) {
        Some(Kind::Started(started)) => {
            Ok(Opened { records, start_ns: i128::from(started.monotonic_ns) + best.1, error_ns: best.0, started })
        }
        _ => Err(Status::internal("rprofd ended the recording without a word")),
    }
}

#[derive(Default)]
pub struct Chorus {
    voices: Vec<Voice>,
    streams: StreamMap<usize, Streaming<Record>>,
    ready: VecDeque<Kind>,
    finished: Option<Finished>,
}

impl Chorus {
    /// Its first record is `Started`, and its last `Finished`.
    pub async fn open(daemons: &[Daemon], request: &RecordRequest) -> Result<Self> {
        let epoch = (daemons.len() > 1).then(Instant::now);
        if epoch.is_some() && request.causal.is_some() {
            bail!(
                "a causal recording cannot span hosts: it pauses threads by one kernel's clocks, and a wake-up over the network carries none"
            );
        } else if daemons.len() > MAX_HOSTS as usize {
            return Err(wrong_usage(&format!("give at most {MAX_HOSTS} hosts")));
        }
        let attempt = |(index, daemon): (usize, &Daemon)| {
            let opening = open(daemon.client.clone(), request.clone(), epoch);
            async move { (index, opening.await) }
        };
        let outcomes: BTreeMap<_, _> =
            daemons.iter().enumerate().map(attempt).collect::<JoinSet<_>>().join_all().await.into_iter().collect();
        let first =
            outcomes.values().flatten().min_by_key(|one| one.start_ns).map(|one| (one.start_ns, one.started.clone()));
        let mut chorus = Self {
            ready: first.iter().map(|(_, started)| Kind::Started(started.clone())).collect(),
            ..Self::default()
        };
        for (index, outcome) in outcomes {
            let host = daemons[index].host.clone().filter(|_| epoch.is_some());
            let (Opened { records, started, start_ns, error_ns }, host) = match (outcome, host) {
                (Ok(opened), host) => (opened, host.unwrap_or_default()),
                (Err(status), None) => return Err(status.into()),
                (Err(status), Some(host)) if status.code() == Code::NotFound && first.is_some() => {
                    chorus.warn("host_left_out", format!("{host}: {}", status.message()));
                    continue;
                }
                (Err(status), Some(host)) => bail!("{host}: {}", terminal::explain(&status)),
            };
            if error_ns > SKEW_NS {
                chorus.warn(
                    "clock_skew",
                    format!(
                        "the times of {host} may be off by {:.1} ms, since it answers slowly",
                        error_ns as f64 / 1e6
                    ),
                );
            }
            let shift_ns = (start_ns - first.as_ref().map_or(0, |first| first.0)) as u64;
            let relocation =
                Relocation { host, index: index as u32, ids: (daemons.len() as u32, index as u32), shift_ns };
            chorus.streams.insert(chorus.voices.len(), records);
            chorus.voices.push(Voice {
                client: daemons[index].client.clone(),
                recording: started.recording,
                relocation,
                lost: Lost::default(),
            });
        }
        Ok(chorus)
    }

    fn warn(&mut self, kind: &str, message: String) {
        self.ready.push_back(Kind::Warning(Warning::new(kind, message)));
    }

    /// Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Result<Kind> {
        while self.ready.is_empty() {
            match self.streams.next().await {
                None => return self.finished.map(Kind::Finished).context("rprofd ended the recording without a word"),
                Some((index, Ok(record))) => record.kind.into_iter().for_each(|record| self.take(index, record)),
                Some((index, Err(status))) if self.voices[index].relocation.host.is_empty() => {
                    return Err(anyhow!(status));
                }
                Some((index, Err(status))) => {
                    self.streams.remove(&index);
                    let host = &self.voices[index].relocation.host;
                    self.warn(
                        "host_lost",
                        format!("{host} was lost, and what it had sent is kept: {}", terminal::explain(&status)),
                    );
                }
            }
        }
        Ok(self.ready.remove(0).expect("one is ready"))
    }

    fn take(&mut self, index: usize, mut record: Kind) {
        self.voices[index].relocation.apply(&mut record);
        match record {
            Kind::Finished(own) => {
                self.streams.remove(&index);
                self.finished = self.finished.into_iter().chain([own]).max_by_key(|finished| finished.elapsed_ns);
            }
            Kind::Lost(own) => {
                self.voices[index].lost = own;
                let mut all = Lost::default();
                for (cause, count) in self.voices.iter().flat_map(|voice| &voice.lost.events) {
                    all.events
                        .entry(cause.clone())
                        .and_modify(|sum| *sum = sum.saturating_add(*count))
                        .or_insert(*count);
                }
                self.ready.push_back(Kind::Lost(all));
            }
            record => self.ready.push_back(record),
        }
    }

    /// A recording may have ended by itself meanwhile, and its stream tells how.
    pub fn stop(&self) {
        for Voice { client, recording, .. } in &self.voices {
            let (mut client, recording) = (client.clone(), *recording);
            tokio::spawn(async move { client.stop(StopRequest { recording }).await });
        }
    }
}
