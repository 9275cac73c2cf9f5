//! The code that a process generates while it runs, as far as it has names: machine code that a perf map or a jitdump
//! file lists, and the bytecode of CPython. The names are brought up to date when a sample runs through such code.

mod coverage;
mod python;
mod ranges;
mod symbol_file;
mod v8;

use std::{ops::Range, rc::Rc};

use rprofd_code::{
    generated::{CodeEvent, GeneratedFunction, SymbolFormat},
    runtime::Runtime,
};
use rprofd_shared::{address::ModuleAddress, arch::USER_ADDRESS_BITS};

pub use self::{coverage::Coverage, symbol_file::is_jitdump};
use self::{python::PythonCode, ranges::Ranges, symbol_file::SymbolFile, v8::V8Code};
use super::{CodeMapping, ModuleCache, module_cache::Scan};
use crate::{process::Process, trust::CallerFiles};

/// What reports give as the module of generated code.
pub const GENERATED_MODULE: &str = "[generated]";

/// Addresses whose function has changed.
pub struct CodeChange {
    pub addresses: Range<ModuleAddress>,
    /// `None` if the addresses no longer hold a known function.
    pub function: Option<Rc<GeneratedFunction>>,
    /// Whether a sample has just run through the function. A symbol file also lists code that never runs.
    pub is_sampled: bool,
}

pub struct GeneratedCode {
    /// The process's slot among the [generated](ModuleAddress::generated) addresses.
    pub slot: u32,
    ranges: Ranges,
    /// Opens the perf map. It is made when first needed, and still works once the process has exited.
    files: Option<CallerFiles>,
    perf_map: SymbolFile,
    jitdump: SymbolFile,
    pub(super) python: Option<PythonCode>,
    v8: Option<V8Code>,
    /// The number of the batch of events for which the symbol files were last read.
    read_for_batch: Option<u64>,
}

impl GeneratedCode {
    pub fn new(slot: u32) -> Self {
        Self {
            slot,
            ranges: Ranges::default(),
            files: None,
            perf_map: SymbolFile::new(SymbolFormat::PerfMap),
            jitdump: SymbolFile::new(SymbolFormat::Jitdump),
            python: None,
            v8: None,
            read_for_batch: None,
        }
    }

    /// All the addresses that the process's generated code can have.
    pub fn addresses(&self) -> Range<ModuleAddress> {
        self.in_slot(&(0..u64::MAX))
    }

    fn in_slot(&self, addresses: &Range<u64>) -> Range<ModuleAddress> {
        let last = (1 << USER_ADDRESS_BITS) - 1;
        let [start, end] =
            [addresses.start, addresses.end].map(|at| ModuleAddress::generated(self.slot.into(), at.min(last)));
        start..end
    }

    /// The function at `address`, with the addresses around `address` that have the same function and line.
    pub fn function_at(&self, address: ModuleAddress) -> Option<(Range<ModuleAddress>, &Rc<GeneratedFunction>)> {
        let (addresses, function) = self.ranges.get(address.generated_address()?)?;
        Some((self.in_slot(&addresses), function))
    }

    /// The bytes of the daemon's memory that the names take.
    pub fn size(&self) -> usize {
        self.ranges.size()
    }

    /// Whether the process has a perf map or a jitdump file.
    pub fn has_symbol_file(&self) -> bool {
        self.perf_map.is_open() || self.jitdump.is_open()
    }

    /// Looks at the modules and the symbol files that `process` has mapped now.
    pub(super) fn follow_mappings(&mut self, process: &Process, modules: &ModuleCache, scan: &Scan) {
        if let Some(addresses) = scan.jitdump.as_ref().filter(|_| !self.jitdump.is_open()) {
            self.jitdump.open_mapped(process, addresses, &modules.files_of(process));
        }
        if self.python.is_none() {
            let interpreter = |mapping: &CodeMapping| {
                Some(modules.get(mapping.module)?.python_interpreter()?.loaded_with(mapping.bias))
            };
            self.python = scan.mappings.iter().find_map(interpreter).map(PythonCode::new);
        }
        if self.v8.is_none() {
            let mapped = scan.mappings.iter().filter_map(|mapping| modules.get(mapping.module));
            let mut of_node = mapped.filter(|module| module.runtime() == Some(Runtime::Node));
            self.v8 = of_node.find_map(|module| module.v8_release()).map(V8Code::new);
        }
    }

    /// Brings the names of the generated code among `frames` up to date, and returns what has changed. The files and
    /// each Python function are read once for each `batch` of events. The names may take `limit` bytes.
    pub(super) fn refresh(
        &mut self,
        process: &Process,
        modules: &mut ModuleCache,
        frames: &[ModuleAddress],
        batch: u64,
        limit: &dyn Fn() -> usize,
    ) -> Vec<CodeChange> {
        let mut events: Vec<(CodeEvent, bool)> = Vec::new();
        if self.read_for_batch.replace(batch) != Some(batch) {
            self.perf_map.open_perf_map(process, self.files.get_or_insert_with(|| modules.files_of(process)));
            for file in [&mut self.perf_map, &mut self.jitdump] {
                events.extend(file.read_new_events(process.pid, modules).into_iter().map(|event| (event, false)));
            }
        }
        let mut changes = Vec::new();
        if let Some(python) = &mut self.python {
            for address in frames.iter().filter_map(|frame| frame.generated_address()) {
                let (freed, lines) = python.refresh(process, modules, address, batch);
                changes.extend(freed.inspect(|freed| self.ranges.remove(freed)).map(|freed| (freed, None, false)));
                events.extend(lines.into_iter().map(|event| (event, true)));
            }
        }
        self.ranges.apply_all(events, limit, &mut changes);
        if let Some(v8) = &mut self.v8 {
            for address in frames.iter().filter_map(|frame| frame.generated_address()) {
                let unsampled = self.ranges.get_unsampled(address);
                if let Some(stretches) = unsampled.and_then(|code| v8.divide(process, modules, code, batch)) {
                    self.ranges.set_sampled(address);
                    self.ranges.apply_all(
                        stretches.into_iter().map(|event| (event, true)).collect(),
                        limit,
                        &mut changes,
                    );
                }
            }
        }
        let in_slot = |(addresses, function, is_sampled)| CodeChange {
            addresses: self.in_slot(&addresses),
            function,
            is_sampled,
        };
        changes.into_iter().map(in_slot).collect()
    }
}
