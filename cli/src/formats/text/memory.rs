//! The memory part of the text report: samples by object, by line and by thread, and the cache lines that threads
//! share.

use rprofd_proto::v1::{MemorySource, memory::Object};

use super::{
    WIDTH, paragraph,
    rows::{is_visible, left_out, limit},
    shortened, size,
};
use crate::{
    profile::{
        Profile,
        memory::{Memory, SampleTotals, SourceLocation, level_name},
        sharing::CacheLine,
    },
    terminal::escape_controls,
};

/// The most rows in a table.
const MAX_ROWS: usize = 12;
/// The most source lines or objects that are listed under one row.
const MAX_DETAILS: usize = 3;

/// Says what the samples of a source do and do not measure.
pub fn describe_source(source: MemorySource) -> &'static str {
    match source {
        MemorySource::Timer => {
            "The timer gives addresses weighted by the time spent on them. It measures no latency, cache level or number of accesses."
        }
        MemorySource::Faults => {
            "Each sample is the first touch of a page. It tells nothing of later accesses, latency or cache level."
        }
        _ => {
            "The processor has measured the latency and level of each sampled load. Samples count accesses only with --period; otherwise they are spread evenly over time."
        }
    }
}

/// Says how many samples waited for no access, and how many of the others are resolved. Empty if all were accesses.
pub fn describe_resolution(memory: &Memory) -> String {
    let share = 100.0 * memory.without_access() as f64 / memory.total() as f64;
    match memory.resolved_percent_of_accesses() {
        Some(resolved) if share > 0.0 => format!(
            "In {share:.0}% of the samples the thread was waiting for no access, but was computing or in the kernel. \
             Of the others, {resolved:.0}% are resolved to an address."
        ),
        _ => String::new(),
    }
}

pub fn format_location(SourceLocation { file, line, function, module }: SourceLocation) -> String {
    let function = shortened(if function.is_empty() { "[unknown]" } else { function }, WIDTH);
    match file.rsplit('/').next().filter(|name| !name.is_empty()) {
        Some(name) => format!("{}:{line} in {function}", escape_controls(name)),
        None if module.is_empty() => function,
        None => format!("{function}  ({})", escape_controls(module)),
    }
}

/// Lists what is known of an object: its kind, type, size and allocation site.
pub fn describe_object(object: &Object) -> String {
    let dimension = |&len: &u64| if len == 0 { "[]".to_owned() } else { format!("[{len}]") };
    let shape = shortened(&object.element, WIDTH) + &object.dimensions.iter().map(dimension).collect::<String>();
    let site = (!object.site.is_empty() && !object.name.ends_with(&object.site))
        .then(|| format!("from {}", escape_controls(&object.site)));
    let notes =
        [Some(escape_controls(&object.kind)), Some(shape), (object.bytes > 0).then(|| size(object.bytes)), site];
    let notes: Vec<String> = notes.into_iter().flatten().filter(|note| !note.is_empty()).collect();
    notes.join(", ")
}

/// Formats a row, or returns an empty string if its share is too small to show.
fn row(totals: &SampleTotals, total: u64, text: &str) -> String {
    if !is_visible(totals.samples, total) {
        return String::new();
    }
    let measured: u64 = totals.levels.values().sum();
    let level =
        |(&level, count): (_, &u64)| format!(", {} {:.0}%", level_name(level), 100.0 * *count as f64 / measured as f64);
    let latency = totals
        .mean_latency()
        .map(|cycles| format!("  [{cycles:.0} cycles{}]", totals.levels.iter().map(level).collect::<String>()));
    let in_page_faults = (100 * totals.in_page_faults >= totals.samples)
        .then(|| format!("  [{:.0}% in page faults]", 100.0 * totals.in_page_faults as f64 / totals.samples as f64));
    format!(
        "{:>6.1}% {:>8}  {text}{}\n",
        100.0 * totals.samples as f64 / total as f64,
        totals.samples,
        latency.or(in_page_faults).unwrap_or_default()
    )
}

/// Describes a shared cache line: whether the sharing is false, who writes which bytes, and from where.
pub fn describe_sharing(memory: &Memory, (address, line): (u64, &CacheLine)) -> String {
    let names: Vec<String> =
        line.objects.iter().map(|&object| escape_controls(&memory.objects[object as usize].name)).collect();
    let (verdict, remedy) = if line.is_false_sharing() {
        ("False", "give each thread a line of its own")
    } else {
        ("True", "padding will not help")
    };
    let mut out = format!(
        "  {verdict} sharing in {} at {address:#x}: {} sampled writes; {remedy}\n",
        names.join(" and "),
        line.writes
    );
    for (tid, mask) in line.bytes.iter().take(MAX_ROWS) {
        out += &format!("    thread {tid} writes bytes {} to {}\n", mask.trailing_zeros(), mask.ilog2());
    }
    let mut locations: Vec<String> =
        line.codes.iter().map(|&code| format_location(SourceLocation::of(&memory.codes[code as usize]))).collect();
    locations.dedup();
    out + &locations.iter().take(MAX_DETAILS).map(|location| format!("    at {location}\n")).collect::<String>()
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let (memory, total, seconds) = (&profile.memory, profile.memory.total(), profile.elapsed_ns as f64 / 1e9);
    let mut out =
        format!("Memory{subject}\n{total} samples in {seconds:.1} s, from the source `{}`\n", memory.source());
    out.extend(memory.sources.iter().map(|&source| paragraph(describe_source(source), "")));
    if total == 0 {
        return out;
    }
    out.extend(Some(describe_resolution(memory)).filter(|text| !text.is_empty()).map(|text| paragraph(&text, "")));
    out += "\nBy object, and by line within it\n";
    let (objects, max_rows) = (memory.by_object(), limit(profile, MAX_ROWS));
    let shown = objects.iter().take(max_rows).take_while(|(_, totals)| is_visible(totals.samples, total)).count();
    for (object, totals) in &objects[..shown] {
        out += &row(totals, total, &format!("{}  ({})", shortened(&object.name, WIDTH), describe_object(object)));
        let lines = memory
            .by_line(Some(object))
            .into_iter()
            .take(MAX_DETAILS)
            .filter(|(_, totals)| 200 * totals.samples >= total);
        out.extend(lines.map(|(location, totals)| row(&totals, total, &format!("    {}", format_location(location)))));
    }
    out += &left_out(objects.len() - shown);
    out.extend(
        memory
            .unresolved()
            .iter()
            .map(|(obstacle, totals)| row(totals, total, &format!("unresolved: {}", escape_controls(obstacle)))),
    );
    out += "\nBy line\n";
    out.extend(
        memory
            .by_line(None)
            .into_iter()
            .take(max_rows)
            .map(|(location, totals)| row(&totals, total, &format_location(location))),
    );
    out += "\nBy thread\n";
    for (thread, totals) in memory.by_thread().into_iter().take(max_rows) {
        let share = |(name, object_totals): (&str, SampleTotals)| {
            format!("  {} {:.0}%", shortened(name, 30), 100.0 * object_totals.samples as f64 / totals.samples as f64)
        };
        let shares: String = memory.objects_of_thread(thread).into_iter().take(MAX_DETAILS).map(share).collect();
        out += &row(&totals, total, &format!("thread {}:{shares}", thread.1));
    }
    let lines = memory.sharing.lines();
    if !lines.is_empty() {
        out += "\nCache lines that several threads write\n";
        out.extend(lines.into_iter().take(max_rows).map(|line| describe_sharing(memory, line)));
    }
    out
}
