//! Finds the program's own USDT probes that mark the end of a unit of work. A probe's name is the author's word on what
//! it counts, which call rates can only suggest.

use std::collections::BTreeMap;

use rprofd_code::system_code::is_system_library;
use rprofd_estimate::point_choice::Contender;

use super::possible_point::{Kind, PointSites, PossiblePoint};
use crate::target::ModuleCache;

/// The words for a unit of work. Where one unit is made of several others, the larger comes first.
const UNITS: [&str; 12] = [
    "transaction",
    "txn",
    "request",
    "rpc",
    "job",
    "frame",
    "iteration",
    "query",
    "command",
    "statement",
    "task",
    "message",
];
/// The words for the successful end of a unit of work.
const ENDINGS: [&str; 8] = ["commit", "committed", "done", "end", "complete", "completed", "finish", "finished"];
/// The most probes whose visits are counted at once.
const MAX_PROBES: usize = 8;

/// The position in [`UNITS`] of the unit whose end a probe with this name marks. A name such as `query__parse__done`
/// marks the end of only a stage, and has none.
fn unit_ended(name: &str) -> Option<usize> {
    let mut words = name.rsplit('_').filter(|word| !word.is_empty());
    let position = |known: &[&str], word: &str| known.iter().position(|known| known.eq_ignore_ascii_case(word));
    position(&ENDINGS, words.next()?)?;
    position(&UNITS, words.next()?)
}

/// The probes that mark the end of a unit of work, the largest unit first.
pub fn find(modules: &ModuleCache) -> Vec<PossiblePoint> {
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, module) in modules.iter().filter(|(_, module)| !is_system_library(module.name())) {
        for probe in module.usdt_probes() {
            if let Some(unit) = unit_ended(&probe.name) {
                let name = format!("usdt:{}:{}", probe.provider, probe.name);
                found.entry((unit, name, id)).or_default().push((probe.site, probe.semaphore));
            }
        }
    }
    let points = found.into_iter().take(MAX_PROBES).map(|((_, name, module), addresses)| PossiblePoint {
        name,
        kind: Kind::EndOfWork,
        sites: PointSites { module, addresses },
        has_cheap_probe: true,
        is_too_hot: false,
        contender: Contender::default(),
    });
    points.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_whole_unit_fits_and_the_larger_unit_comes_first() {
        let units = ["transaction__commit", "HTTP_Request_Done", "query__done", "process__command__end"];
        assert!(units.map(|name| unit_ended(name).unwrap()).is_sorted());
        for name in ["transaction__abort", "transaction__start", "query__parse__done", "gc__done", "done", "__", ""] {
            assert_eq!(unit_ended(name), None, "{name}");
        }
    }
}
