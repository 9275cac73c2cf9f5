//! For each progress point the ranked curves, and last, where the eye ends up, the advice.

use rprofd_estimate::{Curve, Estimate, Verdict};
use rprofd_proto::v1::{Point, finished::Reason, point::Kind};

use super::{paragraph, subject};
use crate::{profile::Profile, terminal::plain};

/// Curves drawn for one point, besides those that the user selected.
const SHOWN: usize = 12;
/// Names in one sentence of advice.
const NAMED: usize = 3;
/// Cells of a chart to the left and to the right of zero.
const CHART: (i32, i32) = (6, 30);

pub fn extent(curve: &Curve) -> &'static str {
    if curve.candidate.inclusive { "with all that it calls" } else { "own time" }
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.*} a second", usize::from(per_second < 100.0))
}

/// How a point came to be chosen, if it was.
pub fn describe_choice(point: &Point) -> Option<String> {
    let (own, others) = point.choice.split_first()?;
    let others: Vec<String> =
        others.iter().map(|other| format!("{} (about {})", other.name, rate(other.per_second))).collect();
    let alternatives = if others.is_empty() { String::new() } else { format!(", such as {}", others.join(", ")) };
    Some(format!(
        "no progress point was given or found, so {} was chosen ({}); --progress picks another{alternatives}",
        own.name,
        rate(own.per_second)
    ))
}

/// A bar up to the gain, and dots over the rest of the interval.
fn chart(estimate: &Estimate, full_scale: f64) -> String {
    let cell = |value: f64| (value / full_scale * f64::from(CHART.1)).round() as i32;
    let (gain, interval) = (cell(estimate.gain), cell(estimate.low)..=cell(estimate.high));
    let draw = |at: i32| match at {
        0 => '│',
        _ if !(gain.min(0)..=gain.max(0)).contains(&at) => {
            if interval.contains(&at) {
                '·'
            } else {
                ' '
            }
        }
        _ if interval.contains(&at) => '▒',
        _ => '█',
    };
    (-CHART.0..=CHART.1).map(draw).collect()
}

fn draw(rank: usize, curve: &Curve, full_scale: f64) -> String {
    let extent = extent(curve);
    let mut out = format!("{rank:>3}. {}  ({:.1}% of CPU, {extent})\n", plain(&curve.candidate.name), curve.cpu_share);
    for (speedup, estimate) in &curve.gains {
        let Estimate { gain, low, high, experiments } = estimate;
        out += &format!(
            "     {speedup:>3}% faster {} {gain:>+6.1}%  {low:>+6.1} to {high:>+6.1}  {experiments:>4}\n",
            chart(estimate, full_scale)
        );
    }
    out
}

fn ranking(point: &Point, per_second: f64, curves: &[&Curve]) -> String {
    let what = if point.kind() == Kind::Latency { "Latency of" } else { "Progress at" };
    let mut out = format!(
        "\n{what} {} ({})\n{:55}{:>6}  {:>16}  {:>4}\n",
        plain(&point.name),
        rate(per_second),
        "",
        "gain",
        "95% interval",
        "runs"
    );
    let shown: Vec<_> = (1..).zip(curves).filter(|(rank, curve)| *rank <= SHOWN || curve.candidate.selected).collect();
    let full_scale =
        shown.iter().flat_map(|(_, curve)| &curve.gains).map(|(_, estimate)| 1.1 * estimate.gain).fold(10.0, f64::max);
    out.extend(shown.iter().map(|(rank, curve)| draw(*rank, curve, full_scale)));
    if shown.len() < curves.len() {
        out += &format!("     and {} more, which --format json lists\n", curves.len() - shown.len());
    }
    out
}

fn advice(point: &Point, curves: &[&Curve]) -> String {
    let judged = |verdict: Verdict| curves.iter().filter(move |curve| curve.verdict().0 == verdict);
    let names = |verdict: Verdict| {
        let mut hottest: Vec<_> = judged(verdict).collect();
        hottest.sort_by(|a, b| b.cpu_share.total_cmp(&a.cpu_share));
        let names: Vec<_> = hottest
            .iter()
            .take(NAMED)
            .map(|curve| format!("{} ({:.0}% of CPU)", curve.candidate.name, curve.cpu_share))
            .collect();
        let more = if hottest.len() > NAMED { format!(" and {} more", hottest.len() - NAMED) } else { String::new() };
        (!names.is_empty()).then(|| names.join(", ") + &more)
    };
    let measure = if point.kind() == Kind::Latency { "the latency of" } else { "the time for each" };
    let mut sentences: Vec<String> = Vec::new();
    for (curve, opening) in judged(Verdict::Gain).zip(["Optimise", "Next,", "Next,"]) {
        let (speedup, Estimate { gain, low, high, .. }) = curve.verdict().1;
        let (code, point) = (&curve.candidate.name, &point.name);
        sentences.push(format!("{opening} {code}: making it {speedup}% faster would cut {measure} {point} by {gain:.1}% ({low:.1} to {high:.1})."));
    }
    let unsure = names(Verdict::Unsure);
    if sentences.is_empty() && unsure.is_none() {
        sentences.push(format!("None of the code that was tried holds {} back.", point.name));
    }
    sentences.extend(
        names(Verdict::Negligible)
            .map(|names| format!("Do not bother with {names}: there is little or nothing to gain.")),
    );
    sentences.extend(
        names(Verdict::Loss)
            .map(|names| format!("Speeding up {names} would make things worse, which points to contention.")),
    );
    sentences.extend(unsure.map(|names| format!("There is too little data to judge {names}; record for longer.")));
    sentences.iter().map(|sentence| paragraph(sentence, "  ")).collect()
}

pub fn render(profile: &Profile) -> String {
    let analysis = &profile.analysis;
    let settled = if profile.ending == Some(Reason::Settled) { ", until the ranking settled" } else { "" };
    let (seconds, experiments) = (profile.elapsed_ns as f64 / 1e9, analysis.experiments());
    let mut out =
        format!("Causal profile of {}\n{experiments} experiments in {seconds:.1} s{settled}\n", subject(profile));

    let curves = analysis.curves();
    let mut conclusions = String::new();
    for (point, _) in analysis.points() {
        out.extend(describe_choice(point).map(|choice| paragraph(&format!("Note: {choice}."), "  ")));
        let own: Vec<&Curve> = curves.iter().filter(|curve| curve.point.id == point.id).collect();
        if !own.is_empty() {
            out += &ranking(point, analysis.rate(point.id), &own);
            conclusions += &format!("\n{}", advice(point, &own));
        }
    }
    out += if curves.is_empty() { "\nThere is too little data to say what to optimise.\n" } else { &conclusions };
    out
}
