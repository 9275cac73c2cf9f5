//! Converts hwloc's description of a host to the one that LLNL's MemAxes reads.
//!
//! That reader takes a tree under `<Hardware>` whose first level is the NUMA nodes and whose leaves, all at one depth,
//! are the CPUs. It finds the level of a sample by counting steps up from the sample's CPU.

use std::{collections::BTreeSet, fmt::Write};

/// From the top down: hwloc's type of each level, and the element that MemAxes calls it.
const LEVELS: [(&str, &str); 4] =
    [("NUMANode", "NUMA"), ("L3Cache", "Cache"), ("L2Cache", "Cache"), ("L1Cache", "Cache")];

/// The attributes of one of hwloc's objects, as text.
struct Object<'a>(&'a str);

impl Object<'_> {
    fn attribute(&self, name: &str) -> Option<&str> {
        self.0.split_once(&format!(" {name}=\""))?.1.split('"').next()
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.attribute(name)?.parse().ok()
    }

    /// A set of CPUs is a list of 32-bit words, with the highest first.
    fn has_cpu(&self, cpu: u64) -> bool {
        let word = self.attribute("cpuset").and_then(|set| set.rsplit(',').nth(cpu as usize / 32));
        let word = word.and_then(|word| u32::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        word.is_some_and(|word| word >> (cpu % 32) & 1 != 0)
    }
}

/// The tree has every one of the `sampled_cpus`, since MemAxes crashes on a sample from a CPU that it does not know.
/// Where hwloc has no object at some level above a CPU, the tree has one of size zero.
pub fn convert(hwloc_xml: &str, sampled_cpus: impl Iterator<Item = u64>) -> String {
    let objects_of = |kind: &str| -> Vec<Object> {
        let all = hwloc_xml.split("<object").filter_map(|rest| Some(Object(rest.split_once('>')?.0)));
        all.filter(|object| object.attribute("type") == Some(kind)).collect()
    };
    let levels = LEVELS.map(|(kind, _)| objects_of(kind));
    let cpus: BTreeSet<u64> =
        objects_of("PU").iter().filter_map(|pu| pu.number("os_index")).chain(sampled_cpus).collect();
    let ancestors = |cpu| levels.each_ref().map(|all| all.iter().position(|one| one.has_cpu(cpu)).unwrap_or(all.len()));
    let paths: BTreeSet<_> = cpus.into_iter().map(|cpu| (ancestors(cpu), cpu)).collect();

    let (mut xml, mut open): (String, &[usize]) = ("<Hardware>\n".to_owned(), &[]);
    let close = |xml: &mut String, depths: std::ops::Range<usize>| {
        xml.extend(depths.rev().map(|depth| format!("</{}>\n", LEVELS[depth].1)));
    };
    for (path, cpu) in &paths {
        let shared = open.iter().zip(path).take_while(|(one, other)| one == other).count();
        close(&mut xml, shared..open.len());
        for (depth, &id) in path.iter().enumerate().skip(shared) {
            let size = levels[depth].get(id).and_then(|one| one.number("cache_size").or(one.number("local_memory")));
            let _ = writeln!(xml, "<{} id=\"{id}\" size=\"{}\">", LEVELS[depth].1, size.unwrap_or(0));
        }
        let _ = writeln!(xml, "<CPU id=\"{cpu}\"/>");
        open = path;
    }
    close(&mut xml, 0..open.len());
    xml + "</Hardware>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cpu_is_four_levels_below_the_root_even_if_hwloc_lacks_it() {
        let hwloc = r#"<object type="NUMANode" complete_cpuset="0xf" cpuset="0x00000002,0x00000001" local_memory="64"/>
            <object type="L2Cache" cpuset="0x00000002,0x00000001" cache_size="8"><object type="L1Cache" cpuset="0x1" cache_size="2">
            <object type="PU" os_index="0"/></object><object type="L1Cache" cpuset="0x00000002,0x0" cache_size="2">
            <object type="PU" os_index="33"/></object></object>"#;
        let expected = r#"<Hardware>
            <NUMA id="0" size="64"> <Cache id="0" size="0"> <Cache id="0" size="8">
            <Cache id="0" size="2"> <CPU id="0"/> </Cache> <Cache id="1" size="2"> <CPU id="33"/> </Cache>
            </Cache> </Cache> </NUMA>
            <NUMA id="1" size="0"> <Cache id="0" size="0"> <Cache id="1" size="0">
            <Cache id="2" size="0"> <CPU id="3"/> </Cache> </Cache> </Cache> </NUMA> </Hardware>"#;
        assert!(convert(hwloc, [0, 3].into_iter()).split_whitespace().eq(expected.split_whitespace()));
    }
}
