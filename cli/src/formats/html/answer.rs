//! The summary at the top of the page: the causal recommendation or the strongest finding, the other findings, and
//! the warnings.

use maud::{Markup, html};
use rprofd_estimate::{Curve, Estimate, Verdict};
use rprofd_proto::v1::{Point, point::Kind};

use super::{
    curves::verdict,
    links::{self, Links},
    markup::{name, omitted_note, sentence},
    section::{Finding, Section},
};
use crate::{
    formats::{
        advice, chosen_point, doubt, tail,
        text::{describe_code, describe_overhead, describe_untested_waits, rate},
    },
    profile::Profile,
    terminal::escape_controls,
};

const MAX_WARNINGS: usize = 200;

/// Renders the causal conclusion: what to optimise, and which hot code is not worth it.
fn recommendation<'a>(profile: &Profile, curves: &[Curve<'a>], links: &Links<'a>) -> Markup {
    let analysis = &profile.analysis;
    let is_partly_tested = |curve: &Curve| advice::may_have_untested_waits(profile, curve.candidate);
    let overhead = html! { @if let Some(text) = describe_overhead(analysis) { p.note { (text) } } };
    let doubt_at = |point| doubt::describe(analysis, point, curves).map(|text| sentence(&text));
    let at = |point: &Point| curves.iter().filter(|curve| curve.point.id == point.id).collect::<Vec<_>>();
    let percentiles = html! { @for (point, _) in analysis.points() {
        @if let Some(text) = tail::advice(analysis, point, &at(point)) { p { (sentence(&text)) } }
        @if let Some(text) = tail::describe_percentiles(analysis, point) { p.note { (sentence(&text)) } }
    } };
    let Some(best) = curves.iter().find(|curve| curve.verdict().0 == Verdict::Gain) else {
        let mut measured = analysis.points().filter(|(point, _)| curves.iter().any(|curve| curve.point.id == point.id));
        let doubt = measured.find_map(|(point, _)| doubt_at(point));
        let is_sure = !curves.is_empty() && doubt.is_none();
        let (helps_tail, losses) =
            (curves.iter().any(|curve| tail::sure_gain(analysis, curve).is_some()), analysis.large_losses());
        return html! {
            h1 {
                @if helps_tail { "Only the slowest requests have a sure gain" }
                @else if curves.is_empty() && !losses.is_empty() { "Every speedup made the program more than twice as slow" }
                @else if is_sure { "None of the code that was tried holds the program back" } @else { "There is too little data to say what to optimise" }
            }
            (percentiles)
            @if let Some(doubt) = doubt { p { (doubt) } }
            @else if let Some(names) = doubt::name_hottest(curves.iter().filter(|curve| is_partly_tested(curve))) {
                p { (sentence(&describe_untested_waits(profile, &names))) }
            }
            (overhead)
        };
    };
    let (speedup, estimate @ Estimate { gain, low, high, experiments }) = best.verdict().1;
    let hot_but_irrelevant =
        curves.iter().filter(|curve| curve.point.id == best.point.id && verdict(profile, curve).0 == "hot");
    let at_point = at(best.point);
    html! {
        h1 { (advice::verb(best.candidate)) " " (name(&describe_code(best))) }
        div.headline {
            p.figure { (format!("{gain:.1}%")) }
            p {
                @if best.point.kind() == Kind::Latency { "less mean latency of " } @else { "less time for each " }
                (name(&best.point.name)) " (" (rate(analysis.rate(best.point.id))) "), if that code were " b { (speedup) "% faster" } "."
                br;
                span.note {
                    @if estimate.has_interval() { (format!("An estimate from {experiments} experiments. Its 95% interval is {low:.1}% to {high:.1}%.")) }
                    @else { "A rough figure: this speedup has too few experiments for an interval." }
                }
            }
        }
        p.next {
            "Go to" (links::list([Some(html! { a href="#causal&causal.order=" { "its curve" } })].into_iter().chain(links.to_candidate(best.candidate))))
            @if !profile.has_collector("sample") { span.note { "(for a flame graph with source lines, record with " code { "--sample" } ")" } }
        }
        (percentiles)
        @if let Some(wait) = advice::describe_wait(profile, best.candidate) { p { (sentence(&wait)) } }
        @for lock in advice::contended_locks(profile) { p { (sentence(&lock.describe(&at_point))) } }
        @if let Some(choice) = chosen_point::describe(analysis, best.point) { p.note { "Check that this is your unit of work: " (sentence(&choice)) "." } }
        @if let Some(curve) = hot_but_irrelevant.max_by(|a, b| a.cpu_share.total_cmp(&b.cpu_share)) {
            p { "Do not bother with " (name(&curve.candidate.name)) (format!(". It has {:.0}% of the CPU time, and there is little or nothing to gain.", curve.cpu_share)) }
        }
        @if let Some(doubt) = doubt_at(best.point) { p.note { (doubt) } }
        (overhead)
    }
}

pub fn render<'a>(profile: &Profile, curves: &[Curve<'a>], sections: &[Section], links: &Links<'a>) -> Markup {
    let mut findings: Vec<(&Finding, &Section)> =
        sections.iter().flat_map(|section| section.findings.iter().map(move |finding| (finding, section))).collect();
    findings.sort_by_key(|(finding, _)| finding.is_weak);
    let (is_causal, warnings) = (profile.has_collector("causal"), profile.warnings());
    let can_lead = !is_causal && findings.first().is_some_and(|(finding, _)| !finding.is_weak);
    let lead = can_lead.then(|| findings.remove(0));
    let link = |section: &Section| links::list([Some(html! { a href={ "#" (section.id) } { (section.title) } })]);
    html! {
        @if is_causal { (recommendation(profile, curves, links)) }
        @else if let Some((finding, section)) = lead { h1 { (finding.sentence) } p.next { "Go to" (link(section)) } }
        @else if sections.is_empty() { h1 { "Nothing was measured" } }
        @else if findings.is_empty() { h1 { "Where the time goes" } }
        @else { h1 { "There is too little data to say where the time goes" } }
        @if !findings.is_empty() {
            ul.findings { @for (finding, section) in findings { li.note[finding.is_weak] { (finding.sentence) (link(section)) } } }
        }
        @if !is_causal { p.note { "What is busiest need not be what holds the program back. " code { "--causal" } " finds that." } }
        @for warning in warnings.iter().take(MAX_WARNINGS) { p.warning { b { "Warning:" } " " (escape_controls(&warning.message)) } }
        (omitted_note(warnings.len().saturating_sub(MAX_WARNINGS)))
    }
}
