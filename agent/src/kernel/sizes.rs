//! Sizes a recording's eBPF maps by what the recording does. The kernel allocates the buckets of a hash map, and all of
//! an array, a ring buffer or an LRU map, when the map is created.

use aya::EbpfLoader;
use rprofd_shared::event::MAX_RING_BYTES;

const MIN_RING_BYTES: usize = 2 << 20;
/// The ring buffer starts with this many bytes for each sample that the host can take in a second. Even the largest
/// samples then leave some tens of milliseconds to [enlarge](super::ring_growth) it.
const RING_BYTES_PER_SAMPLE_A_SECOND: usize = 64;
/// The entries of a map that the recording has no use for.
const UNUSED_MAP_ENTRIES: u32 = 1;

const RUNTIME_MAPS: &[&str] =
    &["ACCESS_RULES", "COMMAND_CLOCKS", "KERNEL_NUMBERS", "OPEN_CALLS", "OPEN_REGIONS", "OPENCL_DRIVERS"];
const WAIT_MAPS: &[&str] = &["THREAD_WAITS", "WAIT_OBJECTS", "WAIT_STACKS", "WAIT_SUMS_0", "WAIT_SUMS_1"];
const EXPERIMENT_MAPS: &[&str] = &["OPEN_REQUESTS", "REQUESTS"];

/// What a recording does, as far as that decides the sizes of its maps. The default is a recording that does nothing.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The timer samples in a second of a thread's CPU time.
    pub sample_rate: usize,
    /// Probes may report each of their hits, and follow calls and regions.
    pub reports_probe_hits: bool,
    pub follows_waits: bool,
    pub runs_experiments: bool,
}

impl Demand {
    /// The size with which the ring buffer of events starts on a host with `cpus`.
    fn ring_bytes(self, cpus: usize) -> usize {
        // Probes can fill a small ring before there is time to enlarge it.
        if self.reports_probe_hits {
            return MAX_RING_BYTES;
        }
        let bytes = self.sample_rate.saturating_mul(cpus * RING_BYTES_PER_SAMPLE_A_SECOND);
        bytes.clamp(MIN_RING_BYTES, MAX_RING_BYTES).next_power_of_two()
    }

    /// Has `loader` shrink each map that the recording does not need at its full size.
    pub(super) fn size_maps<'a, 'b>(self, loader: &'a mut EbpfLoader<'b>) -> &'a mut EbpfLoader<'b> {
        let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len());
        loader.map_max_entries("EVENTS", self.ring_bytes(cpus) as u32);
        let groups = [
            (RUNTIME_MAPS, self.reports_probe_hits),
            (WAIT_MAPS, self.follows_waits),
            (EXPERIMENT_MAPS, self.runs_experiments),
        ];
        for name in groups.into_iter().filter(|(_, is_used)| !is_used).flat_map(|(names, _)| names) {
            loader.map_max_entries(name, UNUSED_MAP_ENTRIES);
        }
        loader
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_starts_larger_with_more_samples_and_is_whole_for_probes() {
        let sampling = |sample_rate| Demand { sample_rate, ..Demand::default() };
        let megabytes = [(1000, 2), (1000, 64), (10_000, 64), (usize::MAX, 2)]
            .map(|(sample_rate, cpus)| sampling(sample_rate).ring_bytes(cpus) >> 20);
        assert_eq!(megabytes, [2, 4, 16, 16]);
        assert_eq!(Demand { reports_probe_hits: true, ..Demand::default() }.ring_bytes(1), MAX_RING_BYTES);
    }
}
