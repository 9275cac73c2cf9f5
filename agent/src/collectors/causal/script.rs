//! The orders of a script, which take the planner's place.

use rprofd_estimate::{Analysis, Trial};
use rprofd_proto::v1::{
    CandidatesResponse, ExperimentRequest, ExperimentResponse, candidates_response::Entry, experiment_response::Gain,
};
use tokio::sync::oneshot::Sender;

use super::{SECOND, lab::Lab};
use crate::{
    error::{Error, Result},
    probes::spec::suggest,
    recording::{Context, Order},
    sys::now,
};

const DEFAULT_DURATION: u64 = SECOND;

struct Running {
    trial: Trial,
    ends_at: u64,
    reply: Sender<Result<ExperimentResponse>>,
}

#[derive(Default)]
pub struct Script(Option<Running>);

fn candidates(analysis: &Analysis) -> CandidatesResponse {
    let entry = |one: &rprofd_proto::v1::Candidate| Entry {
        code: one.name.clone(),
        module: one.module.clone(),
        samples: analysis.samples(one.id),
    };
    let mut candidates: Vec<Entry> = analysis.candidates().map(entry).collect();
    candidates.sort_by(|a, b| b.samples.total_cmp(&a.samples));
    CandidatesResponse { candidates, points: analysis.points().map(|(point, _)| point.name.clone()).collect() }
}

fn trial(analysis: &Analysis, request: &ExperimentRequest) -> Result<Trial> {
    let code = request.code.trim();
    let candidate = analysis.candidates().find(|candidate| candidate.name == code).ok_or_else(|| {
        let hint = suggest(code, analysis.candidates().map(|candidate| candidate.name.clone()));
        Error::NotFound(format!("`{code}` is no candidate: it was neither selected nor sampled{hint}"))
    })?;
    Ok(Trial { candidate: candidate.id, speedup: request.speedup })
}

fn result(analysis: &Analysis, trial: Trial) -> ExperimentResponse {
    let curves = analysis.curves().into_iter().filter(|curve| curve.candidate.id == trial.candidate);
    let gains = curves.filter_map(|curve| {
        let (_, estimate) = curve.gains.iter().find(|(speedup, _)| *speedup == trial.speedup)?;
        let (point, windows) = (curve.point.name.clone(), estimate.experiments as u32);
        Some(Gain { point, gain: estimate.gain, low: estimate.low, high: estimate.high, windows })
    });
    ExperimentResponse { gains: gains.collect(), warnings: analysis.warnings() }
}

impl Script {
    /// Whether the script has stopped waiting for the experiment under way. It is then forgotten.
    pub fn is_cancelled(&mut self) -> bool {
        self.0.take_if(|running| running.reply.is_closed()).is_some()
    }

    /// Call between windows. Answers what can be answered, and returns the trial to go on with.
    pub fn proceed(&mut self, context: &Context, lab: &mut Lab) -> Option<Trial> {
        if let Some(Running { trial, reply, .. }) =
            self.0.take_if(|running| now() >= running.ends_at && lab.is_between_blocks())
        {
            let _ = reply.send(Ok(result(&lab.analysis, trial)));
        }
        while self.0.is_none() {
            match context.handle.next_order()? {
                Order::Candidates(reply) => drop(reply.send(Ok(candidates(&lab.analysis)))),
                Order::Experiment(request, reply) => match trial(&lab.analysis, &request) {
                    Err(error) => drop(reply.send(Err(error))),
                    Ok(trial) => {
                        let length = if request.duration_ns == 0 { DEFAULT_DURATION } else { request.duration_ns };
                        self.0 = Some(Running { trial, ends_at: now().saturating_add(length), reply });
                        lab.break_block();
                    }
                },
            }
        }
        self.0.as_ref().map(|running| running.trial)
    }
}
