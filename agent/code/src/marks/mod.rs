//! Progress marks that programs already carry, for us or for other profilers.

mod coz_counter;
mod coz_crate;
mod coz_header;
mod usdt;

use serde::{Deserialize, Serialize};

pub use self::{coz_counter::Counter, usdt::Usdt};
use crate::{Module, names::Pattern};

/// The USDT provider whose probes are progress points.
const PROVIDER: &str = "rprof";
/// Functions whose first argument names a progress point.
const REPORTERS: [&str; 4] = [
    "rocprofsys_user_progress",
    "rocprofsys_user_annotated_progress",
    "omnitrace_user_progress",
    "omnitrace_user_annotated_progress",
];

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Role {
    Progress,
    Begin,
    End,
}

impl Role {
    /// From the number that Coz gives each kind of counter.
    fn of_coz(kind: u64) -> Option<Self> {
        [Self::Progress, Self::Begin, Self::End].get(kind.checked_sub(1)? as usize).copied()
    }
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Mark {
    pub name: String,
    pub role: Role,
    /// Where to probe.
    pub site: u64,
    /// A counter that must be raised for the program to reach the site.
    pub semaphore: Option<u64>,
    /// If the site serves many marks: the first argument that stands for this one.
    pub object: Option<u64>,
    pub counter: Option<Counter>,
}

impl Module {
    pub fn usdt_probes(&self) -> Vec<Usdt> {
        self.check(usdt::probes(&self.elf))
    }

    /// The marks whose names are known from the file.
    pub fn marks(&self) -> Vec<Mark> {
        let ours = self.usdt_probes().into_iter().filter(|probe| probe.provider == PROVIDER);
        let ours = ours.map(|Usdt { name, site, semaphore, .. }| Mark {
            name,
            role: Role::Progress,
            site,
            semaphore,
            object: None,
            counter: None,
        });
        let mut marks: Vec<_> = ours.chain(coz_header::marks(self)).chain(coz_crate::marks(self)).collect();
        marks.sort();
        marks.dedup();
        marks
    }

    /// Sites at which the first argument points to the name of a mark.
    pub fn reporter_sites(&self) -> Vec<u64> {
        REPORTERS.iter().flat_map(|name| self.argument_sites(name)).collect()
    }

    fn argument_sites(&self, function: &str) -> Vec<u64> {
        self.functions_named(&Pattern::new(function))
            .iter()
            .filter_map(|symbol| self.body(symbol).argument_site())
            .collect()
    }
}
