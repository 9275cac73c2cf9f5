//! What is traced, and the probe sites that serve it.

use std::ops::RangeInclusive;

use rprofd_code::{
    Symbol,
    trace_probes::{FunctionProbes, Loop, TraceEvent, TraceProbe},
};
use rustc_hash::FxHashMap;

use crate::parser::Module;

/// An index into [`Plan::items`].
pub type ItemId = usize;

/// A function that is traced.
pub struct Function {
    pub module: u32,
    pub symbol: Symbol<'static>,
    pub loops: Vec<Loop>,
    /// The start addresses of the functions that can take over this function's frame by a tail call.
    pub tail_callees: Vec<u64>,
    /// The item of the function itself. The items of its loops follow, in the order of `loops`, and last
    /// that of its tail exits.
    pub item: ItemId,
}

impl Function {
    /// The item of the loop with this index in `loops`.
    pub fn loop_item(&self, index: u32) -> ItemId {
        self.item + 1 + index as usize
    }

    /// The item for the exits of the function's tail callees. Without those, a call ends at its tail call.
    fn tail_exits_item(&self) -> ItemId {
        self.item + 1 + self.loops.len()
    }
}

/// Something that is traced and can be dropped by itself: a function, a loop, a function's tail exits, or all the
/// non-local exits of a module (exceptions, panics, `longjmp` and switches of fibers).
#[derive(Default)]
pub struct TracedItem {
    /// An index into [`Plan::functions`]. `None` for non-local exits.
    pub function: Option<usize>,
    /// The id of the item's span. Zero until the item has first been reached.
    pub span: u32,
    /// Whether tracing of the item has stopped because of the overhead budget.
    pub is_dropped: bool,
}

/// An address that gets one uprobe. The probe's id is the site's index in [`Plan::sites`].
pub struct ProbeSite {
    pub module: u32,
    pub address: u64,
    /// Whether the kernel emulates the probed instruction, which is cheaper than a single step.
    pub is_emulated: bool,
    /// What a hit means, in the order in which the events apply, each with the index of its function.
    pub events: Vec<(Option<usize>, TraceProbe)>,
    /// The site keeps its probe as long as one of these items is traced.
    pub needed_by: Vec<ItemId>,
}

#[derive(Default)]
pub struct Plan {
    pub functions: Vec<Function>,
    pub items: Vec<TracedItem>,
    pub sites: Vec<ProbeSite>,
    /// The index of each site, by module and address.
    site_indices: FxHashMap<(u32, u64), usize>,
}

impl Plan {
    /// Adds an event to the site at its address, which is created if it is new.
    fn add_event(&mut self, module: u32, function: Option<usize>, probe: TraceProbe, needed_by: Vec<ItemId>) {
        let TraceProbe { address, is_emulated, event, condition, .. } = probe;
        let index = *self.site_indices.entry((module, address)).or_insert_with(|| {
            let (events, needed_by) = Default::default();
            self.sites.push(ProbeSite { module, address, is_emulated, events, needed_by });
            self.sites.len() - 1
        });
        let site = &mut self.sites[index];
        site.needed_by.extend(needed_by);
        // An exit ends calls by their frame addresses, so one exit event serves all the functions that share the site.
        let is_known_exit =
            matches!(
                event,
                TraceEvent::Exit(_)
                    | TraceEvent::UnknownTailCall
                    | TraceEvent::SuspendFiber(_)
                    | TraceEvent::ResumeFiber(_)
            ) && site.events.iter().any(|(_, known)| (known.event, known.condition) == (event, condition));
        if !is_known_exit {
            let position = site.events.partition_point(|(_, known)| known.event <= event);
            site.events.insert(position, (function, probe));
        }
    }

    /// Adds a function with its loops, and returns the function's item.
    pub fn add_function(&mut self, module: u32, symbol: Symbol, probes: FunctionProbes) -> ItemId {
        let FunctionProbes { probes, loops, tail_callees } = probes;
        let (index, item) = (self.functions.len(), self.items.len());
        let new_item = || TracedItem { function: Some(index), ..TracedItem::default() };
        self.items.resize_with(item + 2 + loops.len(), new_item);
        let function = Function {
            module,
            symbol: Symbol { name: symbol.name.into_owned().into(), addresses: symbol.addresses },
            loops,
            tail_callees,
            item,
        };
        for probe in probes {
            let needed_by = if probe.is_in_tail_callee {
                vec![function.tail_exits_item()]
            } else if probe.loops.is_empty() {
                vec![item]
            } else {
                probe.loops.iter().map(|&index| function.loop_item(index)).collect()
            };
            self.add_event(module, Some(index), probe, needed_by);
        }
        self.functions.push(function);
        item
    }

    /// Adds the sites in a module that end the calls which an exception, a panic or `longjmp` leaves.
    pub fn add_nonlocal_exits(&mut self, id: u32, module: &Module) {
        let item = self.items.len();
        self.items.push(TracedItem::default());
        for probe in module.nonlocal_exit_probes() {
            self.add_event(id, None, probe, vec![item]);
        }
    }

    pub fn is_needed(&self, site: &ProbeSite) -> bool {
        site.needed_by.iter().any(|&item| !self.items[item].is_dropped)
    }

    fn function_of(&self, item: ItemId) -> Option<&Function> {
        self.items[item].function.map(|index| &self.functions[index])
    }

    pub fn is_loop(&self, item: ItemId) -> bool {
        self.function_of(item).is_some_and(|function| (function.item + 1..function.tail_exits_item()).contains(&item))
    }

    pub fn is_tail_exits(&self, item: ItemId) -> bool {
        self.function_of(item).is_some_and(|function| function.tail_exits_item() == item)
    }

    /// Whether the calls of the function with this index now end at their tail calls.
    pub fn has_dropped_tail_exits(&self, function: usize) -> bool {
        self.items[self.functions[function].tail_exits_item()].is_dropped
    }

    /// The item itself and, if it is a function, the items of its loops and its tail exits.
    pub fn with_parts(&self, item: ItemId) -> RangeInclusive<ItemId> {
        let function = self.function_of(item).filter(|function| function.item == item);
        item..=function.map_or(item, Function::tail_exits_item)
    }
}
