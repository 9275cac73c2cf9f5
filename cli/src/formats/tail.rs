//! What a causal report says about the percentiles of a latency point.

use rprofd_estimate::{Analysis, Curve, Estimate};
use rprofd_proto::v1::Point;

use super::{humanise::time, text::describe_code};

/// The percentage that the low end of a gain in p99 must reach for the gain to be recommended. It is higher than for the
/// mean, because one speedup of the curve is enough.
const MIN_SURE_GAIN: f64 = 3.0;

/// Returns the curve's sure gain in p99 at the speedup nearest to that by which curves are compared, if it has one.
pub fn sure_gain(analysis: &Analysis, curve: &Curve) -> Option<(u32, Estimate)> {
    let gains = curve.gains.iter().filter_map(|&(speedup, _)| Some((speedup, analysis.p99_gain(curve, speedup)?)));
    gains.filter(|(_, gain)| gain.low >= MIN_SURE_GAIN).min_by_key(|(speedup, _)| speedup.abs_diff(curve.headline.0))
}

/// Gives the percentiles of a latency point, or says why there are none.
pub fn describe_percentiles(analysis: &Analysis, point: &Point) -> Option<String> {
    let latencies = analysis.latencies(point.id)?;
    if latencies.is_unmatched() {
        let reason = "its requests do not begin and end one at a time on one thread or goroutine";
        return Some(format!("Only the mean latency of {} is known, because {reason}.", point.name));
    }
    let histogram = latencies.histogram();
    let [p50, p90, p99] = histogram.percentiles()?.map(time);
    let (name, count) = (&point.name, histogram.count());
    Some(format!("In {count} requests with no speedup, {name} took: p50 {p50}, p90 {p90}, p99 {p99}."))
}

/// Says what to optimise for the 99th percentile. `curves` are those of one latency point.
pub fn advice(analysis: &Analysis, point: &Point, curves: &[&Curve]) -> Option<String> {
    analysis.latencies(point.id)?.histogram().percentiles()?;
    let sure = curves.iter().filter_map(|curve| Some((curve, sure_gain(analysis, curve)?)));
    let per_speedup = |(speedup, gain): &(u32, Estimate)| gain.low / f64::from(*speedup);
    if let Some((curve, (speedup, Estimate { gain, low, high, .. }))) =
        sure.max_by(|a, b| per_speedup(&a.1).total_cmp(&per_speedup(&b.1)))
    {
        return Some(format!(
            "For the slowest requests, optimise {}: making it {speedup}% faster would cut the p99 of {} by {gain:.1}% \
             ({low:.1} to {high:.1}).",
            describe_code(curve),
            point.name
        ));
    }
    let has_estimate = |curve: &&Curve| curve.gains.iter().any(|gain| analysis.p99_gain(curve, gain.0).is_some());
    Some(match curves.iter().any(has_estimate) {
        true => format!("No code has shown a sure gain in the p99 of {}.", point.name),
        false => "A gain in p99 needs 500 requests at one speedup; record for longer with -d, or use --select.".into(),
    })
}
