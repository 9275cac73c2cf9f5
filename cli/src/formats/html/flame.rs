//! The section of the page for stacks: the data of the flame graph, which `script/flame_graph.js` draws, and a table of
//! the sampled functions.

use maud::{Markup, html};
use serde_json::{Map, Value, json};

use super::{
    links::{self, Links},
    markup::{name, percent, script_data, short_name},
    section::{Finding, Section},
    stack_tree::Measure,
    table::{Cell, table},
};
use crate::{
    formats::humanise::time,
    profile::{Profile, samples::Summary},
};

fn data(Links { stacks, excerpts }: &Links) -> Value {
    let drawn = stacks.functions.iter().enumerate().filter(|(_, (_, function))| function.heaviest_node.is_some());
    let functions: Map<String, Value> = drawn
        .map(|(id, ((name, module), function))| {
            let anchor = function.heaviest_line(Measure::Total).and_then(|(file, line)| excerpts.anchor(file, line));
            let module = if id == 0 { "" } else { module };
            (id.to_string(), json!([short_name(name), short_name(module), anchor]))
        })
        .collect();
    let nodes: Vec<_> = stacks.nodes.iter().map(|node| (node.parent, node.function, node.weight)).collect();
    json!({ "functions": functions, "nodes": nodes, "weighsTime": stacks.weighs_time, "isPruned": stacks.is_pruned })
}

fn functions(summaries: &[Summary], total: u64, links: &Links) -> Markup {
    let row = |function: &Summary| {
        let label = html! {
            (name(function.name))
            @if let Some(caller) = function.named_caller { " under " (name(caller)) }
            (links::list(links.to_function(function.name, Measure::OwnCpu)))
        };
        vec![
            Cell::Text(label),
            Cell::text(function.module),
            Cell::share(percent(function.self_samples, total)),
            Cell::share(percent(function.total, total)),
            Cell::count(function.self_samples),
        ]
    };
    table("functions", &["Function", "Module", "Self", "With callees", "Self samples"], summaries.iter().map(row))
}

pub fn section(profile: &Profile, links: &Links) -> Option<Section> {
    let stacks = Some(links.stacks).filter(|stacks| !stacks.is_empty())?;
    let (summaries, samples, weight) = (profile.samples.summaries(), profile.samples.total(), stacks.nodes[0].weight);
    let extent = match (stacks.weighs_time, samples) {
        (true, 0) => format!("{} held up", time(weight)),
        (true, _) => format!("{} on the CPU or held up", time(weight)),
        (false, _) => format!("{weight} samples"),
    };
    let body = html! {
        p.note {
            (extent) ". Each module has a colour."
            @if stacks.is_pruned { " The lightest calls are summed as " code { "[small calls]" } "; " code { "--format pprof" } " has them all." }
        }
        div.controls {
            input #flame-find type="search" placeholder="Search functions" aria-label="Search the flame graph" autocomplete="off";
            select #flame-view aria-label="Direction of the flame graph" autocomplete="off" {
                option value="" { "Callees below" }
                option value="callers" { "Callers below" }
            }
            button #flame-out { "Zoom out" }
            button #flame-reset { "Reset" }
        }
        p.note #flame-matches role="status" {}
        div #flame-graph tabindex="0" role="tree" aria-label="Flame graph" {}
        p.selection #flame-selection {}
        p.help { "Click a box to zoom to it. Keys: arrows select, Enter zooms in, Escape zooms out, / searches." }
        (script_data("flame-data", &data(links)))
        @if !summaries.is_empty() { h3 { "CPU samples by function" } (functions(&summaries, samples, links)) }
    };
    let finding =
        summaries.first().map(|top| Finding::most_samples(name(top.name), "CPU samples", top.self_samples, samples));
    Some(Section { id: "flame", title: "Flame graph", findings: finding.into_iter().collect(), body })
}
