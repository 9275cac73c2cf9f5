//! The probes on `malloc`, `free` and their kin. They are dropped if they exceed the overhead budget. Mappings and
//! declared arrays are tracked even then.

use rprofd_code::names::Pattern;
use rprofd_shared::{event::AllocationEvent, memory::*, probe::Action};

use crate::{
    collector::Context,
    error::Result,
    parser::Module,
    probes::{
        Group, Probes, Site,
        budget::{BudgetState, OverheadBudget},
    },
    time::now,
};

/// Each function's name, the parameter of its probe's action, and the positions of the arguments that the probe reads.
const ALLOCATOR_FUNCTIONS: [(&str, u8, &[u8]); 8] = [
    ("malloc", MALLOC, &[1]),
    ("valloc", MALLOC, &[1]),
    ("calloc", CALLOC, &[1, 2]),
    ("realloc", REALLOC, &[1, 2]),
    ("memalign", MEMALIGN, &[2]),
    ("aligned_alloc", MEMALIGN, &[2]),
    ("posix_memalign", POSIX_MEMALIGN, &[1, 3]),
    ("free", FREE, &[1]),
];
/// The forms of `operator new`. They are not probed in an allocator's module, whose own versions do not call `malloc`.
const OPERATOR_NEW_SYMBOLS: [&str; 2] = ["_Znwm", "_ZnwmSt11align_val_t"];

pub struct AllocatorProbes {
    /// The probes that every allocation or free hits, which can be dropped.
    hot: Group,
    /// The probes on functions that are called seldom or make a syscall anyway, which always stay.
    cold: Group,
    budget: Option<OverheadBudget>,
    are_hot_dropped: bool,
}

impl AllocatorProbes {
    pub fn new(probes: &mut Probes, budget_percent: Option<f64>) -> Result<Self> {
        Ok(Self {
            hot: probes.new_group(),
            cold: probes.new_group(),
            budget: OverheadBudget::new(budget_percent, probes)?,
            are_hot_dropped: false,
        })
    }

    /// Adds probes on the allocation functions that `module` defines.
    pub fn add_module(&self, probes: &mut Probes, module_id: u32, module: &Module) {
        if module.is_go() {
            return;
        }
        let entry_site = |name: &str, parameter: u8, arguments: &[u8]| {
            let mut symbols = module.functions_named(&Pattern::new(name)).into_iter();
            let symbol = symbols.find(|symbol| symbol.name.split('@').next() == Some(name))?;
            let address = module.return_probe_site(&symbol, arguments)?;
            Some(Site::plain(address, Action::new(Action::ENTER_ALLOCATOR, parameter)))
        };
        let cold_sites = [entry_site("mmap", WRAPPER, &[]), entry_site("Mitos_add_symbol", DECLARE, &[1, 2, 3, 4, 5])];
        for site in cold_sites.into_iter().flatten() {
            probes.add(self.cold, module_id, site);
        }
        if self.are_hot_dropped {
            return;
        }
        let hot_sites: Vec<Site> = if module.is_allocator() {
            let functions = ALLOCATOR_FUNCTIONS.iter();
            functions.filter_map(|&(name, parameter, arguments)| entry_site(name, parameter, arguments)).collect()
        } else {
            OPERATOR_NEW_SYMBOLS.iter().filter_map(|name| entry_site(name, WRAPPER, &[])).collect()
        };
        for site in hot_sites {
            probes.add(self.hot, module_id, site);
            if ![FREE, WRAPPER].contains(&site.action.parameter()) {
                let action = Action::new(Action::LEAVE_ALLOCATOR, 0);
                probes.add(self.hot, module_id, Site { on_return: true, action, ..site });
            }
        }
    }

    /// Charges the probe hits behind an allocation or a free to the budget.
    pub fn charge(&mut self, event: &AllocationEvent) {
        let Some(budget) = &mut self.budget else { return };
        // An allocation hits two probes or, through `operator new`, three. Each hit counts twice, because a flood of
        // allocations goes on for as long again while the probes are being removed.
        let hits = if event.code == ALLOCATED { 3 } else { 1 };
        for _ in 0..2 * hits {
            budget.charge(event.tid, true);
        }
    }

    /// Drops the hot probes if they have exceeded the budget or the daemon `cannot_keep_up` with their events. Returns
    /// whether this call has dropped them.
    pub fn drop_if_overloaded(&mut self, context: &mut Context, cannot_keep_up: bool) -> bool {
        let state = self.budget.as_mut().map(|budget| budget.check(&context.targets.members));
        let is_over_budget = matches!(state, Some(BudgetState::Exceeded { .. }));
        if self.are_hot_dropped || !(is_over_budget || cannot_keep_up) {
            return false;
        }
        self.are_hot_dropped = true;
        self.budget = None;
        context.probes.remove(self.hot);
        let why = if is_over_budget { "for the overhead budget, which --overhead-budget 0 lifts" } else { "to follow" };
        let message = format!(
            "there are too many allocations {why}; from {:.1} s on, heap blocks are named only by the variables that point to them",
            (now() - context.status.started_at) as f64 / 1e9
        );
        context.sink.warn("allocations_dropped", message);
        true
    }
}
