//! The causal parts of the page: the main conclusion, and a card for each curve.

use maud::{Markup, html};
use rprofd_estimate::{Curve, Estimate, Verdict};
use rprofd_proto::v1::{candidate::Resource, point::Kind};

use super::{MAX_NAME_BYTES, MAX_ROWS, bar, charts, name, omitted_note, signed_percent};
use crate::formats::{
    advice, chosen_point, doubt,
    humanise::shortened,
    text::{describe_code, describe_extent, describe_overhead, describe_untested_waits, rate},
};
use crate::profile::Profile;

/// Returns the CSS class and the caption for a curve's verdict.
fn verdict(profile: &Profile, curve: &Curve) -> (&'static str, &'static str) {
    let is_part = || {
        advice::may_have_untested_waits(profile, curve.candidate)
            || advice::has_other_parts(&profile.analysis, curve.candidate)
    };
    match curve.verdict().0 {
        Verdict::Gain => ("gain", "Worth optimising"),
        Verdict::Loss => ("loss", "Would make it slower"),
        Verdict::Negligible if is_part() => ("", "Nothing to gain in its CPU time"),
        Verdict::Negligible if curve.cpu_share >= 10.0 => ("hot", "Hot, but irrelevant"),
        Verdict::Negligible => ("", "Nothing to gain"),
        Verdict::Unsure => ("", "Too little data"),
    }
}

/// Renders the conclusion at the top of the page: what to optimise, and which hot code is not worth it.
pub fn answer(profile: &Profile, curves: &[Curve]) -> Markup {
    let analysis = &profile.analysis;
    let is_partly_tested = |curve: &Curve| advice::may_have_untested_waits(profile, curve.candidate);
    let overhead = html! { @if let Some(sentence) = describe_overhead(analysis) { p.note { (sentence) } } };
    let doubt_at =
        |point| doubt::describe(analysis, point, curves).map(|sentence| shortened(&sentence, 4 * MAX_NAME_BYTES));
    let Some(best) = curves.iter().find(|curve| curve.verdict().0 == Verdict::Gain) else {
        let mut measured = analysis.points().filter(|(point, _)| curves.iter().any(|curve| curve.point.id == point.id));
        let doubt = measured.find_map(|(point, _)| doubt_at(point));
        let is_sure = !curves.is_empty() && doubt.is_none();
        return html! {
            h1 { @if is_sure { "None of the code that was tried holds the program back" } @else { "There is too little data to say what to optimise" } }
            @if let Some(doubt) = doubt { p { (doubt) } }
            @else if let Some(names) = doubt::name_hottest(curves.iter().filter(|curve| is_partly_tested(curve))) {
                p { (shortened(&describe_untested_waits(profile, &names), 4 * MAX_NAME_BYTES)) }
            }
            (overhead)
        };
    };
    let (speedup, estimate @ Estimate { gain, low, high, experiments }) = best.verdict().1;
    let hot_but_irrelevant =
        curves.iter().filter(|curve| curve.point.id == best.point.id && verdict(profile, curve).0 == "hot");
    let at_point: Vec<&Curve> = curves.iter().filter(|curve| curve.point.id == best.point.id).collect();
    html! {
        h1 { (advice::verb(best.candidate)) " " (name(&describe_code(best))) }
        div.headline {
            p.figure { (format!("{gain:.1}%")) }
            p {
                @if best.point.kind() == Kind::Latency { "less latency of " } @else { "less time for each " }
                (name(&best.point.name)) " (" (rate(analysis.rate(best.point.id))) "), if that code were " b { (speedup) "% faster" } "."
                br;
                span.note {
                    @if estimate.has_interval() { (format!("An estimate from {experiments} experiments. Its 95% interval is {low:.1}% to {high:.1}%.")) }
                    @else { "A rough figure: this speedup has too few experiments for an interval." }
                }
            }
        }
        @if let Some(wait) = advice::describe_wait(profile, best.candidate) { p { (shortened(&wait, 4 * MAX_NAME_BYTES)) } }
        @for lock in advice::contended_locks(profile) { p { (shortened(&lock.describe(&at_point), 4 * MAX_NAME_BYTES)) } }
        @if let Some(choice) = chosen_point::describe(analysis, best.point) { p.note { "Check that this is your unit of work: " (choice) "." } }
        @if let Some(curve) = hot_but_irrelevant.max_by(|a, b| a.cpu_share.total_cmp(&b.cpu_share)) {
            p { "Do not bother with " (name(&curve.candidate.name)) (format!(". It has {:.0}% of the CPU time, and there is little or nothing to gain.", curve.cpu_share)) }
        }
        @if let Some(doubt) = doubt_at(best.point) { p.note { (doubt) } }
        (overhead)
    }
}

