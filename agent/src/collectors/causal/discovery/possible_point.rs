//! A function or a USDT probe that could serve as the progress point.

use rprofd_estimate::point_choice::Contender;
use rprofd_shared::probe::Action;

use crate::probes::{Group, Probes, Site};

/// About what a hit costs the target where the kernel emulates the probed instruction.
const EMULATED_HIT_NS: u64 = 1_000;
/// About what a hit costs the target where the kernel single-steps the probed instruction.
const SINGLE_STEPPED_HIT_NS: u64 = 12_000;

/// The instructions at which the visits of a point are counted.
#[derive(Clone, Default)]
pub struct PointSites {
    pub module: u32,
    /// Each address in the module, with the address of its USDT semaphore if it has one.
    pub addresses: Vec<(u64, Option<u64>)>,
}

impl PointSites {
    /// Adds the probes to `group`, and has them count in the kernel's counter `index`.
    pub fn count_visits(&self, probes: &mut Probes, group: Group, index: u8) {
        for &(address, semaphore) in &self.addresses {
            let site = Site::plain(address, Action::new(Action::PROGRESS, index));
            probes.add(group, self.module, Site { semaphore, ..site });
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A USDT probe whose name says that a unit of work has ended, or a managed runtime's call for output.
    EndOfWork,
    FunctionInScope,
    /// A function out of scope that is called straight from code in scope.
    Callee,
}

#[derive(Clone)]
pub struct PossiblePoint {
    /// The name by which `--progress` would take the point.
    pub name: String,
    pub kind: Kind,
    pub sites: PointSites,
    /// Whether the probes are on instructions that the kernel emulates.
    pub has_cheap_probe: bool,
    /// Whether the point has proved to be visited too often to count beside the others.
    pub is_too_hot: bool,
    pub contender: Contender,
}

impl PossiblePoint {
    /// About what the visits that were counted have cost the target.
    pub fn cost_ns(&self) -> u64 {
        self.contender.visits * if self.has_cheap_probe { EMULATED_HIT_NS } else { SINGLE_STEPPED_HIT_NS }
    }
}
