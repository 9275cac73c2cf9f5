//! The source section of the page: excerpts around the lines that have a causal curve or many samples.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use rprofd_estimate::{Curve, Verdict};

use super::{name, signed_percent};
use crate::profile::Profile;

const MAX_FILES: usize = 12;
const MAX_ANNOTATED_LINES: usize = 60;
const CONTEXT_LINES: u32 = 3;
/// The weight that a line needs to be shown. A line with a curve always reaches it; any other line needs this
/// percentage of the CPU and memory samples together.
const MIN_WEIGHT: f64 = 0.5;

/// What was measured of one source line. `cpu` and `memory` are percentages of all the samples of that kind.
#[derive(Default)]
struct LineMetrics<'a> {
    curve: Option<&'a Curve<'a>>,
    cpu: f64,
    memory: f64,
}

impl LineMetrics<'_> {
    /// Returns the line's importance, by which lines and files are ranked.
    fn weight(&self) -> f64 {
        self.curve.map_or(0.0, |curve| MIN_WEIGHT + curve.headline.1.gain.max(0.0)) + self.cpu + self.memory
    }
}

/// Returns the lines that are worth showing, by file and line number.
fn metrics_by_line<'a>(profile: &'a Profile, curves: &'a [Curve]) -> BTreeMap<&'a str, BTreeMap<u32, LineMetrics<'a>>> {
    let mut all: BTreeMap<&str, BTreeMap<u32, LineMetrics>> = BTreeMap::new();
    let (samples, memory) = (&profile.samples, &profile.memory);
    let (cpu_total, memory_total) = (samples.total() as f64, memory.total() as f64);
    for (&(_, stack), weight) in &samples.weights {
        all.entry(&samples.function(stack).file).or_default().entry(samples.stacks.key(stack).1).or_default().cpu +=
            100.0 * weight.count as f64 / cpu_total;
    }
    for (location, totals) in memory.by_line(None) {
        all.entry(location.file).or_default().entry(location.line).or_default().memory +=
            100.0 * totals.samples as f64 / memory_total;
    }
    // In reverse, so that a line with several curves ends up with the highest ranked.
    for curve in curves.iter().rev() {
        let line = all.entry(&curve.candidate.file).or_default().entry(curve.candidate.line).or_default();
        line.curve = Some(curve);
        if cpu_total == 0.0 {
            line.cpu = curve.cpu_share;
        }
    }
    all.values_mut().for_each(|lines| lines.retain(|&line, metrics| line > 0 && metrics.weight() >= MIN_WEIGHT));
    all
}

/// Renders the most important lines of one file, with their context.
fn excerpt(text: &str, lines: &BTreeMap<u32, LineMetrics>) -> Markup {
    let mut by_weight: Vec<_> = lines.iter().collect();
    by_weight.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
    let shown: BTreeSet<u32> = by_weight
        .iter()
        .take(MAX_ANNOTATED_LINES)
        .flat_map(|&(&line, _)| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES))
        .collect();
    let percent = |share: f64| if share < 0.05 { String::new() } else { format!("{share:.1}%") };
    let any_line = |test: fn(&LineMetrics) -> bool| lines.values().any(test);
    let (has_gain, has_cpu, has_memory) =
        (any_line(|line| line.curve.is_some()), any_line(|line| line.cpu > 0.0), any_line(|line| line.memory > 0.0));
    html! { div.scroll { table.source {
        thead { tr { @if has_gain { th { "Gain" } } @if has_cpu { th { "CPU" } } @if has_memory { th { "Memory" } } th {} th {} } }
        @for (number, code) in (1..).zip(text.lines()).filter(|(number, _)| shown.contains(number)) {
            @let (metrics, follows_gap) = (lines.get(&number), number > 1 && !shown.contains(&(number - 1)));
            @let verdict = metrics.and_then(|line| line.curve).map(Curve::verdict);
            tr.marked[metrics.is_some()].gap[follows_gap] {
                @if has_gain { td { @if let Some((verdict, (speedup, estimate))) = verdict {
                    span.tag.gain[verdict == Verdict::Gain] { (signed_percent(estimate.gain)) " at " (speedup) "%" }
                } } }
                @if has_cpu { td { (percent(metrics.map_or(0.0, |line| line.cpu))) } }
                @if has_memory { td { (percent(metrics.map_or(0.0, |line| line.memory))) } }
                td.note { (number) }
                td { code { (code[..code.floor_char_boundary(200)]) } }
            }
        }
    } } }
}

pub fn render(profile: &Profile, curves: &[Curve]) -> Option<Markup> {
    let with_text = |(path, lines): (&'_ str, BTreeMap<_, _>)| {
        Some((path.to_owned(), profile.attachments.get(path).filter(|_| !path.is_empty())?, lines))
    };
    let mut files: Vec<_> = metrics_by_line(profile, curves)
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .filter_map(with_text)
        .collect();
    let weight = |lines: &BTreeMap<u32, LineMetrics>| lines.values().map(LineMetrics::weight).sum::<f64>();
    files.sort_by(|a, b| weight(&b.2).total_cmp(&weight(&a.2)));
    let lacks_gains = !curves.is_empty() && curves.iter().all(|curve| curve.candidate.line == 0);
    (!files.is_empty()).then(|| {
        html! {
            @if lacks_gains { p.note { "For the gain of each line, record with " code { "--mode line" } "." } }
            @for (rank, (path, text, lines)) in files.iter().take(MAX_FILES).enumerate() {
                details open[rank == 0] { summary { (name(path)) } (excerpt(&String::from_utf8_lossy(text), lines)) }
            }
        }
    })
}
