//! The kernel's counters of progress points. A point is known by its index, below [`rprofd_shared::control::MAX_POINTS`].

use std::sync::Arc;

use rprofd_shared::{control::ProgressPoint, latency::InFlight, requests::RequestHistograms};

use super::{ControlPage, Kernel};

#[derive(Clone)]
pub struct ProgressCounters(ControlPage);

impl ProgressCounters {
    pub fn new(kernel: &Kernel) -> Self {
        Self(Arc::clone(kernel.control()))
    }

    fn point(&self, index: u8) -> &ProgressPoint {
        &self.0.points[usize::from(index)]
    }

    /// Makes the point's probes count from now on.
    pub fn enable(&self, index: u8) {
        self.point(index).is_enabled.set(1);
    }

    pub fn visits(&self, index: u8) -> u64 {
        self.point(index).visits.get()
    }

    /// How often the probes with the role [`rprofd_shared::probe::Action::CALL_OF_POINT`] have been hit.
    pub fn calls(&self, index: u8) -> u64 {
        self.point(index).calls.get()
    }

    /// Overwrites the count. A visit that a probe counts at the same moment may be lost.
    pub fn set_visits(&self, index: u8, visits: u64) {
        self.point(index).visits.set(visits);
    }

    /// Asks that the next visit be reported as a [`rprofd_shared::event::BoundaryVisit`], or withdraws that request.
    pub fn request_boundary(&self, index: u8, wanted: bool) {
        self.point(index).wants_boundary.set(wanted.into());
    }

    /// Whether a boundary visit has been asked for, and has not come yet.
    pub fn is_boundary_requested(&self, index: u8) -> bool {
        self.point(index).wants_boundary.get() != 0
    }

    /// The running sum of a latency point's requests.
    pub fn in_flight(&self, index: u8) -> InFlight {
        InFlight(self.point(index).in_flight.get())
    }

    /// Gives a latency point the first histograms that are free. Returns false if none are.
    pub fn assign_histograms(&self, index: u8) -> bool {
        let taken = self.0.points.iter().map(|point| point.histograms.get()).max().unwrap_or(0);
        let has_room = (taken as usize) < self.0.requests.len();
        if has_room {
            self.point(index).histograms.set(taken + 1);
        }
        has_room
    }

    pub fn histograms(&self, index: u8) -> Option<&RequestHistograms> {
        self.0.requests.get((self.point(index).histograms.get() as usize).checked_sub(1)?)
    }

    /// How many requests of a latency point are known to have been in flight before counting began.
    pub fn in_flight_before_start(&self, index: u8) -> u64 {
        self.point(index).max_unmatched_ends.get().max(self.point(index).threads_ending_first.get())
    }
}
