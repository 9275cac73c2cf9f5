//! Arranges the events of a track in rows, such that no two events of a row overlap.

use std::cmp::Reverse;

const MAX_ROWS: usize = 48;

#[derive(Clone, Copy)]
pub struct Event {
    pub name: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The bytes that a command has moved, or zero.
    pub bytes: u64,
}

impl Event {
    pub fn new(name: u32, start_ns: u64, end_ns: u64) -> Self {
        Self { name, start_ns, end_ns, bytes: 0 }
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }
}

/// Puts each event in the first row that is free, so that an event lies below the one that encloses it. Each row is in
/// order of time. An event for which no row is free is left out.
pub fn arrange(mut events: Vec<Event>) -> Vec<Vec<Event>> {
    events.sort_by_key(|event| (event.start_ns, Reverse(event.end_ns)));
    let mut rows: Vec<Vec<Event>> = Vec::new();
    for event in events {
        match rows.iter().position(|row| row.last().is_none_or(|last| last.end_ns <= event.start_ns)) {
            Some(free) => rows[free].push(event),
            None if rows.len() < MAX_ROWS => rows.push(vec![event]),
            None => {}
        }
    }
    rows
}

/// Delays each of `events`, which are in order of start, until the one before has ended. This is for events that cannot
/// overlap, but whose recorded times may.
pub fn serialise(events: &mut [Event]) {
    let mut free_ns = 0;
    for event in events {
        let start_ns = event.start_ns.max(free_ns);
        free_ns = start_ns.saturating_add(event.duration_ns());
        (event.start_ns, event.end_ns) = (start_ns, free_ns);
    }
}
