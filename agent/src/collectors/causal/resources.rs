//! Decides which candidates a sample or a wait counts for, once the code on its stack is known, and tells the kernel to
//! speed up that same time.

use std::collections::HashSet;

use rprofd_proto::v1::{CausalOptions, Scope, off_cpu::Cause};
use rprofd_shared::{selection::TimeFilter, wait::NO_SYSCALL};
use syscalls::Sysno;

use super::{candidate::CandidateKind, candidate_registry::CandidateRegistry, part::Part};
use crate::{virtual_clock::Selection, waits::Wait};

/// With no more waits than this in a read, looking at each wait's stack costs the targets next to nothing.
const FEW_WAITS_IN_READ: u64 = 1000;

pub struct Resources {
    /// Whether a function's time in syscalls belongs to candidates of its own.
    splits_syscalls: bool,
    /// Whether stacks with no frame in scope have candidates.
    takes_out_of_scope: bool,
    /// The candidates that have had an own wait.
    waiting: HashSet<u32>,
    has_few_waits: bool,
}

fn syscall_number(syscall: Option<Sysno>) -> u16 {
    syscall.map_or(NO_SYSCALL, |syscall| syscall.id() as u16)
}

/// The selections among `code`, and those that need no code, whose filter `takes` the time in question.
fn selections_taking(registry: &CandidateRegistry, code: &[u32], takes: impl Fn(TimeFilter) -> bool) -> Vec<u32> {
    let counts = |(id, kind): &(u32, &CandidateKind)| {
        kind.filter().is_some_and(|filter| takes(filter) && (filter.has(TimeFilter::ANY_CODE) || code.contains(id)))
    };
    registry.selections().filter(counts).map(|(id, _)| id).collect()
}

fn register_all(registry: &mut CandidateRegistry, parts: impl IntoIterator<Item = Part>) -> Vec<u32> {
    parts.into_iter().map(|part| registry.register(CandidateKind::Part(part), "")).collect()
}

impl Resources {
    pub fn new(options: &CausalOptions) -> Self {
        let scopes = [&options.binaries, &options.sources, &options.functions];
        let has_default_scope = scopes.into_iter().flatten().all(|scope| *scope == Scope::default());
        // A script names a function and means all of its CPU time.
        let splits_syscalls = !options.inclusive && !options.scripted;
        let takes_out_of_scope = splits_syscalls && has_default_scope;
        Self { splits_syscalls, takes_out_of_scope, waiting: HashSet::new(), has_few_waits: true }
    }

    /// The candidates of a sample whose stack has the functions, lines or selections in `code`.
    pub fn of_sample(&self, registry: &mut CandidateRegistry, code: Vec<u32>, syscall: Option<Sysno>) -> Vec<u32> {
        if registry.has_selections() {
            return selections_taking(registry, &code, |filter| filter.takes_sample(syscall_number(syscall)));
        }
        match syscall.filter(|_| self.splits_syscalls) {
            Some(syscall) if !code.is_empty() || self.takes_out_of_scope => {
                register_all(registry, [Part::Syscall { code: code.first().copied(), syscall }])
            }
            _ => code,
        }
    }

    /// Whether a wait can count for a candidate. A server's idle waits count only for code that the user has selected.
    /// An event loop's wait for a server is left to the candidate for that server's replies.
    pub fn may_count(registry: &CandidateRegistry, wait: &Wait) -> bool {
        let is_for_replies = wait.is_in_event_loop() && wait.object.is_some();
        wait.is_own() && (registry.has_selections() || !(wait.is_idle || is_for_replies))
    }

    /// The candidates of a wait that [may count](Self::may_count), and whose stack has `code`.
    pub fn of_wait(&mut self, registry: &mut CandidateRegistry, code: &[u32], wait: &Wait) -> Vec<u32> {
        let candidates = if registry.has_selections() {
            let syscall = syscall_number(wait.syscall);
            selections_taking(registry, code, |filter| {
                filter.has(TimeFilter::OWN_WAITS) && filter.takes_syscall(syscall)
            })
        } else if code.is_empty() && self.takes_out_of_scope && wait.cause == Cause::Disk {
            register_all(registry, wait.syscall.map(|syscall| Part::WaitsOutOfScope { syscall }))
        } else {
            register_all(registry, code.iter().map(|&code| Part::Waits { code }))
        };
        self.waiting.extend(&candidates);
        candidates
    }

    /// The candidate for the replies of the server with the address of `wait` and the kernel's id `peer`.
    pub fn of_replies(&self, registry: &mut CandidateRegistry, peer: u64, wait: &Wait) -> Vec<u32> {
        let address = wait.object.as_deref().filter(|_| wait.is_own() && !registry.has_selections());
        register_all(registry, address.map(|address| Part::Replies { peer, address: address.to_owned() }))
    }

    /// Notes how many waits the latest read stands for.
    pub fn note_wait_count(&mut self, count: u64) {
        self.has_few_waits = count <= FEW_WAITS_IN_READ;
    }

    /// Narrows `selection`, which has the addresses of a candidate, to the candidate's part of their time.
    pub fn narrow(&self, registry: &CandidateRegistry, candidate: u32, selection: &mut Selection) {
        let Some(kind) = registry.get(candidate).map(|candidate| &candidate.kind) else { return };
        selection.filter =
            kind.filter().unwrap_or(if self.splits_syscalls { TimeFilter::USER } else { TimeFilter::CPU });
        // A program that often blocks would pay for a search for waits that the candidate has never had.
        if !self.has_few_waits && !self.waiting.contains(&candidate) {
            selection.filter = selection.filter.without(TimeFilter::OWN_WAITS);
        }
        if let CandidateKind::Part(Part::Replies { peer, .. }) = kind {
            selection.peer = *peer;
        }
    }
}
