//! Decides what a recording does between two experiments: wait, look for a progress point, rest, stop, or run the next
//! experiment, and for how long. [`super::by_progress`] carries the decisions out.

use rprofd_proto::v1::CausalOptions;

use super::{baseline_schedule::BaselineSchedule, slowdown_budget::SlowdownBudget};
use crate::time::{MILLISECOND, SECOND};

/// Measurement windows start at this length, so that every candidate soon has an experiment.
const MIN_WINDOW_NS: u64 = 40 * MILLISECOND;
/// Windows grow to this length, because a queue in the program can hide a bottleneck for as long as the queue takes to
/// fill or drain.
const MAX_WINDOW_NS: u64 = 150 * MILLISECOND;
/// While candidates have to be screened, a window lasts the time since the first experiment divided by this.
const WINDOW_DIVISOR_WHEN_SCREENING: u64 = 80;
/// Where the user selected the candidates, a window lasts the time since the first experiment divided by this.
const WINDOW_DIVISOR_WHEN_SELECTED: u64 = 20;
/// How long the recording waits for a mark that has not been named yet, or a point that has not been visited yet.
const LATE_POINT_TIMEOUT_NS: u64 = 1500 * MILLISECOND;
/// The time between two activity records, once the recording is four times that old.
const ACTIVITY_INTERVAL_NS: u64 = 500 * MILLISECOND;
/// A script is served only after this much sampling, or its first answer would rest on a sample or two.
const SAMPLING_BEFORE_SCRIPT_NS: u64 = ACTIVITY_INTERVAL_NS;
/// The length of a turn in which hot points are probed and measured.
const HOT_POINTS_ON_NS: u64 = SECOND;
/// The length of a turn in which hot points have no probes, so that the other points are measured undisturbed.
const HOT_POINTS_OFF_NS: u64 = 4 * SECOND;
/// No ranking settles sooner than this, as a program's first moments are seldom typical.
pub const MIN_RECORDING_NS: u64 = 3 * SECOND;

/// What pacing needs of the experiment runner.
pub trait Experiments {
    fn schedule(&mut self) -> &mut BaselineSchedule;
    /// Whether there is a candidate to experiment on.
    fn has_candidates(&self) -> bool;
    /// Whether more experiments are unlikely to change the ranking.
    fn is_settled(&self) -> bool;
    /// Answers a script's requests, and tells whether the script wants a trial to be run.
    fn serve_script(&mut self, time: u64) -> bool;
}

/// What pacing needs to know of the progress points.
#[derive(Clone, Copy, Default)]
pub struct PointStatus {
    /// There is no point, so one has to be discovered.
    pub needs_discovery: bool,
    /// The program can name marks while it runs.
    pub expects_marks: bool,
    /// Some point is being counted and visited, so an experiment could be measured.
    pub any_is_active: bool,
    /// Some point is not being visited, and may yet turn out to be the slowest.
    pub any_is_unvisited: bool,
    /// There are hot points, and other points that can be measured while the hot ones have no probes.
    pub hot_can_take_turns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Nothing can be measured yet, so ask again shortly.
    Wait,
    DiscoverPoint,
    /// Stop sampling and probing for this many nanoseconds, to keep within the slowdown budget.
    Rest(u64),
    /// The ranking has settled, so the recording is to end.
    Settle,
    RunExperiment {
        window_ns: u64,
        /// If set, first put the hot points' probes in (`true`) or take them out (`false`).
        switch_hot_points: Option<bool>,
    },
}

pub struct Pacer {
    /// The collector charges this with what the recording costs the target. `None` if there is no limit.
    pub budget: Option<SlowdownBudget>,
    is_scripted: bool,
    stops_when_settled: bool,
    window_divisor: u64,
    /// When collection began, after any initial wait.
    started_at: Option<u64>,
    /// When there were first both an active point and a candidate.
    measurable_since: Option<u64>,
    first_experiment_at: Option<u64>,
    probes_hot_points: bool,
    /// When the hot points' present turn, with or without probes, is over.
    hot_turn_ends_at: u64,
}

impl Pacer {
    /// A recording with neither a duration nor a script ends when its ranking has settled.
    pub fn new(options: &CausalOptions, has_duration: bool) -> Self {
        let is_screening = options.select.is_empty();
        Self {
            budget: SlowdownBudget::new(options.max_slowdown),
            is_scripted: options.scripted,
            stops_when_settled: !has_duration && !options.scripted,
            window_divisor: if is_screening { WINDOW_DIVISOR_WHEN_SCREENING } else { WINDOW_DIVISOR_WHEN_SELECTED },
            started_at: None,
            measurable_since: None,
            first_experiment_at: None,
            probes_hot_points: true,
            hot_turn_ends_at: 0,
        }
    }

