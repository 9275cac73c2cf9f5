//! The memory section of the page: shared cache lines, the samples by object and by line, and heat maps.

use maud::{Markup, html};

use super::{
    heat_map,
    links::{self, Links},
    markup::{name, omitted_note, percent, sentence, short_name},
    section::{Finding, Section},
    table::{Cell, MAX_ROWS, table},
};
use crate::{
    formats::text::memory::{describe_object, describe_resolution, describe_sharing, describe_source, format_location},
    profile::{
        memory::{Memory, SampleTotals, SourceLocation},
        sharing::CacheLine,
    },
};

/// The most objects that get heat maps, and the most shared cache lines that are described.
const MAX_DETAILED: usize = 10;
/// The most threads whose bytes of a shared cache line are drawn.
const MAX_WRITERS: usize = 12;
/// An object with this percentage of the samples has its heat maps open at first.
const MIN_OPEN_PERCENT: f64 = 5.0;

/// Renders a table whose rows are a label and its samples, out of `total` samples.
fn samples_table(id: &str, subject: &str, total: u64, rows: Vec<(Markup, SampleTotals)>) -> Markup {
    let cells = |(label, totals): (Markup, SampleTotals)| {
        vec![
            Cell::Text(label),
            Cell::share(percent(totals.samples, total)),
            Cell::count(totals.samples),
            Cell::count(totals.writes),
            totals.mean_latency().map(|cycles| Cell::number(format!("{cycles:.0} cycles"), cycles)).into(),
        ]
    };
    table(id, &[subject, "Share", "Samples", "Writes", "Mean latency"], rows.into_iter().map(cells))
}

fn objects(memory: &Memory) -> Markup {
    let mut objects = memory.by_object();
    let omitted = objects.split_off(objects.len().min(MAX_ROWS / 2)).len();
    let named = objects.into_iter().map(|(object, totals)| {
        let line = memory.by_line(Some(object)).first().map(|(location, _)| format_location(*location));
        let description = format!("{}; most at {}", describe_object(object), line.unwrap_or_default());
        (html! { (name(&object.name)) div { small { (sentence(&description)) } } }, totals)
    });
    let unresolved = memory.unresolved().into_iter();
    let unresolved =
        unresolved.map(|(reason, totals)| (html! { span.note { "Unresolved: " (short_name(reason)) } }, totals));
    html! { (samples_table("objects", "Object", memory.total(), named.chain(unresolved).collect())) (omitted_note(omitted)) }
}

fn lines(memory: &Memory, links: &Links) -> Markup {
    let label =
        |at: SourceLocation| html! { (name(&format_location(at))) (links::list([links.to_line(at.file, at.line)])) };
    let rows = memory.by_line(None).into_iter().map(|(location, totals)| (label(location), totals));
    samples_table("memory-lines", "Line", memory.total(), rows.collect())
}

/// Describes a shared cache line, and draws the bytes that each thread writes.
fn sharing(memory: &Memory, (address, line): (u64, &CacheLine), links: &Links) -> Markup {
    let source =
        line.codes.iter().map(|&code| &memory.codes[code as usize]).find_map(|at| links.to_line(&at.file, at.line));
    html! { div.warning.sharing {
        @for text in describe_sharing(memory, (address, line)).lines() { div { (sentence(text.trim())) } }
        (links::list([source]))
        div.cache-line role="img" aria-label="The bytes of the cache line that each thread writes" {
            @for (tid, mask) in line.bytes.iter().take(MAX_WRITERS) {
                small { "thread " (tid) }
                span { @for byte in 0..u64::BITS { i.series1[mask >> byte & 1 == 1] {} } }
            }
        }
    } }
}

fn findings(memory: &Memory) -> Vec<Finding> {
    let falsely_shared =
        memory.sharing.lines().into_iter().find(|(_, line)| line.is_false_sharing()).map(|(_, line)| {
            let object = &memory.objects[line.object as usize];
            Finding::new(html! { "Threads " b { "falsely share" } " a cache line of " (name(&object.name)) "." })
        });
    let top = memory.by_object().into_iter().next();
    let top = top.map(|(object, totals)| {
        Finding::most_samples(name(&object.name), "memory samples", totals.samples, memory.total())
    });
    falsely_shared.into_iter().chain(top).collect()
}

pub fn section(memory: &Memory, links: &Links) -> Option<Section> {
    let (total, shared) = (Some(memory.total()).filter(|&total| total > 0)?, memory.sharing.lines());
    let mapped = memory.by_object().into_iter().filter(|(object, _)| object.kind != "stack").take(MAX_DETAILED);
    let body = html! {
        p.note { (total) " samples from the source " code { (memory.source()) } "." @for source in &memory.sources { " " (describe_source(*source)) } " " (describe_resolution(memory)) }
        @for line in shared.iter().take(MAX_DETAILED) { (sharing(memory, *line, links)) }
        (omitted_note(shared.len().saturating_sub(MAX_DETAILED)))
        h3 { "By object" }
        (objects(memory))
        @for (object, totals) in mapped {
            details open[percent(totals.samples, total) >= MIN_OPEN_PERCENT] {
                summary { "Heat maps of " (name(&object.name)) }
                (heat_map::render(object, &memory.samples.iter().filter(|sample| sample.object == object.id).collect::<Vec<_>>()))
            }
        }
        h3 { "By line" }
        (lines(memory, links))
    };
    Some(Section { id: "memory", title: "Memory", findings: findings(memory), body })
}
