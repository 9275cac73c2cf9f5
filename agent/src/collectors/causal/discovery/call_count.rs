//! The second step of discovery: counts the visits of many possible points at once, until one can be picked.

use std::collections::HashSet;

use rprofd_estimate::point_choice::{Contender, LEAST_VISITS, rank};
use rprofd_proto::v1::point::Rate;

use super::{
    DiscoveredPoint, Program,
    possible_point::{Kind, PossiblePoint},
};
use crate::time::{MILLISECOND, SECOND};

/// No rate is judged from a shorter count than this.
const MIN_COUNT_NS: u64 = 5 * MILLISECOND;
/// The count may end after [`QUICK_COUNT_NS`] if the best function has had this many calls.
const ENOUGH_CALLS: u64 = 300;
const QUICK_COUNT_NS: u64 = 40 * MILLISECOND;
/// The count may end after this long with fewer calls.
const SHORT_COUNT_NS: u64 = 300 * MILLISECOND;
/// After this long with no function in scope to pick, a function out of scope or a too hot one will do.
const FALLBACK_COUNT_NS: u64 = SECOND;
const MAX_COUNT_NS: u64 = 3 * SECOND;
/// The count may take this long if a function is called in bursts, and the step that has those bursts is slow.
const MAX_COUNT_OF_SLOW_STEPS_NS: u64 = 20 * SECOND;
/// A point is visited in bursts if the program has run for this many samples without a visit, and for this many times
/// the mean time between visits.
const MIN_GAP_SAMPLES: u64 = 60;
const MIN_GAP_PERIODS: u64 = 4;
/// Among functions out of scope, one that is called evenly is preferred unless it has this many times fewer samples.
const MAX_SAMPLE_RATIO: u64 = 5;
/// A point with this many visits is being visited regularly.
const REGULAR_VISITS: u64 = 2 * LEAST_VISITS;
/// A point that is visited more often than once in this long costs too much to go on counting beside the others.
const MIN_PERIOD_NS: u64 = 25_000;
/// The limit in place of [`MIN_PERIOD_NS`] for a point that may be hot. It keeps the request handlers of a quick server
/// in the count.
const MIN_PERIOD_IF_MAY_BE_HOT_NS: u64 = 10_000;
/// The most that one hit of a probe costs the target.
const MAX_HIT_COST_NS: u64 = 5_000;
/// How many other points are reported beside the one that is picked.
const MAX_ALTERNATIVES: usize = 3;
/// The probe of the second point, which checks the first, may cost the target this percentage of its time.
const MAX_SECOND_POINT_PERCENT: u64 = 1;
/// A function that is this many times rarer than the chosen point may run once for each batch of work.
const MIN_BATCH_SIZE: u64 = 8;

/// The stretches without a visit of one point. They are measured in samples, so a stalled program has none.
#[derive(Clone, Copy, Default)]
struct Gaps {
    samples_at_last_visit: u64,
    longest: u64,
}

pub struct CallCount {
    points: Vec<PossiblePoint>,
    /// By position in `points`.
    gaps: Vec<Gaps>,
    /// The samples of the program since counting began.
    samples: u64,
    allows_hot: bool,
    began_at: u64,
}

/// Whether a point may be picked even if it is too hot to count beside the others.
fn may_be_hot(point: &PossiblePoint, allows_hot: bool) -> bool {
    allows_hot && point.has_cheap_probe && point.kind != Kind::Callee
}

/// Whether a point has had visits, but too few to tell its rate.
fn is_undecided(point: &PossiblePoint) -> bool {
    (1..REGULAR_VISITS).contains(&point.contender.visits)
}

impl CallCount {
    pub fn start(points: Vec<PossiblePoint>, allows_hot: bool, program: &mut impl Program) -> Self {
        let gaps = vec![Gaps::default(); points.len()];
        Self { began_at: program.start_counting(&points), points, gaps, samples: 0, allows_hot }
    }

    pub fn add_sample(&mut self) {
        self.samples += 1;
    }

    fn has_bursts(&self, position: usize) -> bool {
        let (gap, visits) = (self.gaps[position].longest, self.points[position].contender.visits);
        gap >= MIN_GAP_SAMPLES && gap * visits >= MIN_GAP_PERIODS * self.samples
    }

