//! Finds the functions of the Kokkos runtime in a module, by their mangled C++ names.

use std::ops::Range;

use rprofd_code::Symbol;
use rprofd_helper::KOKKOS_CALLBACKS;
use rprofd_shared::kokkos::{END_REGION, REGION};

use crate::parser::Module;

/// The start of every mangled name in the namespace `Kokkos`. The other names of functions here are what follows it.
const NAMESPACE: &str = "_ZN6Kokkos";
/// The function that asks whether a tool is loaded. Kokkos calls it before and after each kernel, while holding no
/// lock of the C library.
const SAFE_POINT_FUNCTION: &str = "5Tools20profileLibraryLoadedEv";
const PUSH_REGION: &str = "10pushRegionERKNSt";
const POP_REGION: &str = "9popRegionEv";
const CREATE_SECTION: &str = "20createProfileSectionERKNSt";
/// The static variable whose first byte tells Kokkos to fence before the callbacks of kernels and regions.
const TOOL_SETTINGS: &str = "_ZN6Kokkos5Tools12ExperimentalL17tool_requirementsE";

/// The functions of a module that are in the namespace `Kokkos`.
struct Functions(Vec<Symbol<'static>>);

impl Functions {
    fn find(&self, name: &str) -> Option<&Symbol<'static>> {
        // A name with a dot is that of a part or a clone which the compiler has made of a function.
        self.0.iter().find(|symbol| symbol.name[NAMESPACE.len()..].starts_with(name) && !symbol.name.contains('.'))
    }

    fn address(&self, name: &str) -> Option<u64> {
        self.find(name).map(|symbol| symbol.addresses.start)
    }

    /// The address of a function in `Kokkos::Tools::Experimental`.
    fn experimental(&self, name: &str) -> Option<u64> {
        self.address(&format!("5Tools12Experimental{}{name}E", name.len()))
    }

    /// A function that programs call. That in `Kokkos::Profiling`, if there is one, calls or inlines that in
    /// `Kokkos::Tools`.
    fn public(&self, name: &str) -> Option<&Symbol<'static>> {
        ["9Profiling", "5Tools"].iter().find_map(|scope| self.find(&format!("{scope}{name}")))
    }

    /// The flag at the start of [`TOOL_SETTINGS`]. A stripped library has no symbol for it. It is then the one flag that
    /// is used at the ends of kernels and regions, which Kokkos fences, and not at the end of a fence.
    fn fencing_flag(&self, module: &Module) -> Option<u64> {
        module.address_of_global(TOOL_SETTINGS).or_else(|| {
            let flags = |name: &str| Some(module.static_flags(self.find(&format!("5Tools{name}"))?));
            let fenced = &flags(POP_REGION)? & &flags("14endParallelForEm")?;
            let mut found = &fenced - &flags("8endFenceEm")?;
            found.pop_first().filter(|_| found.is_empty())
        })
    }

    /// The addresses in [`rprofd_helper::KokkosArguments`]. `None` if the linker has removed a function that is needed.
    fn helper_arguments(&self, module: &Module) -> Option<Vec<u64>> {
        let mut words = vec![
            self.address("14is_initializedEv")?,
            self.experimental("get_callbacks")?,
            self.fencing_flag(module).unwrap_or(0),
            self.address("5Tools12Experimental4Impl18tool_invoked_fenceEj").unwrap_or(0),
        ];
        for name in KOKKOS_CALLBACKS {
            // Some versions of Kokkos lack the callbacks of fences.
            words.push(self.experimental(&format!("set_{name}_callback")).or(name.ends_with("fence").then_some(0))?);
        }
        Some(words)
    }
}

/// The Kokkos runtime in one module. Addresses are those in the module's file.
pub struct Runtime {
    /// The probe sites at which a thread can safely be held and made to call the helper: one before each kernel, region
    /// and profile section. Empty if there is none before kernels.
    pub safe_points: Vec<u64>,
    /// The instructions at the safe points that read whether there is a tool.
    leading_reads: Vec<Range<u64>>,
    /// The addresses in [`rprofd_helper::KokkosArguments`]. `None` if the linker has removed some of those functions.
    helper_arguments: Option<Vec<u64>>,
    /// The probe sites at which regions begin and end, each with the code of its event.
    pub region_sites: Vec<(u64, u32)>,
}

impl Runtime {
    /// Returns the runtime in `module`, unless the module has neither a safe point nor the region functions.
    pub fn find(module: &Module) -> Option<Self> {
        if !module.symbol_names_contain(NAMESPACE) {
            return None;
        }
        let functions = Functions(module.functions().filter(|symbol| symbol.name.starts_with(NAMESPACE)).collect());
        let entry = |name: &str| module.argument_site(functions.public(name)?);
        // The eBPF program can read only a label that is a `std::string` of libstdc++.
        let region_sites = entry(&format!("{PUSH_REGION}7__cxx11")).zip(entry(POP_REGION));
        let region_sites = region_sites.map_or(Vec::new(), |(push, pop)| vec![(push, REGION), (pop, END_REGION)]);
        let (mut safe_points, mut leading_reads) = (Vec::new(), Vec::new());
        if let Some(before_kernels) = functions.find(SAFE_POINT_FUNCTION) {
            let others = [PUSH_REGION, CREATE_SECTION].into_iter().filter_map(|name| functions.public(name));
            for function in others.chain([before_kernels]) {
                let read = module.leading_static_read(function);
                safe_points.extend(read.as_ref().map(|read| read.start).or_else(|| module.argument_site(function)));
                leading_reads.extend(read);
            }
        }
        let runtime =
            Self { safe_points, leading_reads, helper_arguments: functions.helper_arguments(module), region_sites };
        (!runtime.safe_points.is_empty() || !runtime.region_sites.is_empty()).then_some(runtime)
    }

    /// A thread is held after the probed instruction has run. If the instruction before `address` has read that there is no
    /// tool, returns that instruction's address: the thread must run it again, or its event is missed.
    pub fn stale_read_before(&self, address: u64) -> Option<u64> {
        self.leading_reads.iter().find(|read| read.end == address).map(|read| read.start)
    }

    /// Returns the words of [`rprofd_helper::KokkosArguments`] for a process that has the module at the load bias
    /// `bias`. Returns `None` if the runtime lacks the safe points, or a function that the helper needs.
    pub fn helper_arguments(&self, bias: u64, uses_ring: bool) -> Option<Vec<u64>> {
        let addresses = self.helper_arguments.as_ref().filter(|_| !self.safe_points.is_empty())?;
        let relocate = |&address: &u64| if address == 0 { 0 } else { address.wrapping_add(bias) };
        Some(addresses.iter().map(relocate).chain([uses_ring.into()]).collect())
    }
}
