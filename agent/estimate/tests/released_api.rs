//! Uses every public item of release 0.1.0, with its released type, as a user's program would.
//!
//! If this file stops compiling, so do such programs. Keep a `#[deprecated]` alias for the old name, and leave the
//! names here as they are.

#![allow(deprecated, reason = "a deprecated alias keeps a released name working")]

use std::collections::{BTreeSet, HashSet};

use rprofd_estimate::{
    Analysis, Curve, Estimate, Planner, Trial, Verdict,
    point_choice::{Contender, LEAST_VISITS, rank},
};
use rprofd_proto::v1::{Candidate, Point, Warning, record::Kind};

/// Returns the analysis of a Coz profile in which a speedup of 50% in candidate 7 gains 25% at progress point 1.
fn analysis() -> Analysis {
    let mut analysis = Analysis::default();
    analysis.add(&Kind::Point(Point { id: 1, ..Point::default() }));
    analysis.add(&Kind::Candidate(Candidate { id: 7, selected: true, ..Candidate::default() }));
    for _ in 0..4 {
        analysis.add_unpaired(1u32, 7u32, 0u32, 100.0f64, 1.0f64);
        analysis.add_unpaired(1, 7, 50, 75.0, 1.0);
    }
    analysis.count_unpaired(4usize);
    analysis.finish();
    analysis
}

#[test]
fn analysis_keeps_its_released_methods() {
    let analysis = analysis();
    let candidates: Vec<&Candidate> = analysis.candidates().collect();
    let points: Vec<(&Point, u64)> = analysis.points().collect();
    let warnings: Vec<Warning> = analysis.warnings();
    assert_eq!((candidates[0].id, points[0].0.id, warnings[0].kind.as_str()), (7, 1, "from_coz"));
    assert_eq!(analysis.experiments(), 4usize);
    assert_eq!([analysis.seconds(), analysis.samples(7u32), analysis.rate(1u32)], [0.0f64, 0.0, 1e7]);
}

#[test]
fn curves_keep_their_released_fields_and_verdicts() {
    let analysis = analysis();
    let curves: Vec<Curve<'_>> = analysis.curves();
    let headline = (50u32, Estimate { gain: 25.0f64, low: 25.0f64, high: 25.0f64, experiments: 4usize });
    let Curve { candidate, point, .. } = curves[0];
    let expected = Curve { candidate, point, cpu_share: 0.0f64, gains: vec![headline], headline };
    assert_eq!(format!("{:?}", curves[0]), format!("{expected:?}"));
    assert_eq!(headline.1.half_width(), 0.0f64);
    assert_eq!(expected.verdict(), (Verdict::Gain, headline));
    let is_worth_optimising = match expected.verdict().0 {
        Verdict::Gain => true,
        Verdict::Loss | Verdict::Negligible | Verdict::Unsure => false,
    };
    assert!(is_worth_optimising);
}

#[test]
fn planner_and_trial_keep_their_released_names() {
    let analysis = analysis();
    let mut planner = Planner::new(vec![50u32], 1u64, Some(9usize));
    let trial = Trial { candidate: 7u32, speedup: 50u32 };
    assert_eq!(planner.next(&analysis), Some(trial));
    assert!(!planner.is_settled(&analysis));
    assert!(HashSet::from([trial]).contains(&trial) && BTreeSet::from([trial]).contains(&trial));
}

#[test]
fn point_choice_keeps_its_released_names() {
    let visits: u64 = LEAST_VISITS;
    let visited = Contender { visits, samples: 1u64, in_syscall: 0u64, depth: 0usize, loops_over: vec![0usize] };
    let ranking: Vec<usize> = rank(&[Contender::default(), visited.clone()]);
    assert_eq!(ranking, [1], "{visited:?}");
}
