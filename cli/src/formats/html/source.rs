//! The lines that have a gain or samples, among their neighbours.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use rprofd_estimate::{Curve, Verdict};

use super::{name, signed};
use crate::profile::Profile;

const FILES: usize = 12;
const LINES: usize = 60;
const CONTEXT: u32 = 3;
/// A line with no gain needs this percentage of some samples.
const LEAST_SHARE: f64 = 0.5;

#[derive(Default)]
struct Figures<'a> {
    curve: Option<&'a Curve<'a>>,
    cpu: f64,
    memory: f64,
}

impl Figures<'_> {
    fn weight(&self) -> f64 {
        self.curve.map_or(0.0, |curve| LEAST_SHARE + curve.headline.1.gain.max(0.0)) + self.cpu + self.memory
    }
}

fn figures<'a>(profile: &'a Profile, curves: &'a [Curve]) -> BTreeMap<&'a str, BTreeMap<u32, Figures<'a>>> {
    let mut all: BTreeMap<&str, BTreeMap<u32, Figures>> = BTreeMap::new();
    let (samples, memory) = (&profile.samples, &profile.memory);
    let (cpu_total, memory_total) = (samples.total() as f64, memory.total() as f64);
    for (&(_, stack), weight) in &samples.weights {
        all.entry(&samples.function(stack).file).or_default().entry(samples.stacks.key(stack).1).or_default().cpu +=
            100.0 * weight.count as f64 / cpu_total;
    }
    for (place, tally) in memory.by_line(None) {
        all.entry(place.file).or_default().entry(place.line).or_default().memory +=
            100.0 * tally.samples as f64 / memory_total;
    }
    for curve in curves.iter().rev() {
        let line = all.entry(&curve.candidate.file).or_default().entry(curve.candidate.line).or_default();
        (line.curve, line.cpu) = (Some(curve), if cpu_total > 0.0 { line.cpu } else { curve.cpu_share });
    }
    all.values_mut().for_each(|lines| lines.retain(|&line, figures| line > 0 && figures.weight() >= LEAST_SHARE));
    all
}

fn excerpt(text: &str, lines: &BTreeMap<u32, Figures>) -> Markup {
    let mut weightiest: Vec<_> = lines.iter().collect();
    weightiest.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
    let shown: BTreeSet<u32> = weightiest
        .iter()
        .take(LINES)
        .flat_map(|&(&line, _)| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT))
        .collect();
    let percent = |share: f64| if share < 0.05 { String::new() } else { format!("{share:.1}%") };
    let has = |test: fn(&Figures) -> bool| lines.values().any(test);
    let (has_gain, has_cpu, has_memory) =
        (has(|one| one.curve.is_some()), has(|one| one.cpu > 0.0), has(|one| one.memory > 0.0));
    html! { div.scroll { table.source {
        thead { tr { @if has_gain { th { "Gain" } } @if has_cpu { th { "CPU" } } @if has_memory { th { "Memory" } } th {} th {} } }
        @for (number, code) in (1..).zip(text.lines()).filter(|(number, _)| shown.contains(number)) {
            @let (figures, follows_gap) = (lines.get(&number), number > 1 && !shown.contains(&(number - 1)));
            @let verdict = figures.and_then(|one| one.curve).map(Curve::verdict);
            tr.marked[figures.is_some()].gap[follows_gap] {
                @if has_gain { td { @if let Some((verdict, (speedup, estimate))) = verdict {
                    span.tag.gain[verdict == Verdict::Gain] { (signed(estimate.gain)) " at " (speedup) "%" }
                } } }
                @if has_cpu { td { (percent(figures.map_or(0.0, |one| one.cpu))) } }
                @if has_memory { td { (percent(figures.map_or(0.0, |one| one.memory))) } }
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
    let mut files: Vec<_> =
        figures(profile, curves).into_iter().filter(|(_, lines)| !lines.is_empty()).filter_map(with_text).collect();
    let weight = |lines: &BTreeMap<u32, Figures>| lines.values().map(Figures::weight).sum::<f64>();
    files.sort_by(|a, b| weight(&b.2).total_cmp(&weight(&a.2)));
    let lacks_gains = !curves.is_empty() && curves.iter().all(|curve| curve.candidate.line == 0);
    (!files.is_empty()).then(|| {
        html! {
            @if lacks_gains { p.note { "For the gain of each line, record with " code { "--mode line" } "." } }
            @for (rank, (path, text, lines)) in files.iter().take(FILES).enumerate() {
                details open[rank == 0] { summary { (name(path)) } (excerpt(&String::from_utf8_lossy(text), lines)) }
            }
        }
    })
}
