//! A self-contained HTML report. The page opens with the main conclusion, followed by a section for each collector.
//!
//! The templates escape every value, and the unescaped SVG charts hold only numbers, so no name from a profile can
//! become markup.

mod causal;
mod charts;
mod flame;
mod memory;
mod off_cpu;
mod opencl;
mod source;
mod trace;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Format, Renderer,
    humanise::{describe_targets, run_statistics_cells, shortened, time},
};
use crate::profile::{Profile, Retention};

pub const FORMAT: Format = Format {
    name: "html",
    help: "One page for a browser",
    retention: Retention { wait_timeline: false, ..Retention::ALL },
    check: |_| Ok(()),
    renderer: Renderer::File(|profile| Ok(render(profile).into_bytes())),
};

/// The most rows that a table shows.
const MAX_ROWS: usize = 200;
/// Names are cut to this length, so that the page stays small.
const MAX_NAME_BYTES: usize = 300;
/// Forbids the page every network request, whatever the profile contains.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Renders a name from the profile as code.
fn name(text: &str) -> Markup {
    html! { code { (shortened(text, MAX_NAME_BYTES)) } }
}

fn signed_percent(percent: f64) -> String {
    if percent.abs() < 0.05 { "0.0%".to_owned() } else { format!("{percent:+.1}%") }
}

/// Renders a horizontal bar, filled to `percent` in the colour of the CSS class `class`.
fn bar(class: &str, percent: f64) -> Markup {
    html! { span.bar { i class=(class) style={ "width:" (format!("{:.1}%", percent.clamp(0.0, 100.0))) } {} } }
}

/// Renders a note that `count` rows were left out, or nothing if `count` is zero.
fn omitted_note(count: usize) -> Markup {
    html! { @if count > 0 { p.note { (count) " more are in " code { "--format json" } "." } } }
}

/// Renders a table of at most [`MAX_ROWS`] rows. Each row is a label followed by its values.
fn table(columns: &[&str], rows: impl Iterator<Item = (Markup, Vec<String>)>) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        div.scroll { table {
            thead { tr { @for column in columns { th { (column) } } } }
            tbody { @for (name, values) in rows.iter().take(MAX_ROWS) { tr { td { (name) } @for value in values { td { (value) } } } } }
        } }
        (omitted_note(rows.len().saturating_sub(MAX_ROWS)))
    }
}

fn bench(profile: &Profile) -> Option<Markup> {
    let values = |ns| run_statistics_cells(ns).into();
    let items = profile
        .bench_items()
        .into_iter()
        .map(|item| (html! { (name(item.name)) " " small { (item.category.key) } }, values(item.ns)));
    let duration = (html! { b { "Duration" } }, values(profile.runs.duration()?));
    Some(table(&["In one run", "Median", "RSD", "Least", "Most"], [duration].into_iter().chain(items)))
}

/// Returns the main results of the collectors other than the causal one, as one sentence each.
fn findings(profile: &Profile) -> Vec<Markup> {
    let all = [
        profile.runs.duration().map(|ns| html! { "The median run takes " b { (time(ns.median as u64)) } "." }),
        flame::finding(&profile.samples),
        off_cpu::finding(&profile.off_cpu),
        trace::finding(&profile.trace),
        opencl::finding(&profile.opencl),
        memory::finding(&profile.memory),
        memory::false_sharing_finding(&profile.memory),
    ];
    all.into_iter().flatten().collect()
}

/// Formats `part` as a whole percentage of `total`.
fn percent_of(part: u64, total: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / total.max(1) as f64)
}

fn render(profile: &Profile) -> String {
    let (curves, targets, warnings, findings) =
        (profile.analysis.curves(), describe_targets(profile), profile.warnings(), findings(profile));
    let sections = [
        ("causal", "Causal curves", causal::curves(profile, &curves)),
        ("source", "Source", source::render(profile, &curves)),
        ("bench", "Benchmark", bench(profile)),
        ("waits", "Waits", off_cpu::render(&profile.off_cpu)),
        ("flame", "Flame graph", flame::render(profile)),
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
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                title { "rprofd: " (targets) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    p.subject { b { "rprofd" } " " code { (targets) } " " span { (time(profile.elapsed_ns)) } }
                    nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                }
                section #answer {
                    @if profile.has_collector("causal") { (causal::answer(profile, &curves)) } @else { h1 { @if findings.is_empty() { "Nothing was measured" } @else { "Where the time goes" } } }
                    @if !findings.is_empty() { ul.findings { @for finding in findings { li { (finding) } } } }
                    @if !profile.has_collector("causal") { p.note { "What is busiest need not be what holds the program back. " code { "--causal" } " finds that." } }
                    @for warning in warnings.iter().take(MAX_ROWS) { p.warning { b { "Warning:" } " " (warning.message) } }
                }
                @for (id, title, body) in sections { section id=(id) { h2 { (title) } (body) } }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}