    /// Notes that collection has begun. Only the first call counts.
    pub fn start(&mut self, time: u64) {
        self.started_at.get_or_insert(time);
    }

    pub fn has_started(&self) -> bool {
        self.started_at.is_some()
    }

    /// The time since collection began.
    pub fn elapsed(&self, time: u64) -> u64 {
        self.started_at.map_or(0, |started_at| time - started_at)
    }

    /// The time between two activity records. It is short at first, so that the planner soon has samples to go by.
    pub fn activity_interval(&self, time: u64) -> u64 {
        ACTIVITY_INTERVAL_NS.min(self.elapsed(time) / 4)
    }

    /// Whether it is the hot points' turn to be probed.
    pub fn probes_hot_points(&self) -> bool {
        self.probes_hot_points
    }

    /// Decides what to do next, while no experiment is under way.
    pub fn next_step(&mut self, time: u64, points: PointStatus, experiments: &mut impl Experiments) -> Step {
        let marks_may_come = points.expects_marks && self.elapsed(time) < LATE_POINT_TIMEOUT_NS;
        if points.needs_discovery && !marks_may_come {
            return Step::DiscoverPoint;
        }
        if !points.any_is_active || !experiments.has_candidates() {
            experiments.schedule().restart();
            return Step::Wait;
        }
        let measurable_ns = time - *self.measurable_since.get_or_insert(time);
        if measurable_ns < LATE_POINT_TIMEOUT_NS && (points.any_is_unvisited || points.expects_marks) {
            return Step::Wait;
        }
        if self.is_scripted && (measurable_ns < SAMPLING_BEFORE_SCRIPT_NS || !experiments.serve_script(time)) {
            return Step::Wait;
        }

        // Conditions change only between blocks, so that every trial has a comparable baseline on either side.
        let mut switch_hot_points = None;
        if experiments.schedule().is_between_blocks() {
            if self.stops_when_settled && self.elapsed(time) >= MIN_RECORDING_NS && experiments.is_settled() {
                return Step::Settle;
            }
            let rest_ns = self.budget.as_mut().map_or(0, SlowdownBudget::take_rest);
            if rest_ns > 0 {
                experiments.schedule().restart();
                return Step::Rest(rest_ns);
            }
            switch_hot_points = self.change_hot_turn(time, points.hot_can_take_turns);
            if switch_hot_points.is_some() {
                experiments.schedule().restart();
            }
        }
        let experimenting_ns = time - *self.first_experiment_at.get_or_insert(time);
        let window_ns = (experimenting_ns / self.window_divisor).clamp(MIN_WINDOW_NS, MAX_WINDOW_NS);
        Step::RunExperiment { window_ns, switch_hot_points }
    }

