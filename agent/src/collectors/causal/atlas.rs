//! Which candidates each instruction counts for. A function is charted when a sample first passes through it, so the
//! work follows what runs and not the size of the program.

use std::collections::{BTreeMap, BTreeSet};

use rprofd_code::{Frame, SourceRange, Symbol, system_code};
use rprofd_proto::v1::{CausalOptions, causal_options::Mode};
use rprofd_shared::{
    kokkos::MAX_LABELS,
    place::{Class, Place},
    probe::Action,
};

use super::{roster::Roster, scope::Scope};
use crate::{
    error::{Error, Result},
    kernel::{Kernel, Sample},
    parser::Module,
    probes::spec::{Kind, Spec},
    recording::Context,
};

/// Instructions from a place up to `end` that count for the same candidates. With none, they are out of scope.
struct Region {
    end: Place,
    candidates: Vec<u32>,
}

#[derive(Default)]
struct Regions(BTreeMap<Place, Region>);

impl Regions {
    fn at(&self, place: Place) -> Option<&[u32]> {
        self.0
            .range(..=place)
            .next_back()
            .filter(|(_, region)| place < region.end)
            .map(|(_, region)| &*region.candidates)
    }

    fn insert(&mut self, module: u32, addresses: &std::ops::Range<u64>, candidates: Vec<u32>) {
        let [start, end] =
            [addresses.start, addresses.end].map(|address| Place::new(module, address.min(u32::MAX.into()) as u32));
        match self.0.range_mut(..start).next_back() {
            Some((_, before)) if before.end == start && before.candidates == candidates => before.end = end,
            _ => drop(self.0.insert(start, Region { end, candidates })),
        }
    }
}

pub struct Atlas {
    pub roster: Roster,
    pub scope: Scope,
    /// Each with its candidate. If there are any, they are the only candidates.
    pub selections: Vec<(Spec, u32)>,
    /// Whether candidates include all that they call.
    pub inclusive: bool,
    /// The candidates that are Kokkos labels. Each has the bit of its index.
    labels: Vec<u32>,
    mode: Mode,
    /// The modules that can hold a candidate.
    modules: BTreeSet<u32>,
    code: Regions,
    /// Calls, which also count for a callee that has handed over to another by a tail call.
    calls: Regions,
}

impl Atlas {
    pub fn new(options: &CausalOptions) -> Result<Self> {
        let mut roster = Roster::default();
        let select = |text: &String| match Spec::parse(text)? {
            spec @ Spec { kind: Kind::Name(_) | Kind::Line(_) | Kind::Kokkos(_), .. } => {
                Ok((roster.selection(&spec.text), spec))
            }
            _ => {
                Err(Error::Invalid(format!("`{text}` cannot be selected: give a function, FILE:LINE or kokkos:LABEL")))
            }
        };
        let selections: BTreeMap<u32, Spec> = options.select.iter().map(select).collect::<Result<_>>()?;
        let (modules, code, calls) = Default::default();
        Ok(Self {
            scope: Scope::new(options)?,
            inclusive: options.inclusive || !selections.is_empty(),
            selections: selections.into_iter().map(|(candidate, spec)| (spec, candidate)).collect(),
            labels: Vec::new(),
            mode: options.mode(),
            roster,
            modules,
            code,
            calls,
        })
    }

    /// Has the kernel watch the labels among the selections. If `bare` is set, any name may be one.
    pub fn select_labels(&mut self, kernel: &mut Kernel, bare: bool) -> Result<()> {
        for (spec, candidate) in &self.selections {
            let label = match &spec.kind {
                Kind::Kokkos(label) => label,
                Kind::Name(_) if bare => &spec.text,
                _ => continue,
            };
            if self.labels.len() == MAX_LABELS {
                return Err(Error::Invalid(format!("select at most {MAX_LABELS} Kokkos labels")));
            }
            kernel.bind_label(label, Action(0), 1 << self.labels.len())?;
            self.labels.push(*candidate);
        }
        Ok(())
    }

    /// The bit of a candidate that is a label; otherwise zero.
    pub fn label_bit(&self, candidate: u32) -> u64 {
        self.labels.iter().position(|&label| label == candidate).map_or(0, |index| 1 << index)
    }

    /// The selections that have been found, or can be found only by running.
    pub fn found(&self) -> impl Iterator<Item = u32> {
        let found = self.selections.iter().filter(|(spec, candidate)| spec.found || self.labels.contains(candidate));
        found.map(|&(_, candidate)| candidate)
    }

    pub fn add_module(&mut self, number: u32, module: &Module) {
        let mut selected = false;
        for (spec, _) in &mut self.selections {
            selected |= !spec.entries(module, false).is_empty();
        }
        if selected || self.scope.has_module(module) {
            self.modules.insert(number);
        }
    }

