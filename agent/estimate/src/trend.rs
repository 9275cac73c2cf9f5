//! Sums a whole curve up as one weighted mean gain with an interval, so that no verdict rests on one lucky speedup.

use crate::{
    Estimate,
    estimate::max_negligible_gain,
    statistics::{median, t_half_width},
};

/// With this many speedups, the scatter of a curve's gains shows their error even if each has only one experiment.
/// Such curves come from Coz, which spreads its experiments over twenty speedups.
pub const MANY_SPEEDUPS: usize = 5;
/// The share of their variance that the gains of one curve are taken to have in common, through the error of the method
/// and through shared baselines.
const CORRELATION: f64 = 0.5;
/// No gain is weighted as if its interval had a smaller half-width than this many percentage points.
const MIN_HALF_WIDTH: f64 = 0.1;

/// The weighted means over a curve's speedups, in percent.
pub struct Trend {
    pub speedup: f64,
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    /// The largest `gain` that is not worth the work.
    pub negligible_gain: f64,
}

/// Returns the half-width of the gain of one experiment, judged from how the gains scatter around a straight line
/// through the origin. A faulty baseline shifts all gains alike, which a free line would hide. Returns `None` if the
/// speedups are too few.
fn half_width_from_scatter(gains: &[(u32, Estimate)]) -> Option<f64> {
    if gains.len() < MANY_SPEEDUPS {
        return None;
    }
    let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
        gains.iter().map(|(speedup, one)| one.experiments as f64 * term(f64::from(*speedup), one.gain)).sum()
    };
    let slope = sum(&|speedup, gain| speedup * gain) / sum(&|speedup, _| speedup * speedup);
    let squares = sum(&|speedup, gain| (gain - slope * speedup).powi(2));
    let degrees_of_freedom = (gains.len() - 1) as f64;
    Some(t_half_width(0.95, squares / degrees_of_freedom, degrees_of_freedom)).filter(|width| width.is_finite())
}

impl Trend {
    /// Returns `None` if the error of no gain is known.
    pub fn of(gains: &[(u32, Estimate)]) -> Option<Self> {
        let scatter = half_width_from_scatter(gains);
        // A gain with fewer experiments is no more precise than the typical gain with more.
        let known_widths = gains.iter().filter(|(_, one)| one.has_interval()).map(|(_, one)| one.half_width());
        let min_half_width = median(known_widths.collect());
        let with_interval = |&(speedup, one): &(u32, Estimate)| {
            if one.has_interval() {
                return Some((speedup, one));
            }
            let half_width = (scatter? / (one.experiments.max(1) as f64).sqrt()).max(min_half_width);
            Some((speedup, Estimate { low: one.gain - half_width, high: one.gain + half_width, ..one }))
        };
        let known: Vec<(u32, Estimate)> = gains.iter().filter_map(with_interval).collect();
        // These weights best tell a gain that grows with the speedup from no gain.
        let weight =
            |(speedup, one): &(u32, Estimate)| f64::from(*speedup) / one.half_width().max(MIN_HALF_WIDTH).powi(2);
        let total_weight = Some(known.iter().map(weight).sum::<f64>()).filter(|&total| total > 0.0)?;
        let terms = |value: fn(u32, &Estimate) -> f64| {
            known.iter().map(move |entry| weight(entry) / total_weight * value(entry.0, &entry.1))
        };
        let error = |distance: fn(u32, &Estimate) -> f64| {
            let if_common = terms(distance).sum::<f64>().powi(2);
            let if_independent = terms(distance).map(|term| term * term).sum::<f64>();
            (CORRELATION * if_common + (1.0 - CORRELATION) * if_independent).sqrt()
        };
        let gain: f64 = terms(|_, one| one.gain).sum();
        Some(Self {
            speedup: terms(|speedup, _| speedup.into()).sum(),
            gain,
            low: gain - error(|_, one| one.gain - one.low),
            high: gain + error(|_, one| one.high - one.gain),
            negligible_gain: terms(|speedup, _| max_negligible_gain(speedup)).sum(),
        })
    }
}
