//! Maps code addresses to the candidates that they count for, and a candidate back to its addresses.
//!
//! A function is indexed when a sample first passes through it, so the work follows what runs and not the size of the
//! program.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rprofd_code::{Frame, SourceRange, Symbol, system_code::is_system_library};
use rprofd_proto::v1::{CausalOptions, causal_options::Mode};
use rprofd_shared::{address::ModuleAddress, selection::FrameClass};

use super::{candidate::CandidateKind, candidate_registry::CandidateRegistry, scope::Scope};
use crate::{
    error::Result, kernel::Sample, output::Sink, parser::Module, target::ModuleCache, virtual_clock::Selection,
};

/// Consecutive instructions that count for the same candidates. With no candidates, they are out of scope.
struct CodeRange {
    end: ModuleAddress,
    candidates: Vec<u32>,
}

/// Ranges of code by their start.
#[derive(Default)]
struct CodeRanges(BTreeMap<ModuleAddress, CodeRange>);

impl CodeRanges {
    /// The candidates of the instruction at `address`, or `None` if it has not been indexed.
    fn candidates_at(&self, address: ModuleAddress) -> Option<&[u32]> {
        let (_, range) = self.0.range(..=address).next_back()?;
        (address < range.end).then_some(&range.candidates)
    }

    fn insert(&mut self, module: u32, addresses: &Range<u64>, candidates: Vec<u32>) {
        let [start, end] = [addresses.start, addresses.end]
            .map(|address| ModuleAddress::new(module, address.min(u32::MAX.into()) as u32));
        match self.0.range_mut(..start).next_back() {
            Some((_, before)) if before.end == start && before.candidates == candidates => before.end = end,
            _ => {
                self.0.insert(start, CodeRange { end, candidates });
            }
        }
    }
}

/// The addresses at which the class of the code changes, in order, each with the class that applies from there on.
type ClassChanges = Vec<(ModuleAddress, FrameClass)>;

pub struct CandidateIndex {
    pub registry: CandidateRegistry,
    pub scope: Scope,
    /// Whether candidates include all that they call.
    pub is_inclusive: bool,
    mode: Mode,
    /// The ids of the modules that can hold a candidate.
    modules: BTreeSet<u32>,
    code: CodeRanges,
    /// Call instructions, by the candidates of their callees. A callee that has made a tail call is gone from the stack,
    /// and only the call instruction still shows that the time is the callee's.
    calls: CodeRanges,
}

impl CandidateIndex {
    pub fn new(options: &CausalOptions, selections: Vec<CandidateKind>) -> Result<Self> {
        Ok(Self {
            scope: Scope::new(options)?,
            is_inclusive: options.inclusive || !selections.is_empty(),
            registry: CandidateRegistry::new(selections),
            mode: options.mode(),
            modules: BTreeSet::new(),
            code: CodeRanges::default(),
            calls: CodeRanges::default(),
        })
    }

    pub fn add_module(&mut self, id: u32, module: &Module) {
        if self.registry.search_module(module) || self.scope.has_module(module) {
            self.modules.insert(id);
        }
    }

