//! The tab-separated form that every release of Coz's viewer reads.
//!
//! The viewer compares code only with its own 0% experiments, so each experiment is written with the baseline before
//! it. Our points each have their own bounds, so each gets an experiment of its own.

use std::collections::HashMap;

use rprofd_proto::v1::{Point, experiment::Measurement, point::Kind};

use crate::{profile::Profile, terminal::plain};

fn experiment(code: &str, speedup: u32, hits: u64, point: &Point, measurement: &Measurement) -> String {
    let (name, visits, duration) = (plain(&point.name), measurement.visits, measurement.virtual_ns);
    let (duration, progress) = match point.kind() {
        Kind::Throughput => (duration, format!("throughput-point\tname={name}\tdelta={visits}")),
        Kind::Latency => {
            let in_flight = measurement.in_flight_ns as f64 / duration as f64 + measurement.in_flight_before as f64;
            // The viewer drops the fraction of the number in flight. Latency depends only on its product with the time.
            let whole = in_flight.round().max(1.0);
            (
                (duration as f64 * in_flight / whole) as i64,
                format!("latency-point\tname={name}\tarrivals={visits}\tdepartures={visits}\tdifference={whole}"),
            )
        }
    };
    let speedup = f64::from(speedup) / 100.0;
    format!(
        "experiment\tselected={code}\tspeedup={speedup:.2}\tduration={duration}\tselected-samples={hits}\n{progress}\n"
    )
}

pub fn render(profile: &Profile) -> String {
    let analysis = &profile.analysis;
    let names: HashMap<u32, String> =
        analysis.candidates().map(|candidate| (candidate.id, plain(&candidate.name))).collect();
    let points: HashMap<u32, &Point> = analysis.points().map(|(point, _)| (point.id, point)).collect();
    let mut baselines: HashMap<u32, &Measurement> = HashMap::new();

    let mut out = format!("startup\ttime={}\n", profile.started_unix_ns);
    for one in &profile.experiments {
        for measurement in one.measurements.iter().filter(|measurement| measurement.virtual_ns > 0) {
            if one.speedup == 0 {
                baselines.insert(measurement.point, measurement);
            } else if let (Some(code), Some(point), Some(baseline)) =
                (names.get(&one.candidate), points.get(&measurement.point), baselines.get(&measurement.point))
            {
                out += &experiment(code, 0, 0, point, baseline);
                out += &experiment(code, one.speedup, one.hits, point, measurement);
            }
        }
    }
    out += &format!("runtime\ttime={}\n", profile.elapsed_ns);
    for candidate in analysis.candidates() {
        out += &format!("samples\tlocation={}\tcount={:.0}\n", names[&candidate.id], analysis.samples(candidate.id));
    }
    out
}
