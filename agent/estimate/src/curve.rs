//! A causal curve, which gives the gain of one candidate at one progress point for each speedup, and its verdict.

use rprofd_proto::v1::{Candidate, Point};

use crate::{
    Estimate,
    estimate::{MIN_NOTABLE_GAIN, max_negligible_gain},
    trend::{MANY_SPEEDUPS, Trend},
};

/// What a curve says about optimising its candidate.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    /// Speeding the candidate up makes the program faster.
    Gain,
    /// Speeding the candidate up slows the program, which is a sign of contention.
    Loss,
    /// Speeding the candidate up gains too little to be worth the work.
    Negligible,
    /// The experiments are too few, or their intervals too wide, for any other verdict.
    Unsure,
}

/// The predicted gains at one progress point from speeding up one candidate.
#[derive(Debug)]
pub struct Curve<'a> {
    pub candidate: &'a Candidate,
    pub point: &'a Point,
    /// The candidate's share of the targets' CPU samples, in percent.
    pub cpu_share: f64,
    /// The points of the curve: each speedup in percent with its estimate, in ascending order of speedup. Never empty.
    pub gains: Vec<(u32, Estimate)>,
    /// The entry of `gains` at, or nearest to, the speedup by which all curves are compared. An entry that has an
    /// interval is preferred.
    pub headline: (u32, Estimate),
}

