//! Makes candidates of what the other collectors [offer](crate::collector::Offers).

use std::{collections::HashMap, rc::Rc};

use rprofd_proto::v1::candidate::Resource;

use super::{activity::ActivityTotals, candidate::CandidateKind, candidate_registry::CandidateRegistry};
use crate::{
    collector::{Offer, Offers},
    output::Sink,
    time::MILLISECOND,
};

/// An offer that the user has not selected becomes a candidate once it has taken this long.
const MIN_TIME_NS: u64 = 5 * MILLISECOND;
/// The most offers whose total time is remembered.
const MAX_OFFERS: usize = 1 << 12;
/// The most names that a warning suggests.
const MAX_SUGGESTIONS: usize = 5;

pub struct OfferedCandidates {
    offers: Rc<Offers>,
    total_ns: HashMap<Offer, u64>,
}

impl OfferedCandidates {
    pub fn new(offers: Rc<Offers>) -> Self {
        Self { offers, total_ns: HashMap::new() }
    }

    /// Adds the time that has been offered since the last call to `activity`, and returns the candidates that got any.
    pub fn collect(&mut self, registry: &mut CandidateRegistry, activity: &mut ActivityTotals) -> Vec<u32> {
        let mut found = Vec::new();
        for (offer, time_ns) in self.offers.take_times() {
            let is_selected = registry.has_selections();
            let kind = CandidateKind::Offered { offer: offer.clone(), is_selected };
            let selection = registry.selections().find(|(_, selected)| **selected == kind).map(|(id, _)| id);
            if selection.is_none() && self.total_ns.len() >= MAX_OFFERS && !self.total_ns.contains_key(&offer) {
                continue;
            }
            let resource = offer.kind.resource;
            let total_ns = self.total_ns.entry(offer).or_default();
            *total_ns = total_ns.saturating_add(time_ns);
            let is_worth_trying = !is_selected && *total_ns >= MIN_TIME_NS;
            let Some(id) = selection.or_else(|| is_worth_trying.then(|| registry.register(kind, ""))) else { continue };
            match resource {
                Resource::Device => activity.add_wait(id, "the device".to_owned(), false, time_ns),
                _ => activity.add_cpu_time(id, time_ns),
            }
            found.push(id);
        }
        found
    }

    /// Whether `kind` is an offer that its collector has not seen yet.
    pub fn is_unseen(&self, kind: &CandidateKind) -> bool {
        kind.offer().is_some_and(|offer| !self.total_ns.contains_key(offer))
    }

    /// Tells the offering collectors that a speedup of `kind` has begun.
    pub fn announce_speedup(&self, kind: &CandidateKind) {
        self.offers.announce_speedup(kind.offer());
    }

    pub fn announce_end(&self) {
        self.offers.announce_speedup(None);
    }

    /// Warns of each selected offer that was never seen, and names those of its kind that took the most time.
    pub fn warn_of_unseen(&self, registry: &CandidateRegistry, sink: &mut Sink) {
        let unseen =
            registry.selections().filter(|(_, kind)| self.is_unseen(kind)).filter_map(|(_, kind)| kind.offer());
        for Offer { kind, name } in unseen {
            let mut seen: Vec<_> = self.total_ns.iter().filter(|(other, _)| other.kind == *kind).collect();
            seen.sort_by_key(|(_, total_ns)| std::cmp::Reverse(**total_ns));
            let names: Vec<_> =
                seen.iter().take(MAX_SUGGESTIONS).map(|(other, _)| format!("`{}`", other.name)).collect();
            if !names.is_empty() {
                let message =
                    format!("there was no {}:{name}; the most time went to {}", kind.prefix, names.join(", "));
                sink.warn("not_found", message);
            }
        }
    }
}
