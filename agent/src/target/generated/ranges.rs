//! The generated functions of one process, by address. New code takes the place of all that it overlaps.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use rprofd_code::{
    Frame,
    generated::{CodeEvent, GeneratedFunction},
};

struct Entry {
    end: u64,
    function: Rc<GeneratedFunction>,
    /// Whether the code has been looked at for a sample.
    is_sampled: bool,
}

/// Addresses that have lost or got a function, and whether that was found out for a sample.
pub type Change = (Range<u64>, Option<Rc<GeneratedFunction>>, bool);

#[derive(Default)]
pub struct Ranges {
    by_start: BTreeMap<u64, Entry>,
    size: usize,
}

/// About how many bytes a range with this function takes.
fn size_of_entry(function: &GeneratedFunction) -> usize {
    let size_of_frame = |(frame, _): (&Frame, _)| {
        let texts = [&frame.name, &frame.file, &frame.arguments].into_iter().flatten().chain([&frame.function]);
        let texts = texts.chain(frame.defined_at.as_ref().map(|position| &position.file));
        size_of::<GeneratedFunction>() + texts.map(String::len).sum::<usize>()
    };
    function.frames().map(size_of_frame).sum()
}

impl Ranges {
    pub fn size(&self) -> usize {
        self.size
    }

    fn entry(&self, address: u64) -> Option<(Range<u64>, &Entry)> {
        let (&start, entry) = self.by_start.range(..=address).next_back()?;
        (address < entry.end).then_some((start..entry.end, entry))
    }

    pub fn get(&self, address: u64) -> Option<(Range<u64>, &Rc<GeneratedFunction>)> {
        self.entry(address).map(|(addresses, entry)| (addresses, &entry.function))
    }

    /// Like [`Self::get`], for code that has not been [looked at](Self::set_sampled) for a sample.
    pub fn get_unsampled(&self, address: u64) -> Option<(Range<u64>, &GeneratedFunction)> {
        self.entry(address)
            .filter(|(_, entry)| !entry.is_sampled)
            .map(|(addresses, entry)| (addresses, &*entry.function))
    }

    pub fn set_sampled(&mut self, address: u64) {
        if let Some((_, entry)) = self.by_start.range_mut(..=address).next_back() {
            entry.is_sampled |= address < entry.end;
        }
    }

    /// Removes the last range that overlaps `addresses`, and returns its addresses.
    fn pop_overlapping(&mut self, addresses: &Range<u64>) -> Option<Range<u64>> {
        let (&start, _) =
            self.by_start.range(..addresses.end).next_back().filter(|(_, entry)| entry.end > addresses.start)?;
        let Entry { end, function, .. } = self.by_start.remove(&start)?;
        self.size -= size_of_entry(&function);
        Some(start..end)
    }

    pub fn remove(&mut self, addresses: &Range<u64>) {
        while self.pop_overlapping(addresses).is_some() {}
    }

    /// Applies `events`, each with whether it was read for a sample, and adds to `changes`. New code stays without a name
    /// if the ranges take `limit` bytes.
    pub fn apply_all(&mut self, events: Vec<(CodeEvent, bool)>, limit: &dyn Fn() -> usize, changes: &mut Vec<Change>) {
        let limit = if events.is_empty() { 0 } else { limit() };
        events.into_iter().for_each(|(event, is_sampled)| self.apply(event, is_sampled, limit, changes));
    }

    fn apply(&mut self, event: CodeEvent, is_sampled: bool, limit: usize, changes: &mut Vec<Change>) {
        let (addresses, function) = match event {
            CodeEvent::Loaded(addresses, function) => (addresses, Rc::new(function)),
            CodeEvent::Moved { from, to } => {
                // The old addresses keep their name until they are reused, for the samples that are still on their way.
                let Some((_, function)) = self.get(from) else { return };
                (to, Rc::clone(function))
            }
        };
        // A runtime that writes its whole map anew repeats most of it.
        if addresses.is_empty() || self.get(addresses.start) == Some((addresses.clone(), &function)) {
            return;
        }
        while let Some(old) = self.pop_overlapping(&addresses) {
            changes.push((old, None, is_sampled));
        }
        if self.size < limit {
            self.size += size_of_entry(&function);
            self.by_start
                .insert(addresses.start, Entry { end: addresses.end, function: Rc::clone(&function), is_sampled });
            changes.push((addresses, Some(function), is_sampled));
        }
    }
}

#[cfg(test)]
mod tests {
    use rprofd_code::generated::Author;

    use super::*;

    #[test]
    fn new_code_replaces_all_that_it_overlaps_even_when_there_is_no_room_for_its_name() {
        let mut ranges = Ranges::default();
        let mut load = |addresses, name: &str, limit| {
            let frame = Frame { function: name.to_owned(), ..Frame::default() };
            let event = CodeEvent::Loaded(addresses, GeneratedFunction::new(frame, Author::Program));
            ranges.apply(event, false, limit, &mut Vec::new());
        };
        for (addresses, name) in [(0..10, "a"), (10..20, "b"), (20..30, "c"), (30..40, "d"), (8..12, "e")] {
            load(addresses, name, usize::MAX);
        }
        load(35..36, "f", 0);
        ranges.apply(CodeEvent::Moved { from: 20, to: 50..60 }, false, usize::MAX, &mut Vec::new());
        let names = [0, 9, 15, 25, 35, 55].map(|address| ranges.get(address).map(|(_, known)| known.frame.readable()));
        assert_eq!(names.map(Option::unwrap_or_default), ["", "e", "", "c", "", "c"]);
    }
}
