//! A flame graph of nested HTML boxes, with the callers on top. `page.js` widens the box that is clicked.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use maud::{Markup, html};

use super::{name, percent_of};
use crate::{formats::humanise::shortened, profile::samples::Samples};

/// The deepest frame that is drawn. A browser nests at most 512 elements, and each frame takes two.
const MAX_DEPTH: usize = 200;
/// The most boxes that are drawn. The frames with the fewest samples are left out.
const MAX_BOXES: usize = 4000;

#[derive(Default)]
struct Frame<'a> {
    samples: u64,
    module: &'a str,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

impl Frame<'_> {
    /// Appends the sample count of this frame and of every frame below it.
    fn collect_sizes(&self, into: &mut Vec<u64>) {
        into.push(self.samples);
        self.callees.values().for_each(|callee| callee.collect_sizes(into));
    }

    /// Renders this frame and its callees. `parent` and `total` are the samples of the caller and of the whole graph.
    /// Callees with no more than `cutoff` samples are left out.
    fn draw(&self, name: &str, parent: u64, total: u64, cutoff: u64) -> Markup {
        let (name, share) = (shortened(name, 200), |whole: u64| 100.0 * self.samples as f64 / whole as f64);
        let hue = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.module) % 9 * 25 + 20;
        html! { div style=(format!("width:{:.3}%;--hue:{hue}", share(parent))) {
            b title=(format!("{name}: {:.1}%", share(total))) { (name) }
            div { @for (name, callee) in self.callees.iter().filter(|(_, callee)| callee.samples > cutoff) { (callee.draw(name, self.samples, total, cutoff)) } }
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

pub fn render(samples: &Samples) -> Option<Markup> {
    let (mut root, mut sizes) = (Frame::default(), Vec::new());
    for (&(_, stack), weight) in &samples.weights {
        let path: Vec<u32> = samples.stacks.path(Some(stack)).collect();
        root.samples += weight.count;
        let mut frame = &mut root;
        for function in path.into_iter().rev().take(MAX_DEPTH).map(|node| samples.function(node)) {
            frame = frame.callees.entry(&function.name).or_default();
            frame.samples += weight.count;
            frame.module = &function.module;
        }
    }
    root.collect_sizes(&mut sizes);
    sizes.sort_by_key(|&size| std::cmp::Reverse(size));
    let cutoff = sizes.get(MAX_BOXES).copied().unwrap_or(0);
    (root.samples > 0).then(|| html! {
        p.note { (root.samples) " samples. Callers are on top, and each module has a colour. Click a box to widen it." }
        div.flame { (root.draw("all", root.samples, root.samples, cutoff)) }
    })
}
