//! The functions of Kokkos in one module.

use rprofd_code::Symbol;
use rprofd_helper::KOKKOS_CALLBACKS;
use rprofd_shared::kokkos::{END_REGION, REGION};

use crate::parser::Module;

const PREFIX: &str = "_ZN6Kokkos";
/// Kokkos calls this before and after each kernel, holding no lock of the C library.
const IS_TOOL_LOADED: &str = "5Tools20profileLibraryLoadedEv";

pub struct Runtime {
    /// Where a thread may be stopped to take the helper.
    pub safe_point: Option<u64>,
    /// As in [`rprofd_helper::KokkosArguments`], unless the linker has removed some.
    functions: Option<Vec<u64>>,
    /// Where regions begin and end, each with its event.
    pub region_sites: Vec<(u64, u32)>,
}

impl Runtime {
    pub fn find(module: &Module) -> Option<Self> {
        let symbols: Vec<Symbol> = module
            .symbol_names_contain(PREFIX)
            .then(|| module.functions())?
            .filter(|symbol| symbol.name.starts_with(PREFIX))
            .collect();
        let find = |name: &str| {
            symbols.iter().find(|symbol| symbol.name[PREFIX.len()..].starts_with(name) && !symbol.name.contains('.'))
        };
        let tools = |name: &str| find(&format!("5Tools12Experimental{}{name}E", name.len()));
        let start = |symbol: &Symbol| symbol.addresses.start;

        // Programs call the first pair. It may have the second inlined, or call it.
        let region_sites = ["9Profiling", "5Tools"].iter().find_map(|scope| {
            let site = |name: &str| module.argument_site(find(&format!("{scope}{name}"))?);
            Some(vec![(site("10pushRegionERKNSt7__cxx11")?, REGION), (site("9popRegionEv")?, END_REGION)])
        });
        let setters = KOKKOS_CALLBACKS.map(|name| tools(&format!("set_{name}_callback")).map_or(0, start));
        let has_setters =
            KOKKOS_CALLBACKS.iter().zip(setters).all(|(name, setter)| setter != 0 || name.ends_with("fence"));
        let functions = find("14is_initializedEv").zip(tools("get_callbacks")).filter(|_| has_setters);
        let runtime = Self {
            safe_point: find(IS_TOOL_LOADED).and_then(|symbol| module.probe_site(start(symbol))),
            functions: functions
                .map(|(first, second)| [start(first), start(second)].into_iter().chain(setters).collect()),
            region_sites: region_sites.unwrap_or_default(),
        };
        (runtime.safe_point.is_some() || !runtime.region_sites.is_empty()).then_some(runtime)
    }

    /// What the helper needs in a process that has the module at `bias`.
    pub fn arguments(&self, bias: u64) -> Option<Vec<u64>> {
        let moved = |&address: &u64| if address == 0 { 0 } else { address.wrapping_add(bias) };
        self.safe_point.and(self.functions.as_ref()).map(|functions| functions.iter().map(moved).collect())
    }
}
