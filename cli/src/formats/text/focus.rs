//! The text report of `--focus`: all that a profile has on one function.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Result, bail};
use rprofd_estimate::{Curve, Histogram};

use super::{
    WIDTH, causal, describe_targets, off_cpu, paragraph,
    rows::{is_visible, limit, percent},
    shortened, time,
};
use crate::{
    formats::{advice::bare_name, tail},
    profile::{Profile, neighbours::Neighbours},
};

const MAX_ROWS: usize = 10;
/// The most names that an error offers.
const MAX_SUGGESTIONS: usize = 8;
/// The width of the longest bar of a histogram, in characters.
const BAR_CELLS: f64 = 40.0;

/// Finds the one name in the profile that `wanted` stands for: the whole name, or else its last part without the
/// parameters, or else any part of it in any case.
pub fn find<'a>(profile: &'a Profile, wanted: &str) -> Result<&'a str> {
    let sampled = profile.samples.functions.iter().map(|function| function.name.as_str());
    let waiting = profile.off_cpu.functions.iter().map(|function| function.name.as_str());
    let traced = profile.trace.spans.iter().map(|span| span.name.as_str());
    let names: BTreeSet<&str> =
        sampled.chain(waiting).chain(traced).chain(profile.analysis.candidates().map(bare_name)).collect();
    let (wanted, lower_case) = (wanted.trim(), wanted.trim().to_lowercase());
    let is_last_part = |name: &str| {
        let without_parameters = name.rsplit_once('(').filter(|_| name.ends_with(')')).map_or(name, |parts| parts.0);
        without_parameters.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '.']))
    };
    let rules: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &is_last_part, &|name| name.to_lowercase().contains(&lower_case)];
    for rule in rules {
        match names.iter().copied().filter(|name| rule(name)).collect::<Vec<_>>()[..] {
            [] => {}
            [name] => return Ok(name),
            ref several => {
                let listed: Vec<_> = several.iter().take(MAX_SUGGESTIONS).map(|name| shortened(name, WIDTH)).collect();
                bail!("`{wanted}` matches {} functions, such as `{}`", several.len(), listed.join("`, `"))
            }
        }
    }
    bail!("the profile has no function `{wanted}`; `rprofctl report --top 1000` lists those that it has")
}

/// Formats the largest parts of a function's time, with `label` giving the text of each row.
fn table<Key: Copy>(
    title: &str,
    (parts, total_ns): (&BTreeMap<Key, u64>, u64),
    max_rows: usize,
    label: impl Fn(Key) -> String,
) -> String {
    let mut rows: Vec<_> = parts.iter().filter(|&(_, &ns)| is_visible(ns, total_ns)).collect();
    rows.sort_by_key(|&(_, &ns)| Reverse(ns));
    let row =
        |&(&key, &ns): &(&Key, &u64)| format!("{:>5.1}% {:>9}  {}\n", percent(ns, total_ns), time(ns), label(key));
    let more = if rows.len() > max_rows { format!("and {} more\n", rows.len() - max_rows) } else { String::new() };
    let lines: String = rows.iter().take(max_rows).map(row).collect();
    if rows.is_empty() { lines } else { format!("\n{title}\n{lines}{more}") }
}

/// Names a line, and quotes it if the profile holds its file.
fn source_line(profile: &Profile, (file, line): (&str, u32)) -> String {
    let content = profile.attachments.get(file).filter(|_| !file.is_empty());
    let text = content.and_then(|content| content.split(|&byte| byte == b'\n').nth(line as usize - 1));
    let text = String::from_utf8_lossy(text.unwrap_or_default()).replace('\t', " ");
    let place = format!("{}:{line}", shortened(file.rsplit('/').next().unwrap_or_default(), WIDTH));
    format!("{place:<20} {}", shortened(text.trim(), WIDTH)).trim_end().to_owned()
}

