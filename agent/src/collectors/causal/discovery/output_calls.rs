//! Possible points for a program that a virtual machine or an interpreter runs. Its own functions cannot be probed, and
//! the runtime's functions count bytecodes or objects, so its output is the best sign of its progress.

use rprofd_code::{names::Pattern, system_code::is_system_library};
use rprofd_estimate::point_choice::Contender;

use super::possible_point::{Kind, PointSites, PossiblePoint};
use crate::target::ModuleCache;

/// The functions of the C library by which a program answers, those for sockets first.
const OUTPUT_FUNCTIONS: [&str; 5] = ["send", "sendto", "sendmsg", "writev", "write"];

/// The output functions, if a target has a managed runtime.
pub fn find(modules: &ModuleCache) -> Vec<PossiblePoint> {
    if modules.iter().all(|(_, module)| module.runtime().is_none()) {
        return Vec::new();
    }
    let point = |name: &str| {
        modules.iter().filter(|(_, module)| is_system_library(module.name())).find_map(|(id, module)| {
            let site = module.probe_site(module.entries_of(&Pattern::new(name), false).pop_first()?)?;
            Some(PossiblePoint {
                name: name.to_owned(),
                kind: Kind::EndOfWork,
                sites: PointSites { module: id, addresses: vec![(site, None)] },
                has_cheap_probe: module.is_emulated_site(site),
                is_too_hot: false,
                contender: Contender::default(),
            })
        })
    };
    OUTPUT_FUNCTIONS.into_iter().filter_map(point).collect()
}
