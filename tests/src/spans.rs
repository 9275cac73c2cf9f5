//! The keys of the JSON report that sampling, tracing and Kokkos fill.

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
pub struct Samples {
    pub total: u64,
    pub whole_stacks: Option<f64>,
    pub functions: Vec<Function>,
}

#[derive(Debug, Deserialize)]
pub struct Function {
    pub name: String,
    pub module: String,
    pub named_caller: Option<String>,
    #[serde(rename = "self")]
    pub self_samples: u64,
    pub total: u64,
}

#[derive(Debug, Default, Deserialize)]
pub struct Trace {
    pub functions_instrumented: u64,
    pub loops_instrumented: u64,
    pub spans: Vec<Span>,
    pub tree: Vec<Span>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Span {
    pub name: String,
    pub kind: String,
    pub label: String,
    pub category: String,
    pub count: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub min_ns: u64,
    pub probe_ns: u64,
    pub too_short: bool,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub peak_rss_bytes: u64,
    pub line: u32,
    pub last_line: u32,
    pub bytes: u64,
    pub dropped: bool,
    pub depth: usize,
    pub ranks: Option<RankStatistics>,
}

#[derive(Debug, Deserialize)]
pub struct RankStatistics {
    pub min_ns: u64,
    pub mean_ns: u64,
    pub max_ns: u64,
    pub imbalance: f64,
    pub max_rank: u32,
    pub each: Vec<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Kokkos {
    pub spaces: Vec<Space>,
    pub allocations: Vec<Allocations>,
}

#[derive(Debug, Deserialize)]
pub struct Allocations {
    pub label: String,
    pub count: u64,
}

#[derive(Debug, Deserialize)]
pub struct Space {
    pub name: String,
    pub high_water_bytes: u64,
}

impl Samples {
    #[track_caller]
    pub fn function(&self, name: &str) -> &Function {
        self.functions.iter().find(|function| function.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }
}

impl Trace {
    #[track_caller]
    pub fn span(&self, name: &str) -> &Span {
        self.spans.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    pub fn expect_counts(&self, expected: &[(&str, u64)]) {
        assert_eq!(expected.iter().map(|&(name, _)| (name, self.span(name).count)).collect::<Vec<_>>(), expected);
    }

    /// Checks that the call tree has a path on which each of these spans is the direct parent of the next.
    #[track_caller]
    pub fn expect_path(&self, names: &[&str]) {
        let mut path = Vec::new();
        let found = self.tree.iter().any(|node| {
            path.truncate(node.depth);
            path.push(node.name.as_str());
            path.ends_with(names)
        });
        assert!(
            found,
            "no {names:?} in {:#?}",
            self.tree.iter().map(|node| "  ".repeat(node.depth) + &node.name).collect::<Vec<_>>()
        );
    }
}
