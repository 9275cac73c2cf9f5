//! Finds the candidates that have become faster, and sets the gain predicted for that beside the gain obtained.

use std::collections::BTreeMap;

use rprofd_estimate::{Curve, Estimate};

use super::{
    Change, PART_DRIFT, POINT,
    noise::{Noise, common_ratio},
};
use crate::profile::{Profile, batches::RelativeError};

/// Code whose speedup is below this percentage is taken to be unchanged.
const MIN_SPEEDUP_PERCENT: f64 = 10.0;
/// A candidate's speedup is estimated only if the first profile has this many samples in the candidate.
const MIN_SAMPLES: f64 = 100.0;
/// The standard error of a candidate's waits, as a share of them. Experiments disturb waits, and sample only some.
const WAIT_ERROR: f64 = 0.1;

/// A candidate that has become faster, with the gain predicted for that speedup and the gain obtained, in percent.
pub struct PredictionCheck {
    pub code: String,
    pub point: String,
    /// The fall in the candidate's time for each unit of progress, in percent.
    pub speedup: f64,
    pub predicted: Estimate,
    pub obtained: f64,
}

/// Reads the gain at `speedup` off a curve, interpolating linearly between the speedups that have an interval.
/// Returns `None` for a speedup well beyond the largest of those.
fn predict(curve: &Curve, speedup: f64) -> Option<Estimate> {
    let origin = (0, Estimate { gain: 0.0, low: 0.0, high: 0.0, experiments: 0 });
    let gains: Vec<_> = curve.gains.iter().copied().filter(|(_, estimate)| estimate.has_interval()).collect();
    let last = f64::from(gains.last()?.0);
    let speedup = (speedup <= last + MIN_SPEEDUP_PERCENT / 2.0).then_some(speedup.min(last))?;
    let next = gains.iter().position(|&(tried, _)| f64::from(tried) >= speedup)?;
    let ((from, low), (to, high)) = (gains[..next].last().copied().unwrap_or(origin), gains[next]);
    let fraction = (speedup - f64::from(from)) / f64::from(to - from).max(1.0);
    let interpolate = |field: fn(&Estimate) -> f64| field(&low) + fraction * (field(&high) - field(&low));
    Some(Estimate {
        gain: interpolate(|estimate| estimate.gain),
        low: interpolate(|estimate| estimate.low),
        high: interpolate(|estimate| estimate.high),
        ..high
    })
}

/// Looks up the time of a profile's candidates for each visit of a progress point.
struct Costs<'a> {
    profile: &'a Profile,
    candidate_ids: BTreeMap<&'a str, u32>,
    visits: BTreeMap<&'a str, u64>,
}

impl<'a> Costs<'a> {
    fn new(profile: &'a Profile) -> Self {
        let analysis = &profile.analysis;
        let visited = analysis.points().filter(|&(_, visits)| visits > 0);
        Self {
            profile,
            candidate_ids: analysis.candidates().map(|candidate| (candidate.name.as_str(), candidate.id)).collect(),
            visits: visited.map(|(point, visits)| (point.name.as_str(), visits)).collect(),
        }
    }

    /// Returns the samples for each visit, and their error, of the candidate and the point with a curve's names.
    fn of(&self, curve: &Curve) -> Option<(f64, RelativeError)> {
        let (analysis, &id) = (&self.profile.analysis, self.candidate_ids.get(curve.candidate.name.as_str())?);
        let (time, &visits) = (analysis.time(id), self.visits.get(curve.point.name.as_str())?);
        let of_waits = RelativeError::known(WAIT_ERROR * (1.0 - analysis.samples(id) / time));
        Some((time / visits as f64, RelativeError::of_count(time).or_larger(Some(of_waits))))
    }
}

/// Returns a check for each curve of `before` whose candidate has surely become faster, the largest gain first.
pub fn check(before: &Profile, after: &Profile, overall: &[Change]) -> Vec<PredictionCheck> {
    let (costs, curves) = ([before, after].map(Costs::new), before.analysis.curves());
    let mut by_point: BTreeMap<&str, Vec<(&Curve, f64, Noise)>> = BTreeMap::new();
    for curve in curves.iter().filter(|curve| before.analysis.time(curve.candidate.id) >= MIN_SAMPLES) {
        if let [Some(before), Some(after)] = costs.each_ref().map(|costs| costs.of(curve)) {
            let noise = Noise::new([before.1, after.1], PART_DRIFT);
            by_point.entry(&curve.point.name).or_default().push((curve, after.0 / before.0, noise));
        }
    }
    let (tests, mut checks) = (by_point.values().map(Vec::len).sum(), Vec::new());
    for change in overall.iter().filter(|change| change.category == POINT) {
        let at_point = by_point.remove(change.name.as_str()).unwrap_or_default();
        let common = common_ratio(at_point.iter().map(|&(_, ratio, _)| ratio));
        for (curve, ratio, noise) in at_point {
            let speedup = 100.0 * (1.0 - ratio);
            let stands_out = ratio < common && noise.is_exceeded_by(ratio / common.min(1.0), tests);
            let Some(predicted) = predict(curve, speedup).filter(|_| stands_out && speedup >= MIN_SPEEDUP_PERCENT)
            else {
                continue;
            };
            let (code, point) = (curve.candidate.name.clone(), change.name.clone());
            checks.push(PredictionCheck { code, point, speedup, predicted, obtained: -change.percent() });
        }
    }
    checks.sort_by(|a, b| b.predicted.gain.total_cmp(&a.predicted.gain));
    checks
}
