//! Memory samples by object, by line and by thread, and the cache lines that threads share.

use rprofd_proto::v1::{MemorySource, memory::Object};

use super::{WIDTH, paragraph, shortened, size, subject};
use crate::{
    profile::{
        Profile,
        memory::{Memory, Position, Tally, level_name},
        sharing::Line,
    },
    terminal::plain,
};

/// Rows of a table, and entries under a row.
const ROWS: usize = 12;
const DETAILS: usize = 3;

pub fn meaning(source: MemorySource) -> &'static str {
    match source {
        MemorySource::Timer => {
            "The timer gives addresses weighted by the time spent on them. It measures no latency, cache level or number of accesses."
        }
        MemorySource::Faults => {
            "Each sample is the first touch of a page. It tells nothing of later accesses, latency or cache level."
        }
        _ => "The processor has measured the latency and level of each sampled load.",
    }
}

pub fn position(Position { file, line, function, module }: Position) -> String {
    let function = shortened(if function.is_empty() { "[unknown]" } else { function }, WIDTH);
    match file.rsplit('/').next().filter(|name| !name.is_empty()) {
        Some(name) => format!("{}:{line} in {function}", plain(name)),
        None if module.is_empty() => function,
        None => format!("{function}  ({})", plain(module)),
    }
}

pub fn notes(object: &Object) -> String {
    let dimension = |&len: &u64| if len == 0 { "[]".to_owned() } else { format!("[{len}]") };
    let shape = shortened(&object.element, WIDTH) + &object.dimensions.iter().map(dimension).collect::<String>();
    let site = (!object.site.is_empty() && !object.name.ends_with(&object.site))
        .then(|| format!("from {}", plain(&object.site)));
    let notes = [Some(plain(&object.kind)), Some(shape), (object.bytes > 0).then(|| size(object.bytes)), site];
    let notes: Vec<String> = notes.into_iter().flatten().filter(|note| !note.is_empty()).collect();
    notes.join(", ")
}

fn row(tally: &Tally, total: u64, text: &str) -> String {
    let measured: u64 = tally.levels.values().sum();
    let level =
        |(&level, count): (_, &u64)| format!(", {} {:.0}%", level_name(level), 100.0 * *count as f64 / measured as f64);
    let latency = tally
        .mean_latency()
        .map(|cycles| format!("  [{cycles:.0} cycles{}]", tally.levels.iter().map(level).collect::<String>()));
    format!(
        "{:>6.1}% {:>8}  {text}{}\n",
        100.0 * tally.samples as f64 / total as f64,
        tally.samples,
        latency.unwrap_or_default()
    )
}

pub fn shared(memory: &Memory, (address, line): (u64, &Line)) -> String {
    let names: Vec<String> = line.objects.iter().map(|&object| plain(&memory.objects[object as usize].name)).collect();
    let (verdict, remedy) = if line.is_false() {
        ("False", "give each thread a line of its own")
    } else {
        ("True", "padding will not help")
    };
    let mut out = format!(
        "  {verdict} sharing in {} at {address:#x}: {} sampled writes; {remedy}\n",
        names.join(" and "),
        line.writes
    );
    for (tid, mask) in line.bytes.iter().take(ROWS) {
        out += &format!("    thread {tid} writes bytes {} to {}\n", mask.trailing_zeros(), mask.ilog2());
    }
    let mut places: Vec<String> =
        line.codes.iter().map(|&code| position(Position::of(&memory.codes[code as usize]))).collect();
    places.dedup();
    out + &places.iter().take(DETAILS).map(|place| format!("    at {place}\n")).collect::<String>()
}

pub fn render(profile: &Profile) -> String {
    let (memory, total, seconds) = (&profile.memory, profile.memory.total(), profile.elapsed_ns as f64 / 1e9);
    let mut out = format!(
        "Memory of {}\n{total} samples in {seconds:.1} s, from the source `{}`\n",
        subject(profile),
        memory.source()
    );
    out.extend(memory.sources.iter().map(|&source| paragraph(meaning(source), "")));
    if total == 0 {
        return out;
    }
    out += "\nBy object, and by line within it\n";
    let objects = memory.by_object();
    for (object, tally) in objects.iter().take(ROWS) {
        out += &row(tally, total, &format!("{}  ({})", shortened(&object.name, WIDTH), notes(object)));
        let lines =
            memory.by_line(Some(object)).into_iter().take(DETAILS).filter(|(_, tally)| 200 * tally.samples >= total);
        out.extend(lines.map(|(place, tally)| row(&tally, total, &format!("    {}", position(place)))));
    }
    if objects.len() > ROWS {
        out += &format!("and {} more, which --format json lists\n", objects.len() - ROWS);
    }
    out.extend(
        memory
            .unresolved()
            .iter()
            .map(|(obstacle, tally)| row(tally, total, &format!("unresolved: {}", plain(obstacle)))),
    );
    out += "\nBy line\n";
    out.extend(memory.by_line(None).into_iter().take(ROWS).map(|(place, tally)| row(&tally, total, &position(place))));
    out += "\nBy thread\n";
    for (thread, tally) in memory.by_thread().into_iter().take(ROWS) {
        let share = |(name, own): (&str, Tally)| {
            format!("  {} {:.0}%", shortened(name, 30), 100.0 * own.samples as f64 / tally.samples as f64)
        };
        let shares: String = memory.objects_of_thread(thread).into_iter().take(DETAILS).map(share).collect();
        out += &row(&tally, total, &format!("thread {}:{shares}", thread.1));
    }
    let lines = memory.sharing.lines();
    if !lines.is_empty() {
        out += "\nCache lines that several threads write\n";
        out.extend(lines.into_iter().take(ROWS).map(|line| shared(memory, line)));
    }
    out
}
