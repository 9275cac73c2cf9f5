//! The daemon's layering: its top-level modules have no import cycle, and no collector imports another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{imports, sources::SourceFile};

/// The top-level module whose children are the collectors.
const COLLECTORS: &str = "collectors";

/// For each top-level module, the others that it imports, each with the `FILE:LINE` of one such import.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// Returns a message for each violation in `files`, which are all the files of one crate.
pub fn check(files: &[SourceFile]) -> Vec<String> {
    let is_module = |path: &[String]| files.iter().any(|file| file.module.starts_with(path));
    let (mut graph, mut violations) = (Graph::new(), BTreeSet::new());
    for file in files {
        for import in imports::find(file) {
            let location = format!("{}:{}", file.path.display(), import.line);
            match (&file.module[..], &import.target[..]) {
                ([from, ..], [to, ..]) if from != to && is_module(&import.target[..1]) => {
                    graph.entry(from.clone()).or_default().entry(to.clone()).or_insert(location);
                }
                ([parent, from, ..], [target_parent, to, ..])
                    if parent == COLLECTORS
                        && target_parent == COLLECTORS
                        && from != to
                        && is_module(&import.target[..2]) =>
                {
                    violations.insert(format!("{location}: the collector `{from}` imports its sibling `{to}`"));
                }
                _ => {}
            }
        }
    }
    let mut messages: Vec<String> = violations.into_iter().collect();
    let mut reported = BTreeSet::new();
    for cycle in graph.keys().filter_map(|module| shortest_cycle(&graph, module)) {
        // Each module of a cycle finds the same cycle.
        if reported.insert(cycle.iter().copied().collect::<BTreeSet<_>>()) {
            messages.push(describe(&graph, &cycle));
        }
    }
    messages
}

/// The shortest chain of imports that leads from `start` back to it, with `start` at both ends.
fn shortest_cycle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut chains, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(chain) = chains.pop_front() {
        for next in graph.get(*chain.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&chain[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

fn describe(graph: &Graph, cycle: &[&str]) -> String {
    let step = |pair: &[&str]| format!("\n  {}: `{}` imports `{}`", graph[pair[0]][pair[1]], pair[0], pair[1]);
    format!("import cycle {}{}", cycle.join(" -> "), cycle.windows(2).map(step).collect::<String>())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn violations(files: &[(&str, &str)]) -> Vec<String> {
        let parse = |(path, text): &(&str, &str)| SourceFile::parse(&Path::new("src").join(path), text).unwrap();
        check(&files.iter().map(parse).collect::<Vec<_>>())
    }

    #[test]
    fn a_cycle_is_printed_once_with_the_line_of_each_import() {
        let files =
            [("a.rs", "use crate::b::B;"), ("b/mod.rs", "\nuse crate::c::C;"), ("c/inner.rs", "use crate::a::A;")];
        let expected = "import cycle a -> b -> c -> a\n  src/a.rs:1: `a` imports `b`\n  src/b/mod.rs:2: `b` imports `c`\n  src/c/inner.rs:1: `c` imports `a`";
        assert_eq!(violations(&files), [expected]);
    }

    #[test]
    fn every_way_of_naming_a_module_counts() {
        for text in [
            "use crate::{error::Error, a::{self, A}};",
            "use super::super::a::*;",
            "use crate::a as other;",
            "fn f(_: Vec<crate::a::A>) {}",
            "fn f() { println!(\"{}\", (crate::a::NAME)); }",
            "mod nested { use super::super::super::a::A; }",
            "use crate::*; fn f() { a::run() }",
        ] {
            assert_eq!(violations(&[("a.rs", "use crate::b::B;"), ("b/inner.rs", text)]).len(), 1, "{text}");
        }
    }

    #[test]
    fn comments_tests_and_the_crate_root_make_no_cycle() {
        for text in [
            "/// See [`crate::a::A`].\npub(crate) struct B;",
            "const TEXT: &str = \"crate::a\";",
            "#[cfg(test)] mod tests { use crate::a::A; }",
            "use super::a::A;",
            "use crate::Arguments;",
        ] {
            let files = [("main.rs", "use crate::{a, b};"), ("a.rs", "use crate::b::B;"), ("b/inner.rs", text)];
            assert!(violations(&files).is_empty(), "{text}");
        }
    }

    #[test]
    fn a_collector_may_import_its_parent_and_itself_but_no_sibling() {
        let with = |text| {
            let parent = ("collectors/mod.rs", "use self::{trace::Trace, sample::Sample};");
            violations(&[parent, ("collectors/sample.rs", ""), ("collectors/trace/plan.rs", text)])
        };
        assert!(with("use crate::collectors::{Collector, trace::Trace}; use super::sample;").is_empty());
        for text in [
            "use crate::collectors::sample::Sample;",
            "use super::super::sample;",
            "use crate::collectors; fn f() { collectors::sample::run() }",
        ] {
            assert_eq!(
                with(text),
                ["src/collectors/trace/plan.rs:1: the collector `trace` imports its sibling `sample`"]
            );
        }
    }
}
