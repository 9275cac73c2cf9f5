//! The second step of discovery: counts the calls of many functions at once, until one can be picked.

use rprofd_estimate::point_choice::{Contender, LEAST_VISITS, rank};
use rprofd_proto::v1::point::Rate;

use super::{DiscoveredPoint, Program, busy_functions::BusyFunction};
use crate::time::{MILLISECOND, SECOND};

/// No call rate is judged from a shorter count than this.
const MIN_COUNT_NS: u64 = 5 * MILLISECOND;
/// The count may end after [`QUICK_COUNT_NS`] if the best function has had this many calls.
const ENOUGH_CALLS: u64 = 300;
const QUICK_COUNT_NS: u64 = 40 * MILLISECOND;
/// The count may end after this long with fewer calls.
const SHORT_COUNT_NS: u64 = 300 * MILLISECOND;
/// After this long with no function in scope to pick, a function out of scope or a too hot one will do.
const FALLBACK_COUNT_NS: u64 = SECOND;
const MAX_COUNT_NS: u64 = 3 * SECOND;
/// A function that is called more often than once in this long costs too much to go on counting beside the others.
const MIN_PERIOD_NS: u64 = 25_000;
/// The limit in place of [`MIN_PERIOD_NS`] for a function that may be hot. It keeps the request handlers of a quick
/// server in the count.
const MIN_PERIOD_IF_MAY_BE_HOT_NS: u64 = 10_000;
/// The most that one hit of a probe costs the target.
const MAX_HIT_COST_NS: u64 = 5_000;
/// How many other functions are reported beside the one that is picked.
const MAX_ALTERNATIVES: usize = 3;

pub struct CallCount {
    functions: Vec<BusyFunction>,
    allows_hot: bool,
    began_at: u64,
}

/// Whether a function may be picked even if it is too hot to count beside the others.
fn may_be_hot(function: &BusyFunction, allows_hot: bool) -> bool {
    allows_hot && function.has_cheap_probe_in_scope
}

impl CallCount {
    pub fn start(functions: Vec<BusyFunction>, allows_hot: bool, program: &mut impl Program) -> Self {
        Self { began_at: program.start_counting(&functions), functions, allows_hot }
    }

    /// The names of the functions, the busiest first.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| function.name.as_str())
    }

    /// The most that the calls which were counted can have cost the target.
    pub fn max_cost_ns(&self) -> u64 {
        MAX_HIT_COST_NS * self.functions.iter().map(|function| function.contender.visits).sum::<u64>()
    }

    /// Reads the counters, and tells whether the count is over. If a function proves too hot, its probe has slowed the
    /// program, so the count starts again without that function.
    pub fn update(&mut self, time: u64, program: &mut impl Program) -> bool {
        let elapsed_ns = time - self.began_at;
        if elapsed_ns < MIN_COUNT_NS {
            return false;
        }
        let mut must_restart = false;
        for (position, function) in self.functions.iter_mut().enumerate().filter(|(_, function)| !function.is_too_hot) {
            let min_period_ns =
                if may_be_hot(function, self.allows_hot) { MIN_PERIOD_IF_MAY_BE_HOT_NS } else { MIN_PERIOD_NS };
            function.contender.visits = program.calls(position);
            function.is_too_hot = function.contender.visits * min_period_ns > elapsed_ns;
            must_restart |= function.is_too_hot;
        }
        if must_restart {
            self.began_at = program.start_counting(&self.functions);
            return false;
        }
        elapsed_ns >= MAX_COUNT_NS || self.is_conclusive(elapsed_ns)
    }

    fn is_conclusive(&self, elapsed_ns: u64) -> bool {
        let contender = |&position: &usize| &self.functions[position].contender;
        let Some(best) = self.rank_countable(true).first().map(contender) else {
            return elapsed_ns >= FALLBACK_COUNT_NS
                && self.ranking().first().map(contender).is_some_and(|fallback| fallback.visits >= ENOUGH_CALLS);
        };
        let has_enough = (best.visits >= ENOUGH_CALLS && elapsed_ns >= QUICK_COUNT_NS) || elapsed_ns >= SHORT_COUNT_NS;
        // A function that is at least as busy, and has had too few calls to tell its rate, may yet prove better.
        let has_undecided_rival = self.functions.iter().any(|BusyFunction { contender: rival, .. }| {
            (1..2 * LEAST_VISITS).contains(&rival.visits) && rival.samples >= best.samples
        });
        has_enough && !has_undecided_rival
    }

    /// Ranks the functions that are not too hot, and are in scope or else out of it. Returns their positions.
    fn rank_countable(&self, in_scope: bool) -> Vec<usize> {
        let contender = |function: &BusyFunction| {
            let is_eligible = !function.is_too_hot && function.in_scope == in_scope;
            if is_eligible { function.contender.clone() } else { Contender::default() }
        };
        rank(&self.functions.iter().map(contender).collect::<Vec<_>>())
    }

    /// The positions of the functions that could serve, the best first: those in scope, then those that they call. If
    /// there are none, the busiest of the too hot functions that may be hot will do.
    fn ranking(&self) -> Vec<usize> {
        let mut ranking = [self.rank_countable(true), self.rank_countable(false)].concat();
        if ranking.is_empty() {
            let will_do = |function: &BusyFunction| function.is_too_hot && may_be_hot(function, self.allows_hot);
            ranking.extend(self.functions.iter().position(will_do));
        }
        ranking
    }

    /// The best function by the counts that were read at `time`, if any will do.
    pub fn best_point(&self, time: u64) -> Option<DiscoveredPoint> {
        let ranking = self.ranking();
        let best = &self.functions[*ranking.first()?];
        let relative_rate = |&position: &usize| {
            let BusyFunction { name, contender, .. } = &self.functions[position];
            Rate { name: name.clone(), per_second: contender.visits as f64 / best.contender.visits as f64 }
        };
        Some(DiscoveredPoint {
            module: best.module,
            site: best.site,
            period_ns: (time - self.began_at) / best.contender.visits.max(1),
            rates: ranking.iter().take(1 + MAX_ALTERNATIVES).map(relative_rate).collect(),
        })
    }
}
