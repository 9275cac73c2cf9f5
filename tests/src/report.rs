//! The JSON report, as a script would read it.

use std::{collections::BTreeMap, ops::RangeInclusive, path::Path};

use serde::Deserialize;

use crate::{
    memory::Memory,
    off_cpu::OffCpu,
    opencl::{Bench, OpenCl},
    spans::{Kokkos, Samples, Trace},
};

#[derive(Debug, Deserialize)]
pub struct Report {
    pub version: u32,
    pub started: f64,
    pub seconds: f64,
    pub ended: String,
    pub processes: Vec<Process>,
    pub warnings: Vec<Warning>,
    pub lost: BTreeMap<String, u64>,
    #[serde(default)]
    pub causal: Causal,
    #[serde(default)]
    pub samples: Samples,
    #[serde(default)]
    pub trace: Trace,
    #[serde(default)]
    pub kokkos: Kokkos,
    #[serde(default)]
    pub opencl: OpenCl,
    #[serde(default)]
    pub bench: Bench,
    #[serde(default)]
    pub memory: Memory,
    #[serde(default)]
    pub off_cpu: OffCpu,
}

#[derive(Debug, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub command: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Warning {
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Causal {
    pub experiments: u64,
    pub pauses: u64,
    pub first_experiment_seconds: Option<f64>,
    pub sampled_seconds: f64,
    pub overhead: f64,
    pub progress: Vec<Point>,
    pub curves: Vec<Curve>,
    pub locks: Vec<Lock>,
}

#[derive(Debug, Deserialize)]
pub struct Lock {
    pub function: String,
    pub caller: String,
    pub holders: Vec<Holder>,
}

#[derive(Debug, Deserialize)]
pub struct Holder {
    pub code: String,
    pub resource: String,
}

#[derive(Debug, Deserialize)]
pub struct Point {
    pub name: String,
    pub kind: String,
    pub visits: u64,
    pub per_second: f64,
    pub chosen: bool,
    pub checked_against: Option<String>,
    pub more_seconds: Option<f64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Curve {
    pub code: String,
    pub name: String,
    pub resource: String,
    pub waits_for: Option<String>,
    pub ends_by_deadline: bool,
    pub module: String,
    pub named_caller: Option<String>,
    pub inclusive: bool,
    pub cpu_share: f64,
    pub point: String,
    pub kind: String,
    pub verdict: String,
    pub points: Vec<Gain>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Gain {
    pub speedup: u32,
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    pub experiments: u64,
    pub p99: Option<TailGain>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct TailGain {
    pub gain: f64,
    pub low: f64,
    pub high: f64,
}

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in: {json}"))
    }

    /// Runs `rprofctl report` on a profile file.
    #[track_caller]
    pub fn of(profile: &Path) -> Self {
        Self::parse(&crate::rprofctl("report --format json", &[profile.to_str().unwrap()]).succeeded().stdout)
    }

    /// The curve that ranks first.
    #[track_caller]
    pub fn best(&self) -> &Curve {
        self.causal.curves.first().unwrap_or_else(|| panic!("no curve in {self:#?}"))
    }

    /// Checks that `code` ranks first, with the verdict "gain".
    #[track_caller]
    pub fn expect_best(&self, code: &str) {
        assert_eq!((self.best().code.as_str(), self.best().verdict.as_str()), (code, "gain"), "{self:#?}");
    }

    /// The best curve that has `code` as its bare name or as its full name.
    pub fn find_curve(&self, code: &str, point: &str) -> Option<&Curve> {
        self.causal.curves.iter().find(|curve| (curve.code == code || curve.name == code) && curve.point == point)
    }

    #[track_caller]
    pub fn curve(&self, code: &str, point: &str) -> &Curve {
        self.find_curve(code, point).unwrap_or_else(|| panic!("no curve for {code} at {point} in {self:#?}"))
    }

    /// The code of every curve, in the order of the ranking.
    pub fn ranked_code(&self) -> Vec<&str> {
        self.causal.curves.iter().map(|curve| curve.code.as_str()).collect()
    }

    #[track_caller]
    pub fn point(&self, name: &str) -> &Point {
        self.causal
            .progress
            .iter()
            .find(|point| point.name == name)
            .unwrap_or_else(|| panic!("no point {name} in {self:#?}"))
    }

    /// The message of the first warning of a kind.
    #[track_caller]
    pub fn warning(&self, kind: &str) -> &str {
        &self
            .warnings
            .iter()
            .find(|warning| warning.kind == kind)
            .unwrap_or_else(|| panic!("no {kind} in {:#?}", self.warnings))
            .message
    }

    pub fn warns(&self, kind: &str) -> bool {
        self.warnings.iter().any(|warning| warning.kind == kind)
    }
}

impl Curve {
    #[track_caller]
    pub fn at(&self, speedup: u32) -> Gain {
        *self
            .points
            .iter()
            .find(|point| point.speedup == speedup)
            .unwrap_or_else(|| panic!("no {speedup}% in {self:#?}"))
    }

    /// The number of experiments at all speedups.
    pub fn experiments(&self) -> u64 {
        self.points.iter().map(|point| point.experiments).sum()
    }

    /// Checks that the gain at `speedup` lies within `bounds`, and within its own interval.
    #[track_caller]
    pub fn expect(&self, speedup: u32, bounds: RangeInclusive<f64>) {
        let Gain { gain, low, high, .. } = self.at(speedup);
        assert!(
            bounds.contains(&gain) && (low..=high).contains(&gain),
            "the gain at {speedup}% is not in {bounds:?}: {self:#?}"
        );
    }
}
