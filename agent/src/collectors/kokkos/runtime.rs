//! Finds the functions of the Kokkos runtime in a module, by their mangled C++ names.

use rprofd_code::Symbol;
use rprofd_helper::KOKKOS_CALLBACKS;
use rprofd_shared::kokkos::{END_REGION, REGION};

use crate::parser::Module;

/// The start of every mangled name in the namespace `Kokkos`. The other names in this file are what follows it.
const NAMESPACE: &str = "_ZN6Kokkos";
/// The function that asks whether a tool is loaded. Kokkos calls it before and after each kernel, while holding no
/// lock of the C library.
const SAFE_POINT_FUNCTION: &str = "5Tools20profileLibraryLoadedEv";

/// The Kokkos runtime in one module. Addresses are those in the module's file.
pub struct Runtime {
    /// The probe site at which a thread can safely be held and made to call the helper.
    pub safe_point: Option<u64>,
    /// The functions that the helper needs, in the order of [`rprofd_helper::KokkosArguments`]. `None` if the linker
    /// has removed some of them.
    tool_functions: Option<Vec<u64>>,
    /// The probe sites at which regions begin and end, each with the code of its event.
    pub region_sites: Vec<(u64, u32)>,
}

impl Runtime {
    /// Returns the runtime in `module`, unless the module has neither a safe point nor the region functions.
    pub fn find(module: &Module) -> Option<Self> {
        if !module.symbol_names_contain(NAMESPACE) {
            return None;
        }
        let symbols: Vec<Symbol> = module.functions().filter(|symbol| symbol.name.starts_with(NAMESPACE)).collect();
        // A name with a dot is that of a part or a clone which the compiler has made of a function.
        let find = |name: &str| {
            symbols.iter().find(|symbol| symbol.name[NAMESPACE.len()..].starts_with(name) && !symbol.name.contains('.'))
        };
        let find_in_tools = |name: &str| find(&format!("5Tools12Experimental{}{name}E", name.len()));
        let start = |symbol: &Symbol| symbol.addresses.start;

        // Programs call the region functions in `Kokkos::Profiling`, which call or inline those in `Kokkos::Tools`.
        let region_sites = ["9Profiling", "5Tools"].iter().find_map(|scope| {
            let site = |name: &str| module.argument_site(find(&format!("{scope}{name}"))?);
            Some(vec![(site("10pushRegionERKNSt7__cxx11")?, REGION), (site("9popRegionEv")?, END_REGION)])
        });
        let setters = KOKKOS_CALLBACKS.map(|name| find_in_tools(&format!("set_{name}_callback")).map_or(0, start));
        // Only the setters of the fence callbacks may be missing, since some versions of Kokkos lack them.
        let has_setters =
            KOKKOS_CALLBACKS.iter().zip(setters).all(|(name, setter)| setter != 0 || name.ends_with("fence"));
        let tool_functions = match (find("14is_initializedEv"), find_in_tools("get_callbacks")) {
            (Some(is_initialized), Some(get_callbacks)) if has_setters => {
                Some([start(is_initialized), start(get_callbacks)].into_iter().chain(setters).collect())
            }
            _ => None,
        };
        let runtime = Self {
            safe_point: find(SAFE_POINT_FUNCTION).and_then(|symbol| module.probe_site(start(symbol))),
            tool_functions,
            region_sites: region_sites.unwrap_or_default(),
        };
        (runtime.safe_point.is_some() || !runtime.region_sites.is_empty()).then_some(runtime)
    }

    /// Returns the words of [`rprofd_helper::KokkosArguments`] for a process that has the module at the load bias
    /// `bias`. Returns `None` if the runtime lacks the safe point, or a function that the helper needs.
    pub fn helper_arguments(&self, bias: u64) -> Option<Vec<u64>> {
        let functions = self.tool_functions.as_ref().filter(|_| self.safe_point.is_some())?;
        let relocate = |&address: &u64| if address == 0 { 0 } else { address.wrapping_add(bias) };
        Some(functions.iter().map(relocate).collect())
    }
}
