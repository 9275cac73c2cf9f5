//! A self-contained HTML report. The page opens with the main conclusion, followed by a section for each collector.
//!
//! The modules here write the text, the tables and the data of the charts. The files in `script/` draw the charts and
//! answer the reader's input. No name from a profile can become markup: the templates escape every value, and the
//! scripts insert names only as text nodes.

mod answer;
mod assets;
mod bars;
mod bench;
mod curves;
mod durations;
mod flame;
mod heat_map;
mod latency;
mod links;
mod markup;
mod memory;
mod off_cpu;
mod opencl;
mod ranks;
mod section;
mod source;
mod stack_tree;
mod table;
mod timeline;
mod trace;

use maud::{DOCTYPE, html};
use rprofd_estimate::Curve;

use self::{links::Links, section::Section, source::Excerpts, stack_tree::StackTree};
use super::{
    Format, Renderer,
    humanise::{describe_targets, time},
};
use crate::profile::{Profile, Retention};

pub const FORMAT: Format = Format {
    name: "html",
    help: "One page for a browser",
    retention: Retention::ALL,
    check: |_| Ok(()),
    renderer: Renderer::File(|profile| Ok(render(profile).into_bytes())),
};

/// The size of all sections together. The timeline gets what the other sections leave.
const MAX_SECTION_BYTES: usize = 9_500_000;
/// Forbids the page every network request, whatever the profile contains.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Returns the sections in the order of the page. A collector that answers a narrow question comes before a general
/// one, and a section whose findings rest on few samples comes last.
fn sections(profile: &Profile, curves: &[Curve], links: &Links) -> Vec<Section> {
    let before_timeline = [
        curves::section(profile, curves, links),
        latency::section(&profile.analysis),
        bench::section(profile),
        opencl::section(&profile.opencl),
        memory::section(&profile.memory, links),
        trace::section(&profile.trace, links),
        ranks::section(profile),
        off_cpu::section(&profile.off_cpu, links),
    ];
    let after_timeline = [flame::section(profile, links), links.excerpts.section(curves)];
    let used: usize = before_timeline.iter().chain(&after_timeline).flatten().map(|section| section.body.0.len()).sum();
    let timeline = timeline::section(profile, MAX_SECTION_BYTES.saturating_sub(used));
    let mut all: Vec<Section> = before_timeline.into_iter().chain([timeline]).chain(after_timeline).flatten().collect();
    all.sort_by_key(Section::is_weak);
    all
}

fn render(profile: &Profile) -> String {
    let (curves, targets, stacks) = (profile.analysis.curves(), describe_targets(profile), StackTree::of(profile));
    let links = Links { excerpts: &Excerpts::of(profile, &curves, &stacks), stacks: &stacks };
    let sections = sections(profile, &curves, &links);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                title { "rprofd: " (targets) }
                (assets::styles())
            }
            body {
                header { b { "rprofd" } " " code { (targets) } " " span.note { (time(profile.elapsed_ns)) } }
                nav aria-label="Sections" {
                    a href="#answer" { "Summary" }
                    @for section in &sections { a href={ "#" (section.id) } { (section.title) } }
                }
                main {
                    section #answer { (answer::render(profile, &curves, &sections, &links)) }
                    noscript { p.warning { "The charts need JavaScript. The text and the tables do not." } }
                    @for section in &sections { section id=(section.id) { h2 { (section.title) } (section.body) } }
                }
                (assets::scripts())
            }
        }
    };
    page.into_string()
}
