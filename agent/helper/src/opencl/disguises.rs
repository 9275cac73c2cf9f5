//! The event that the program gets for a command on a twin is that of a mark on its own queue. Only its type would
//! give that away, so the command's type is kept here for as long as the program holds the event.

const BITS: u32 = 18;
const LEN: usize = 1 << BITS;

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    /// Zero in a free entry.
    event: usize,
    kind: u32,
    references: u32,
}

/// A hash table with linear probing.
#[repr(C)]
pub struct Disguises {
    pub len: usize,
    entries: [Entry; LEN],
}

fn home(event: usize) -> usize {
    event.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BITS)
}

impl Disguises {
    /// Leaves room for all the threads that have been told so at once.
    pub fn has_room(&self) -> bool {
        self.len < LEN / 4 * 3
    }

    /// Where `event` is, or would go.
    #[inline(never)]
    fn find(&self, event: usize) -> usize {
        let mut index = home(event);
        while ![0, event].contains(&self.entries[index % LEN].event) {
            index += 1;
        }
        index
    }

    fn get(&mut self, event: usize) -> Option<&mut Entry> {
        (self.len > 0).then(|| &mut self.entries[self.find(event) % LEN]).filter(|entry| entry.event != 0)
    }

    pub fn add(&mut self, event: usize, kind: u32) {
        let entry = &mut self.entries[self.find(event) % LEN];
        self.len += usize::from(entry.event == 0);
        *entry = Entry { event, kind, references: 1 };
    }

    pub fn kind(&mut self, event: usize) -> Option<u32> {
        self.get(event).map(|entry| entry.kind)
    }

    /// The program retains or releases an event.
    pub fn count(&mut self, event: usize, change: i32) {
        let Some(entry) = self.get(event) else { return };
        entry.references = entry.references.saturating_add_signed(change);
        if entry.references > 0 {
            return;
        }
        // The entries after it may have been pushed past it, so each is placed again.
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
