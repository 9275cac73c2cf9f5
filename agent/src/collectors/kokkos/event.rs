//! An event of Kokkos that begins or ends a span, and the ids of those spans.

use std::{borrow::Cow, collections::HashMap};

use rprofd_proto::v1::trace::{Span, span::Kind};
use rprofd_shared::kokkos::COPY;
use rustc_hash::FxBuildHasher;

use crate::output::spans::{Spans, ThreadKey};

/// The most labels of one category whose span ids are cached. Further labels are looked up in the call tree each time.
const MAX_CACHED_SPANS: usize = 1 << 16;
/// The longest texts of a [`rprofd_shared::event::KokkosEvent`].
const MAX_LABEL_BYTES: usize = 255;
const MAX_SOURCE_BYTES: usize = 63;

#[derive(Clone, Copy)]
pub struct SpanEvent<'a> {
    /// One of the constants in [`rprofd_shared::kokkos`].
    pub code: u32,
    pub thread: ThreadKey,
    /// From the start of the recording.
    pub time: u64,
    /// The benchmark run. `None` if a span that begins now is not to be recorded.
    pub run: Option<u32>,
    /// The name of the span that begins.
    pub name: &'a str,
    /// The bytes of a deep copy, or the id of a profile section.
    pub number: u64,
}

/// The name of the span that an event begins, from the texts of the event. Each text ends at its first zero.
pub fn span_name<'a>(code: u32, texts: [&'a [u8]; 2]) -> Cow<'a, str> {
    // The probe and the ring cut texts at different lengths, and a span's name must not depend on the way it came.
    let [label, source] = [(texts[0], MAX_LABEL_BYTES), (texts[1], MAX_SOURCE_BYTES)].map(|(text, limit)| {
        String::from_utf8_lossy(&text[..text.iter().take(limit).take_while(|&&byte| byte != 0).count()])
    });
    if code == COPY { format!("deep_copy {label} <- {source}").into() } else { label }
}

pub struct SpanIds {
    /// The text that is put before each Kokkos label.
    prefix: String,
    /// By category and name.
    cached: HashMap<&'static str, HashMap<String, u32>, FxBuildHasher>,
}

impl SpanIds {
    pub fn new(prefix: String) -> Self {
        Self { prefix, cached: HashMap::default() }
    }

    /// Returns the id of a span, and adds the span to the call tree if it is new.
    pub fn get(&mut self, spans: &mut Spans, category: &'static str, name: &str) -> u32 {
        let cached = self.cached.entry(category).or_default();
        if let Some(&id) = cached.get(name) {
            return id;
        }
        let id = spans.tree.intern_span(Span {
            kind: Kind::Kokkos.into(),
            name: name.to_owned(),
            label: format!("{} {name}", self.prefix).trim_start().to_owned(),
            category: category.into(),
            ..Span::default()
        });
        if cached.len() < MAX_CACHED_SPANS {
            cached.insert(name.to_owned(), id);
        }
        id
    }
}
