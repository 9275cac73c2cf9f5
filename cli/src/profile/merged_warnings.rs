//! The warnings of a profile that was merged from the files of many ranks and hosts.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use rprofd_proto::v1::{Process, Warning};

/// The most hosts or ranks that one warning names.
const MAX_NAMED: usize = 5;

fn some_of(names: impl Iterator<Item = impl ToString>, count: usize) -> String {
    let named: Vec<String> = names.take(MAX_NAMED).map(|name| name.to_string()).collect();
    named.join(", ") + &if count > MAX_NAMED { format!(" and {} more", count - MAX_NAMED) } else { String::new() }
}

/// Makes one warning of those that differ only in the host that they begin with. `hosts` is sorted.
pub fn fold_hosts(warnings: &[Warning], hosts: &[String]) -> Vec<Warning> {
    let mut folded: IndexMap<(&str, &str), IndexSet<&str>> = IndexMap::new();
    for Warning { kind, message } in warnings {
        let is_host = |(host, _): &(&str, &str)| hosts.binary_search_by(|known| known.as_str().cmp(host)).is_ok();
        let (host, text) = message.split_once(": ").filter(is_host).unzip();
        folded.entry((kind, text.unwrap_or(message))).or_default().extend(host);
    }
    let warning = |((kind, text), hosts): ((&str, &str), IndexSet<&str>)| match hosts.len() {
        0 => Warning::new(kind, text),
        count => Warning::new(kind, format!("{}: {text}", some_of(hosts.iter(), count))),
    };
    folded.into_iter().map(warning).collect()
}

/// A warning if the ranks of `processes` have gaps. A profile does not tell whether ranks beyond its highest exist.
pub fn missing_ranks(processes: &[Process]) -> Option<Warning> {
    let ranks: BTreeSet<u32> = processes.iter().filter_map(|process| process.rank).collect();
    let highest = *ranks.last().filter(|_| ranks.len() > 1)?;
    let count = highest as usize + 1 - ranks.len();
    let missing = some_of((0..highest).filter(|rank| !ranks.contains(rank)), count);
    let message =
        format!("of the ranks up to {highest}, these are in no file, so the figures leave them out: {missing}");
    (count > 0).then(|| Warning::new("ranks_missing", message))
}
