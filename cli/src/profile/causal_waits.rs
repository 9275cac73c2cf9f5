//! What a causal recording has seen of waits, besides their time: what each candidate waits for, and who holds locks.

use std::collections::BTreeMap;

use rprofd_proto::v1::{Activity, activity::OwnWait};

/// The waits at one place for a lock that a recorded thread holds.
#[derive(Default)]
pub struct Lock {
    pub waited_ns: f64,
    /// By candidate, the time that holders spent there while other threads waited.
    pub holder_ns: BTreeMap<u32, f64>,
}

#[derive(Default)]
pub struct CausalWaits {
    /// By candidate: the time of its own waits, by their description and by whether a deadline ended them.
    own: BTreeMap<u32, BTreeMap<(String, bool), f64>>,
    /// By the function that takes the lock, and its caller.
    pub locks: BTreeMap<(String, String), Lock>,
    /// Whether a call may wait without that showing as its wait, as in an event loop or in Go.
    pub has_hidden_waits: bool,
}

impl CausalWaits {
    /// The candidates of `activity` must have the profile's ids.
    pub fn add(&mut self, activity: Activity) {
        self.has_hidden_waits |= activity.has_hidden_waits;
        for OwnWait { candidate, description, by_deadline, waited_ns } in activity.own_waits {
            *self.own.entry(candidate).or_default().entry((description, by_deadline)).or_default() += waited_ns as f64;
        }
        for wait in activity.lock_waits {
            let lock = self.locks.entry((wait.function, wait.caller)).or_default();
            lock.waited_ns += wait.waited_ns as f64;
            for (candidate, ns) in wait.holder_ns {
                *lock.holder_ns.entry(candidate).or_default() += ns as f64;
            }
        }
    }

    /// Describes the own waits in which a candidate spends the most time, and tells whether a deadline ends them.
    pub fn longest_of(&self, candidate: u32) -> Option<(&str, bool)> {
        let ((description, by_deadline), _) = self.own.get(&candidate)?.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some((description, *by_deadline))
    }
}
