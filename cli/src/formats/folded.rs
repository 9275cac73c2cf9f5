//! Folded stacks, for flame graphs. A stack's value is its number of samples or, in a profile without sampling, the
//! self time of the call tree node in nanoseconds. In a profile with waits, the value is the wall-clock time in
//! nanoseconds.

use std::collections::BTreeMap;

use super::{Format, Renderer, require_data};
use crate::{
    profile::{Profile, Retention},
    terminal::escape_controls,
};

pub const FORMAT: Format = Format {
    name: "folded",
    help: "Folded stacks, for flame graphs",
    retention: Retention::TOTALS,
    check: |profile| require_data(profile.has_stacks(), "--off-cpu, --sample, --trace or --kokkos"),
    renderer: Renderer::Text(render),
};

fn render(profile: &Profile) -> String {
    let (samples, trace, ranks) = (&profile.samples, &profile.trace, profile.ranks());
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    let mut add = |pid: u32, innermost_first: Vec<&str>, amount: u64| {
        let frames = innermost_first.into_iter().rev().map(|name| escape_controls(name).replace(';', ":"));
        let frames: Vec<String> =
            ranks.rank_of(pid).map(|rank| format!("rank {rank}")).into_iter().chain(frames).collect();
        let sum = lines.entry(frames.join(";")).or_default();
        *sum = sum.saturating_add(amount);
    };
    if profile.has_collector("off_cpu") {
        for stack in profile.wall_clock_stacks() {
            add(stack.pid, stack.frames.iter().map(|frame| frame.name).collect(), stack.ns);
        }
    } else if profile.has_collector("sample") {
        for (&(pid, stack), weight) in &samples.weights {
            add(
                pid,
                samples.stacks.path(Some(stack)).map(|frame| samples.function(frame).name.as_str()).collect(),
                weight.count,
            );
        }
    } else {
        for (&(node, pid), tally) in &trace.tallies {
            add(
                pid,
                trace.tree.path(Some(node)).map(|node| trace.span_at(node).label.as_str()).collect(),
                tally.self_ns,
            );
        }
    }
    lines.into_iter().map(|(stack, amount)| format!("{stack} {amount}\n")).collect()
}
