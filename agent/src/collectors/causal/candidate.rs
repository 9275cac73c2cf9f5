//! A candidate is anything that an experiment can speed up. All that differs between the kinds is in this file.

use std::hash::{Hash, Hasher};

use rprofd_code::{Frame, FunctionIdentity, file_name};
use rprofd_proto::v1;
use rprofd_shared::region::MAX_REGIONS;

use crate::{
    error::{Error, Result},
    parser::Module,
    probes::{
        Probes,
        spec::{Kind, Scheme, Spec},
    },
    target::ModuleCache,
};

pub struct Candidate {
    pub kind: CandidateKind,
    /// The name of the module in which the candidate was first sampled. Empty for a candidate that the user selected.
    pub module: String,
}

/// What a candidate is. Two equal values are the same candidate.
#[derive(Clone, Eq, Hash, PartialEq)]
pub enum CandidateKind {
    /// A function that a sample has passed through.
    Function { module: String, identity: FunctionIdentity },
    /// A source line that a sample has passed through.
    Line { file: String, line: u32 },
    /// All the code that matches a name or a `FILE:LINE` that the user selected.
    NamedCode(NamedCode),
    /// A [region](rprofd_shared::region) of a runtime, which the user selected by `text`.
    Region { text: String, bit: u64 },
}

/// A selection of code, which is identified by the text that the user wrote.
#[derive(Clone)]
pub struct NamedCode {
    spec: Spec,
    /// The bit of the region with the same name, where a bare name may mean a region too. Otherwise zero.
    region_bit: u64,
}

impl PartialEq for NamedCode {
    fn eq(&self, other: &Self) -> bool {
        self.spec.text == other.spec.text
    }
}

impl Eq for NamedCode {}

impl Hash for NamedCode {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.spec.text.hash(hasher);
    }
}

impl CandidateKind {
    pub fn function(module: &str, frame: &Frame) -> Self {
        Self::Function { module: module.to_owned(), identity: frame.identity() }
    }

    /// The source line of a frame, if the frame has one.
    pub fn line(frame: &Frame) -> Option<Self> {
        let file = frame.file.clone().filter(|_| frame.line != 0)?;
        Some(Self::Line { file, line: frame.line })
    }

    /// Makes a candidate of each distinct text that the user selected, and has the kernel track those that are regions.
    /// With a `default_scheme`, a bare name means a region of that scheme as well as a function.
    pub fn selections(texts: &[String], probes: &mut Probes, default_scheme: Option<&Scheme>) -> Result<Vec<Self>> {
        let mut seen: Vec<String> = Vec::new();
        let mut selections = Vec::new();
        for text in texts {
            let spec = probes.parse(text)?;
            if seen.contains(&spec.text) {
                continue;
            }
            seen.push(spec.text.clone());
            let mut track = |scheme: &Scheme, name: &str| {
                let bit = probes.track_region(scheme, name)?;
                bit.ok_or_else(|| Error::Invalid(format!("select at most {MAX_REGIONS} Kokkos labels")))
            };
            selections.push(match (&spec.kind, default_scheme) {
                (Kind::Name(_), Some(scheme)) => {
                    Self::NamedCode(NamedCode { region_bit: track(scheme, &spec.text)?, spec })
                }
                (Kind::Name(_) | Kind::Line(_), _) => Self::NamedCode(NamedCode { spec, region_bit: 0 }),
                (Kind::RuntimeName(scheme, name), _) if scheme.has_regions => {
                    Self::Region { bit: track(scheme, name)?, text: spec.text }
                }
                _ => {
                    let message = format!("`{text}` cannot be selected: give a function, FILE:LINE or kokkos:LABEL");
                    return Err(Error::Invalid(message));
                }
            });
        }
        Ok(selections)
    }

    /// Whether the user named the candidate. Any other candidate is found by sampling.
    pub fn is_selection(&self) -> bool {
        match self {
            Self::NamedCode(_) | Self::Region { .. } => true,
            Self::Function { .. } | Self::Line { .. } => false,
        }
    }

    /// The bit in [`crate::kernel::Sample::open_regions`] that makes a sample count for the candidate, or zero.
    pub fn region_bit(&self) -> u64 {
        match self {
            Self::NamedCode(code) => code.region_bit,
            Self::Region { bit, .. } => *bit,
            Self::Function { .. } | Self::Line { .. } => 0,
        }
    }

    /// Whether the candidate is a selection that names the function or the line of `frame`.
    pub fn selects_frame(&self, frame: &Frame) -> bool {
        let Self::NamedCode(code) = self else { return false };
        match &code.spec.kind {
            Kind::Line(line) => frame.line == line.line && frame.file.as_ref().is_some_and(|file| line.is_in(file)),
            Kind::Name(pattern) => frame.is_named(pattern),
            _ => false,
        }
    }

    /// Looks for a selection's code in a module that is new, and tells whether the module has any.
    pub fn search_module(&mut self, module: &Module) -> bool {
        let Self::NamedCode(code) = self else { return false };
        let has_code = !code.spec.find_entries(module, false).is_empty();
        // The functions of a Python program show only when they run, so none of them counts as missing.
        code.spec.is_found |= module.python_interpreter().is_some();
        has_code
    }

    /// Notes that generated code has `frame`, and tells whether the candidate is a selection of that code.
    pub fn search_generated_code(&mut self, frame: &Frame) -> bool {
        let is_selected = self.selects_frame(frame);
        if let Self::NamedCode(code) = self {
            code.spec.is_found |= is_selected;
        }
        is_selected
    }

    /// The selection's spec, while no code matches it. A region shows only when it runs, so it is never missing.
    fn missing_spec(&self) -> Option<&Spec> {
        let Self::NamedCode(NamedCode { spec, region_bit }) = self else { return None };
        (!spec.is_found && *region_bit == 0).then_some(spec)
    }

    pub fn is_found(&self) -> bool {
        self.missing_spec().is_none()
    }

    /// Why the candidate has not been found, if it has not.
    pub fn reason_not_found(&self, modules: &ModuleCache) -> Option<String> {
        self.missing_spec().map(|spec| spec.reason_not_found(modules))
    }

    /// The names that the candidate could have in a report, the most preferred first. There is at least one.
    pub fn possible_names(&self) -> Vec<String> {
        match self {
            Self::Function { module, identity } => {
                [identity.possible_names(), vec![format!("{} ({module})", identity.name)]].concat()
            }
            Self::Line { file, line } => vec![format!("{}:{line}", file_name(file)), format!("{file}:{line}")],
            Self::NamedCode(code) => vec![code.spec.text.clone()],
            Self::Region { text, .. } => vec![text.clone()],
        }
    }
}

impl Candidate {
    /// The record that defines the candidate in a profile.
    pub fn to_record(&self, id: u32, name: String, inclusive: bool) -> v1::Candidate {
        let (file, line) = match &self.kind {
            CandidateKind::Line { file, line } => (file.clone(), *line),
            _ => (String::new(), 0),
        };
        let (module, selected) = (self.module.clone(), self.kind.is_selection());
        v1::Candidate { id, name, module, inclusive, selected, file, line, ..v1::Candidate::default() }
    }
}
