//! The tab-separated format that every release of Coz's viewer reads.
//!
//! The viewer compares a candidate only with 0% experiments on the same candidate, so each experiment is written
//! together with the baseline that preceded it. rprofd measures each progress point between its own boundary visits, so
//! each point is written as a separate experiment.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rprofd_proto::v1::{Point, experiment::Measurement, point::Kind};

use super::{Format, Renderer, require_data};
use crate::{
    profile::{Profile, Retention},
    terminal::escape_controls,
};

pub const FORMAT: Format = Format {
    name: "coz",
    help: "For the viewer of Coz",
    retention: Retention::TOTALS,
    check,
    renderer: Renderer::Text(render),
};

fn check(profile: &Profile) -> Result<()> {
    // Experiments that were imported from Coz are only in the analysis.
    let is_imported = profile.analysis.experiments() > profile.experiments.len();
    ensure!(!is_imported, "a profile of Coz is in this format already");
    require_data(profile.has_collector("causal"), "--causal")
}

/// Returns the `experiment` line and the point line for one measurement.
fn format_experiment(code: &str, speedup: u32, hits: u64, point: &Point, measurement: &Measurement) -> String {
    let (name, visits, duration) = (escape_controls(&point.name), measurement.visits, measurement.virtual_ns);
    let (duration, progress) = match point.kind() {
        Kind::Throughput => (duration, format!("throughput-point\tname={name}\tdelta={visits}")),
        Kind::Latency => {
            let in_flight = measurement.in_flight_ns as f64 / duration as f64 + measurement.in_flight_before as f64;
            // The viewer truncates the number of requests in flight to an integer. Latency depends only on the product
            // of that number and the duration, so the duration is scaled to make up for the rounding.
            let rounded_in_flight = in_flight.round().max(1.0);
            (
                (duration as f64 * in_flight / rounded_in_flight) as i64,
                format!(
                    "latency-point\tname={name}\tarrivals={visits}\tdepartures={visits}\tdifference={rounded_in_flight}"
                ),
            )
        }
    };
    let speedup = f64::from(speedup) / 100.0;
    format!(
        "experiment\tselected={code}\tspeedup={speedup:.2}\tduration={duration}\tselected-samples={hits}\n{progress}\n"
    )
}

fn render(profile: &Profile) -> String {
    let analysis = &profile.analysis;
    let names: HashMap<u32, String> =
        analysis.candidates().map(|candidate| (candidate.id, escape_controls(&candidate.name))).collect();
    let points: HashMap<u32, &Point> = analysis.points().map(|(point, _)| (point.id, point)).collect();
    let mut baselines: HashMap<u32, &Measurement> = HashMap::new();

    let mut out = format!("startup\ttime={}\n", profile.started_unix_ns);
    for experiment in &profile.experiments {
        for measurement in experiment.measurements.iter().filter(|measurement| measurement.virtual_ns > 0) {
            if experiment.speedup == 0 {
                baselines.insert(measurement.point, measurement);
            } else if let (Some(code), Some(point), Some(baseline)) =
                (names.get(&experiment.candidate), points.get(&measurement.point), baselines.get(&measurement.point))
            {
                out += &format_experiment(code, 0, 0, point, baseline);
                out += &format_experiment(code, experiment.speedup, experiment.hits, point, measurement);
            }
        }
    }
    out += &format!("runtime\ttime={}\n", profile.elapsed_ns);
    for candidate in analysis.candidates() {
        out += &format!("samples\tlocation={}\tcount={:.0}\n", names[&candidate.id], analysis.samples(candidate.id));
    }
    out
}
