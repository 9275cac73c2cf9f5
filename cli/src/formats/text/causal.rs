//! The causal part of the text report: the ranked curves of each progress point, and then the advice. The advice comes
//! last so that it stays on the screen.

use rprofd_estimate::{Curve, Estimate, Verdict};
use rprofd_proto::v1::{Point, finished::Reason, point::Kind};

use super::{describe_targets, paragraph};
use crate::{profile::Profile, terminal::escape_controls};

/// The most curves drawn for one progress point, besides the curves of candidates that the user selected.
const MAX_CURVES: usize = 12;
/// The most candidates that one sentence of advice names.
const MAX_NAMES_IN_ADVICE: usize = 3;
/// The width of a bar chart to the left of zero, in characters.
const NEGATIVE_CELLS: i32 = 6;
/// The width of a bar chart to the right of zero, in characters.
const POSITIVE_CELLS: i32 = 30;

/// Says whether a curve's candidate includes its callees.
pub fn describe_extent(curve: &Curve) -> &'static str {
    if curve.candidate.inclusive { "with all that it calls" } else { "own time" }
}

/// The name of a curve's candidate. A function with no symbol is followed by its nearest named caller.
pub fn describe_code(curve: &Curve) -> String {
    match curve.candidate.named_caller.as_str() {
        "" => curve.candidate.name.clone(),
        caller => format!("{} under {caller}", curve.candidate.name),
    }
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.*} a second", usize::from(per_second < 100.0))
}

/// Explains that the daemon chose `point`, and lists the alternatives. Returns `None` for a point that the user or the
/// program named.
pub fn describe_choice(point: &Point) -> Option<String> {
    let (chosen, others) = point.choice.split_first()?;
    let others: Vec<String> =
        others.iter().map(|other| format!("{} (about {})", other.name, rate(other.per_second))).collect();
    let alternatives = if others.is_empty() { String::new() } else { format!(", such as {}", others.join(", ")) };
    Some(format!(
        "no progress point was given or found, so {} was chosen ({}); --progress picks another{alternatives}",
        chosen.name,
        rate(chosen.per_second)
    ))
}

/// Draws a bar from zero to the gain. The confidence interval is shaded inside the bar, and dotted outside it.
fn chart(estimate: &Estimate, full_scale: f64) -> String {
    let cell = |value: f64| (value / full_scale * f64::from(POSITIVE_CELLS)).round() as i32;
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
    (-NEGATIVE_CELLS..=POSITIVE_CELLS).map(draw).collect()
}

/// Draws one curve: a heading, and a bar for each speedup.
fn draw(rank: usize, curve: &Curve, full_scale: f64) -> String {
    let extent = describe_extent(curve);
    let mut out =
        format!("{rank:>3}. {}  ({:.1}% of CPU, {extent})\n", escape_controls(&describe_code(curve)), curve.cpu_share);
    for (speedup, estimate) in &curve.gains {
        let Estimate { gain, low, high, experiments } = estimate;
        out += &format!(
            "     {speedup:>3}% faster {} {gain:>+6.1}%  {low:>+6.1} to {high:>+6.1}  {experiments:>4}\n",
            chart(estimate, full_scale)
        );
    }
    out
}

/// Draws the leading curves of one progress point, on a common scale.
fn ranking(point: &Point, per_second: f64, curves: &[&Curve]) -> String {
    let what = if point.kind() == Kind::Latency { "Latency of" } else { "Progress at" };
    let mut out = format!(
        "\n{what} {} ({})\n{:55}{:>6}  {:>16}  {:>4}\n",
        escape_controls(&point.name),
        rate(per_second),
        "",
        "gain",
        "95% interval",
        "runs"
    );
    let shown: Vec<_> =
        (1..).zip(curves).filter(|(rank, curve)| *rank <= MAX_CURVES || curve.candidate.selected).collect();
    let full_scale =
        shown.iter().flat_map(|(_, curve)| &curve.gains).map(|(_, estimate)| 1.1 * estimate.gain).fold(10.0, f64::max);
    out.extend(shown.iter().map(|(rank, curve)| draw(*rank, curve, full_scale)));
    if shown.len() < curves.len() {
        out += &format!("     and {} more, which --format json lists\n", curves.len() - shown.len());
    }
    out
}

/// Says in sentences what to optimise for one progress point, and what is not worth it.
fn advice(point: &Point, curves: &[&Curve]) -> String {
    let with_verdict = |verdict: Verdict| curves.iter().filter(move |curve| curve.verdict().0 == verdict);
    let names = |verdict: Verdict| {
        let mut hottest: Vec<_> = with_verdict(verdict).collect();
        hottest.sort_by(|a, b| b.cpu_share.total_cmp(&a.cpu_share));
        let names: Vec<_> = hottest
            .iter()
            .take(MAX_NAMES_IN_ADVICE)
            .map(|curve| format!("{} ({:.0}% of CPU)", curve.candidate.name, curve.cpu_share))
            .collect();
        let more = if hottest.len() > MAX_NAMES_IN_ADVICE {
            format!(" and {} more", hottest.len() - MAX_NAMES_IN_ADVICE)
        } else {
            String::new()
        };
        (!names.is_empty()).then(|| names.join(", ") + &more)
    };
    let measure = if point.kind() == Kind::Latency { "the latency of" } else { "the time for each" };
    let mut sentences: Vec<String> = Vec::new();
    for (curve, opening) in with_verdict(Verdict::Gain).zip(["Optimise", "Next,", "Next,"]) {
        let (speedup, Estimate { gain, low, high, .. }) = curve.verdict().1;
        let (code, point) = (describe_code(curve), &point.name);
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
    let mut out = format!(
        "Causal profile of {}\n{experiments} experiments in {seconds:.1} s{settled}\n",
        describe_targets(profile)
    );

    let curves = analysis.curves();
    let mut conclusions = String::new();
    for (point, _) in analysis.points() {
        out.extend(describe_choice(point).map(|choice| paragraph(&format!("Note: {choice}."), "  ")));
        let point_curves: Vec<&Curve> = curves.iter().filter(|curve| curve.point.id == point.id).collect();
        if !point_curves.is_empty() {
            out += &ranking(point, analysis.rate(point.id), &point_curves);
            conclusions += &format!("\n{}", advice(point, &point_curves));
        }
    }
    out += if curves.is_empty() { "\nThere is too little data to say what to optimise.\n" } else { &conclusions };
    out
}
