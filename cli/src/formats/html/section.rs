//! A section of the page, and the findings that it adds to the summary at the top.

use maud::{Markup, html};

use super::markup::percent;

/// With fewer samples than this, the 95% interval of a share can be wider than 10 points on either side.
const MIN_SAMPLES: u64 = 100;

pub struct Section {
    /// The element's id, to which links lead.
    pub id: &'static str,
    pub title: &'static str,
    /// The most important first.
    pub findings: Vec<Finding>,
    pub body: Markup,
}

impl Section {
    pub fn is_weak(&self) -> bool {
        !self.findings.is_empty() && self.findings.iter().all(|finding| finding.is_weak)
    }
}

/// One sentence on a main result.
pub struct Finding {
    pub sentence: Markup,
    /// Whether the result rests on too few samples to be relied on.
    pub is_weak: bool,
}

impl Finding {
    pub fn new(sentence: Markup) -> Self {
        Self { sentence, is_weak: false }
    }

    /// Says that `subject` has the most of the samples that `noun` names: `count` out of `total`.
    pub fn most_samples(subject: Markup, noun: &str, count: u64, total: u64) -> Self {
        let is_weak = total < MIN_SAMPLES;
        let sentence = html! {
            @if is_weak { (subject) " has " (count) " of only " (total) " " (noun) ", which are too few to rely on." }
            @else { (subject) " has the most " (noun) ": " b { (format!("{:.0}%", percent(count, total))) } "." }
        };
        Self { sentence, is_weak }
    }
}
