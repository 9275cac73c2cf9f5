//! Progress point discovery, for a program that has no marks: samples the program, counts the visits of its
//! [own probes](work_probes) and its [busiest functions](busy_functions), and picks the one that best stands for
//! progress. A [second point](second_point) then checks that choice during the experiments.

mod busy_functions;
mod call_count;
mod output_calls;
mod possible_point;
mod probed_program;
mod second_point;
mod work_probes;

use rprofd_proto::v1::point::Rate;
use rprofd_shared::address::ModuleAddress;

use self::{
    busy_functions::SampledStack,
    call_count::CallCount,
    possible_point::{PointSites, PossiblePoint},
};
pub use self::{probed_program::ProbedProgram, second_point::SecondPoint};
use crate::time::MILLISECOND;

/// Sampling ends as soon as there are this many stacks.
const ENOUGH_STACKS: usize = 150;
/// After this long, sampling ends with as few as [`MIN_STACKS`].
const SAMPLING_TIMEOUT_NS: u64 = 250 * MILLISECOND;
const MIN_STACKS: usize = ENOUGH_STACKS / 10;
const MAX_STACKS: usize = 10 * ENOUGH_STACKS;
/// The most functions that are named in the warning that none will do.
const MAX_NAMES_IN_WARNING: usize = 8;

/// What discovery needs of the program and the kernel.
pub trait Program {
    /// The functions that are most often on these stacks, the busiest first, and then the USDT probes that mark the end
    /// of a unit of work, the best first. The functions refer to each other by their positions.
    fn possible_points(&self, stacks: &[SampledStack]) -> Vec<PossiblePoint>;
    /// Counts, from zero, the visits of each of `points` that is not too hot. Returns the time at which counting began.
    fn start_counting(&mut self, points: &[PossiblePoint]) -> u64;
    /// The visits so far of the point at this position among those that were given to [`Self::start_counting`].
    fn calls(&self, position: usize) -> u64;
    fn stop_counting(&mut self);
    /// Tells the user that none of the functions with these names can serve as a progress point.
    fn warn_none_found(&mut self, names: &[&str]);
}

/// The point that discovery has picked.
pub struct DiscoveredPoint {
    pub sites: PointSites,
    /// The time between two visits while they were counted.
    pub period_ns: u64,
    /// The name and rate of the point, then those of the alternatives, all relative to the point's rate.
    pub rates: Vec<Rate>,
    /// The alternative to check the point against, if one is fit for that.
    pub second: Option<PossiblePoint>,
}

pub struct Discovery {
    /// When the first sample came.
    began_at: u64,
    allows_hot: bool,
    stacks: Vec<SampledStack>,
    /// `None` while stacks are being gathered.
    count: Option<CallCount>,
}

impl Discovery {
    /// With `allows_hot`, a function that is called very often will do if there is no other.
    pub fn new(time: u64, allows_hot: bool) -> Self {
        Self { began_at: time, allows_hot, stacks: Vec::new(), count: None }
    }

    pub fn began_at(&self) -> u64 {
        self.began_at
    }

    pub fn add_sample(&mut self, time: u64, frames: &[ModuleAddress], in_syscall: bool) {
        if self.stacks.is_empty() {
            self.began_at = time;
        }
        self.count.iter_mut().for_each(CallCount::add_sample);
        if self.count.is_none() && self.stacks.len() < MAX_STACKS {
            self.stacks.push(SampledStack { frames: frames.to_vec(), in_syscall });
        }
    }

