//! The causal ranking as it forms, for the status line of a terminal.

use rprofd_estimate::{Analysis, Curve, Verdict};

use crate::formats::{humanise::shortened, text::rate};

/// The most candidates that are shown.
const MAX_ROWS: usize = 5;
/// The most of a name that is shown, so that a row fits a terminal of 80 columns.
const MAX_NAME_BYTES: usize = 32;

/// The leading candidates at the progress point of the best one.
pub struct LiveRanking<'a> {
    analysis: &'a Analysis,
    /// Never empty.
    leaders: Vec<Curve<'a>>,
}

impl<'a> LiveRanking<'a> {
    /// Returns `None` while no candidate has enough experiments for a rank.
    pub fn new(analysis: &'a Analysis) -> Option<Self> {
        let mut leaders = analysis.curves();
        leaders.retain(|curve| curve.headline.1.has_interval());
        let point = leaders.first()?.point.id;
        leaders.retain(|curve| curve.point.id == point);
        leaders.truncate(MAX_ROWS);
        Some(Self { analysis, leaders })
    }

    /// Returns the line that goes above [`Self::rows`].
    pub fn heading(&self) -> String {
        let point = self.leaders[0].point;
        let (name, rate) = (shortened(&point.name, 2 * MAX_NAME_BYTES), rate(self.analysis.rate(point.id)));
        format!("{} experiments; best so far at {name} ({rate})", self.analysis.experiments())
    }

    /// Returns one line for each candidate.
    pub fn rows(&self) -> String {
        let row = |(rank, curve): (usize, &Curve)| {
            let verdict = match curve.verdict().0 {
                Verdict::Gain => "optimise",
                Verdict::Loss => "loses",
                Verdict::Negligible => "negligible",
                Verdict::Unsure => "unsure",
            };
            format!("{rank:>3}. {:>24}  {verdict:<10}  {}", gain(curve), name(curve))
        };
        (1..).zip(&self.leaders).map(row).collect::<Vec<_>>().join("\n")
    }

    /// Returns the whole ranking on one line, of which the terminal shows what fits.
    pub fn line(&self) -> String {
        let leaders: Vec<_> = self.leaders.iter().map(|curve| format!("{}: {}", gain(curve), name(curve))).collect();
        format!("{} experiments; best so far {}", self.analysis.experiments(), leaders.join("; "))
    }
}

fn gain(curve: &Curve) -> String {
    let (speedup, estimate) = curve.headline;
    format!("{:+.1}% \u{b1}{:.1} at {speedup}%", estimate.gain, estimate.half_width())
}

fn name(curve: &Curve) -> String {
    shortened(&curve.candidate.name, MAX_NAME_BYTES)
}
