//! The shape of the call tree. A span is something that can be timed, and a node is a span under a given parent.
//! Each gets an id, and a definition in the next record when it is new.

use rprofd_proto::v1::trace::{Node, Span};
use rustc_hash::FxBuildHasher;

use crate::interner::Interner;

/// The most distinct spans. Further spans of a kind share one name.
const MAX_SPANS: usize = 1 << 16;
/// The most nodes. Further nodes are put at the root.
const MAX_NODES: usize = 1 << 18;

pub struct Tree {
    /// By kind, and by name, label, module and category.
    spans: Interner<(i32, [String; 4])>,
    /// By parent node and span.
    nodes: Interner<(u32, u32), FxBuildHasher>,
    /// The definitions of spans that have not been sent yet.
    pub new_spans: Vec<Span>,
    /// The definitions of nodes that have not been sent yet.
    pub new_nodes: Vec<Node>,
    /// Whether a span or a node has been turned away by its limit.
    pub is_full: bool,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            spans: Interner::with_limit(MAX_SPANS),
            nodes: Interner::with_limit(MAX_NODES),
            new_spans: Vec::new(),
            new_nodes: Vec::new(),
            is_full: false,
        }
    }
}

impl Tree {
    /// Returns the id of `span`, which is never zero. The id that `span` comes with is ignored.
    pub fn intern_span(&mut self, mut span: Span) -> u32 {
        let key = |span: &Span| (span.kind, [&span.name, &span.label, &span.module, &span.category].map(String::clone));
        if self.spans.is_full() && self.spans.get(&key(&span)).is_none() {
            self.is_full = true;
            span = Span { kind: span.kind, name: "(others)".into(), label: "(others)".into(), ..Span::default() };
        }
        self.spans.intern(key(&span), |id, _| self.new_spans.push(Span { id, ..span }))
    }

    /// Returns the id of the node for `span` under the node `parent`. Node zero is the root.
    pub fn node(&mut self, parent: u32, span: u32) -> u32 {
        let move_to_root = |_| {
            self.is_full = true;
            (0, span)
        };
        let define = |id, &(parent, span): &(u32, u32)| self.new_nodes.push(Node { id, parent, span });
        self.nodes.intern_bounded((parent, span), move_to_root, define)
    }
}
