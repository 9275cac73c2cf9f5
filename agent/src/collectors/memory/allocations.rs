//! The probes on the allocators. They are given up if they cost more than the budget; mappings are followed even then.

use rprofd_code::names::Pattern;
use rprofd_shared::{event, memory::*, probe::Action};

use crate::{
    error::Result,
    parser::Module,
    probes::{
        Group, Site,
        budget::{Account, Budget},
    },
    recording::Context,
    sys::now,
};

/// Each with the positions of the arguments that its probe reads.
const ALLOCATORS: [(&str, u8, &[u8]); 8] = [
    ("malloc", MALLOC, &[1]),
    ("valloc", MALLOC, &[1]),
    ("calloc", CALLOC, &[1, 2]),
    ("realloc", REALLOC, &[1, 2]),
    ("memalign", MEMALIGN, &[2]),
    ("aligned_alloc", MEMALIGN, &[2]),
    ("posix_memalign", POSIX_MEMALIGN, &[1, 3]),
    ("free", FREE, &[1]),
];
/// The forms of `operator new`. An allocator that has its own does not call malloc from them.
const NEW: [&str; 2] = ["_Znwm", "_ZnwmSt11align_val_t"];

pub struct Allocations {
    hot: Group,
    /// Those that are called seldom, or beside a syscall.
    cold: Group,
    budget: Option<Budget>,
    is_given_up: bool,
}

impl Allocations {
    pub fn new(context: &mut Context, percent: Option<f64>) -> Result<Self> {
        let (hot, cold) = (context.probes.new_group(), context.probes.new_group());
        context.kernel.control.wants_blocks.set(1);
        Ok(Self { hot, cold, budget: Budget::new(percent, &context.kernel)?, is_given_up: false })
    }

    pub fn add_module(&self, context: &mut Context, number: u32, module: &Module) {
        let site = |name: &str, function: u8, arguments: &[u8]| {
            let symbol = module
                .functions_named(&Pattern::new(name))
                .into_iter()
                .find(|symbol| symbol.name.split('@').next() == Some(name))?;
            Some(Site::plain(
                module.return_probe_site(&symbol, arguments)?,
                Action::new(Action::ENTER_ALLOCATOR, function),
            ))
        };
        if module.is_go() {
            return;
        }
        let cold = [site("mmap", WRAPPER, &[]), site("Mitos_add_symbol", DECLARE, &[1, 2, 3, 4, 5])];
        cold.into_iter().flatten().for_each(|site| context.probes.add(self.cold, number, site));
        if self.is_given_up {
            return;
        }
        let hot: Vec<Site> = match module.is_allocator() {
            true => {
                ALLOCATORS.iter().filter_map(|&(name, function, arguments)| site(name, function, arguments)).collect()
            }
            false => NEW.iter().filter_map(|name| site(name, WRAPPER, &[])).collect(),
        };
        for site in hot {
            context.probes.add(self.hot, number, site);
            if ![FREE, WRAPPER].contains(&site.action.point()) {
                let action = Action::new(Action::LEAVE_ALLOCATOR, 0);
                context.probes.add(self.hot, number, Site { on_return: true, action, ..site });
            }
        }
    }

    /// An allocation hits two probes or, through `operator new`, three. Each counts twice, because a flood
    /// goes on for as long again while the probes are being removed.
    pub fn charge(&mut self, block: &event::Block) {
        let hits = if block.what == ALLOCATED { 6 } else { 2 };
        self.budget.iter_mut().for_each(|budget| (0..hits).for_each(|_| _ = budget.charge(block.tid, true)));
    }

    /// Gives up if the budget is spent or there is no room, and tells whether it has done so now.
    pub fn enforce(&mut self, context: &mut Context, is_full: bool) -> bool {
        let is_spent =
            self.budget.as_mut().is_some_and(|budget| matches!(budget.settle(&context.members), Account::Spent(_)));
        if self.is_given_up || !(is_spent || is_full) {
            return false;
        }
        (self.is_given_up, self.budget) = (true, None);
        context.probes.remove(self.hot);
        let why = if is_spent { "for the overhead budget, which --overhead-budget 0 lifts" } else { "to follow" };
        let message = format!(
            "there are too many allocations {why}; from {:.1} s on, heap blocks are named only by the variables that point to them",
            (now() - context.started_at) as f64 / 1e9
        );
        context.warn("allocations_dropped", message);
        true
    }
}