    /// Begins the hot points' next turn if it is due, and then returns whether they are probed in that turn.
    fn change_hot_turn(&mut self, time: u64, can_take_turns: bool) -> Option<bool> {
        let is_turn_over = time >= self.hot_turn_ends_at;
        let should_probe = !can_take_turns || self.probes_hot_points != is_turn_over;
        if should_probe == self.probes_hot_points {
            return None;
        }
        self.probes_hot_points = should_probe;
        self.hot_turn_ends_at = time + if should_probe { HOT_POINTS_ON_NS } else { HOT_POINTS_OFF_NS };
        Some(should_probe)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rprofd_estimate::Trial;
    use rprofd_proto::v1::Experiment;

    use super::*;

    const STARTED_AT: u64 = 100 * SECOND;

    #[derive(Default)]
    struct FakeRunner {
        schedule: BaselineSchedule,
        has_candidates: bool,
        is_settled: bool,
        script_wants_trial: bool,
    }

    impl Experiments for FakeRunner {
        fn schedule(&mut self) -> &mut BaselineSchedule {
            &mut self.schedule
        }

        fn has_candidates(&self) -> bool {
            self.has_candidates
        }

        fn is_settled(&self) -> bool {
            self.is_settled
        }

        fn serve_script(&mut self, _: u64) -> bool {
            self.script_wants_trial
        }
    }

    /// A step that was taken, with its time since the start.
    struct Taken {
        at: u64,
        step: Step,
        is_trial: bool,
    }

    /// Carries out the pacer's steps on a simulated clock.
    struct Simulation {
        pacer: Pacer,
        runner: FakeRunner,
        points: PointStatus,
        /// The time that an experiment takes beyond its warm-up and its window.
        overrun_ns: u64,
        /// The percentage of a trial for which the target is paused.
        paused_percent: u64,
        elapsed_ns: u64,
        /// The time that the target has lost to pauses, and to sampling at 4%.
        lost_ns: u64,
    }

    impl Simulation {
        fn new(options: &CausalOptions, has_duration: bool) -> Self {
            let mut pacer = Pacer::new(options, has_duration);
            pacer.start(STARTED_AT);
            Self {
                pacer,
                runner: FakeRunner { has_candidates: true, ..FakeRunner::default() },
                points: PointStatus { any_is_active: true, ..PointStatus::default() },
                overrun_ns: 0,
                paused_percent: 0,
                elapsed_ns: 0,
                lost_ns: 0,
            }
        }

        fn plain() -> Self {
            Self::new(&CausalOptions::default(), false)
        }

        fn take_step(&mut self) -> Taken {
            let at = self.elapsed_ns;
            let step = self.pacer.next_step(STARTED_AT + at, self.points, &mut self.runner);
            let mut is_trial = false;
            self.elapsed_ns += match step {
                Step::Wait | Step::DiscoverPoint | Step::Settle => 10 * MILLISECOND,
                Step::Rest(length_ns) => length_ns,
                Step::RunExperiment { window_ns, .. } => {
                    let trial = Trial { candidate: 0, speedup: 100 };
                    is_trial = self.runner.schedule.next_experiment(|| Some(trial)).is_some();
                    let duration_ns = window_ns * 4 / 3 + self.overrun_ns;
                    let paused_ns = u64::from(is_trial) * duration_ns * self.paused_percent / 100;
                    self.lost_ns += paused_ns + duration_ns / 25;
                    if let Some(budget) = &mut self.pacer.budget {
                        let record = Experiment {
                            speedup: 100,
                            duration_ns,
                            hit_ns: paused_ns,
                            paused_ns,
                            ..Default::default()
                        };
                        budget.charge_experiment(duration_ns, &record);
                    }
                    duration_ns
                }
            };
            Taken { at, step, is_trial }
        }

        fn run_until(&mut self, end_ns: u64) -> Vec<Taken> {
            std::iter::from_fn(|| (self.elapsed_ns < end_ns).then(|| self.take_step())).collect()
        }

        /// The first step that is not a wait, within ten seconds.
        fn first_action(&mut self) -> Option<Taken> {
            self.run_until(self.elapsed_ns + 10 * SECOND).into_iter().find(|taken| taken.step != Step::Wait)
        }
    }

    /// Spells steps with `B` for a baseline, `T` for a trial, `R` for a rest and `S` for settling.
    fn spell(steps: &[Taken]) -> String {
        let letter = |taken: &Taken| match taken.step {
            Step::RunExperiment { .. } if taken.is_trial => 'T',
            Step::RunExperiment { .. } => 'B',
            Step::Rest(_) => 'R',
            Step::Settle => 'S',
            Step::Wait | Step::DiscoverPoint => '.',
        };
        steps.iter().map(letter).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn windows_grow_from_40_to_150_ms_and_every_third_is_a_baseline(overrun_ns in 0..SECOND / 4, is_selected: bool) {
            let select = if is_selected { vec!["work".to_owned()] } else { Vec::new() };
            let options = CausalOptions { select, ..CausalOptions::default() };
            let steps = Simulation { overrun_ns, ..Simulation::new(&options, false) }.run_until(20 * SECOND);
            prop_assert!("BTT".repeat(steps.len()).starts_with(&spell(&steps)));
            let (grows_from, grows_until) = if is_selected { (800, 3000) } else { (3200, 12_000) };
            for Taken { at, step, .. } in steps {
                let Step::RunExperiment { window_ns, switch_hot_points: None } = step else { panic!("{step:?}") };
                prop_assert!((40 * MILLISECOND..=150 * MILLISECOND).contains(&window_ns));
                prop_assert!(at > grows_from * MILLISECOND || window_ns == 40 * MILLISECOND);
                prop_assert!(at < (grows_from + 1) * MILLISECOND || window_ns > 40 * MILLISECOND);
                prop_assert_eq!(window_ns == 150 * MILLISECOND, at >= grows_until * MILLISECOND);
            }
        }

        #[test]
        fn a_ranking_settles_at_the_first_end_of_a_block_after_three_seconds(overrun_ns in 0..SECOND / 4) {
            let mut simulation = Simulation { overrun_ns, ..Simulation::plain() };
            simulation.runner.is_settled = true;
            let steps = simulation.run_until(5 * SECOND);
            let settled = spell(&steps).find("TTBS").unwrap() + 3;
            prop_assert_eq!(spell(&steps).find('S'), Some(settled));
            prop_assert!(steps[settled - 3].at < 3 * SECOND && 3 * SECOND <= steps[settled].at);
        }

        #[test]
        fn rests_keep_the_slowdown_within_the_budget(max_slowdown in 1.0..20.0, paused_percent in 30..90u64) {
            let options = CausalOptions { max_slowdown, ..CausalOptions::default() };
            let mut simulation = Simulation { paused_percent, ..Simulation::new(&options, true) };
            for _ in 0..20 {
                let block = [(); 5].map(|()| simulation.take_step());
                prop_assert_eq!(spell(&block), "BTTBR");
                let slowdown = 100.0 * simulation.lost_ns as f64 / simulation.elapsed_ns as f64;
                prop_assert!(max_slowdown / 2.0 < slowdown && slowdown <= max_slowdown, "{slowdown}%");
            }
        }

        #[test]
        fn hot_points_take_turns_and_no_block_spans_two_turns(overrun_ns in 0..50 * MILLISECOND) {
            let mut simulation = Simulation { overrun_ns, ..Simulation::plain() };
            simulation.points.hot_can_take_turns = true;
            let steps = simulation.run_until(30 * SECOND);
            let mut turns = Vec::new();
            for (position, taken) in steps.iter().enumerate() {
                if let Step::RunExperiment { switch_hot_points: Some(on), .. } = taken.step {
                    prop_assert_eq!(spell(&steps[position - 2..=position]), "TBB");
                    turns.push((on, taken.at));
                }
            }
            prop_assert!(turns.len() >= 8);
            for (&(on, from), &(next_on, until)) in turns.iter().zip(&turns[1..]) {
                let length = if on { SECOND } else { 4 * SECOND };
                prop_assert!(on != next_on && (length..length + SECOND).contains(&(until - from)));
            }
        }
    }

    #[test]
    fn hot_points_are_probed_again_once_the_other_points_have_stopped() {
        let mut simulation = Simulation::plain();
        simulation.points.hot_can_take_turns = true;
        simulation.run_until(SECOND);
        assert!(!simulation.pacer.probes_hot_points());
        simulation.points.hot_can_take_turns = false;
        for end_ns in (2..8).map(|seconds| seconds * SECOND) {
            simulation.run_until(end_ns);
            assert!(simulation.pacer.probes_hot_points());
        }
    }

    #[test]
    fn a_recording_with_a_duration_or_a_script_never_settles() {
        for (has_duration, scripted) in [(true, false), (false, true)] {
            let mut simulation = Simulation::new(&CausalOptions { scripted, ..CausalOptions::default() }, has_duration);
            simulation.runner.is_settled = true;
            simulation.runner.script_wants_trial = true;
            let steps = spell(&simulation.run_until(10 * SECOND));
            assert!(steps.contains("BTTB") && !steps.contains('S'), "{steps}");
        }
    }

    #[test]
    fn late_points_and_marks_are_awaited_for_a_second_and_a_half() {
        let none = PointStatus::default();
        let experiment = Step::RunExperiment { window_ns: 40 * MILLISECOND, switch_hot_points: None };
        let cases = [
            (PointStatus { needs_discovery: true, ..none }, Step::DiscoverPoint, 0),
            (PointStatus { needs_discovery: true, expects_marks: true, ..none }, Step::DiscoverPoint, 1500),
            (PointStatus { any_is_active: true, any_is_unvisited: true, ..none }, experiment, 1500),
            (PointStatus { any_is_active: true, expects_marks: true, ..none }, experiment, 1500),
        ];
        for (points, step, at_ms) in cases {
            let first = Simulation { points, ..Simulation::plain() }.first_action().unwrap();
            assert_eq!((first.step, first.at), (step, at_ms * MILLISECOND));
        }
    }

    #[test]
    fn experiments_need_a_point_and_a_candidate_and_resume_with_a_baseline() {
        let mut simulation = Simulation::plain();
        let mut steps = Vec::new();
        for (has_point, has_candidates) in [(true, true), (false, true), (true, true), (true, false), (true, true)] {
            simulation.points.any_is_active = has_point;
            simulation.runner.has_candidates = has_candidates;
            steps.extend([simulation.take_step(), simulation.take_step()]);
        }
        assert_eq!(spell(&steps), "BT..BT..BT");
    }

    #[test]
    fn a_scripted_recording_runs_only_what_is_asked_for_and_samples_first() {
        let options = CausalOptions { scripted: true, ..CausalOptions::default() };
        assert!(Simulation::new(&options, false).first_action().is_none());
        let mut simulation = Simulation::new(&options, false);
        simulation.runner.script_wants_trial = true;
        assert_eq!(simulation.first_action().unwrap().at, 500 * MILLISECOND);
    }
}
