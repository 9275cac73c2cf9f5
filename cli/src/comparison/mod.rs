//! Computes the differences between two profiles, tells which of them stand out from noise, and checks the gains that
//! the first profile predicted against the gains that the second obtained.

mod measures;
mod noise;
mod predictions;

pub use self::{measures::POINT, predictions::PredictionCheck};
use self::{
    measures::{CPU_PER_SECOND, TAIL, TOTAL_CPU, TOTAL_WAIT, Time, Times, WAIT_PER_SECOND},
    noise::{Noise, common_ratio},
};
use crate::profile::{Profile, batches::RelativeError, category::Category};

/// The [drift](Noise::new) that is allowed for in a measure of the whole program.
const OVERALL_DRIFT: f64 = 0.02;
/// The same for a part of the program, which caches and the alignment of code move by more.
const PART_DRIFT: f64 = 0.05;
/// A function or a wait is compared only if it has this share of the CPU time or of the waits, in either profile.
const MIN_SHARE: f64 = 0.01;

/// One measure that both profiles have.
pub struct Change {
    pub category: Category,
    pub name: String,
    pub before_ns: f64,
    pub after_ns: f64,
    /// The p50, p90 and p99 before and after, where they are known.
    pub percentiles: [Option<[u64; 3]>; 2],
    /// Whether the change is too large to be noise, allowing for how many changes were tested.
    pub stands_out: bool,
    /// `None` if a recording cannot tell its own noise.
    noise: Option<Noise>,
}

impl Change {
    pub fn is_cpu_time(&self) -> bool {
        [TOTAL_CPU, CPU_PER_SECOND].contains(&self.category)
    }

    /// Whether the measure is the time of one span, call or command.
    pub fn is_duration(&self) -> bool {
        !self.is_cpu_time() && ![TOTAL_WAIT, WAIT_PER_SECOND, TAIL].contains(&self.category)
    }

    fn ratio(&self) -> f64 {
        self.after_ns / self.before_ns
    }

    /// Returns the change in percent. A positive change is a slowdown.
    pub fn percent(&self) -> f64 {
        100.0 * (self.ratio() - 1.0)
    }

    /// Returns half of a 95% interval for [`Self::percent`].
    pub fn margin(&self) -> Option<f64> {
        self.noise.map(|noise| 100.0 * self.ratio() * noise.margin())
    }

    /// Returns the least that [`Self::percent`] truly is, if this is one of so many `tests`.
    pub fn least_percent(&self, tests: usize) -> Option<f64> {
        self.noise.map(|noise| 100.0 * (noise.least_ratio(self.ratio(), tests) - 1.0))
    }
}

pub struct Comparison {
    /// The changes in measures of the whole program's speed.
    pub overall: Vec<Change>,
    /// The category and name of each overall measure that only the first profile has.
    pub missing: Vec<(Category, String)>,
    /// The changes in spans, functions and other parts of the program: by category, then the largest change first.
    pub parts: Vec<Change>,
    pub predictions: Vec<PredictionCheck>,
}

/// Pairs up the times that both profiles have.
fn changes(before: Times, after: &Times, drift: f64) -> Vec<Change> {
    let change = |(key, before): ((Category, String), Time)| {
        let after = after.get(&key).filter(|after| before.ns.is_normal() && after.ns.is_finite())?;
        Some(Change {
            category: key.0,
            name: key.1,
            before_ns: before.ns,
            after_ns: after.ns,
            percentiles: [before.percentiles, after.percentiles],
            stands_out: false,
            noise: before.error.zip(after.error).map(|errors| Noise::new(errors.into(), drift)),
        })
    };
    before.into_iter().filter_map(change).collect()
}

/// Like [`changes`], for times that are shares of a whole. Small shares are left out, and a time that the second
/// profile lacks has fallen to zero.
fn changes_of_shares([before, mut after]: [Times; 2]) -> Vec<Change> {
    let [min_before, min_after] =
        [&before, &after].map(|times| MIN_SHARE * times.values().map(|time| time.ns).sum::<f64>());
    let gone = Time { error: Some(RelativeError::known(0.0)), ..Time::default() };
    before.keys().for_each(|key| _ = after.entry(key.clone()).or_insert(gone));
    let mut changes = changes(before, &after, PART_DRIFT);
    changes.retain(|change| change.before_ns >= min_before || change.after_ns > min_after);
    changes
}

/// Marks the changes of one family of tests that stand out from noise.
fn test(changes: &mut [Change]) {
    let tests = changes.iter().filter(|change| change.noise.is_some()).count();
    let is_rate = |change: &Change| [CPU_PER_SECOND, WAIT_PER_SECOND].contains(&change.category);
    let common = common_ratio(changes.iter().filter(|one| is_rate(one) && one.noise.is_some()).map(Change::ratio));
    for change in changes {
        let references = [1.0, if is_rate(change) { common } else { 1.0 }];
        let exceeds = |noise: Noise| references.iter().all(|ratio| noise.is_exceeded_by(change.ratio() / ratio, tests));
        change.stands_out = change.noise.is_some_and(exceeds);
    }
}

impl Comparison {
    pub fn new(before: &Profile, after: &Profile) -> Self {
        let [overall_before, overall_after] = [before, after].map(measures::overall);
        let missing = overall_before.keys().filter(|key| !overall_after.contains_key(key)).cloned().collect();
        let mut overall = changes(overall_before, &overall_after, OVERALL_DRIFT);
        test(&mut overall);

        let are_whole_runs = before.is_whole_run() && after.is_whole_run();
        let mut parts = changes(measures::timed(before), &measures::timed(after), PART_DRIFT);
        parts.extend(changes(measures::tails(before), &measures::tails(after), PART_DRIFT));
        if after.samples.total() > 0 {
            parts.extend(changes_of_shares([before, after].map(|profile| measures::cpu(profile, are_whole_runs))));
        }
        if after.has_collector("off_cpu") {
            parts.extend(changes_of_shares([before, after].map(|profile| measures::waits(profile, are_whole_runs))));
        }
        test(&mut parts);
        parts.sort_by(|a, b| a.category.cmp(&b.category).then(b.percent().abs().total_cmp(&a.percent().abs())));

        let predictions = predictions::check(before, after, &overall);
        Self { overall, missing, parts, predictions }
    }
}
