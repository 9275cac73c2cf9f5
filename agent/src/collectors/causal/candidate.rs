//! A candidate is anything that an experiment can speed up. All that differs between the kinds is in this file and in
//! [`super::part`].

use std::{
    collections::HashSet,
    hash::{Hash, Hasher},
};

use rprofd_code::{Frame, FunctionIdentity, file_name};
use rprofd_proto::v1::{self, candidate::Resource};
use rprofd_shared::{
    region::{MAX_REGIONS, in_kernel},
    selection::TimeFilter,
};
use syscalls::Sysno;

use super::part::{Part, in_syscall};
use crate::{
    collector::{Offer, OfferKind},
    error::{Error, Result},
    parser::Module,
    probes::{
        Probes,
        spec::{Kind, MAX_LEN, Scheme, Spec},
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
    /// A kernel of a runtime that a sample was taken in, by the number that the eBPF programs have given it.
    Kernel { number: u32, text: String },
    /// What another collector offers, and speeds up by its own means.
    Offered { offer: Offer, is_selected: bool },
    /// All the time inside a syscall that the user selected.
    Syscall(Sysno),
    /// A part of the time of a function or a line.
    Part(Part),
}

/// A selection of code, which is identified by the text that the user wrote.
#[derive(Clone)]
pub struct NamedCode {
    spec: Spec,
    resource: Resource,
    /// `cpu:`, `wait:` or nothing, as the user wrote it.
    prefix: &'static str,
    /// The bit of the region with the same name, where a bare name may mean a region too. Otherwise zero.
    region_bit: u64,
}

impl PartialEq for NamedCode {
    fn eq(&self, other: &Self) -> bool {
        self.spec.text == other.spec.text && self.prefix == other.prefix
    }
}

impl Eq for NamedCode {}

impl Hash for NamedCode {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.spec.text.hash(hasher);
    }
}

