//! Candidates that are not code, such as a device's kernels or a program's arrays. The collector that sees them *offers*
//! them, and speeds one up when it is told to. The causal collector ranks them with the code.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use rprofd_proto::v1::{RecordRequest, candidate::Resource};

/// The most offers whose time is kept between two calls of [`Offers::take_times`].
const MAX_PENDING_OFFERS: usize = 1 << 12;

/// What one collector can offer.
#[derive(Debug, Eq, Hash, PartialEq)]
pub struct OfferKind {
    /// Users select an offer as `PREFIX:NAME`. In lower case, without the colon.
    pub prefix: &'static str,
    /// [`Resource::Data`] for CPU time, and [`Resource::Device`] for time that no thread of the target spends.
    pub resource: Resource,
}

impl OfferKind {
    /// The name in `text`, if that is a selection of this kind.
    pub fn name_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (prefix, name) = text.split_once(':').filter(|(_, name)| !name.starts_with(':'))?;
        prefix.trim().eq_ignore_ascii_case(self.prefix).then(|| name.trim())
    }

    /// Whether `request` selects anything of this kind.
    pub fn is_selected_by(&self, request: &RecordRequest) -> bool {
        request.causal.iter().flat_map(|options| &options.select).any(|text| self.name_in(text).is_some())
    }
}

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Offer {
    pub kind: &'static OfferKind,
    pub name: String,
}

/// Is given the name of the offer of its own kind that is now being sped up, if there is one.
type Listener = Box<dyn FnMut(Option<&str>)>;

/// The exchange between the collectors that offer candidates and the causal collector.
#[derive(Default)]
pub struct Offers {
    times_ns: RefCell<HashMap<Offer, u64>>,
    listeners: RefCell<Vec<(&'static OfferKind, Listener)>>,
}

impl Offers {
    /// The time of each offer since the last call.
    pub fn take_times(&self) -> HashMap<Offer, u64> {
        self.times_ns.take()
    }

    /// Tells the collectors which offer is being sped up from now on. With `None`, that is code or nothing.
    pub fn announce_speedup(&self, offer: Option<&Offer>) {
        for (kind, listener) in self.listeners.borrow_mut().iter_mut() {
            listener(offer.filter(|offer| offer.kind == *kind).map(|own| own.name.as_str()));
        }
    }
}

/// One collector's side of the [`Offers`].
pub struct Offerer {
    pub(super) kind: &'static OfferKind,
    pub(super) offers: Rc<Offers>,
}

impl Offerer {
    /// Notes that `name` has taken this much more time. An offer that takes enough time becomes a candidate.
    pub fn add_time(&self, name: &str, time_ns: u64) {
        let (offer, mut times_ns) =
            (Offer { kind: self.kind, name: name.to_owned() }, self.offers.times_ns.borrow_mut());
        if times_ns.len() < MAX_PENDING_OFFERS || times_ns.contains_key(&offer) {
            let total_ns = times_ns.entry(offer).or_default();
            *total_ns = total_ns.saturating_add(time_ns);
        }
    }

    /// Has `listener` called just after the virtual clock has begun each experiment, and after it has ended each. The
    /// experiment's id and percentage are in [`rprofd_shared::control::Experiment`]. What the collector credits for an
    /// offer must also be added to `selected_samples` and `selected_time` of the [statistics](rprofd_shared::control::Statistics).
    pub fn on_speedup(&self, listener: impl FnMut(Option<&str>) + 'static) {
        self.offers.listeners.borrow_mut().push((self.kind, Box::new(listener)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_may_have_spaces_and_any_case_but_is_no_namespace() {
        let kind = OfferKind { prefix: "data", resource: Resource::Data };
        let names =
            [" Data : model.weights ", "data:heap at a.c:3", "data::load", "database:x"].map(|text| kind.name_in(text));
        assert_eq!(names, [Some("model.weights"), Some("heap at a.c:3"), None, None]);
    }
}
