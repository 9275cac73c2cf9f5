//! Folded stacks: the samples of each stack or, with no sampling, the nanoseconds of self time at each place.

use std::collections::BTreeMap;

use crate::{profile::Profile, terminal::plain};

pub fn render(profile: &Profile) -> String {
    let (samples, trace, ranks) = (&profile.samples, &profile.trace, profile.ranks());
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    let mut add = |pid: u32, outwards: Vec<&str>, amount: u64| {
        let frames = outwards.into_iter().rev().map(|name| plain(name).replace(';', ":"));
        let frames: Vec<String> = ranks.of(pid).map(|rank| format!("rank {rank}")).into_iter().chain(frames).collect();
        let sum = lines.entry(frames.join(";")).or_default();
        *sum = sum.saturating_add(amount);
    };
    if profile.has("sample") {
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
