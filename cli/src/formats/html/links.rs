//! Links between the sections. A link is `#ID&KEY=VALUE`: an element to go to, and the view that `script/state.js` is
//! to set there.

use maud::{Markup, html};
use rprofd_proto::v1::Candidate;

use super::{
    markup::short_name,
    source::Excerpts,
    stack_tree::{Function, Line, Measure, StackTree},
};
use crate::formats::advice::is_code;

/// The places to which a link can lead.
pub struct Links<'a> {
    pub stacks: &'a StackTree<'a>,
    pub excerpts: &'a Excerpts<'a>,
}

impl<'a> Links<'a> {
    /// Links to a source line, if the page shows that line.
    pub fn to_line(&self, file: &str, line: u32) -> Option<Markup> {
        let anchor = self.excerpts.anchor(file, line)?;
        let file_name = short_name(file.rsplit('/').next().unwrap_or(file));
        Some(html! { a.to-source href={ "#" (anchor) } { (file_name) ":" (line) } })
    }

    /// Links to a source line and to the heaviest box of a function, as far as the page has them.
    fn to_places(&self, function: Option<&Function>, line: Option<Line>) -> [Option<Markup>; 2] {
        let to_box = function.and_then(|function| function.heaviest_node).map(|node| {
            let path: Vec<String> = self.stacks.path(node).iter().map(usize::to_string).collect();
            html! { a.to-flame href={ "#flame&flame.zoom=" (path.join(".")) } { "flame graph" } }
        });
        [line.and_then(|(file, line)| self.to_line(file, line)), to_box]
    }

    pub fn to_function(&self, name: &str, measure: Measure) -> [Option<Markup>; 2] {
        let function = self.stacks.named(name);
        self.to_places(function, function.and_then(|function| function.heaviest_line(measure)))
    }

    pub fn to_candidate(&self, candidate: &'a Candidate) -> [Option<Markup>; 2] {
        let (function, line) = if is_code(candidate) { self.stacks.locate(candidate) } else { (None, None) };
        self.to_places(function, line)
    }
}

/// Links to the timeline, with a search for `name`.
pub fn to_timeline(name: &str) -> Markup {
    let encode =
        |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    let query: String = short_name(name).bytes().map(encode).collect();
    html! { a.to-timeline href={ "#timeline&timeline.find=" (query) } { "timeline" } }
}

/// Renders the links that exist, side by side.
pub fn list(links: impl IntoIterator<Item = Option<Markup>>) -> Markup {
    let links: Vec<Markup> = links.into_iter().flatten().collect();
    html! { @if !links.is_empty() { " " span.links { @for link in links { (link) " " } } } }
}
