//! Finds the cache lines that several threads write at about the same time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rprofd_proto::v1::memory::Sample;

const LINE: u64 = 64;
/// A write counts as taking the line from another thread if that wrote it within this long.
const WINDOW_NS: u64 = 10_000_000;
/// A line that has changed hands less often may just have been passed on.
const LEAST_HANDOVERS: u64 = 4;
/// Lines that are written by only one thread are forgotten when there are this many.
const MAX_WATCHED: usize = 1 << 12;

#[derive(Default)]
pub struct Line {
    pub object: u32,
    /// Of the line in the object, which may begin inside it.
    pub offset: i64,
    pub writes: u64,
    /// By thread, a bit for each byte that it has written.
    pub bytes: BTreeMap<u32, u64>,
    pub codes: BTreeSet<u32>,
    pub objects: BTreeSet<u32>,
    handovers: u64,
    /// The thread and time of the last write.
    last: (u32, u64),
}

impl Line {
    /// Whether no byte is written by two threads, so that padding would end the sharing.
    pub fn is_false(&self) -> bool {
        self.bytes.values().map(|mask| mask.count_ones()).sum::<u32>()
            == self.bytes.values().fold(0, |all, mask| all | mask).count_ones()
    }
}

/// By process and address.
#[derive(Default)]
pub struct Sharing {
    lines: HashMap<(u32, u64), Line>,
    kept: usize,
}

impl Sharing {
    /// Takes writes in the order of time.
    pub fn add(&mut self, sample: &Sample, len: u32) {
        let (start, time) = (sample.address % LINE, sample.time_ns);
        let line = self.lines.entry((sample.pid, sample.address - start)).or_default();
        let is_recent = line.writes > 0 && time.abs_diff(line.last.1) <= WINDOW_NS;
        if !is_recent && line.handovers < LEAST_HANDOVERS {
            *line = Line { object: sample.object, offset: sample.offset.wrapping_sub(start) as i64, ..Line::default() };
        }
        line.handovers += u64::from(is_recent && line.last.0 != sample.tid);
        (line.writes, line.last) = (line.writes + 1, (sample.tid, time));
        *line.bytes.entry(sample.tid).or_default() |= u64::MAX >> (LINE - u64::from(len).clamp(1, LINE)) << start;
        line.codes.insert(sample.code);
        line.objects.insert(sample.object);
        if self.lines.len() >= MAX_WATCHED + 2 * self.kept {
            self.lines.retain(|_, line| line.handovers >= LEAST_HANDOVERS || time.abs_diff(line.last.1) <= WINDOW_NS);
            self.kept = self.lines.len();
        }
    }

    /// Each with its address. The most written come first.
    pub fn lines(&self) -> Vec<(u64, &Line)> {
        let shared = self.lines.iter().filter(|(_, line)| line.handovers >= LEAST_HANDOVERS);
        let mut all: Vec<_> = shared.map(|(&(_, address), line)| (address, line)).collect();
        all.sort_by_key(|&(address, line)| (std::cmp::Reverse(line.writes), address));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(second_address: u64, gap_ns: u64) -> Vec<bool> {
        let mut sharing = Sharing::default();
        for (turn, (tid, address)) in (0..10).zip([(1, 640), (2, second_address)].into_iter().cycle()) {
            sharing.add(&Sample { tid, address, time_ns: turn * gap_ns, ..Sample::default() }, 8);
        }
        sharing.lines().iter().map(|(_, line)| line.is_false()).collect()
    }

    #[test]
    fn sharing_is_false_unless_bytes_overlap_and_none_if_the_writes_are_far_apart() {
        assert_eq!([verdicts(648, 1), verdicts(644, 1)], [[true], [false]]);
        assert!(verdicts(704, 1).is_empty() && verdicts(648, 2 * WINDOW_NS).is_empty());
    }
}
