//! Finds marks: the progress annotations in a program's source, whether written for rprofd or for another profiler.

mod coz_counter;
mod coz_crate;
mod usdt;

use serde::{Deserialize, Serialize};

pub use self::{coz_counter::CozCounter, usdt::Usdt};
use crate::{Module, arch, names::Pattern};

/// The USDT provider whose probes are progress points.
const USDT_PROVIDER: &str = "rprof";
/// The symbol that every user of `coz.h` looks up with `dlsym`.
const COZ_LOOKUP_SYMBOL: &str = "_coz_get_counter\0";
/// The functions of other profilers whose first argument names a progress point.
const PROGRESS_API_FUNCTIONS: [&str; 4] = [
    "rocprofsys_user_progress",
    "rocprofsys_user_annotated_progress",
    "omnitrace_user_progress",
    "omnitrace_user_annotated_progress",
];

/// Whether a mark counts throughput, or begins or ends a latency measurement.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Role {
    Progress,
    Begin,
    End,
}

impl Role {
    /// Converts the number that Coz gives each kind of counter.
    pub(crate) fn from_coz_kind(kind: u64) -> Option<Self> {
        [Self::Progress, Self::Begin, Self::End].get(kind.checked_sub(1)? as usize).copied()
    }
}

/// A progress annotation at one address. One annotation in the source may be compiled to several.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Mark {
    pub name: String,
    pub role: Role,
    /// The address to probe.
    pub site: u64,
    /// The address of a USDT semaphore, which must be raised for the program to reach the site.
    pub semaphore: Option<u64>,
    /// If many marks share the site: the address of this mark's static counter object, which the first argument holds
    /// at a visit of this mark.
    pub counter_object: Option<u64>,
    /// The variables through which the mark can count its visits without a probe, if that is safe.
    pub counter: Option<CozCounter>,
}

impl Module {
    pub fn usdt_probes(&self) -> Vec<Usdt> {
        self.report_or_default(usdt::probes(&self.elf))
    }

    /// The marks whose names are known from the file.
    pub fn marks(&self) -> Vec<Mark> {
        let usdt_marks = self.usdt_probes().into_iter().filter(|probe| probe.provider == USDT_PROVIDER);
        let usdt_marks = usdt_marks.map(|Usdt { name, site, semaphore, .. }| Mark {
            name,
            role: Role::Progress,
            site,
            semaphore,
            counter_object: None,
            counter: None,
        });
        let mut marks: Vec<_> = usdt_marks.chain(self.coz_header_marks()).chain(coz_crate::marks(self)).collect();
        marks.sort();
        marks.dedup();
        marks
    }

    /// The marks that the macros of `coz.h` leave in the machine code.
    fn coz_header_marks(&self) -> Vec<Mark> {
        if !self.rodata_contains(COZ_LOOKUP_SYMBOL) {
            return Vec::new();
        }
        let mut marks = arch::coz_header_marks(self);
        coz_counter::assign_count_words(&mut marks, &self.elf.data_padding);
        marks
    }

    /// The probe sites in other profilers' progress functions. At each, the first argument points to the name of a
    /// mark.
    pub fn progress_api_sites(&self) -> Vec<u64> {
        PROGRESS_API_FUNCTIONS.iter().flat_map(|name| self.argument_sites(name)).collect()
    }

    /// The [`Module::argument_site`] of every symbol that matches the name `function`.
    fn argument_sites(&self, function: &str) -> Vec<u64> {
        self.functions_named(&Pattern::new(function))
            .iter()
            .filter_map(|symbol| self.body(symbol).argument_site())
            .collect()
    }
}
