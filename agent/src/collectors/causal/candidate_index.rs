//! Maps code addresses to the candidates that they count for, and a candidate back to its addresses.
//!
//! A function is indexed when a sample first passes through it, so the work follows what runs and not the size of the
//! program.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rprofd_code::{
    Frame, SourceRange, Symbol,
    generated::{Author, GeneratedFunction},
    names,
    system_code::is_system_library,
};
use rprofd_proto::v1::{CausalOptions, causal_options::Mode};
use rprofd_shared::{address::ModuleAddress, selection::FrameClass};

use super::{candidate::CandidateKind, candidate_registry::CandidateRegistry, code_ranges::CodeRanges, scope::Scope};
use crate::{
    error::Result,
    kernel::Sample,
    output::Sink,
    parser::Module,
    target::{CodeChange, GENERATED_MODULE, Member, ModuleCache, Targets},
    virtual_clock::Selection,
};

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
    /// The generated code of the processes that run a managed language, as ends by their start. In such code, time that
    /// no known function has is not passed on to the callers, which are those of the runtime.
    managed_code: BTreeMap<ModuleAddress, ModuleAddress>,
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
            managed_code: BTreeMap::new(),
            code: CodeRanges::default(),
            calls: CodeRanges::default(),
        })
    }

    pub fn add_module(&mut self, id: u32, module: &Module) {
        if self.registry.search_module(module) || self.scope.has_candidates_in(module) {
            self.modules.insert(id);
        }
    }

    /// For each selection and each name in the scope, why it has no code, if it has none.
    pub fn reasons_not_found(&self, modules: &ModuleCache) -> Vec<Option<String>> {
        match self.registry.has_selections() {
            true => self.registry.selections().map(|(_, kind)| kind.reason_not_found(modules)).collect(),
            false => self.scope.reasons_left_out(modules),
        }
    }

    /// Forgets generated code that has gone. New code is indexed at once if it is selected or has been sampled.
    pub fn follow_generated_code(&mut self, changes: &[CodeChange]) {
        for CodeChange { addresses, function, is_sampled } in changes {
            self.code.remove(addresses);
            let Some(function) = function else { continue };
            let selected = function.frames().filter(|(frame, _)| self.registry.search_generated_code(frame));
            if selected.count() > 0 || *is_sampled {
                self.index_generated_code(addresses.clone(), function);
            }
        }
    }

    /// Forgets the generated code of a process whose program has ended.
    pub fn forget_process(&mut self, targets: &Targets, pid: u32) {
        if let Some(addresses) = targets.members.get(pid).map(|member| member.generated.addresses()) {
            self.managed_code.remove(&addresses.start);
            self.code.remove(&addresses);
        }
    }

    /// The candidates that a sample counts for, in order of id.
    pub fn attribute(&mut self, sample: &Sample, targets: &Targets, sink: &mut Sink) -> Vec<u32> {
        let regions = self.registry.selections().filter(|(_, kind)| sample.open_regions & kind.regions() != 0);
        let mut found: Vec<u32> = regions.map(|(id, _)| id).collect();
        for (depth, &address) in sample.frames.iter().enumerate() {
            let may_hold_candidate = match address.generated_address() {
                Some(_) => {
                    targets.members.get(sample.pid).is_some_and(|member| self.look_up_generated_code(member, address))
                }
                None => self.modules.contains(&address.module()),
            };
            if !may_hold_candidate {
                continue;
            }
            if self.code.candidates_at(address).is_none()
                && let Some(module) = targets.modules.get(address.module())
            {
                self.index_code_around(address, module, sink);
            }
            let candidates = self.code.candidates_at(address);
            for &id in candidates.unwrap_or_default() {
                self.registry.name_caller(id, || named_caller(&sample.frames[depth + 1..], &targets.modules));
                found.push(id);
            }
            if depth > 0 {
                found.extend(self.calls.candidates_at(address).unwrap_or_default());
            }
            if !self.is_inclusive && (!found.is_empty() || candidates.is_none()) {
                break;
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Indexes the generated code at `address`, if it has a name. Tells whether `member` runs a managed language.
    fn look_up_generated_code(&mut self, member: &Member, address: ModuleAddress) -> bool {
        let function = member.generated.function_at(address);
        let Range { start, end } = member.generated.addresses();
        if function.is_some() || member.coverage.runtime().is_some() {
            self.managed_code.insert(start, end);
        }
        if let Some((addresses, function)) = function.filter(|_| self.code.candidates_at(address).is_none()) {
            self.index_generated_code(addresses, function);
        }
        self.managed_code.contains_key(&start)
    }

    fn index_generated_code(&mut self, addresses: Range<ModuleAddress>, function: &GeneratedFunction) {
        let candidates = if self.registry.has_selections() {
            self.selections_of(&function.frames().map(|(frame, _)| frame.clone()).collect::<Vec<_>>())
        } else if function.author == Author::Interpreter {
            return;
        } else {
            let in_scope = function.frames().filter(|&(frame, author)| self.scope.has_generated(frame, author));
            let register = |(frame, _)| {
                let line = CandidateKind::line(frame).filter(|_| self.mode == Mode::Line);
                let kind = line.unwrap_or_else(|| CandidateKind::function(GENERATED_MODULE, frame));
                self.registry.register(kind, GENERATED_MODULE)
            };
            in_scope.take(if self.is_inclusive { usize::MAX } else { 1 }).map(register).collect()
        };
        self.code.insert(addresses, candidates);
    }

    /// Indexes the function that contains `address`. An address in no function is recorded as out of scope.
    fn index_code_around(&mut self, address: ModuleAddress, module: &Module, sink: &mut Sink) {
        let in_file = u64::from(address.address());
        if let Some(function) = module.function_at(in_file) {
            self.index_function(address.module(), module, &function);
        }
        if self.code.candidates_at(address).is_none() {
            self.code.insert_in_module(address.module(), &(in_file..in_file + 1), Vec::new());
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
        // A selection may name the function by any of its symbols.
        let aliases =
            if self.registry.has_selections() { module.aliases(function.addresses.start) } else { Vec::new() };
        let aliases: Vec<_> = aliases.into_iter().map(|function| Frame { function, ..Frame::default() }).collect();
        let by_alias = self.selections_of(&aliases);
        for SourceRange { addresses, frames } in module.source_ranges(function) {
            let candidates = [self.candidates_of_frames(module, &frames), by_alias.clone()].concat();
            self.code.insert_in_module(module_id, &addresses, candidates);
        }
        if self.is_inclusive {
            for SourceRange { addresses, frames } in module.callee_frames(function) {
                let candidates = self.candidates_of_frames(module, &frames);
                self.calls.insert_in_module(module_id, &addresses, candidates);
            }
        }
    }

    /// The selections that name any of `frames`.
    fn selections_of(&self, frames: &[Frame]) -> Vec<u32> {
        let selects_any = |kind: &CandidateKind| frames.iter().any(|frame| kind.selects_frame(frame));
        self.registry.selections().filter(|(_, kind)| selects_any(kind)).map(|(id, _)| id).collect()
    }

    /// The candidates of an instruction with these inlined frames, which are given innermost first.
    fn candidates_of_frames(&mut self, module: &Module, frames: &[Frame]) -> Vec<u32> {
        if self.registry.has_selections() {
            return self.selections_of(frames);
        }
        let in_scope = frames.iter().filter(|frame| self.scope.has_frame(module, frame));
        let mut candidates = Vec::new();
        for frame in in_scope.take(if self.is_inclusive { usize::MAX } else { 1 }) {
            let by_line = self.mode == Mode::Line && module.has_debug_info();
            let kind =
                if by_line { CandidateKind::line(frame) } else { Some(CandidateKind::function(module.name(), frame)) };
            candidates.extend(kind.map(|kind| self.registry.register(kind, module.name())));
        }
        candidates
    }

    /// Describes a candidate in the form by which the eBPF sampler recognises it.
    pub fn selection_of(&self, candidate: u32) -> Selection {
        let code = self.registry.code_of(candidate).unwrap_or(candidate);
        let changes = if self.is_inclusive { self.inclusive_classes(code) } else { self.exclusive_classes(code) };
        Selection {
            table: changes.into_iter().map(|(start, class)| class.entry_from(start)).collect(),
            regions: self.registry.get(candidate).map_or(0, |candidate| candidate.kind.regions()),
            is_inclusive: self.is_inclusive,
            ..Selection::default()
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
        let modules =
            self.modules.iter().map(|&module| (ModuleAddress::new(module, 0), ModuleAddress::new(module + 1, 0)));
        for (module_start, module_end) in modules.chain(self.managed_code.iter().map(|(&start, &end)| (start, end))) {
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

/// The innermost function among `callers` that has a symbol, and is not a system library's.
fn named_caller(callers: &[ModuleAddress], modules: &ModuleCache) -> Option<String> {
    callers.iter().find_map(|caller| {
        let module = modules.get(caller.module()).filter(|module| !is_system_library(module.name()))?;
        let function = module.function_at(caller.address().into())?;
        names::entry_of_unnamed(&function.name, module.name()).is_none().then(|| names::readable(&function.name))
    })
}