    fn candidates(&mut self, module: &Module, frames: &[Frame]) -> Vec<u32> {
        if !self.selections.is_empty() {
            let names = |spec: &Spec, frame: &Frame| match &spec.kind {
                Kind::Line(line) => frame.line == line.line && frame.file.as_ref().is_some_and(|file| line.is_in(file)),
                Kind::Name(pattern) => {
                    pattern.matches(&frame.function)
                        || pattern.matches_instance(&frame.function, frame.arguments.as_deref())
                }
                _ => false,
            };
            let matching = self.selections.iter().filter(|(spec, _)| frames.iter().any(|frame| names(spec, frame)));
            return matching.map(|&(_, candidate)| candidate).collect();
        }
        let in_scope = frames.iter().filter(|frame| self.scope.has_frame(module, frame));
        let mut candidates = Vec::new();
        for frame in in_scope.take(if self.inclusive { usize::MAX } else { 1 }) {
            let by_line = self.mode == Mode::Line && module.has_debug_info();
            candidates.extend(if by_line {
                self.roster.line(module, frame)
            } else {
                Some(self.roster.function(module, frame))
            });
        }
        candidates
    }

    fn chart(&mut self, number: u32, module: &Module, function: &Symbol) {
        for SourceRange { addresses, frames } in module.source_ranges(function) {
            let candidates = self.candidates(module, &frames);
            self.code.insert(number, &addresses, candidates);
        }
        for SourceRange { addresses, frames } in
            if self.inclusive { module.callee_frames(function) } else { Vec::new() }
        {
            let candidates = self.candidates(module, &frames);
            self.calls.insert(number, &addresses, candidates);
        }
    }

    fn explore(&mut self, context: &mut Context, place: Place) {
        let Some(module) = context.library.get(place.module()).cloned() else { return };
        let address = u64::from(place.address());
        if let Some(function) = module.function_at(address) {
            self.chart(place.module(), &module, &function);
        }
        if self.code.at(place).is_none() {
            self.code.insert(place.module(), &(address..address + 1), Vec::new());
        }
        if self.mode == Mode::Line
            && self.selections.is_empty()
            && !module.has_debug_info()
            && !system_code::is_system_library(module.name())
        {
            let message = format!(
                "{} has no debug info, so its functions stand in for lines; build it with -g, or use --debug-dir",
                module.name()
            );
            context.warn("no_debug_info", message);
        }
    }

    /// The candidates that a sample counts for.
    pub fn attribute(&mut self, context: &mut Context, sample: &Sample) -> Vec<u32> {
        let mut found = self.labels.clone();
        found.retain(|&label| sample.labels & self.label_bit(label) != 0);
        for (depth, &place) in sample.frames.iter().enumerate() {
            if !self.modules.contains(&place.module()) {
                continue;
            }
            if self.code.at(place).is_none() {
                self.explore(context, place);
            }
            found.extend(self.code.at(place).unwrap_or_default());
            found.extend(self.calls.at(place).filter(|_| depth > 0).unwrap_or_default());
            if !self.inclusive && !found.is_empty() {
                break;
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The table by which the sampler recognises `candidate`.
    pub fn selection_table(&self, candidate: u32) -> Vec<u64> {
        let mut changes: Vec<(Place, Class)> = Vec::new();
        if self.inclusive {
            let all = self.code.0.iter().chain(&self.calls.0);
            let mut selected: Vec<_> = all.filter(|(_, region)| region.candidates.contains(&candidate)).collect();
            selected.sort_by_key(|(start, _)| **start);
            for (&start, region) in selected {
                let covered_to = changes.pop_if(|(end, _)| *end >= start).map(|(end, _)| end);
                changes.extend(covered_to.is_none().then_some((start, Class::Selected)));
                changes.push((region.end.max(covered_to.unwrap_or(start)), Class::Other));
            }
        } else {
            // Code that is in scope but not charted yet must not pass its time on to a selected caller.
            let mut change = |place: Place, class: Class| {
                while changes.pop_if(|(last, _)| *last >= place).is_some() {}
                if changes.last().is_none_or(|&(_, before)| before != class) {
                    changes.push((place, class));
                }
            };
            for &module in &self.modules {
                let (first, beyond) = (Place::new(module, 0), Place::new(module + 1, 0));
                change(first, Class::Other);
                for (&start, region) in self.code.0.range(first..beyond) {
                    change(
                        start,
                        match region.candidates[..] {
                            [] => Class::Transparent,
                            [own] if own == candidate => Class::Selected,
                            _ => Class::Other,
                        },
                    );
                    change(region.end, Class::Other);
                }
                change(beyond, Class::Transparent);
            }
        }
        changes.into_iter().map(|(place, class)| class.from(place)).collect()
    }
}