    /// Lets the stacks of waits, each with its total time, stand in for samples in a program that hardly runs.
    pub fn add_waits<'a>(&mut self, time: u64, waits: impl Iterator<Item = (&'a [ModuleAddress], u64)>) {
        if self.stacks.len() < MIN_STACKS {
            for (frames, total_ns) in waits {
                for _ in 0..total_ns.min(SAMPLING_TIMEOUT_NS) * MIN_STACKS as u64 / SAMPLING_TIMEOUT_NS {
                    self.add_sample(time, frames, true);
                }
            }
        }
    }

    /// The most that counting calls can have cost the target by `time`.
    pub fn max_cost_ns(&self, time: u64) -> u64 {
        self.count.as_ref().map_or(0, |count| count.max_cost_ns().min(time - self.began_at))
    }

    pub fn cancel(self, program: &mut impl Program) {
        if self.count.is_some() {
            program.stop_counting();
        }
    }

    /// Does what is due by `time`, and returns the point once one is picked. If no function will do, discovery warns and
    /// starts again.
    pub fn advance(&mut self, time: u64, program: &mut impl Program) -> Option<DiscoveredPoint> {
        let Some(count) = &mut self.count else {
            let has_timed_out = time - self.began_at >= SAMPLING_TIMEOUT_NS;
            if self.stacks.len() >= if has_timed_out { MIN_STACKS } else { ENOUGH_STACKS } {
                self.count = Some(CallCount::start(program.possible_points(&self.stacks), self.allows_hot, program));
            }
            return None;
        };
        if !count.update(time, program) {
            return None;
        }
        program.stop_counting();
        let found = count.best_point(time);
        if found.is_none() {
            program.warn_none_found(&count.function_names().take(MAX_NAMES_IN_WARNING).collect::<Vec<_>>());
            *self = Self::new(time, self.allows_hot);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rprofd_estimate::point_choice::Contender;

    use super::{possible_point::Kind, *};
    use crate::time::SECOND;

    const NEVER: u64 = u64::MAX;

    /// A program that calls each of its functions at a fixed period, on a simulated clock.
    #[derive(Default)]
    struct Simulation {
        functions: Vec<PossiblePoint>,
        periods_ns: Vec<u64>,
        time: u64,
        /// For each count that was started: when, and the names of the functions that were probed.
        counts: Vec<(u64, Vec<String>)>,
        is_counting: bool,
        warnings: Vec<(u64, String)>,
    }

    impl Program for Simulation {
        fn possible_points(&self, _: &[SampledStack]) -> Vec<PossiblePoint> {
            self.functions.clone()
        }

        fn start_counting(&mut self, functions: &[PossiblePoint]) -> u64 {
            let probed = functions.iter().filter(|function| !function.is_too_hot);
            self.counts.push((self.time, probed.map(|function| function.name.clone()).collect()));
            self.is_counting = true;
            self.time
        }

        fn calls(&self, position: usize) -> u64 {
            let (began_at, probed) = self.counts.last().unwrap();
            assert!(self.is_counting && probed.contains(&self.functions[position].name));
            let calls_at_once = if self.functions[position].name.ends_with("burst") { 200 } else { 1 };
            (self.time - began_at) / self.periods_ns[position] * calls_at_once
        }

        fn stop_counting(&mut self) {
            self.is_counting = false;
        }

        fn warn_none_found(&mut self, names: &[&str]) {
            self.warnings.push((self.time, names.join(" ")));
        }
    }

    impl Simulation {
        /// Each function is given by its name, its samples and its period. One whose name begins with `lib` is out of
        /// scope, one whose name begins with `cheap` has a cheap probe, and one whose name begins with `usdt` is a probe.
        fn new(functions: &[(&str, u64, u64)]) -> Self {
            let function = |(site, &(name, samples, _)): (u64, &(&str, u64, u64))| PossiblePoint {
                name: name.to_owned(),
                kind: match &name[..3] {
                    "usd" => Kind::EndOfWork,
                    "lib" => Kind::Callee,
                    _ => Kind::FunctionInScope,
                },
                sites: PointSites { module: 1, addresses: vec![(site, None)] },
                has_cheap_probe: name.starts_with("cheap") || name.starts_with("usdt"),
                is_too_hot: false,
                contender: Contender { samples, ..Contender::default() },
            };
            Self {
                functions: (0..).zip(functions).map(function).collect(),
                periods_ns: functions.iter().map(|&(_, _, period_ns)| period_ns).collect(),
                ..Self::default()
            }
        }

        /// Samples the program every `sample_ms`, and advances discovery every 10 ms, up to `end_ns`.
        fn run(&mut self, discovery: &mut Discovery, sample_ms: u64, end_ns: u64) -> Option<DiscoveredPoint> {
            while self.time < end_ns {
                self.time += MILLISECOND;
                if self.time.is_multiple_of(sample_ms * MILLISECOND) {
                    discovery.add_sample(self.time, &[], false);
                }
                if self.time.is_multiple_of(10 * MILLISECOND)
                    && let Some(found) = discovery.advance(self.time, self)
                {
                    return Some(found);
                }
            }
            None
        }

        /// The name of the function that discovery picks within four seconds.
        fn pick(&mut self, allows_hot: bool) -> Option<String> {
            self.run(&mut Discovery::new(0, allows_hot), 1, 4 * SECOND).map(|found| found.rates[0].name.clone())
        }

        /// For how long the last count has run.
        fn counted_ns(&self) -> u64 {
            self.time - self.counts.last().unwrap().0
        }
    }

    #[test]
    fn a_slow_step_is_preferred_to_the_calls_that_come_in_a_burst_within_it() {
        for step_ms in [150, 400, 2000] {
            for (step, burst) in [("step", "kernel_burst"), ("step", "lib_burst"), ("lib_step", "lib_burst")] {
                let period_ns = step_ms * MILLISECOND;
                let mut program = Simulation::new(&[(step, 100, period_ns), (burst, 100, period_ns)]);
                let found = program.run(&mut Discovery::new(0, true), 1, 30 * SECOND).unwrap();
                assert_eq!(found.rates[0].name, step, "{step_ms} ms");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_too_hot_function_is_shed_and_the_request_handler_is_picked(period in 100_000..20 * MILLISECOND, hot in 100..24_000u64) {
            let functions = [("main", 150, NEVER), ("hash", 140, hot), ("handle", 100, period), ("parse", 40, period), ("log", 5, period / 3)];
            let mut program = Simulation::new(&functions);
            let found = program.run(&mut Discovery::new(0, true), 1, SECOND).unwrap();
            let [(first_at, first), (second_at, second)] = &program.counts[..] else { panic!("{:?}", program.counts) };
            prop_assert_eq!((first.len(), second_at - first_at), (5, 10 * MILLISECOND));
            prop_assert_eq!(second, &["main", "handle", "parse", "log"]);

            prop_assert_eq!(found.rates.iter().map(|rate| rate.name.as_str()).collect::<Vec<_>>(), ["handle", "log"]);
            prop_assert_eq!((found.sites.addresses[0].0, found.rates[0].per_second), (2, 1.0));
            prop_assert!((found.rates[1].per_second - 3.0).abs() < 0.25 && found.period_ns.abs_diff(period) <= period / 10);
            let needed_ns = (300 * period).clamp(40 * MILLISECOND, 300 * MILLISECOND);
            prop_assert_eq!(program.counted_ns(), needed_ns.next_multiple_of(10 * MILLISECOND));
            prop_assert!(!program.is_counting && program.warnings.is_empty());
        }

        #[test]
        fn a_busy_function_that_is_rarely_called_is_awaited(period in 100 * MILLISECOND..290 * MILLISECOND) {
            let mut program = Simulation::new(&[("frame", 150, period), ("draw", 100, MILLISECOND)]);
            prop_assert_eq!(program.pick(true).unwrap(), "frame");
            prop_assert_eq!(program.counted_ns(), (6 * period).next_multiple_of(10 * MILLISECOND));
        }
    }

    #[test]
    fn counting_begins_after_enough_stacks_or_a_timeout() {
        for (sample_ms, expected_ms) in [(1, 150), (10, 260), (100, 1500)] {
            let mut program = Simulation::new(&[("handle", 100, MILLISECOND)]);
            program.run(&mut Discovery::new(0, true), sample_ms, 2 * SECOND).unwrap();
            assert_eq!(program.counts[0].0, expected_ms * MILLISECOND);
        }
    }

    #[test]
    fn a_function_out_of_scope_is_picked_only_if_none_in_scope_will_do() {
        let library = ("lib_write", 140, MILLISECOND);
        assert_eq!(Simulation::new(&[library, ("handle", 10, MILLISECOND)]).pick(true).unwrap(), "handle");
        let mut program = Simulation::new(&[("main", 150, NEVER), library]);
        assert_eq!(program.pick(true).unwrap(), "lib_write");
        assert_eq!(program.counted_ns(), SECOND);
    }

    #[test]
    fn a_probe_of_the_program_is_preferred_if_it_is_visited_regularly() {
        let handler = ("handle", 100, 100_000);
        let pick = |commit_ns, query_ns| {
            Simulation::new(&[("usdt:commit", 0, commit_ns), ("usdt:query", 0, query_ns), handler]).pick(true).unwrap()
        };
        assert_eq!(pick(MILLISECOND, 100_000), "usdt:commit");
        assert_eq!(pick(200 * MILLISECOND, 100_000), "usdt:commit");
        assert_eq!(pick(NEVER, MILLISECOND), "usdt:query");
        assert_eq!(pick(NEVER, SECOND), "handle");
    }

    #[test]
    fn the_second_point_is_the_best_alternative_that_costs_little_and_handles_no_batches() {
        let second = |functions: &[(&str, u64, u64)]| {
            let mut program = Simulation::new(functions);
            program.functions[1].contender.in_syscall = 50;
            let found = program.run(&mut Discovery::new(0, true), 1, SECOND).unwrap();
            let flagged = found.rates.iter().find(|rate| rate.checks_choice).map(|rate| rate.name.clone());
            assert_eq!(found.second.map(|second| second.name), flagged);
            flagged
        };
        let functions = [
            ("handle", 150, MILLISECOND),
            ("poll", 100, 9 * MILLISECOND),
            ("stepped", 90, 400_000),
            ("cheap_but_busy", 80, 50_000),
            ("after_poll", 30, 20 * MILLISECOND),
            ("cheap", 20, 250_000),
        ];
        assert_eq!((second(&functions).as_deref(), second(&functions[..5])), (Some("cheap"), None));
    }

    #[test]
    fn a_hot_function_will_do_only_if_its_probe_is_cheap_and_hot_ones_are_allowed() {
        for period_ns in [5_000, 15_000] {
            let functions = [("costly", 150, period_ns), ("cheap", 100, period_ns)];
            let mut program = Simulation::new(&functions);
            assert_eq!(program.pick(true).unwrap(), "cheap");
            assert_eq!(program.counts[1].1.len(), usize::from(period_ns > 10_000));
            assert_eq!(Simulation::new(&functions).pick(false), None);
        }
    }

    #[test]
    fn discovery_gives_up_after_three_seconds_and_starts_again() {
        let mut program = Simulation::new(&[("main", 150, NEVER), ("solve", 140, 2 * SECOND)]);
        let mut discovery = Discovery::new(0, true);
        assert!(program.run(&mut discovery, 1, 3200 * MILLISECOND).is_none());
        assert_eq!(program.warnings, [(3150 * MILLISECOND, "main solve".to_owned())]);
        assert!(!program.is_counting);
        program.periods_ns[1] = MILLISECOND;
        assert_eq!(program.run(&mut discovery, 1, 4 * SECOND).unwrap().rates[0].name, "solve");
    }

    #[test]
    fn cancelling_removes_the_probes() {
        let mut program = Simulation::new(&[("handle", 100, MILLISECOND)]);
        let mut discovery = Discovery::new(0, true);
        assert!(program.run(&mut discovery, 1, 200 * MILLISECOND).is_none() && program.is_counting);
        assert_eq!(discovery.max_cost_ns(program.time), 50 * 5_000);
        discovery.cancel(&mut program);
        assert!(!program.is_counting);
    }
}