/// Takes `cpu:` or `wait:` off the front of a selection.
fn split_resource(text: &str) -> (Resource, &'static str, &str) {
    let prefixed = text.split_once(':').filter(|(_, rest)| !rest.starts_with(':'));
    match prefixed.map(|(prefix, rest)| (prefix.trim().to_lowercase(), rest)) {
        Some((prefix, rest)) if prefix == "cpu" => (Resource::Cpu, "cpu:", rest),
        Some((prefix, rest)) if prefix == "wait" => (Resource::Wait, "wait:", rest),
        _ => (Resource::All, "", text),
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
    /// Without `sees_waits`, a bare name means only CPU time.
    pub fn selections(
        texts: &[String],
        probes: &mut Probes,
        default_scheme: Option<&Scheme>,
        offer_kinds: &[&'static OfferKind],
        sees_waits: bool,
    ) -> Result<Vec<Self>> {
        let select = |text: &String| {
            if let Some((kind, name)) = offer_kinds.iter().find_map(|&kind| Some((kind, kind.name_in(text)?))) {
                return match (1..=MAX_LEN).contains(&name.len()) {
                    true => Ok(Self::Offered { offer: Offer { kind, name: name.to_owned() }, is_selected: true }),
                    false => Err(Error::Invalid(format!(
                        "{}: must be followed by a name of at most {MAX_LEN} bytes",
                        kind.prefix
                    ))),
                };
            }
            let (resource, prefix, rest) = split_resource(text);
            let spec = probes.parse(rest)?;
            let mut track = |scheme: &Scheme, name: &str| {
                let bit = probes.track_region(scheme, name)?;
                bit.ok_or_else(|| Error::Invalid(format!("select at most {MAX_REGIONS} Kokkos labels")))
            };
            let refuse = |reason: &str| Err(Error::Invalid(format!("`{text}` cannot be selected: {reason}")));
            let seen = if sees_waits { resource } else { Resource::Cpu };
            Ok(match (&spec.kind, default_scheme) {
                _ if resource == Resource::Wait && !sees_waits => return refuse("waits are not seen with --between"),
                (Kind::Name(_), Some(scheme)) if resource != Resource::Wait => {
                    Self::NamedCode(NamedCode { region_bit: track(scheme, &spec.text)?, spec, resource: seen, prefix })
                }
                (Kind::Name(_) | Kind::Line(_), _) => {
                    Self::NamedCode(NamedCode { spec, resource: seen, prefix, region_bit: 0 })
                }
                (Kind::RuntimeName(scheme, name), _) if scheme.has_regions && resource != Resource::Wait => {
                    Self::Region { bit: track(scheme, name)?, text: spec.text }
                }
                (Kind::Syscall(syscall), _) if resource == Resource::All => Self::Syscall(*syscall),
                _ => {
                    return refuse(
                        "give a function or FILE:LINE, which may follow cpu: or wait:, or else syscall:NAME, kokkos:LABEL, opencl:KERNEL or data:OBJECT",
                    );
                }
            })
        };
        let mut seen = HashSet::new();
        texts.iter().filter(|text| seen.insert(text.trim())).map(select).collect()
    }

    /// Which of the time of a selection or a part is sped up. `None` for a function or a line that sampling has found.
    pub fn filter(&self) -> Option<TimeFilter> {
        Some(match self {
            Self::Function { .. } | Self::Line { .. } => return None,
            Self::NamedCode(NamedCode { resource: Resource::Wait, .. }) => TimeFilter::OWN_WAITS,
            Self::NamedCode(NamedCode { resource: Resource::All, .. }) => TimeFilter::CPU.with(TimeFilter::OWN_WAITS),
            Self::NamedCode(_) | Self::Region { .. } | Self::Kernel { .. } | Self::Offered { .. } => TimeFilter::CPU,
            Self::Syscall(syscall) => {
                in_syscall(TimeFilter::KERNEL.with(TimeFilter::OWN_WAITS).with(TimeFilter::ANY_CODE), *syscall)
            }
            Self::Part(part) => part.filter(),
        })
    }

    /// Whether the user named the candidate. Any other candidate is found by sampling.
    pub fn is_selection(&self) -> bool {
        match self {
            Self::NamedCode(_) | Self::Region { .. } | Self::Syscall(_) => true,
            Self::Offered { is_selected, .. } => *is_selected,
            Self::Function { .. } | Self::Line { .. } | Self::Kernel { .. } | Self::Part(_) => false,
        }
    }

    pub fn offer(&self) -> Option<&Offer> {
        if let Self::Offered { offer, .. } = self { Some(offer) } else { None }
    }

    /// The [regions](rprofd_shared::region) in which a sample counts for the candidate, or zero.
    pub fn regions(&self) -> u64 {
        match self {
            Self::NamedCode(code) => code.region_bit,
            Self::Region { bit, .. } => *bit,
            Self::Kernel { number, .. } => in_kernel(*number),
            Self::Function { .. } | Self::Line { .. } | Self::Offered { .. } | Self::Syscall(_) | Self::Part(_) => 0,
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
        let Self::NamedCode(NamedCode { spec, region_bit, .. }) = self else { return None };
        (!spec.is_found && *region_bit == 0).then_some(spec)
    }

    pub fn is_found(&self) -> bool {
        self.missing_spec().is_none()
    }

    /// Why the candidate has not been found, if it has not.
    pub fn reason_not_found(&self, modules: &ModuleCache) -> Option<String> {
        self.missing_spec().map(|spec| spec.reason_not_found(modules))
    }
}

impl Candidate {
    /// The record that defines the candidate in a profile, with no id, and the names that it could have in a report,
    /// the most preferred first. `code` is the record of the function or line that the candidate is a part of.
    pub fn to_record(&self, inclusive: bool, code: Option<&v1::Candidate>) -> (v1::Candidate, Vec<String>) {
        let (module, selected) = (self.module.clone(), self.kind.is_selection());
        let mut record = v1::Candidate { module, inclusive, selected, ..v1::Candidate::default() };
        let names = match &self.kind {
            CandidateKind::Function { module, identity } => {
                [identity.possible_names(), vec![format!("{} ({module})", identity.name)]].concat()
            }
            CandidateKind::Line { file, line } => {
                (record.file, record.line) = (file.clone(), *line);
                vec![format!("{}:{line}", file_name(file)), format!("{file}:{line}")]
            }
            CandidateKind::NamedCode(NamedCode { spec, resource, prefix, .. }) => {
                (record.resource, record.code) = ((*resource).into(), spec.text.clone());
                vec![format!("{prefix}{}", spec.text)]
            }
            CandidateKind::Region { text, .. } | CandidateKind::Kernel { text, .. } => {
                record.inclusive = true;
                vec![text.clone()]
            }
            CandidateKind::Offered { offer: Offer { kind, name }, .. } => {
                (record.resource, record.code) = (kind.resource.into(), name.clone());
                vec![format!("{}:{name}", kind.prefix)]
            }
            CandidateKind::Syscall(syscall) => {
                record.set_resource(Resource::Syscall);
                (record.code, record.syscall) = (syscall.to_string(), syscall.to_string());
                vec![format!("syscall:{syscall}")]
            }
            CandidateKind::Part(part) => {
                record = part.to_record(code);
                vec![record.name.clone(), format!("{} ({})", record.name, record.code)]
            }
        };
        (record, names)
    }
}
