//! Tests the planner and the analysis together, on simulated programs whose true gains are known.

mod recording;

use rprofd_proto::v1::{Activity, record::Kind};

use self::recording::{Function, Noise, Recording};
use crate::{Curve, MoreData, Verdict};

const SEEDS: u64 = 40;

const QUIET: Noise = Noise { scale: 0.01, drift: 0.02, stalls: 0.01 };
const NOISY: Noise = Noise { scale: 0.04, drift: 0.08, stalls: 0.03 };
const STALLING: Noise = Noise { scale: 0.01, drift: 0.0, stalls: 0.12 };

/// Two threads that meet at a barrier. In each program, the first function is the one to optimise.
const BARRIER: [Function; 2] = [Function::new(1.0, 0.3), Function::new(0.7, 0.0)];
/// One function on the critical path, among hotter ones that are not.
const NEEDLE: [Function; 6] = [
    Function::new(0.3, 1.0),
    Function::new(0.7, 0.0),
    Function::new(0.35, 0.0),
    Function::new(0.2, 0.0),
    Function::new(0.1, 0.0),
    Function::new(0.1, 0.0),
];
/// Functions that each run for only a part of the time.
const PHASES: [Function; 3] = [
    Function { duty: 0.5, ..Function::new(0.9, 1.0) },
    Function { duty: 0.2, ..Function::new(0.8, 0.0) },
    Function { duty: 0.15, ..Function::new(0.9, 1.0) },
];

/// A server with one thread: two busy functions, and a long tail of others.
fn server() -> Vec<Function> {
    let tail = (1..40).map(|rank| 0.09 / f64::from(rank));
    [0.44, 0.14].into_iter().chain(tail).map(|load| Function::new(load, 1.0)).collect()
}

fn settled(functions: &[Function], noise: Noise) -> impl Iterator<Item = Recording> {
    (0..SEEDS).map(move |seed| {
        let mut recording = Recording::new(functions, noise, seed);
        recording.run_until_settled();
        recording
    })
}

fn stopped(functions: &[Function], noise: Noise, seconds: f64) -> impl Iterator<Item = Recording> {
    (0..SEEDS).map(move |seed| {
        let mut recording = Recording::new(functions, noise, seed);
        recording.run_until(seconds);
        recording
    })
}

/// How many of some cases were of one kind.
#[derive(Debug, Default)]
struct Tally {
    matching: usize,
    all: usize,
}

impl Tally {
    fn add(&mut self, matches: bool) {
        self.matching += usize::from(matches);
        self.all += 1;
    }

    fn percent(&self) -> f64 {
        100.0 * self.matching as f64 / self.all as f64
    }
}

/// Checks that 90% of the intervals hold the truth, and that at most 5% of the verdicts are wrong in either direction.
#[track_caller]
fn expect_honest(functions: &[Function], recordings: impl Iterator<Item = Recording>) {
    let [mut covered, mut false_gains, mut missed_gains] = [(); 3].map(|()| Tally::default());
    for recording in recordings {
        for curve in recording.analysis.curves() {
            let (function, verdict) = (functions[curve.candidate.id as usize], curve.verdict().0);
            for (speedup, estimate) in curve.gains.iter().filter(|(_, estimate)| estimate.has_interval()) {
                covered.add((estimate.low..=estimate.high).contains(&function.gain(*speedup)));
            }
            if function.gain(50) == 0.0 {
                false_gains.add(verdict == Verdict::Gain);
            } else if function.gain(50) > 6.0 {
                missed_gains.add(matches!(verdict, Verdict::Negligible | Verdict::Loss));
            }
        }
    }
    assert!(covered.percent() >= 90.0, "{covered:?}");
    assert!(20 * false_gains.matching <= false_gains.all, "{false_gains:?}");
    assert!(20 * missed_gains.matching <= missed_gains.all, "{missed_gains:?}");
}

#[test]
fn recordings_that_stop_when_they_have_settled_are_honest() {
    for noise in [QUIET, NOISY, STALLING] {
        for functions in [&BARRIER[..], &NEEDLE, &PHASES] {
            expect_honest(functions, settled(functions, noise));
        }
    }
}

#[test]
fn short_recordings_are_honest() {
    for noise in [QUIET, NOISY, STALLING] {
        for functions in [&BARRIER[..], &NEEDLE, &PHASES, &server()] {
            expect_honest(functions, stopped(functions, noise, 2.0));
        }
    }
}

#[test]
fn code_without_effect_seldom_looks_like_a_gain_at_any_moment() {
    let (functions, mut ever_gained) = (&NEEDLE[1..], Tally::default());
    for mut recording in stopped(functions, NOISY, 0.0) {
        let mut has_gained = vec![false; functions.len()];
        for tenths in (5..100).step_by(5) {
            recording.run_until(f64::from(tenths) / 10.0);
            for curve in recording.analysis.curves() {
                has_gained[curve.candidate.id as usize] |= curve.verdict().0 == Verdict::Gain;
            }
        }
        has_gained.into_iter().for_each(|gained| ever_gained.add(gained));
    }
    assert!(ever_gained.percent() <= 5.0, "{ever_gained:?}");
}

#[test]
fn rankings_settle_soon_and_on_the_right_function() {
    for (functions, noise, goal_seconds) in [(&BARRIER[..], QUIET, 8.0), (&server(), NOISY, 20.0)] {
        let (mut in_time, mut errors) = (Tally::default(), 0.0);
        for recording in settled(functions, noise) {
            let best = &recording.analysis.curves()[0];
            assert_eq!((best.candidate.id, best.verdict().0), (0, Verdict::Gain));
            assert!(best.gains.len() == 4 && best.gains.iter().all(|(_, estimate)| estimate.has_interval()));
            in_time.add(recording.seconds <= goal_seconds);
            errors += (best.headline.1.gain - functions[0].gain(best.headline.0)).abs();
        }
        assert!(in_time.percent() >= 90.0 && errors / (SEEDS as f64) < 1.5, "{in_time:?}, {errors}");
    }
}

#[test]
fn recording_for_as_much_longer_as_advised_removes_most_doubt() {
    let doubts = |curves: &[Curve]| curves.iter().filter(|curve| curve.is_in_doubt()).count();
    let (mut before, mut after) = (0, 0);
    for mut recording in stopped(&NEEDLE, NOISY, 1.5) {
        let curves = recording.analysis.curves();
        let MoreData::Seconds(seconds) = recording.analysis.more_data(0, &curves) else { panic!("{curves:?}") };
        before += doubts(&curves);
        assert!(seconds <= 600.0, "{seconds}");
        recording.run_until(recording.seconds + seconds);
        after += doubts(&recording.analysis.curves());
    }
    assert!(4 * after <= before, "{after} of {before} are still in doubt");
}

#[test]
fn threads_that_queue_while_cpus_are_idle_get_a_warning() {
    let warns = |cpus, queued_behind_own_ns| {
        let mut recording = Recording::new(&BARRIER, QUIET, 1);
        recording.cpus = cpus;
        recording.analysis.add(&Kind::Activity(Activity { queued_behind_own_ns, ..Activity::default() }));
        recording.run_until(4.0);
        recording.analysis.warnings().iter().any(|warning| warning.kind == "thread_placement")
    };
    assert_eq!([warns(4, 2_000_000_000), warns(4, 0), warns(0, 2_000_000_000)], [true, false, false]);
}
