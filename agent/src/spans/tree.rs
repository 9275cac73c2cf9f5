//! What can be timed, and its places in the call tree. Each gets a number, and a record when it is new.

use rprofd_proto::v1::trace::{Node, Span};
use rustc_hash::FxHashMap;

/// Further spans of a kind share one name.
const MAX_SPANS: usize = 1 << 16;
/// Further places are put at the root.
const MAX_NODES: usize = 1 << 18;

#[derive(Default)]
pub struct Tree {
    spans: std::collections::HashMap<(i32, [String; 4]), u32>,
    nodes: FxHashMap<(u32, u32), u32>,
    pub new_spans: Vec<Span>,
    pub new_nodes: Vec<Node>,
    /// Whether a limit has been reached.
    pub is_full: bool,
}

impl Tree {
    pub fn span(&mut self, mut span: Span) -> u32 {
        let key = |span: &Span| (span.kind, [&span.name, &span.label, &span.module, &span.category].map(String::clone));
        if let Some(&known) = self.spans.get(&key(&span)) {
            return known;
        }
        if self.spans.len() >= MAX_SPANS {
            self.is_full = true;
            span = Span { kind: span.kind, name: "(others)".into(), label: "(others)".into(), ..Span::default() };
        }
        let id = self.spans.len() as u32 + 1;
        *self.spans.entry(key(&span)).or_insert_with(|| {
            self.new_spans.push(Span { id, ..span });
            id
        })
    }

    pub fn node(&mut self, mut parent: u32, span: u32) -> u32 {
        if let Some(&known) = self.nodes.get(&(parent, span)) {
            return known;
        }
        if self.nodes.len() >= MAX_NODES {
            (self.is_full, parent) = (true, 0);
        }
        let id = self.nodes.len() as u32 + 1;
        *self.nodes.entry((parent, span)).or_insert_with(|| {
            self.new_nodes.push(Node { id, parent, span });
            id
        })
    }
}
