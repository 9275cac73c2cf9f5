//! The source section of the page: excerpts around the lines that have a causal curve or many samples.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use rprofd_estimate::{Curve, Verdict};

use super::{
    markup::{name, signed_percent},
    section::Section,
    stack_tree::StackTree,
};
use crate::profile::Profile;

const MAX_FILES: usize = 12;
const MAX_ANNOTATED_LINES: usize = 60;
const CONTEXT_LINES: u32 = 3;
const MAX_LINE_BYTES: usize = 200;
/// The most curves whose lines are looked for.
const MAX_CURVES: usize = 500;
/// The weight that a line needs to be shown. A line with a curve always reaches it; any other line needs this
/// percentage of the CPU and memory samples together.
const MIN_WEIGHT: f64 = 0.5;
/// The weight that a line gets for a sure gain. It exceeds all shares, so that a recommended line is always shown.
const SURE_GAIN_WEIGHT: f64 = 1000.0;

/// What was measured of one source line. `cpu` and `memory` are percentages of all the samples of that kind.
#[derive(Default)]
struct LineMetrics<'a> {
    /// The curve of the line itself, as opposed to that of its function.
    curve: Option<&'a Curve<'a>>,
    /// The weight for the curves of the line, and of the function whose heaviest line it is.
    curve_weight: f64,
    cpu: f64,
    memory: f64,
}

impl LineMetrics<'_> {
    /// Returns the line's importance, by which lines and files are ranked.
    fn weight(&self) -> f64 {
        self.curve_weight + self.cpu + self.memory
    }
}

type Lines<'a> = BTreeMap<u32, LineMetrics<'a>>;

/// Returns the lines that are worth showing, by file.
fn metrics_by_line<'a>(
    profile: &'a Profile,
    curves: &'a [Curve],
    stacks: &StackTree<'a>,
) -> BTreeMap<&'a str, Lines<'a>> {
    let mut all: BTreeMap<&str, Lines> = BTreeMap::new();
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
    for (rank, curve) in curves.iter().enumerate().take(MAX_CURVES) {
        let (_, Some((file, number))) = stacks.locate(curve.candidate) else { continue };
        let line = all.entry(file).or_default().entry(number).or_default();
        let for_gain = if curve.verdict().0 == Verdict::Gain { SURE_GAIN_WEIGHT / (1 + rank) as f64 } else { 0.0 };
        line.curve_weight = line.curve_weight.max(MIN_WEIGHT + for_gain);
        if curve.candidate.line > 0 && line.curve.is_none() {
            line.curve = Some(curve);
            if cpu_total == 0.0 {
                line.cpu = curve.cpu_share;
            }
        }
    }
    all.values_mut().for_each(|lines| lines.retain(|&line, metrics| line > 0 && metrics.weight() >= MIN_WEIGHT));
    all
}

/// The part of one file that the page shows.
struct Excerpt<'a> {
    path: &'a str,
    metrics: Lines<'a>,
    /// The most important lines and their context, by number.
    text: BTreeMap<u32, String>,
}

impl<'a> Excerpt<'a> {
    fn new(path: &'a str, content: &[u8], metrics: Lines<'a>) -> Self {
        let mut by_weight: Vec<_> = metrics.iter().collect();
        by_weight.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
        let with_context =
            |&(&line, _): &(&u32, _)| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
        let shown: BTreeSet<u32> = by_weight.iter().take(MAX_ANNOTATED_LINES).flat_map(with_context).collect();
        let content = String::from_utf8_lossy(content);
        let lines = (1..).zip(content.lines()).filter(|(number, _)| shown.contains(number));
        let text = lines.map(|(number, code)| (number, code[..code.floor_char_boundary(MAX_LINE_BYTES)].to_owned()));
        Self { path, metrics, text: text.collect() }
    }

    fn render(&self, file: usize) -> Markup {
        let percent = |share: f64| if share < 0.05 { String::new() } else { format!("{share:.1}%") };
        let any_line = |test: fn(&LineMetrics) -> bool| self.metrics.values().any(test);
        let (has_gain, has_cpu, has_memory) = (
            any_line(|line| line.curve.is_some()),
            any_line(|line| line.cpu > 0.0),
            any_line(|line| line.memory > 0.0),
        );
        html! { table.source {
            thead { tr { @if has_gain { th { "Gain" } } @if has_cpu { th { "CPU" } } @if has_memory { th { "Memory" } } th { "Line" } th {} } }
            @for (&number, code) in &self.text {
                @let (metrics, follows_gap) = (self.metrics.get(&number), number > 1 && !self.text.contains_key(&(number - 1)));
                @let verdict = metrics.and_then(|line| line.curve).map(Curve::verdict);
                tr.marked[metrics.is_some()].gap[follows_gap] id=(anchor(file, number)) {
                    @if has_gain { td { @if let Some((verdict, (speedup, estimate))) = verdict {
                        span.tag.gain[verdict == Verdict::Gain] { (signed_percent(estimate.gain)) " at " (speedup) "%" }
                    } } }
                    @if has_cpu { td { (percent(metrics.map_or(0.0, |line| line.cpu))) } }
                    @if has_memory { td { (percent(metrics.map_or(0.0, |line| line.memory))) } }
                    td.note { (number) }
                    td { code { (code) } }
                }
            }
        } }
    }
}

fn anchor(file: usize, line: u32) -> String {
    format!("line-{file}-{line}")
}

/// The excerpts of the most important files, in order of importance.
pub struct Excerpts<'a> {
    files: Vec<Excerpt<'a>>,
    omitted: usize,
}

impl<'a> Excerpts<'a> {
    pub fn of(profile: &'a Profile, curves: &'a [Curve], stacks: &StackTree<'a>) -> Self {
        let mut files: Vec<_> = metrics_by_line(profile, curves, stacks)
            .into_iter()
            .filter(|(path, lines)| !path.is_empty() && !lines.is_empty())
            .filter_map(|(path, lines)| Some((path, profile.attachments.get(path)?, lines)))
            .collect();
        let weight = |lines: &Lines| lines.values().map(LineMetrics::weight).sum::<f64>();
        files.sort_by(|a, b| weight(&b.2).total_cmp(&weight(&a.2)));
        let omitted = files.len().saturating_sub(MAX_FILES);
        let files = files.into_iter().take(MAX_FILES).map(|(path, content, lines)| Excerpt::new(path, content, lines));
        Self { files: files.collect(), omitted }
    }

    /// Returns the id of the element that shows a line, if there is one.
    pub fn anchor(&self, path: &str, line: u32) -> Option<String> {
        let file = self.files.iter().position(|file| file.path == path && file.text.contains_key(&line))?;
        Some(anchor(file, line))
    }

    pub fn section(&self, curves: &[Curve]) -> Option<Section> {
        let lacks_gains = !curves.is_empty() && curves.iter().all(|curve| curve.candidate.line == 0);
        let body = html! {
            @if lacks_gains { p.note { "For the gain of each line, record with " code { "--mode line" } "." } }
            @for (rank, file) in self.files.iter().enumerate() {
                details open[rank == 0] { summary { (name(file.path)) } (file.render(rank)) }
            }
            @if self.omitted > 0 { p.note { (self.omitted) " files with fewer samples are left out." } }
        };
        (!self.files.is_empty()).then(|| Section { id: "source", title: "Source", findings: Vec::new(), body })
    }
}
