//! The addresses at which samples find a thread while it pays for the probe of a point. On a quick server that can be a
//! third of all samples, which would make the probed function look like the one to optimise.

use std::collections::{BTreeSet, HashMap};

use rprofd_shared::{address::ModuleAddress, probe::Action};

use crate::{probes::Probes, target::ModuleCache};

/// The most sites that are looked up. Each takes a query of the parser.
const MAX_SITES: usize = 1024;

#[derive(Default)]
pub struct ProbeAddresses {
    /// The addresses of each site that has been looked up, by its module and address.
    by_site: HashMap<(u32, u64), Vec<u64>>,
    /// The addresses of the probes that were switched on at `revision`.
    pub current: BTreeSet<ModuleAddress>,
    revision: u64,
}

impl ProbeAddresses {
    /// Follows the changes to `probes` since the last call.
    pub fn update(&mut self, probes: &Probes, modules: &ModuleCache) {
        if std::mem::replace(&mut self.revision, probes.revision()) == probes.revision() {
            return;
        }
        self.current.clear();
        let is_of_point = |action: Action| action.may_reach_point() || action.role() == Action::CALL_OF_POINT;
        for (id, site) in probes.enabled_sites().filter(|(_, site)| is_of_point(site.action)).take(MAX_SITES) {
            let Some(module) = modules.get(id) else { continue };
            let addresses =
                self.by_site.entry((id, site.address)).or_insert_with(|| module.addresses_of_probe(site.address));
            self.current.extend(addresses.iter().map(|&address| ModuleAddress::new(id, address as u32)));
        }
    }
}
