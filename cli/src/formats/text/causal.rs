//! The causal part of the text report: the ranked curves of each progress point, and then the advice. The advice comes
//! last so that it stays on the screen.

use rprofd_estimate::{Analysis, Curve, Estimate, Verdict};
use rprofd_proto::v1::{Point, candidate::Resource, finished::Reason, point::Kind};

use super::{paragraph, rows::limit};
use crate::{
    formats::{
        advice, chosen_point,
        doubt::{self, name_hottest},
        tail,
    },
    profile::Profile,
    terminal::escape_controls,
};

/// The most curves drawn for one progress point, besides the curves of candidates that the user selected.
const MAX_CURVES: usize = 12;
/// The width of a bar chart to the left of zero, in characters.
const NEGATIVE_CELLS: i32 = 6;
/// The width of a bar chart to the right of zero, in characters.
const POSITIVE_CELLS: i32 = 30;

/// Says what time a curve's candidate includes, such as that of its callees.
pub fn describe_extent(curve: &Curve) -> &'static str {
    match curve.candidate.resource() {
        Resource::Device => "on the device",
        Resource::Data => "accesses in all code",
        _ if curve.candidate.inclusive => "with all that it calls",
        _ => "own time",
    }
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

/// Says how much recording alone slowed the program. Returns `None` if that was not measured.
pub fn describe_overhead(analysis: &Analysis) -> Option<String> {
    let percent = analysis.overhead();
    let of_host = analysis.syscall_cost_ns().map_or_else(String::new, |ns| {
        format!(" It had to hook syscalls, which added about {ns} ns to each syscall of every process on the host.")
    });
    (percent > 0.0).then(|| {
        format!("Recording alone slowed the program by about {percent:.1}%, which the gains allow for.{of_host}")
    })
}

/// Draws a bar from zero to the gain. The confidence interval is shaded inside the bar, and dotted outside it. A gain
/// with no interval has a faint bar.
fn chart(estimate: &Estimate, full_scale: f64) -> String {
    let cell = |value: f64| (value / full_scale * f64::from(POSITIVE_CELLS)).round() as i32;
    let (gain, interval) = (cell(estimate.gain), cell(estimate.low)..=cell(estimate.high));
    let draw = |at: i32| match at {
        0 => '│',
        _ if !(gain.min(0)..=gain.max(0)).contains(&at) => {
            if estimate.has_interval() && interval.contains(&at) {
                '·'
            } else {
                ' '
            }
        }
        _ if !estimate.has_interval() => '░',
        _ if interval.contains(&at) => '▒',
        _ => '█',
    };
    (-NEGATIVE_CELLS..=POSITIVE_CELLS).map(draw).collect()
}

/// Draws one curve: a heading, and a bar for each speedup.
fn draw(analysis: &Analysis, rank: usize, curve: &Curve, full_scale: f64) -> String {
    let extent = describe_extent(curve);
    let rank = if curve.is_ranked() { format!("{rank}.") } else { "-".to_owned() };
    let mut out = format!(
        "{rank:>4} {}  ({}, {extent})\n",
        escape_controls(&describe_code(curve)),
        advice::describe_load(analysis, curve)
    );
    for (speedup, estimate) in &curve.gains {
        let Estimate { gain, low, high, experiments } = estimate;
        let interval =
            if estimate.has_interval() { format!("{low:>+6.1} to {high:>+6.1}") } else { "too few runs".to_owned() };
        let bar = chart(estimate, full_scale);
        out += &format!("     {speedup:>3}% faster {bar} {gain:>+6.1}%  {interval:>16}  {experiments:>4}\n");
        if let Some(p99 @ Estimate { gain, low, high, .. }) = analysis.p99_gain(curve, *speedup) {
            out +=
                &format!("          in p99 {} {gain:>+6.1}%  {low:>+6.1} to {high:>+6.1}\n", chart(&p99, full_scale));
        }
    }
    out
}

/// Draws those curves of one progress point that are `wanted`, given their rank, on a common scale.
pub(super) fn ranking(
    analysis: &Analysis,
    point: &Point,
    curves: &[&Curve],
    wanted: impl Fn(usize, &Curve) -> bool,
) -> String {
    let what = if point.kind() == Kind::Latency { "Latency of" } else { "Progress at" };
    let mut out = format!(
        "\n{what} {} ({})\n{:55}{:>6}  {:>16}  {:>4}\n",
        escape_controls(&point.name),
        rate(analysis.rate(point.id)),
        "",
        "gain",
        "95% interval",
        "runs"
    );
    let shown: Vec<_> = (1..).zip(curves).filter(|(rank, curve)| wanted(*rank, curve)).collect();
    let largest_gain = |curve: &Curve| {
        let in_p99 = curve.gains.iter().filter_map(|(speedup, _)| analysis.p99_gain(curve, *speedup));
        curve.gains.iter().map(|gain| gain.1).chain(in_p99).map(|estimate| estimate.gain).fold(0.0, f64::max)
    };
    let full_scale = shown.iter().map(|(_, curve)| 1.1 * largest_gain(curve)).fold(10.0, f64::max);
    out.extend(shown.iter().map(|(rank, curve)| draw(analysis, *rank, curve, full_scale)));
    if shown.len() < curves.len() {
        out += &format!("     and {} more, which --format json lists\n", curves.len() - shown.len());
    }
    out
}