    /// The candidates that a sample counts for, in order of id.
    pub fn attribute(&mut self, sample: &Sample, modules: &ModuleCache, sink: &mut Sink) -> Vec<u32> {
        let regions = self.registry.selections().filter(|(_, kind)| sample.open_regions & kind.region_bit() != 0);
        let mut found: Vec<u32> = regions.map(|(id, _)| id).collect();
        for (depth, &address) in sample.frames.iter().enumerate() {
            if !self.modules.contains(&address.module()) {
                continue;
            }
            if self.code.candidates_at(address).is_none()
                && let Some(module) = modules.get(address.module())
            {
                self.index_code_around(address, module, sink);
            }
            found.extend(self.code.candidates_at(address).unwrap_or_default());
            if depth > 0 {
                found.extend(self.calls.candidates_at(address).unwrap_or_default());
            }
            if !self.is_inclusive && !found.is_empty() {
                break;
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Indexes the function that contains `address`. An address in no function is recorded as out of scope.
    fn index_code_around(&mut self, address: ModuleAddress, module: &Module, sink: &mut Sink) {
        let in_file = u64::from(address.address());
        if let Some(function) = module.function_at(in_file) {
            self.index_function(address.module(), module, &function);
        }
        if self.code.candidates_at(address).is_none() {
            self.code.insert(address.module(), &(in_file..in_file + 1), Vec::new());
        }
        if self.mode == Mode::Line
            && !self.registry.has_selections()
            && !module.has_debug_info()
            && !is_system_library(module.name())
        {
            let message = format!(
                "{} has no debug info, so its functions stand in for lines; build it with -g, or use --debug-dir",
                module.name()
            );
            sink.warn("no_debug_info", message);
        }
    }

    fn index_function(&mut self, module_id: u32, module: &Module, function: &Symbol) {
        for SourceRange { addresses, frames } in module.source_ranges(function) {
            let candidates = self.candidates_of_frames(module, &frames);
            self.code.insert(module_id, &addresses, candidates);
        }
        if self.is_inclusive {
            for SourceRange { addresses, frames } in module.callee_frames(function) {
                let candidates = self.candidates_of_frames(module, &frames);
                self.calls.insert(module_id, &addresses, candidates);
            }
        }
    }

    /// The candidates of an instruction with these inlined frames, which are given innermost first.
    fn candidates_of_frames(&mut self, module: &Module, frames: &[Frame]) -> Vec<u32> {
        if self.registry.has_selections() {
            let selects_any = |kind: &CandidateKind| frames.iter().any(|frame| kind.selects_frame(frame));
            return self.registry.selections().filter(|(_, kind)| selects_any(kind)).map(|(id, _)| id).collect();
        }
        let in_scope = frames.iter().filter(|frame| self.scope.has_frame(module, frame));
        let mut candidates = Vec::new();
        for frame in in_scope.take(if self.is_inclusive { usize::MAX } else { 1 }) {
            let by_line = self.mode == Mode::Line && module.has_debug_info();
            let kind = if by_line { CandidateKind::line(frame) } else { Some(CandidateKind::function(module, frame)) };
            candidates.extend(kind.map(|kind| self.registry.register(kind, module.name())));
        }
        candidates
    }

    /// Describes a candidate in the form by which the eBPF sampler recognises it.
    pub fn selection_of(&self, candidate: u32) -> Selection {
        let changes =
            if self.is_inclusive { self.inclusive_classes(candidate) } else { self.exclusive_classes(candidate) };
        Selection {
            table: changes.into_iter().map(|(start, class)| class.entry_from(start)).collect(),
            regions: self.registry.get(candidate).map_or(0, |candidate| candidate.kind.region_bit()),
            is_inclusive: self.is_inclusive,
        }
    }

    /// Classifies code for a candidate that includes its callees: any frame in its code, or in a call of it, selects
    /// the sample.
    fn inclusive_classes(&self, candidate: u32) -> ClassChanges {
        let all = self.code.0.iter().chain(&self.calls.0);
        let mut selected: Vec<_> = all.filter(|(_, range)| range.candidates.contains(&candidate)).collect();
        selected.sort_by_key(|(start, _)| **start);
        let mut changes = ClassChanges::new();
        for (&start, range) in selected {
            // A range that touches or overlaps the previous one extends it.
            let previous_end = changes.pop_if(|(end, _)| *end >= start).map(|(end, _)| end);
            if previous_end.is_none() {
                changes.push((start, FrameClass::Selected));
            }
            changes.push((range.end.max(previous_end.unwrap_or(start)), FrameClass::NotSelected));
        }
        changes
    }

    /// Classifies code for a candidate that excludes its callees: the innermost frame in scope decides. Code that has
    /// not been indexed yet counts as in scope, so that it cannot pass its time on to a selected caller.
    fn exclusive_classes(&self, candidate: u32) -> ClassChanges {
        let mut changes = ClassChanges::new();
        let mut set_class_from = |start: ModuleAddress, class: FrameClass| {
            while changes.pop_if(|(last, _)| *last >= start).is_some() {}
            if changes.last().is_none_or(|&(_, before)| before != class) {
                changes.push((start, class));
            }
        };
        for &module in &self.modules {
            let (module_start, module_end) = (ModuleAddress::new(module, 0), ModuleAddress::new(module + 1, 0));
            set_class_from(module_start, FrameClass::NotSelected);
            for (&start, range) in self.code.0.range(module_start..module_end) {
                let class = match range.candidates[..] {
                    [] => FrameClass::OutOfScope,
                    [only] if only == candidate => FrameClass::Selected,
                    _ => FrameClass::NotSelected,
                };
                set_class_from(start, class);
                set_class_from(range.end, FrameClass::NotSelected);
            }
            set_class_from(module_end, FrameClass::OutOfScope);
        }
        changes
    }
}