impl Curve<'_> {
    /// Returns whether the curve has enough experiments for a place in the ranking. Other curves come last, and their
    /// verdict is [`Verdict::Unsure`].
    pub fn is_ranked(&self) -> bool {
        Trend::of(&self.gains).is_some()
    }

    /// Returns whether the candidate may still turn out to be worth optimising, or to be not worth it. Code that takes
    /// too little time to matter is not in doubt, however few its experiments are.
    pub fn is_in_doubt(&self) -> bool {
        let (speedup, estimate) = self.headline;
        self.judge() == Verdict::Unsure && (self.is_ranked() || estimate.high > max_negligible_gain(speedup))
    }

    /// Returns the verdict on the whole curve, and the entry of `gains` to quote for it: of those that agree with the
    /// verdict, the one whose speedup is nearest to that of `headline`.
    pub fn verdict(&self) -> (Verdict, (u32, Estimate)) {
        let verdict = self.judge();
        let agrees = |(speedup, estimate): &&(u32, Estimate)| match verdict {
            Verdict::Gain => estimate.gain > 0.0,
            Verdict::Loss => estimate.gain < 0.0,
            Verdict::Negligible => estimate.gain <= max_negligible_gain(*speedup),
            Verdict::Unsure => false,
        };
        let quoted = self.gains.iter().filter(agrees).min_by_key(|(speedup, estimate)| {
            let includes_zero = verdict != Verdict::Negligible && (estimate.low..=estimate.high).contains(&0.0);
            (!estimate.has_interval(), includes_zero, speedup.abs_diff(self.headline.0))
        });
        (verdict, quoted.copied().unwrap_or(self.headline))
    }

    fn judge(&self) -> Verdict {
        let Some(trend) = Trend::of(&self.gains) else { return Verdict::Unsure };
        // Each speedup votes with the sign of its gain, and a vote counts as much as the gain is precise.
        let vote = |(_, estimate): &(u32, Estimate)| estimate.gain.signum() * (estimate.experiments as f64).sqrt();
        let mostly_gains = self.gains.iter().map(vote).sum::<f64>() > 0.0;
        // Code that gains does not lose at this many speedups by chance, however wide the intervals are.
        let always_loses =
            self.gains.len() >= MANY_SPEEDUPS && self.gains.iter().all(|(_, estimate)| estimate.gain < 0.0);
        let high = if always_loses { trend.gain } else { trend.high };
        if trend.low >= MIN_NOTABLE_GAIN && mostly_gains {
            Verdict::Gain
        } else if high <= -trend.negligible_gain {
            Verdict::Loss
        } else if high <= trend.negligible_gain {
            Verdict::Negligible
        } else {
            Verdict::Unsure
        }
    }

    /// Returns the key by which curves are ranked, where larger is better. Curves with the verdict "gain" come first,
    /// and unranked curves last. Ranked curves are ordered by what is sure: the low end of the interval, for each percent
    /// of speedup. Unranked curves are ordered by CPU time.
    pub(crate) fn rank(&self) -> (u8, f64) {
        let Some(trend) = Trend::of(&self.gains) else { return (0, self.cpu_share) };
        let (speedup, estimate) = self.headline;
        let sure_gain = if self.gains.len() < MANY_SPEEDUPS {
            estimate.low / f64::from(speedup)
        } else {
            trend.low / trend.speedup
        };
        (1 + u8::from(self.judge() == Verdict::Gain), sure_gain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The speedup, the gain, the half-width and the number of experiments of each point of a curve.
    type Gains = Vec<(u32, f64, f64, usize)>;

    fn with_curve<T>(gains: Gains, read: impl FnOnce(&Curve) -> T) -> T {
        let estimate = |(speedup, gain, half_width, experiments): (u32, f64, f64, usize)| {
            let ends = [(gain - half_width) / 100.0, (gain + half_width) / 100.0];
            (speedup, Estimate::from_fractions(gain / 100.0, ends, 1.0, experiments))
        };
        let gains: Vec<_> = gains.into_iter().map(estimate).collect();
        let headline = *gains.iter().min_by_key(|(speedup, _)| speedup.abs_diff(50)).unwrap();
        read(&Curve { candidate: &Candidate::default(), point: &Point::default(), cpu_share: 0.0, gains, headline })
    }

    fn verdict(gains: Gains) -> Verdict {
        with_curve(gains, |curve| curve.verdict().0)
    }

    /// Returns a curve of 16 speedups whose gains lie `scatter` above and below a line through the origin in turn.
    fn sixteen_speedups(slope: f64, scatter: f64, experiments: usize) -> Gains {
        let gain = |step: u32| slope * f64::from(5 * step) + if step.is_multiple_of(2) { scatter } else { -scatter };
        (1..=16).map(|step| (5 * step, gain(step), 8.0, experiments)).collect()
    }

    #[test]
    fn one_lucky_speedup_does_not_make_a_losing_curve_a_gain() {
        for experiments in [1, 2, 5] {
            let mut gains = sixteen_speedups(-0.05, 1.0, experiments);
            for lucky in [1, 3, 5] {
                gains[lucky].1 = 1.0;
            }
            gains[9] = (50, 20.0, 1.0, 12);
            assert_ne!(verdict(gains), Verdict::Gain);
        }
    }

    #[test]
    fn many_speedups_with_one_experiment_each_give_a_verdict() {
        assert_eq!(verdict(sixteen_speedups(0.4, 3.0, 1)), Verdict::Gain);
        assert_eq!(verdict(sixteen_speedups(0.0, 1.0, 1)), Verdict::Negligible);
        assert_eq!(verdict(sixteen_speedups(0.0, 20.0, 1)), Verdict::Unsure);
    }

    #[test]
    fn single_experiments_that_share_a_faulty_baseline_are_no_gain() {
        let mut gains = [5, 30, 35, 65, 80].map(|speedup| (speedup, 16.0, 0.0, 1)).to_vec();
        assert_eq!(verdict(gains.clone()), Verdict::Unsure);
        gains.push((90, 13.0, 100.0, 3));
        assert_eq!(verdict(gains), Verdict::Unsure);
    }

    #[test]
    fn a_curve_that_loses_at_every_speedup_is_not_in_doubt() {
        let losing = |loss: f64| (1..=6).map(|step| (10 * step, -loss * f64::from(1 + step % 3), 40.0, 3)).collect();
        assert_eq!([verdict(losing(8.0)), verdict(losing(0.5))], [Verdict::Loss, Verdict::Negligible]);
    }

    #[test]
    fn a_curve_that_levels_off_is_a_gain() {
        let gains = vec![(10, -0.5, 0.0, 1), (25, 8.0, 3.0, 3), (50, 8.0, 2.0, 12), (75, 7.0, 9.0, 3)];
        assert_eq!(with_curve(gains, |curve| (curve.verdict().0, curve.verdict().1.0)), (Verdict::Gain, 50));
    }

    #[test]
    fn curves_rank_by_what_is_sure_and_two_experiments_get_no_rank() {
        let in_order = [(6.0, 1.0, 9), (12.0, 9.0, 9), (1.0, 2.0, 9), (23.8, 45.0, 3), (44.0, 1.0, 2)];
        let read = |curve: &Curve| (curve.rank(), curve.is_ranked());
        let ranks = in_order.map(|(gain, half_width, count)| with_curve(vec![(50, gain, half_width, count)], read));
        assert!(ranks.is_sorted_by(|a, b| a.0 > b.0), "{ranks:?}");
        assert_eq!(ranks.map(|(_, is_ranked)| is_ranked), [true, true, true, true, false]);
    }
}
