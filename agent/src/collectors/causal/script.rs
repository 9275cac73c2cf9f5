//! Serves the requests of a script, which chooses the trials in place of the planner.

use std::sync::Arc;

use rprofd_estimate::{Analysis, Trial};
use rprofd_proto::v1::{
    CandidatesResponse, ExperimentRequest, ExperimentResponse, candidates_response::Entry, experiment_response::Gain,
};
use tokio::sync::oneshot::Sender;

use super::baseline_schedule::BaselineSchedule;
use crate::{
    error::{Error, Result},
    handle::{Handle, ScriptRequest},
    probes::spec::suggest,
    time::SECOND,
};

/// How long a trial is repeated if the request gives no duration.
const DEFAULT_DURATION_NS: u64 = SECOND;

/// A request for a trial, which is repeated until the first block that ends after `ends_at`.
struct RunningRequest {
    trial: Trial,
    ends_at: u64,
    reply: Sender<Result<ExperimentResponse>>,
}

pub struct Script {
    handle: Arc<Handle>,
    running: Option<RunningRequest>,
}

fn candidates_response(analysis: &Analysis) -> CandidatesResponse {
    let entry = |candidate: &rprofd_proto::v1::Candidate| Entry {
        code: candidate.name.clone(),
        module: candidate.module.clone(),
        samples: analysis.samples(candidate.id),
    };
    let mut candidates: Vec<Entry> = analysis.candidates().map(entry).collect();
    candidates.sort_by(|a, b| b.samples.total_cmp(&a.samples));
    CandidatesResponse { candidates, points: analysis.points().map(|(point, _)| point.name.clone()).collect() }
}

fn requested_trial(analysis: &Analysis, request: &ExperimentRequest) -> Result<Trial> {
    let code = request.code.trim();
    let candidate = analysis.candidates().find(|candidate| candidate.name == code).ok_or_else(|| {
        let hint = suggest(code, analysis.candidates().map(|candidate| candidate.name.clone()));
        Error::NotFound(format!("`{code}` is no candidate: it was neither selected nor sampled{hint}"))
    })?;
    Ok(Trial { candidate: candidate.id, speedup: request.speedup })
}

fn experiment_response(analysis: &Analysis, trial: Trial) -> ExperimentResponse {
    let curves = analysis.curves().into_iter().filter(|curve| curve.candidate.id == trial.candidate);
    let gains = curves.filter_map(|curve| {
        let (_, estimate) = curve.gains.iter().find(|(speedup, _)| *speedup == trial.speedup)?;
        let (point, windows) = (curve.point.name.clone(), estimate.experiments as u32);
        Some(Gain { point, gain: estimate.gain, low: estimate.low, high: estimate.high, windows })
    });
    ExperimentResponse { gains: gains.collect(), warnings: analysis.warnings() }
}

impl Script {
    pub fn new(handle: Arc<Handle>) -> Self {
        Self { handle, running: None }
    }

    /// The trial that the script is waiting for, if there is one.
    pub fn trial(&self) -> Option<Trial> {
        self.running.as_ref().map(|running| running.trial)
    }

    /// Tells whether the script has stopped waiting for the trial under way, and if so forgets that request.
    pub fn take_cancellation(&mut self) -> bool {
        self.running.take_if(|running| running.reply.is_closed()).is_some()
    }

    /// Answers the requests that can be answered by `time`, up to the next one that needs a trial to be run. Call this
    /// between experiments.
    pub fn serve(&mut self, time: u64, analysis: &Analysis, schedule: &mut BaselineSchedule) {
        if let Some(done) = self.running.take_if(|running| time >= running.ends_at && schedule.is_between_blocks()) {
            let _ = done.reply.send(Ok(experiment_response(analysis, done.trial)));
        }
        while self.running.is_none()
            && let Some(request) = self.handle.next_script_request()
        {
            match request {
                ScriptRequest::Candidates(reply) => {
                    let _ = reply.send(Ok(candidates_response(analysis)));
                }
                ScriptRequest::Experiment(request, reply) => match requested_trial(analysis, &request) {
                    Ok(trial) => {
                        let length = if request.duration_ns == 0 { DEFAULT_DURATION_NS } else { request.duration_ns };
                        self.running = Some(RunningRequest { trial, ends_at: time.saturating_add(length), reply });
                        schedule.restart();
                    }
                    Err(error) => {
                        let _ = reply.send(Err(error));
                    }
                },
            }
        }
    }
}
