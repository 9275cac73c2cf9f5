//! One page that needs nothing but a browser. It opens on the answer, and has a section for each collector.
//!
//! The templates escape every value. The charts hold only numbers, so no name from a profile is ever markup.

mod causal;
mod charts;
mod flame;
mod memory;
mod opencl;
mod source;
mod trace;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::words::{shortened, spread_of_runs, subject, time};
use crate::profile::Profile;

/// Rows of any one table.
const ROWS: usize = 200;
/// Longer names are cut, so that the page stays small.
const LONGEST_NAME: usize = 300;
/// No request leaves the page, whatever is in it.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

fn name(text: &str) -> Markup {
    html! { code { (shortened(text, LONGEST_NAME)) } }
}

fn signed(percent: f64) -> String {
    if percent.abs() < 0.05 { "0.0%".to_owned() } else { format!("{percent:+.1}%") }
}

fn bar(class: &str, percent: f64) -> Markup {
    html! { span.bar { i class=(class) style={ "width:" (format!("{:.1}%", percent.clamp(0.0, 100.0))) } {} } }
}

fn left_out(count: usize) -> Markup {
    html! { @if count > 0 { p.note { (count) " more are in " code { "--format json" } "." } } }
}

/// The first cell of a row is its name, and the rest are figures.
fn table(columns: &[&str], rows: impl Iterator<Item = (Markup, Vec<String>)>) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        div.scroll { table {
            thead { tr { @for column in columns { th { (column) } } } }
            tbody { @for (name, figures) in rows.iter().take(ROWS) { tr { td { (name) } @for figure in figures { td { (figure) } } } } }
        } }
        (left_out(rows.len().saturating_sub(ROWS)))
    }
}

fn bench(profile: &Profile) -> Option<Markup> {
    let figures = |ns| spread_of_runs(ns).into();
    let items = profile
        .bench_items()
        .into_iter()
        .map(|item| (html! { (name(item.name)) " " small { (item.kind) } }, figures(item.ns)));
    let duration = (html! { b { "Duration" } }, figures(profile.runs.duration()?));
    Some(table(&["In one run", "Median", "RSD", "Least", "Most"], [duration].into_iter().chain(items)))
}

/// What each collector but the causal one has found, in a sentence.
fn findings(profile: &Profile) -> Vec<Markup> {
    let share = |part: u64, whole: u64| format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64);
    let (samples, memory) = (&profile.samples, &profile.memory);
    let spans = profile.trace.summaries();
    let all = [
        profile.runs.duration().map(|ns| html! { "The median run takes " b { (time(ns.median as u64)) } "." }),
        samples.summaries().first().map(|top| html! { (name(top.name)) " has the most CPU time: " b { (share(top.own, samples.total())) } "." }),
        spans.iter().max_by_key(|one| one.tally.self_ns).map(|top| html! { (name(&top.span.label)) " has the most time of its own: " b { (time(top.tally.self_ns)) } "." }),
        profile.opencl.commands().first().map(|(top, tally)| html! { (name(&top.name)) " keeps the device busiest: " b { (time(tally.total_ns)) } "." }),
        memory.by_object().first().map(|(top, tally)| html! { (name(&top.name)) " has the most memory samples: " b { (share(tally.samples, memory.total())) } "." }),
        memory.sharing.lines().iter().find(|(_, line)| line.is_false()).map(|(_, line)| html! {
            "Threads " b { "falsely share" } " a cache line of " (name(&memory.objects[line.object as usize].name)) "."
        }),
    ];
    all.into_iter().flatten().collect()
}

pub fn render(profile: &Profile) -> String {
    let (curves, subject, warnings, findings) =
        (profile.analysis.curves(), subject(profile), profile.warnings(), findings(profile));
    let sections = [
        ("causal", "Causal curves", causal::curves(&curves)),
        ("source", "Source", source::render(profile, &curves)),
        ("bench", "Benchmark", bench(profile)),
        ("flame", "Flame graph", flame::render(&profile.samples)),
        ("calls", "Call tree", trace::call_tree(profile)),
        ("ranks", "Ranks", trace::ranks(profile)),
        ("opencl", "OpenCL", opencl::render(&profile.opencl)),
        ("memory", "Memory", memory::render(&profile.memory)),
    ];
    let sections: Vec<_> = sections.into_iter().filter_map(|(id, title, body)| Some((id, title, body?))).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "rprofd: " (subject) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.subject { b { "rprofd" } " " code { (subject) } " " span { (time(profile.elapsed_ns)) } }
                    nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                }
                section #answer {
                    @if profile.has("causal") { (causal::answer(&profile.analysis, &curves)) } @else { h1 { @if findings.is_empty() { "Nothing was measured" } @else { "Where the time goes" } } }
                    @if !findings.is_empty() { ul.findings { @for finding in findings { li { (finding) } } } }
                    @if !profile.has("causal") { p.note { "What is busiest need not be what holds the program back. " code { "--causal" } " finds that." } }
                    @for warning in warnings.iter().take(ROWS) { p.warning { b { "Warning:" } " " (warning.message) } }
                }
                @for (id, title, body) in sections { section id=(id) { h2 { (title) } (body) } }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}
