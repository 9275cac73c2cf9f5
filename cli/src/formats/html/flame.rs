//! A flame graph of nested HTML boxes, with the callers on top. `page.js` widens the box that is clicked.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use maud::{Markup, html};

use super::{name, percent_of};
use crate::{
    formats::humanise::{shortened, time},
    profile::{Profile, samples::Samples},
};

/// The deepest frame that is drawn. A browser nests at most 512 elements, and each frame takes two.
const MAX_DEPTH: usize = 200;
/// The most boxes that are drawn. The lightest frames are left out.
const MAX_BOXES: usize = 4000;

#[derive(Default)]
struct Frame<'a> {
    /// A number of samples, or a time.
    weight: u64,
    module: &'a str,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

impl Frame<'_> {
    /// Appends the weight of this frame and of every frame below it.
    fn collect_sizes(&self, into: &mut Vec<u64>) {
        into.push(self.weight);
        self.callees.values().for_each(|callee| callee.collect_sizes(into));
    }

    /// Renders this frame and its callees. `parent` and `total` are the weights of the caller and of the whole graph.
    /// Callees that weigh no more than `cutoff` are left out.
    fn draw(&self, name: &str, parent: u64, total: u64, cutoff: u64) -> Markup {
        let (name, share) = (shortened(name, 200), |whole: u64| 100.0 * self.weight as f64 / whole as f64);
        let hue = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.module) % 9 * 25 + 20;
        html! { div style=(format!("width:{:.3}%;--hue:{hue}", share(parent))) {
            b title=(format!("{name}: {:.1}%", share(total))) { (name) }
            div { @for (name, callee) in self.callees.iter().filter(|(_, callee)| callee.weight > cutoff) { (callee.draw(name, self.weight, total, cutoff)) } }
        } }
    }
}

/// Names the function with the most self samples.
pub fn finding(samples: &Samples) -> Option<Markup> {
    let top = samples.summaries().into_iter().next()?;
    Some(
        html! { (name(top.name)) " has the most CPU time: " b { (percent_of(top.self_samples, samples.total())) } "." },
    )
}

/// Draws the CPU samples by their number or, in a profile with waits, the samples and the waits by their time. Idle
/// waits are left out.
pub fn render(profile: &Profile) -> Option<Markup> {
    let (mut root, mut sizes, has_waits) = (Frame::default(), Vec::new(), profile.has_collector("off_cpu"));
    for stack in profile.wall_clock_stacks().filter(|stack| stack.wait.is_none_or(|kind| !kind.wait.idle)) {
        let weight = if has_waits { stack.ns } else { stack.count };
        root.weight = root.weight.saturating_add(weight);
        let mut frame = &mut root;
        for function in stack.frames.into_iter().rev().take(MAX_DEPTH) {
            frame = frame.callees.entry(function.name).or_default();
            frame.weight = frame.weight.saturating_add(weight);
            frame.module = function.module;
        }
    }
    let extent = match (has_waits, profile.has_collector("sample")) {
        (true, true) => format!("{} on the CPU or held up", time(root.weight)),
        (true, false) => format!("{} held up", time(root.weight)),
        (false, _) => format!("{} samples", root.weight),
    };
    root.collect_sizes(&mut sizes);
    sizes.sort_by_key(|&size| std::cmp::Reverse(size));
    let cutoff = sizes.get(MAX_BOXES).copied().unwrap_or(0);
    (root.weight > 0).then(|| {
        html! {
            p.note { (extent) ". Callers are on top, and each module has a colour. Click a box to widen it." }
            div.flame { (root.draw("all", root.weight, root.weight, cutoff)) }
        }
    })
}
