//! A flame graph of nested boxes, with the callers on top. The page's script widens the one that is clicked.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use maud::{Markup, html};

use crate::{formats::words::shortened, profile::samples::Samples};

/// A browser nests no more than 512 elements, and each frame takes two.
const MAX_DEPTH: usize = 200;
const MAX_BOXES: usize = 4000;

#[derive(Default)]
struct Frame<'a> {
    samples: u64,
    module: &'a str,
    callees: BTreeMap<&'a str, Frame<'a>>,
}

impl Frame<'_> {
    fn collect_sizes(&self, into: &mut Vec<u64>) {
        into.push(self.samples);
        self.callees.values().for_each(|callee| callee.collect_sizes(into));
    }

    /// Boxes of up to `least` samples are left out.
    fn draw(&self, name: &str, (parent, total, least): (u64, u64, u64)) -> Markup {
        let (name, share) = (shortened(name, 200), |whole: u64| 100.0 * self.samples as f64 / whole as f64);
        let hue = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.module) % 9 * 25 + 20;
        html! { div style=(format!("width:{:.3}%;--hue:{hue}", share(parent))) {
            b title=(format!("{name}: {:.1}%", share(total))) { (name) }
            div { @for (name, callee) in self.callees.iter().filter(|(_, callee)| callee.samples > least) { (callee.draw(name, (self.samples, total, least))) } }
        } }
    }
}

pub fn render(samples: &Samples) -> Option<Markup> {
    let (mut root, mut sizes) = (Frame::default(), Vec::new());
    for (&(_, stack), weight) in &samples.weights {
        let path: Vec<u32> = samples.stacks.path(Some(stack)).collect();
        root.samples += weight.count;
        path.into_iter().rev().take(MAX_DEPTH).map(|frame| samples.function(frame)).fold(
            &mut root,
            |caller, function| {
                let frame = caller.callees.entry(&function.name).or_default();
                (frame.samples, frame.module) = (frame.samples + weight.count, &function.module);
                frame
            },
        );
    }
    root.collect_sizes(&mut sizes);
    sizes.sort_by_key(|&size| std::cmp::Reverse(size));
    let least = sizes.get(MAX_BOXES).copied().unwrap_or(0);
    (root.samples > 0).then(|| html! {
        p.note { (root.samples) " samples. Callers are on top, and each module has a colour. Click a box to widen it." }
        div.flame { (root.draw("all", (root.samples, root.samples, least))) }
    })
}
