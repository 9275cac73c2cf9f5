//! Finds the cache lines that several threads write at about the same time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rprofd_proto::v1::memory::Sample;

const CACHE_LINE_BYTES: u64 = 64;
/// A write is a handover if another thread made the previous write to the cache line within this time.
const HANDOVER_WINDOW_NS: u64 = 10_000_000;
/// A cache line counts as shared after this many handovers. With fewer, the data may just have been passed from one
/// thread to the next.
const MIN_HANDOVERS: u64 = 4;
/// Cache lines that are neither shared nor recently written are forgotten when the table holds this many lines more
/// than twice what the last pruning left.
const PRUNE_THRESHOLD: usize = 1 << 12;

/// The sampled writes to one cache line.
#[derive(Default)]
pub struct CacheLine {
    /// The id of the object that the first write hit.
    pub object: u32,
    /// The offset of the cache line in `object`. Negative if the object begins inside the line.
    pub offset: i64,
    pub writes: u64,
    /// For each thread, a mask with a bit for each byte of the line that the thread has written.
    pub bytes: BTreeMap<u32, u64>,
    /// The ids of the instructions that wrote to the line.
    pub codes: BTreeSet<u32>,
    /// The ids of all the objects that were written in the line.
    pub objects: BTreeSet<u32>,
    handovers: u64,
    last_writer: u32,
    last_write_ns: u64,
}

impl CacheLine {
    /// Whether no byte is written by two threads, so that padding would end the sharing.
    pub fn is_false_sharing(&self) -> bool {
        self.bytes.values().map(|mask| mask.count_ones()).sum::<u32>()
            == self.bytes.values().fold(0, |all, mask| all | mask).count_ones()
    }
}

/// Detects true and false sharing from sampled writes.
#[derive(Default)]
pub struct Sharing {
    /// The tracked cache lines, by process and address.
    lines: HashMap<(u32, u64), CacheLine>,
    len_after_prune: usize,
}

impl Sharing {
    /// Adds a sampled write of `len` bytes. Writes must be added in the order of their times.
    pub fn add(&mut self, sample: &Sample, len: u32) {
        let (start, time) = (sample.address % CACHE_LINE_BYTES, sample.time_ns);
        let line = self.lines.entry((sample.pid, sample.address - start)).or_default();
        let is_recent = line.writes > 0 && time.abs_diff(line.last_write_ns) <= HANDOVER_WINDOW_NS;
        if !is_recent && line.handovers < MIN_HANDOVERS {
            *line = CacheLine {
                object: sample.object,
                offset: sample.offset.wrapping_sub(start) as i64,
                ..CacheLine::default()
            };
        }
        line.handovers += u64::from(is_recent && line.last_writer != sample.tid);
        line.writes += 1;
        line.last_writer = sample.tid;
        line.last_write_ns = time;
        *line.bytes.entry(sample.tid).or_default() |=
            u64::MAX >> (CACHE_LINE_BYTES - u64::from(len).clamp(1, CACHE_LINE_BYTES)) << start;
        line.codes.insert(sample.code);
        line.objects.insert(sample.object);
        if self.lines.len() >= PRUNE_THRESHOLD + 2 * self.len_after_prune {
            self.lines.retain(|_, line| {
                line.handovers >= MIN_HANDOVERS || time.abs_diff(line.last_write_ns) <= HANDOVER_WINDOW_NS
            });
            self.len_after_prune = self.lines.len();
        }
    }

    /// Returns the shared cache lines with their addresses, the most written first.
    pub fn lines(&self) -> Vec<(u64, &CacheLine)> {
        let shared = self.lines.iter().filter(|(_, line)| line.handovers >= MIN_HANDOVERS);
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
        sharing.lines().iter().map(|(_, line)| line.is_false_sharing()).collect()
    }

    #[test]
    fn sharing_is_false_unless_bytes_overlap_and_none_if_the_writes_are_far_apart() {
        assert_eq!([verdicts(648, 1), verdicts(644, 1)], [[true], [false]]);
        assert!(verdicts(704, 1).is_empty() && verdicts(648, 2 * HANDOVER_WINDOW_NS).is_empty());
    }
}
