//! Causal recordings that end as soon as they have the answer that a test asks for.
//!
//! A noisy host needs more experiments for the same answer, so a fixed duration is either too short or wasteful. The
//! rules here stop on the amount and the precision of the data, and never on whether the test's assertion holds yet.

use std::ops::RangeInclusive;

use crate::{Report, Running, Session, rprofctl};

/// An estimate needs this many experiments before it is judged, because a few can agree by luck.
const MIN_EXPERIMENTS: u64 = 6;
/// An estimate with this many experiments is judged however wide its interval is. Part of an interval is the error of
/// the method, which more experiments do not reduce.
const MAX_EXPERIMENTS: u64 = 24;
/// The daemon seldom returns to code that it has found not to matter. So after this many seconds, an estimate with
/// half the minimum of experiments is judged too.
const MAX_SECONDS: f64 = 8.0;

/// The range, in percent, in which the gain at a progress point must lie when some code is sped up.
#[derive(Debug)]
pub struct ExpectedGain {
    code: String,
    point: String,
    speedup: u32,
    bounds: RangeInclusive<f64>,
}

/// Expects that making `code` faster by `speedup` percent gains a percentage within `bounds` at `point`.
pub fn gain(code: &str, point: &str, speedup: u32, bounds: RangeInclusive<f64>) -> ExpectedGain {
    ExpectedGain { code: code.to_owned(), point: point.to_owned(), speedup, bounds }
}

impl ExpectedGain {
    /// Whether the estimate is precise enough to compare with the bounds: its interval, wherever that lies, is at most
    /// two fifths as wide as they are.
    fn can_be_judged(&self, report: &Report) -> bool {
        let curve = report.find_curve(&self.code, &self.point);
        let estimate = curve.and_then(|curve| curve.points.iter().find(|point| point.speedup == self.speedup));
        estimate.is_some_and(|estimate| {
            let is_narrow = estimate.high - estimate.low <= (self.bounds.end() - self.bounds.start()) * 0.4;
            let needed = match (report.causal.sampled_seconds >= MAX_SECONDS, is_narrow) {
                (true, _) => MIN_EXPERIMENTS / 2,
                (false, true) => MIN_EXPERIMENTS,
                (false, false) => MAX_EXPERIMENTS,
            };
            estimate.experiments >= needed
        })
    }
}

impl Report {
    /// Whether the best curve has the verdict "gain", and rests on enough experiments for that not to be luck.
    pub fn is_sure(&self) -> bool {
        self.causal.curves.first().is_some_and(|best| best.verdict == "gain" && best.experiments() >= MIN_EXPERIMENTS)
    }
}

impl Session {
    /// Starts a causal recording of `pid` that goes on until it is stopped, and waits until it has begun.
    pub fn causal(pid: u32, options: &str) -> Self {
        Self::attach(pid, &format!("--causal -d 1h {options}"))
    }

    /// Records until the best curve shows a sure gain, stops, and returns the report that showed it.
    #[track_caller]
    pub fn stop_when_sure(self) -> Report {
        let report = self.until("a gain is sure", Report::is_sure);
        self.stop();
        report
    }

    /// Waits until every expected gain has been measured precisely enough, and then checks each against its bounds.
    #[track_caller]
    pub fn expect_gains(&self, expected: &[ExpectedGain]) -> Report {
        let report =
            self.until("the gains are measured", |report| expected.iter().all(|one| one.can_be_judged(report)));
        for ExpectedGain { code, point, speedup, bounds } in expected {
            report.curve(code, point).expect(*speedup, bounds.clone());
        }
        report
    }
}

/// Makes one causal recording of `target`, which ends after the `-d` in `options` or when its ranking has settled.
#[track_caller]
pub fn record_causal(target: &Running, options: &str) -> Report {
    let outcome = rprofctl(&format!("attach {} --causal --format json {options}", target.pid()), &[]);
    Report::parse(&outcome.succeeded().stdout)
}

/// Makes a causal recording of `target` until its report satisfies `holds`, and returns that report.
#[track_caller]
pub fn record_until(target: &Running, options: &str, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
    let session = Session::causal(target.pid(), options);
    let report = session.until(what, holds);
    session.stop();
    report
}

/// Makes a causal recording of `target` until its best curve shows a sure gain, and returns that report.
#[track_caller]
pub fn record_until_sure(target: &Running, options: &str) -> Report {
    Session::causal(target.pid(), options).stop_when_sure()
}

/// Makes a causal recording of `target` until the `expected` gains are measured, checks them, and returns the report.
#[track_caller]
pub fn expect_gains(target: &Running, options: &str, expected: &[ExpectedGain]) -> Report {
    let session = Session::causal(target.pid(), options);
    let report = session.expect_gains(expected);
    session.stop();
    report
}
