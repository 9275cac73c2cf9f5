//! The generated functions of one process, by address. New code takes the place of all that it overlaps.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use rprofd_code::generated::{CodeEvent, GeneratedFunction};

#[derive(Default)]
pub struct Ranges {
    /// The end and the function of each range, by its start.
    by_start: BTreeMap<u64, (u64, Rc<GeneratedFunction>)>,
    size: usize,
}

/// About how many bytes a range with this function takes.
fn size_of_entry(GeneratedFunction { frame, .. }: &GeneratedFunction) -> usize {
    let texts = [&frame.name, &frame.file, &frame.arguments].into_iter().flatten().chain([&frame.function]);
    let texts = texts.chain(frame.defined_at.as_ref().map(|position| &position.file));
    size_of::<GeneratedFunction>() + texts.map(String::len).sum::<usize>()
}

impl Ranges {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, address: u64) -> Option<(Range<u64>, &Rc<GeneratedFunction>)> {
        let (&start, (end, function)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, function))
    }

    /// Removes the last range that overlaps `addresses`.
    fn pop_overlapping(&mut self, addresses: &Range<u64>) -> Option<(Range<u64>, Rc<GeneratedFunction>)> {
        let (&start, _) =
            self.by_start.range(..addresses.end).next_back().filter(|(_, (end, _))| *end > addresses.start)?;
        let (end, function) = self.by_start.remove(&start)?;
        self.size -= size_of_entry(&function);
        Some((start..end, function))
    }

    pub fn remove(&mut self, addresses: &Range<u64>) {
        while self.pop_overlapping(addresses).is_some() {}
    }

    /// Applies `event`, and calls `changed` for each range that has lost or got a function. New code stays without a
    /// name if the ranges take `limit` bytes.
    pub fn apply(
        &mut self,
        event: CodeEvent,
        limit: usize,
        mut changed: impl FnMut(Range<u64>, Option<Rc<GeneratedFunction>>),
    ) {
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
        while let Some((old, _)) = self.pop_overlapping(&addresses) {
            changed(old, None);
        }
        if self.size < limit {
            self.size += size_of_entry(&function);
            self.by_start.insert(addresses.start, (addresses.end, Rc::clone(&function)));
            changed(addresses, Some(function));
        }
    }
}

#[cfg(test)]
mod tests {
    use rprofd_code::{Frame, generated::Author};

    use super::*;

    #[test]
    fn new_code_replaces_all_that_it_overlaps_even_when_there_is_no_room_for_its_name() {
        let mut ranges = Ranges::default();
        let mut load = |addresses, name: &str, limit| {
            let frame = Frame { function: name.to_owned(), ..Frame::default() };
            ranges.apply(
                CodeEvent::Loaded(addresses, GeneratedFunction { frame, author: Author::Program }),
                limit,
                |_, _| {},
            );
        };
        for (addresses, name) in [(0..10, "a"), (10..20, "b"), (20..30, "c"), (30..40, "d"), (8..12, "e")] {
            load(addresses, name, usize::MAX);
        }
        load(35..36, "f", 0);
        ranges.apply(CodeEvent::Moved { from: 20, to: 50..60 }, usize::MAX, |_, _| {});
        let names = [0, 9, 15, 25, 35, 55].map(|address| ranges.get(address).map(|(_, known)| known.frame.readable()));
        assert_eq!(names.map(Option::unwrap_or_default), ["", "e", "", "c", "", "c"]);
    }
}
