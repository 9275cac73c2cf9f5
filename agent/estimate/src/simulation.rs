//! Tests the planner and the analysis together, on a simulated program whose true gains are known.

use rand::{SeedableRng, rngs::StdRng};
use rand_distr::{Distribution, Normal};
use rprofd_proto::v1::{Activity, Candidate, Experiment, Point, experiment::Measurement, record::Kind};

use crate::{Analysis, Planner, Trial, Verdict};

/// The duration of each simulated experiment.
const EXPERIMENT_NS: f64 = 50e6;
/// The simulated program. Each candidate has the number of CPUs that it keeps busy, and the share of its speedup that
/// the whole program gains.
const PROGRAM: [(f64, f64); 6] = [(0.7, 0.0), (0.3, 0.3), (0.2, 0.0), (0.2, 0.0), (0.1, 0.0), (0.1, 0.0)];

/// Simulates a recording with 3% of noise and a slow drift, and returns its analysis once the ranking has settled.
fn record(seed: u64) -> Analysis {
    let (mut random, noise) = (StdRng::seed_from_u64(seed), Normal::new(1.0, 0.03).unwrap());
    let mut analysis = Analysis::default();
    analysis.add(&Kind::Point(Point::default()));
    let mut activity =
        Activity { elapsed_ns: 1_000_000_000, cpu_ns: 1_600_000_000, samples: 1600, ..Activity::default() };
    for (id, (load, _)) in (0..).zip(PROGRAM) {
        analysis.add(&Kind::Candidate(Candidate { id, ..Candidate::default() }));
        activity.candidate_cpu_ns.insert(id, (1e9 * load) as u64);
    }
    analysis.add(&Kind::Activity(activity));

    let mut planner = Planner::new(vec![25, 50], seed, None);
    for step in 0..5000 {
        if planner.is_settled(&analysis) {
            return analysis;
        }
        let Trial { candidate, speedup } =
            if step % 2 == 0 { Trial { candidate: 0, speedup: 0 } } else { planner.next(&analysis).unwrap() };
        let (load, effect) = PROGRAM[candidate as usize];
        let drift = 1.0 + 0.2 * (f64::from(step) / 100.0).sin();
        let virtual_ns =
            (EXPERIMENT_NS * (1.0 - effect * f64::from(speedup) / 100.0) * drift * noise.sample(&mut random)) as i64;
        let measurements =
            vec![Measurement { visits: 10, real_ns: EXPERIMENT_NS as u64, virtual_ns, ..Measurement::default() }];
        let (duration_ns, hit_ns) = (EXPERIMENT_NS as u64, (load * EXPERIMENT_NS) as u64);
        analysis.add(&Kind::Experiment(Experiment {
            candidate,
            speedup,
            duration_ns,
            hits: 9,
            hit_ns,
            paused_ns: hit_ns / 2,
            measurements,
            ..Experiment::default()
        }));
    }
    panic!("seed {seed} never settled");
}

#[test]
fn adaptive_recordings_find_the_right_code_with_honest_intervals() {
    let (mut intervals, mut covered, mut without_effect, mut false_gains) = (0, 0, 0, 0);
    for seed in 0..40 {
        let analysis = record(seed);
        let curves = analysis.curves();
        assert_eq!((curves[0].candidate.id, curves[0].verdict().0), (1, Verdict::Gain));
        for curve in &curves {
            let effect = PROGRAM[curve.candidate.id as usize].1;
            for (speedup, estimate) in &curve.gains {
                intervals += 1;
                covered += i32::from((estimate.low..=estimate.high).contains(&(effect * f64::from(*speedup))));
            }
            without_effect += i32::from(effect == 0.0);
            false_gains += i32::from(effect == 0.0 && curve.verdict().0 == Verdict::Gain);
        }
    }
    assert!(100 * covered >= 90 * intervals, "{covered} of {intervals} intervals hold the truth");
    assert!(100 * false_gains <= 5 * without_effect, "{false_gains} of {without_effect} false gains");
}