/// Formats a function's time, which is of the kind `what` and a part of `all_ns`, with its callers, callees and lines.
fn neighbours(profile: &Profile, what: &str, found: &Neighbours, all_ns: u64) -> String {
    let Neighbours { self_ns, total_ns, callers, callees, lines } = found;
    if *total_ns == 0 {
        return String::new();
    }
    let [own, total] = [*self_ns, *total_ns].map(|ns| format!("{} ({:.1}%)", time(ns), percent(ns, all_ns)));
    let (max_rows, name) = (limit(profile, MAX_ROWS), |name: &str| shortened(name, WIDTH));
    format!("\n{what}: {total} with all that it calls, and {own} by itself\n")
        + &table("Callers", (callers, *total_ns), max_rows, name)
        + &table("Callees", (callees, *total_ns), max_rows, name)
        + &table("Hottest lines, with all that they call", (lines, *total_ns), max_rows, |at| source_line(profile, at))
}

/// Draws the durations of traced calls, with a bar for each power of two.
fn durations(histogram: &Histogram) -> String {
    let Some([p50, p90, p99]) = histogram.percentiles().map(|all| all.map(time)) else { return String::new() };
    let mut by_power: BTreeMap<u32, u64> = BTreeMap::new();
    for (ns, count) in histogram.buckets() {
        let sum = by_power.entry(ns.max(1).ilog2()).or_default();
        *sum = sum.saturating_add(count);
    }
    let highest = by_power.values().copied().max().unwrap_or(1) as f64;
    let bar = |(power, count): (u32, u64)| {
        let cells = "█".repeat((BAR_CELLS * count as f64 / highest).ceil() as usize);
        format!("{:>9} to {:>9} {count:>9}  {cells}\n", time(1 << power), time((1u64 << power).saturating_mul(2)))
    };
    format!("\nDurations of {} calls: p50 {p50}, p90 {p90}, p99 {p99}\n", histogram.count())
        + &by_power.into_iter().map(bar).collect::<String>()
}

fn waits(profile: &Profile, name: &str) -> String {
    let all = profile.off_cpu.summaries();
    let own: Vec<_> = all.iter().filter(|row| row.function == name).collect();
    let total_ns = own.iter().fold(0u64, |sum, row| sum.saturating_add(row.sum.total_ns));
    off_cpu::table("Waits", &own, total_ns, limit(profile, MAX_ROWS))
}

fn curves(profile: &Profile, name: &str) -> String {
    let (analysis, mut out) = (&profile.analysis, String::new());
    let (all, is_own) = (analysis.curves(), |curve: &Curve| bare_name(curve.candidate) == name);
    for (point, _) in analysis.points() {
        let at_point: Vec<&Curve> = all.iter().filter(|curve| curve.point.id == point.id).collect();
        if at_point.iter().any(|curve| is_own(curve)) {
            out += &causal::ranking(analysis, point, &at_point, |_, curve| is_own(curve));
            out.extend(tail::describe_percentiles(analysis, point).map(|sentence| paragraph(&sentence, "  ")));
        }
    }
    out
}

pub fn render(profile: &Profile, name: &str) -> String {
    let (samples, trace) = (&profile.samples, &profile.trace);
    let spans = trace.summaries();
    let histogram = spans.iter().filter(|one| one.span.name == name).flat_map(|one| one.histogram.buckets()).collect();
    let parts = [
        neighbours(profile, "CPU time", &Neighbours::in_samples(samples, name), samples.cpu_ns()),
        neighbours(profile, "Traced wall clock", &Neighbours::in_trace(trace, name), trace.total_ns()),
        durations(&histogram),
        waits(profile, name),
        curves(profile, name),
    ];
    let collectors =
        [("sample", "hottest lines (--sample)"), ("off_cpu", "waits (--off-cpu)"), ("causal", "curves (--causal)")];
    let missing: Vec<&str> = collectors.iter().filter(|one| !profile.has_collector(one.0)).map(|one| one.1).collect();
    let mut out = format!("{} in {}\n{}", shortened(name, 2 * WIDTH), describe_targets(profile), parts.concat());
    if parts.iter().all(String::is_empty) {
        out += "\nThe function has no samples, calls, waits or experiments of its own.\n";
    }
    if !missing.is_empty() {
        out += "\n";
        out += &paragraph(&format!("Not recorded: {}.", missing.join(", ")), "  ");
    }
    out
}
