//! The candidates of a recording. Each has an id, and gets a unique name when it is announced to the client.

use std::collections::{HashMap, HashSet};

use rprofd_code::{Frame, names};
use rprofd_proto::v1;

use super::candidate::{Candidate, CandidateKind};
use crate::{interner::Interner, parser::Module};

#[derive(Default)]
pub struct CandidateRegistry {
    ids: Interner<CandidateKind>,
    /// By id, which counts from zero. The user's selections come first.
    candidates: Vec<Candidate>,
    /// The record of each candidate that has been announced.
    announced: HashMap<u32, v1::Candidate>,
    used_names: HashSet<String>,
    /// The nearest named caller of each function that has no name of its own.
    named_callers: HashMap<u32, String>,
}

impl CandidateRegistry {
    pub fn new(selections: Vec<CandidateKind>) -> Self {
        let mut registry = Self::default();
        for selection in selections {
            registry.register(selection, "");
        }
        registry
    }

    /// Returns the id of a candidate that was seen in the module with this name, and adds the candidate if it is new.
    pub fn register(&mut self, kind: CandidateKind, module: &str) -> u32 {
        let add = |_, kind: &CandidateKind| {
            self.candidates.push(Candidate { kind: kind.clone(), module: module.to_owned() });
        };
        self.ids.intern(kind, add) - 1
    }

    pub fn get(&self, id: u32) -> Option<&Candidate> {
        self.candidates.get(id as usize)
    }

    /// The candidates that the user selected, with their ids.
    pub fn selections(&self) -> impl Iterator<Item = (u32, &CandidateKind)> {
        (0..).zip(self.candidates.iter().map(|candidate| &candidate.kind).take_while(|kind| kind.is_selection()))
    }

    /// Whether the user selected any candidates, in which case there are no others.
    pub fn has_selections(&self) -> bool {
        self.selections().next().is_some()
    }

    /// Looks for every selection in a module that is new, and tells whether the module has code of any.
    pub fn search_module(&mut self, module: &Module) -> bool {
        let mut has_selected_code = false;
        for candidate in self.candidates.iter_mut().take_while(|candidate| candidate.kind.is_selection()) {
            has_selected_code |= candidate.kind.search_module(module);
        }
        has_selected_code
    }

    /// Looks for every selection in generated code that is new, and tells whether the code is that of any.
    pub fn search_generated_code(&mut self, frame: &Frame) -> bool {
        let selections = self.candidates.iter_mut().take_while(|candidate| candidate.kind.is_selection());
        selections.map(|candidate| candidate.kind.search_generated_code(frame)).filter(|&is_found| is_found).count() > 0
    }

    /// Gives a function that has no symbol, and has not been announced yet, the caller that `find` returns.
    pub fn name_caller(&mut self, id: u32, find: impl FnOnce() -> Option<String>) {
        if !self.announced.contains_key(&id)
            && let Some(Candidate { kind: CandidateKind::Function { module, identity }, .. }) = self.get(id)
            && names::entry_of_unnamed(&identity.name, module).is_some()
        {
            self.named_callers.extend(find().map(|caller| (id, caller)));
        }
    }

    /// Returns the record for a candidate, with the shortest name that is still free. `None` after the first call.
    /// The function or line that a candidate is a part of must have been announced before it.
    pub fn announce(&mut self, id: u32, is_inclusive: bool) -> Option<v1::Candidate> {
        let candidate = self.candidates.get(id as usize).filter(|_| !self.announced.contains_key(&id))?;
        let code = self.code_of(id).and_then(|code| self.announced.get(&code));
        let (record, mut names) = candidate.to_record(is_inclusive, code);
        names.push(format!("{} #{id}", names[0]));
        let name = names.into_iter().find(|name| self.used_names.insert(name.clone()))?;
        let named_caller = self.named_callers.remove(&id).unwrap_or_default();
        Some(self.announced.entry(id).or_insert(v1::Candidate { id, name, named_caller, ..record }).clone())
    }

    /// The candidate whose addresses are those of `id`: its function or line if `id` is a part, and otherwise itself.
    pub fn code_of(&self, id: u32) -> Option<u32> {
        match &self.get(id)?.kind {
            CandidateKind::Part(part) => part.code(),
            _ => Some(id),
        }
    }
}