/// Renders the cards of the curves, which arrive ranked by their sure gain. Returns `None` if there is no curve.
pub fn curves(profile: &Profile, curves: &[Curve]) -> Option<Markup> {
    // Curves with a gain come first. The rest are ordered by CPU time, so that hot code which does not matter is next.
    let mut shown: Vec<(usize, &Curve)> = curves.iter().enumerate().collect();
    shown
        .sort_by_cached_key(|(_, curve)| (curve.verdict().0 != Verdict::Gain).then(|| (-1e3 * curve.cpu_share) as i64));
    // A curve is shown if it is near the top in this order or in the ranking by gain.
    let mut positions = 0..;
    shown.retain(|&(rank, _)| positions.next() < Some(MAX_ROWS / 2) || rank < MAX_ROWS / 2);
    let first_curve = shown.first()?.1;
    let gains = || shown.iter().flat_map(|(_, curve)| &curve.gains).map(|(_, estimate)| estimate.gain);
    let top = 1.15 * gains().fold(10.0, f64::max);
    let scale = (1.15 * gains().fold(-top / 6.0, f64::min)).max(-top)..top;
    let has_many_points = shown.iter().any(|(_, curve)| curve.point.id != first_curve.point.id);
    let meter_scale =
        shown.iter().map(|(_, curve)| curve.cpu_share.max(curve.verdict().1.1.gain)).fold(10.0, f64::max) / 100.0;
    Some(html! {
        p.note { "Across: how much faster the code is made. Up: how much of the program's time that saves. The band is the 95% interval, where there are three experiments or more." }
        div.controls {
            input #search type="search" placeholder="Search" aria-label="Search the curves";
            select #order aria-label="Order of the curves" {
                option value="place" { "Gains, then hot code" }
                option value="rank" { "Best gain first" }
                option value="cpu" { "Most CPU time first" }
                option value="name" { "By name" }
            }
        }
        div.cards #curves {
            @for (position, (rank, curve)) in shown.iter().enumerate() {
                @let ((speedup, estimate), (class, caption)) = (curve.verdict().1, verdict(profile, curve));
                @let label = shortened(&curve.candidate.name, MAX_NAME_BYTES);
                article data-place=(position) data-rank=(rank) data-cpu=(-curve.cpu_share) data-name=(label) {
                    h3 title=(label) { (name(&curve.candidate.name)) }
                    p { span class={ "tag " (class) } { (caption) } " " small { (describe_extent(curve)) } }
                    @if has_many_points { p.note { "At " (name(&curve.point.name)) } }
                    (charts::curve(&curve.gains, scale.clone()))
                    div.meter { span { "Gain at " (speedup) "%" } (bar("series0", estimate.gain / meter_scale)) b { (signed_percent(estimate.gain)) } }
                    @if curve.candidate.resource() != Resource::Wait {
                        div.meter { span { "CPU time" } (bar("series1", curve.cpu_share / meter_scale)) b { (format!("{:.1}%", curve.cpu_share)) } }
                    }
                    @if profile.analysis.waiting_threads(curve.candidate.id) > 0.0 { p.note { (advice::describe_load(&profile.analysis, curve)) } }
                }
            }
        }
        button #all hidden { "Show all" }
        (omitted_note(curves.len() - shown.len()))
    })
}
