//! Event type overrides.
//!
//! When a command runs on a shadow queue, the program gets the event of a marker on its own queue in place of the
//! command's event. Only a query of the event's command type would reveal that. So the command's real type is kept
//! here, and answers such queries for as long as the program holds the event.

const INDEX_BITS: u32 = 18;
const LEN: usize = 1 << INDEX_BITS;

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    /// The handle of the marker's event, or zero in a free entry.
    event: usize,
    command_type: u32,
    /// How many references to the event the program holds.
    references: u32,
}

/// The command type to report for each event, in a hash table with linear probing.
#[repr(C)]
pub struct EventTypeOverrides {
    pub len: usize,
    entries: [Entry; LEN],
}

/// Returns the index at which the search for `event` begins, by Fibonacci hashing.
fn hash(event: usize) -> usize {
    event.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)
}

impl EventTypeOverrides {
    /// Returns whether an override may be added. The margin is for all the threads that may get this answer at the same
    /// time.
    pub fn has_room(&self) -> bool {
        self.len < LEN / 4 * 3
    }

    /// Returns the index, modulo `LEN`, at which `event` is or would be inserted.
    #[inline(never)]
    fn find(&self, event: usize) -> usize {
        let mut index = hash(event);
        while ![0, event].contains(&self.entries[index % LEN].event) {
            index += 1;
        }
        index
    }

    fn get(&mut self, event: usize) -> Option<&mut Entry> {
        if self.len == 0 {
            return None;
        }
        let entry = &mut self.entries[self.find(event) % LEN];
        if entry.event == 0 { None } else { Some(entry) }
    }

    pub fn add(&mut self, event: usize, command_type: u32) {
        let entry = &mut self.entries[self.find(event) % LEN];
        self.len += usize::from(entry.event == 0);
        *entry = Entry { event, command_type, references: 1 };
    }

    pub fn command_type(&mut self, event: usize) -> Option<u32> {
        self.get(event).map(|entry| entry.command_type)
    }

    /// Notes that the program has retained (1) or released (-1) an event. The last release removes the event's
    /// override.
    pub fn change_references(&mut self, event: usize, change: i32) {
        let Some(entry) = self.get(event) else { return };
        entry.references = entry.references.saturating_add_signed(change);
        if entry.references > 0 {
            return;
        }
        // Collisions may have pushed the following entries past the removed one, so each of them is inserted again.
        let mut index = self.find(event);
        self.entries[index % LEN].event = 0;
        self.len -= 1;
        while self.entries[(index + 1) % LEN].event != 0 {
            index += 1;
            let moved = self.entries[index % LEN];
            self.entries[index % LEN].event = 0;
            self.entries[self.find(moved.event) % LEN] = moved;
        }
    }
}
