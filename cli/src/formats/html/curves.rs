//! The causal section of the page: a card for each curve. `script/curve_cards.js` orders and filters the cards, and
//! `script/curve_chart.js` draws their charts.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rprofd_estimate::{Curve, Estimate, Verdict};
use serde_json::{Value, json};

use super::{
    links::{self, Links},
    markup::{bar, elided, name, omitted_note, short_name, signed_percent},
    section::Section,
};
use crate::{
    formats::{
        advice, tail,
        text::{describe_code, describe_extent},
    },
    profile::Profile,
};

/// A curve is shown if it is this near the top by rank, by gain or in the order of the page.
const MAX_CURVES_BY_ORDER: usize = 100;
const MAX_TITLE_BYTES: usize = 110;

/// Returns the CSS class and the caption for a curve's verdict.
pub fn verdict(profile: &Profile, curve: &Curve) -> (&'static str, &'static str) {
    let is_part = || {
        advice::may_have_untested_waits(profile, curve.candidate)
            || advice::has_other_parts(&profile.analysis, curve.candidate)
    };
    match curve.verdict().0 {
        Verdict::Gain => ("gain", "Worth optimising"),
        _ if tail::sure_gain(&profile.analysis, curve).is_some() => ("gain", "Worth optimising for p99"),
        Verdict::Loss => ("loss", "Would make it slower"),
        Verdict::Negligible if is_part() => ("nothing", "Nothing to gain in its CPU time"),
        Verdict::Negligible if curve.cpu_share >= 10.0 => ("hot", "Hot, but irrelevant"),
        Verdict::Negligible => ("nothing", "Nothing to gain"),
        Verdict::Unsure => ("unsure", "Too little data"),
    }
}

/// Returns the gain that a curve's card quotes.
fn quoted_gain(curve: &Curve) -> f64 {
    curve.verdict().1.1.gain
}

/// Returns the curves to show. Those with a gain come first, by rank. The rest are ordered by CPU time, so that hot code
/// which does not matter is next.
fn shown<'a, 'b>(profile: &Profile, curves: &'a [Curve<'b>]) -> Vec<&'a Curve<'b>> {
    let mut gains: Vec<f64> = curves.iter().map(quoted_gain).collect();
    gains.sort_by(|a, b| b.total_cmp(a));
    let min_gain = gains.get(MAX_CURVES_BY_ORDER).copied().unwrap_or(f64::NEG_INFINITY);
    let has_gain =
        |curve: &Curve| curve.verdict().0 == Verdict::Gain || tail::sure_gain(&profile.analysis, curve).is_some();
    let mut ranked: Vec<(usize, &Curve)> = curves.iter().enumerate().collect();
    ranked.sort_by_cached_key(|(_, curve)| (!has_gain(curve)).then(|| (-1e3 * curve.cpu_share) as i64));
    let near_top = ranked
        .into_iter()
        .enumerate()
        .filter(|&(position, (rank, curve))| position.min(rank) < MAX_CURVES_BY_ORDER || quoted_gain(curve) > min_gain);
    near_top.map(|(_, (_, curve))| curve).collect()
}

fn interval(estimate: &Estimate) -> String {
    match estimate.has_interval() {
        true => format!("{} to {}", signed_percent(estimate.low), signed_percent(estimate.high)),
        false => "too few runs".to_owned(),
    }
}

/// Returns the points of a chart, as `[speedup, gain, low, high, experiments]`. With no interval, its ends are null.
fn chart_points(gains: &[(u32, Estimate)]) -> String {
    let rounded = |percent: f64| format!("{percent:.1}").parse::<f64>().ok();
    let point = |(speedup, estimate): &(u32, Estimate)| {
        let [low, high] = [estimate.low, estimate.high].map(|end| rounded(end).filter(|_| estimate.has_interval()));
        json!([speedup, rounded(estimate.gain), low, high, estimate.experiments])
    };
    Value::from_iter(gains.iter().map(point)).to_string()
}

/// Renders the points of a curve as a table. `subject` names the gain.
fn figures(subject: &str, gains: &[(u32, Estimate)]) -> Markup {
    html! { @if !gains.is_empty() { table.figures {
        thead { tr { th { "Faster" } th { (subject) } th { "95% interval" } th { "Runs" } } }
        tbody { @for (speedup, estimate) in gains {
            tr { td { (speedup) "%" } td { (signed_percent(estimate.gain)) } td { (interval(estimate)) } td { (estimate.experiments) } }
        } }
    } } }
}

/// Returns a curve's gains in the 99th percentile, at the speedups that have one.
fn tail_gains(profile: &Profile, curve: &Curve) -> Vec<(u32, Estimate)> {
    let in_p99 = |&(speedup, _): &(u32, Estimate)| Some((speedup, profile.analysis.p99_gain(curve, speedup)?));
    curve.gains.iter().filter_map(in_p99).collect()
}