/// Says of the code with these `names` that its CPU time does not matter, while its waits might.
pub fn describe_untested_waits(profile: &Profile, names: &str) -> String {
    let reason = match profile.causal_waits.has_hidden_waits {
        true => " This recording cannot see every wait of a call, as when its thread does something else meanwhile.",
        false => "",
    };
    format!("Only the CPU time of {names} was tested, and there is little or nothing to gain in that.{reason}")
}

/// Says in sentences what to optimise for one progress point, and what is not worth it.
fn conclusions_at(profile: &Profile, point: &Point, curves: &[Curve]) -> String {
    let analysis = &profile.analysis;
    let at_point = || curves.iter().filter(|curve| curve.point.id == point.id);
    let with_verdict = |verdict: Verdict| at_point().filter(move |curve| curve.verdict().0 == verdict);
    let measure = if point.kind() == Kind::Latency { "the mean latency of" } else { "the time for each" };
    let mut sentences: Vec<String> = Vec::new();
    for (position, curve) in with_verdict(Verdict::Gain).take(3).enumerate() {
        let opening = if position == 0 { advice::verb(curve.candidate) } else { "Next," };
        let wait = advice::describe_wait(profile, curve.candidate).map(|wait| format!(" {wait}")).unwrap_or_default();
        let (speedup, estimate @ Estimate { gain, low, high, .. }) = curve.verdict().1;
        let (code, point) = (describe_code(curve), &point.name);
        let interval =
            if estimate.has_interval() { format!("{low:.1} to {high:.1}") } else { "a rough figure".to_owned() };
        sentences.push(format!(
            "{opening} {code}: making it {speedup}% faster would cut {measure} {point} by {gain:.1}% ({interval}).{wait}"
        ));
    }
    let doubt = doubt::describe(analysis, point, curves);
    sentences.extend(tail::advice(analysis, point, &at_point().collect::<Vec<_>>()));
    let negligible = with_verdict(Verdict::Negligible).filter(|curve| tail::sure_gain(analysis, curve).is_none());
    let (partly_tested, tested): (Vec<_>, Vec<_>) =
        negligible.partition(|curve| advice::may_have_untested_waits(profile, curve.candidate));
    if sentences.is_empty() && doubt.is_none() && partly_tested.is_empty() {
        sentences.push(format!("None of the code that was tried holds {} back.", point.name));
    }
    sentences
        .extend(advice::contended_locks(profile).iter().map(|lock| lock.describe(&at_point().collect::<Vec<_>>())));
    let (user_parts, wholes): (Vec<_>, Vec<_>) =
        tested.into_iter().partition(|curve| advice::has_other_parts(analysis, curve.candidate));
    sentences.extend(
        name_hottest(wholes.into_iter())
            .map(|names| format!("Do not bother with {names}: there is little or nothing to gain.")),
    );
    sentences.extend(name_hottest(user_parts.into_iter()).map(|names| {
        format!("There is little to gain in the CPU time of {names}. Waits and syscalls are ranked by themselves.")
    }));
    sentences.extend(name_hottest(partly_tested.into_iter()).map(|names| describe_untested_waits(profile, &names)));
    sentences.extend(
        name_hottest(with_verdict(Verdict::Loss))
            .map(|names| format!("Speeding up {names} would make things worse, which points to contention.")),
    );
    sentences.extend(doubt);
    sentences.iter().map(|sentence| paragraph(sentence, "  ")).collect()
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let analysis = &profile.analysis;
    let settled = if profile.ending == Some(Reason::Settled) { ", until the ranking settled" } else { "" };
    let (seconds, experiments) = (profile.elapsed_ns as f64 / 1e9, analysis.experiments());
    let mut out = format!("Causal profile{subject}\n{experiments} experiments in {seconds:.1} s{settled}\n");
    out.extend(describe_overhead(analysis).map(|sentence| paragraph(&sentence, "  ")));

    let curves = analysis.curves();
    let mut conclusions = String::new();
    for (point, _) in analysis.points() {
        out.extend(chosen_point::describe(analysis, point).map(|choice| paragraph(&format!("Note: {choice}."), "  ")));
        out.extend(tail::describe_percentiles(analysis, point).map(|sentence| paragraph(&sentence, "  ")));
        let point_curves: Vec<&Curve> = curves.iter().filter(|curve| curve.point.id == point.id).collect();
        if !point_curves.is_empty() {
            out += &ranking(analysis, point, &point_curves, |rank, curve| {
                let is_of_interest = || curve.candidate.selected || tail::sure_gain(analysis, curve).is_some();
                rank <= limit(profile, MAX_CURVES) || (profile.view.top.is_none() && is_of_interest())
            });
            conclusions += &format!("\n{}", conclusions_at(profile, point, &curves));
        }
    }
    let losses = analysis.large_losses();
    if let Some(first) = losses.first() {
        let others = if losses.len() > 1 { format!(" and of {} more", losses.len() - 1) } else { String::new() };
        let loss = "made the program more than twice as slow, which points to contention";
        conclusions += "\n";
        conclusions += &paragraph(&format!("Every speedup of {}{others} {loss}.", first.name), "  ");
    }
    let is_warned = || analysis.warnings().iter().any(|warning| warning.message.starts_with("too little data"));
    if conclusions.is_empty() && !is_warned() {
        conclusions += "\nThere is too little data to say what to optimise.\n";
    }
    out + &conclusions
}