    /// Whether a function is called in bursts, while another that stands for as much of the program
    /// is called evenly. An experiment between two visits in a burst would miss the rest of the program's step.
    fn is_part_of_step(&self, position: usize) -> bool {
        let point = &self.points[position];
        let is_step = |(other_position, other): (usize, &PossiblePoint)| {
            let stands_for_it = match (point.kind, other.kind) {
                (Kind::Callee, Kind::FunctionInScope) => true,
                (Kind::Callee, Kind::Callee) => MAX_SAMPLE_RATIO * other.contender.samples >= point.contender.samples,
                (_, kind) => kind == Kind::FunctionInScope && other.contender.samples >= point.contender.samples,
            };
            stands_for_it && !other.is_too_hot && other.contender.visits > 0 && !self.has_bursts(other_position)
        };
        self.has_bursts(position) && self.points.iter().enumerate().any(is_step)
    }

    fn any_is_part_of_step(&self) -> bool {
        (0..self.points.len()).any(|position| self.is_part_of_step(position))
    }

    /// The names of the functions, the busiest first.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.points.iter().filter(|point| point.kind != Kind::EndOfWork).map(|point| point.name.as_str())
    }

    /// The most that the visits which were counted can have cost the target.
    pub fn max_cost_ns(&self) -> u64 {
        MAX_HIT_COST_NS * self.points.iter().map(|point| point.contender.visits).sum::<u64>()
    }

    /// Reads the counters, and tells whether the count is over. If a point proves too hot, its probe has slowed the
    /// program, so the count starts again without that point.
    pub fn update(&mut self, time: u64, program: &mut impl Program) -> bool {
        let elapsed_ns = time - self.began_at;
        if elapsed_ns < MIN_COUNT_NS {
            return false;
        }
        let mut must_restart = false;
        for (position, point) in self.points.iter_mut().enumerate().filter(|(_, point)| !point.is_too_hot) {
            let min_period_ns =
                if may_be_hot(point, self.allows_hot) { MIN_PERIOD_IF_MAY_BE_HOT_NS } else { MIN_PERIOD_NS };
            let (visits, gaps) = (program.calls(position), &mut self.gaps[position]);
            // Samples can arrive in a batch, so only those between two readings with no visit count for a gap.
            if visits == point.contender.visits {
                gaps.longest = gaps.longest.max(self.samples - gaps.samples_at_last_visit);
            } else {
                gaps.samples_at_last_visit = self.samples;
            }
            point.contender.visits = visits;
            point.is_too_hot = point.contender.visits * min_period_ns > elapsed_ns;
            must_restart |= point.is_too_hot;
        }
        if must_restart {
            self.began_at = program.start_counting(&self.points);
            self.gaps.fill(Gaps::default());
            self.samples = 0;
            return false;
        }
        let awaits_steps = || self.ranking().is_empty() && self.any_is_part_of_step();
        elapsed_ns >= MAX_COUNT_OF_SLOW_STEPS_NS
            || (elapsed_ns >= MAX_COUNT_NS && !awaits_steps())
            || self.is_conclusive(elapsed_ns)
    }

    /// The points of one kind that are not too hot.
    fn countable(&self, kind: Kind) -> impl Iterator<Item = &PossiblePoint> {
        self.points.iter().filter(move |point| point.kind == kind && !point.is_too_hot)
    }

    fn is_conclusive(&self, elapsed_ns: u64) -> bool {
        // A point at the end of work is preferred to every busy function, so it is given the time to show whether it is being visited.
        let best_probe = self.countable(Kind::EndOfWork).enumerate().find(|(_, probe)| probe.contender.visits > 0);
        match best_probe {
            Some((_, probe)) if is_undecided(probe) => false,
            Some((position, _)) => {
                elapsed_ns >= SHORT_COUNT_NS || (position == 0 && self.are_functions_conclusive(elapsed_ns))
            }
            None if self.countable(Kind::EndOfWork).next().is_some() && elapsed_ns < SHORT_COUNT_NS => false,
            None => self.are_functions_conclusive(elapsed_ns),
        }
    }

    fn are_functions_conclusive(&self, elapsed_ns: u64) -> bool {
        let Some(best) = self.rank_functions(Kind::FunctionInScope).first().map(|best| &best.contender) else {
            return elapsed_ns >= FALLBACK_COUNT_NS
                && !self.countable(Kind::FunctionInScope).any(is_undecided)
                && self.ranking().first().is_some_and(|fallback| fallback.contender.visits >= ENOUGH_CALLS);
        };
        let has_enough = (best.visits >= ENOUGH_CALLS && elapsed_ns >= QUICK_COUNT_NS) || elapsed_ns >= SHORT_COUNT_NS;
        // A function that is at least as busy, and has had too few calls to tell its rate, may yet prove better.
        has_enough && !self.points.iter().any(|rival| is_undecided(rival) && rival.contender.samples >= best.samples)
    }

    /// Ranks the functions of one kind that are not too hot.
    fn rank_functions(&self, kind: Kind) -> Vec<&PossiblePoint> {
        let contender = |(position, point): (usize, &PossiblePoint)| {
            let can_serve = !point.is_too_hot && point.kind == kind && !self.is_part_of_step(position);
            if can_serve { point.contender.clone() } else { Contender::default() }
        };
        let positions = rank(&self.points.iter().enumerate().map(contender).collect::<Vec<_>>());
        positions.into_iter().map(|position| &self.points[position]).collect()
    }

    /// The points that could serve, the best first: ends of work, functions in scope, and the functions that those call.
    /// If there are none, a too hot point that may be hot will do, in the same order.
    fn ranking(&self) -> Vec<&PossiblePoint> {
        let probes = self.countable(Kind::EndOfWork).filter(|probe| probe.contender.visits >= REGULAR_VISITS).collect();
        let mut ranking =
            [probes, self.rank_functions(Kind::FunctionInScope), self.rank_functions(Kind::Callee)].concat();
        // A wrapper and the function that it wraps can share a name, and `--progress` could not tell them apart.
        let mut names = HashSet::new();
        ranking.retain(|point| names.insert(&point.name));
        if ranking.is_empty() && !self.any_is_part_of_step() {
            let hot = self.points.iter().filter(|point| point.is_too_hot && may_be_hot(point, self.allows_hot));
            ranking.extend(hot.min_by_key(|point| point.kind != Kind::EndOfWork));
        }
        ranking
    }

    /// Whether a point can check the `chosen` one, after a count of `elapsed_ns`.
    fn can_check(&self, point: &PossiblePoint, chosen: &PossiblePoint, elapsed_ns: u64) -> bool {
        // The point will be visited more often once the other probes are gone.
        let probes_ns = self.points.iter().filter(|point| !point.is_too_hot).map(PossiblePoint::cost_ns).sum();
        let unprobed_ns = elapsed_ns.saturating_sub(probes_ns).max(elapsed_ns / 10);
        // Pauses change the size of a batch. A function may run once for each batch if it is often in a syscall, or if it
        // is much rarer than the chosen point and does not call that point.
        let Contender { in_syscall, samples, visits, loops_over, .. } = &point.contender;
        let calls_chosen = loops_over.iter().any(|&callee| self.points[callee].name == chosen.name);
        let is_rare = MIN_BATCH_SIZE * visits <= chosen.contender.visits && point.kind != Kind::EndOfWork;
        let may_count_batches = 4 * in_syscall > *samples || (is_rare && !calls_chosen);
        !may_count_batches && 100 * point.cost_ns() <= MAX_SECOND_POINT_PERCENT * unprobed_ns
    }

    /// The best point by the counts that were read at `time`, if any will do.
    pub fn best_point(&self, time: u64) -> Option<DiscoveredPoint> {
        let (ranking, elapsed_ns) = (self.ranking(), time - self.began_at);
        let best = ranking.first()?;
        let second = (1..ranking.len()).find(|&position| self.can_check(ranking[position], best, elapsed_ns));
        let reported = (0..ranking.len()).filter(|&position| position <= MAX_ALTERNATIVES || Some(position) == second);
        let relative_rate = |position: usize| Rate {
            name: ranking[position].name.clone(),
            per_second: ranking[position].contender.visits as f64 / best.contender.visits as f64,
            checks_choice: Some(position) == second,
        };
        Some(DiscoveredPoint {
            sites: best.sites.clone(),
            period_ns: elapsed_ns / best.contender.visits.max(1),
            rates: reported.map(relative_rate).collect(),
            second: second.map(|position| ranking[position].clone()),
        })
    }
}