/// Renders one card. `full_bar` is the percentage that fills a bar.
fn card<'a>(profile: &Profile, curve: &Curve<'a>, full_bar: f64, names_point: bool, links: &Links<'a>) -> Markup {
    let ((speedup, estimate), (class, caption)) = (curve.verdict().1, verdict(profile, curve));
    let code = describe_code(curve);
    let tail_gains = tail_gains(profile, curve);
    html! {
        article data-name=(short_name(&code)) data-gain=(estimate.gain) data-cpu=(curve.cpu_share) data-verdict=(class) data-point=(curve.point.id) {
            div.title {
                h3 title=(short_name(&code)) { code { (elided(&code, MAX_TITLE_BYTES)) } }
                button.hide aria-label="Hide this curve" { "Hide" }
            }
            p { span class={ "tag " (class) } { (caption) } " " small { (describe_extent(curve)) } }
            @if names_point { p.note { "At " (name(&curve.point.name)) } }
            div.curve data-points=(chart_points(&curve.gains)) data-tail=(chart_points(&tail_gains)) {}
            div.meter.quoted {
                span { "Gain at " (speedup) "%" } (bar("series0", 100.0 * estimate.gain / full_bar)) b { (signed_percent(estimate.gain)) }
                small { (interval(&estimate)) }
            }
            @if let Some((speedup, estimate)) = tail_gains.iter().min_by_key(|(other, _)| other.abs_diff(speedup)) {
                div.meter.tail {
                    span { "p99 at " (speedup) "%" } (bar("series3", 100.0 * estimate.gain / full_bar)) b { (signed_percent(estimate.gain)) }
                    small { "dashed line; " (interval(estimate)) }
                }
            }
            @if advice::uses_cpu(curve.candidate) {
                div.meter { span { "CPU time" } (bar("series1", 100.0 * curve.cpu_share / full_bar)) b { (format!("{:.1}%", curve.cpu_share)) } }
            }
            @if profile.analysis.waiting_threads(curve.candidate.id) > 0.0 { p.note { (advice::describe_load(&profile.analysis, curve)) } }
            (links::list(links.to_candidate(curve.candidate)))
            details { summary { "Figures" } (figures("Gain", &curve.gains)) (figures("Gain in p99", &tail_gains)) }
        }
    }
}

/// `curves` arrive ranked by their sure gain.
pub fn section<'a>(profile: &Profile, curves: &[Curve<'a>], links: &Links<'a>) -> Option<Section> {
    let shown = Some(shown(profile, curves)).filter(|shown| !shown.is_empty())?;
    let points: BTreeMap<u32, &str> = shown.iter().map(|curve| (curve.point.id, curve.point.name.as_str())).collect();
    let in_p99 = shown.iter().flat_map(|curve| tail_gains(profile, curve)).map(|(_, estimate)| estimate.gain);
    let full_bar = shown.iter().map(|curve| curve.cpu_share.max(quoted_gain(curve))).chain(in_p99).fold(10.0, f64::max);
    let body = html! {
        p.note {
            "Across: how much faster the code is made. Up: how much of the program's time that saves. The band is the 95% "
            "interval. A hollow point has too few experiments for one, and a triangle marks a value beyond the chart."
        }
        div.controls {
            input #search type="search" placeholder="Search" aria-label="Search the curves" autocomplete="off";
            select #order aria-label="Order of the curves" autocomplete="off" {
                option value="" { "Sure gains, then hot code" }
                option value="gain" { "Best gain first" }
                option value="cpu" { "Most CPU time first" }
                option value="name" { "By name" }
            }
            select #verdict aria-label="Verdict" autocomplete="off" {
                option value="" { "Any verdict" }
                option value="gain" { "Worth optimising" }
                option value="gain loss hot nothing" { "Enough data" }
                option value="hot nothing" { "Nothing to gain" }
                option value="loss" { "Would make it slower" }
                option value="unsure" { "Too little data" }
            }
            select #point aria-label="Progress point" autocomplete="off" hidden[points.len() == 1] {
                option value="" { "All progress points" }
                @for (id, point) in &points { option value=(id) { (elided(point, MAX_TITLE_BYTES)) } }
            }
            select #scale aria-label="Scale of the charts" autocomplete="off" {
                option value="" { "One scale" }
                option value="own" { "Fit each chart" }
            }
        }
        div.cards #curves { @for curve in &shown { (card(profile, curve, full_bar, points.len() > 1, links)) } }
        div.controls.more { span.note #curve-count role="status" {} button #all hidden { "Show all" } button #unhide hidden {} }
        (omitted_note(curves.len() - shown.len()))
    };
    Some(Section { id: "causal", title: "Causal curves", findings: Vec::new(), body })
}
