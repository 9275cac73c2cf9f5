//! The ranks of an MPI job, and how a time is spread over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Profile;

/// The MPI rank of each process that has one.
pub struct Ranks {
    by_pid: HashMap<u32, u32>,
    all: BTreeSet<u32>,
}

/// The minimum, mean and maximum of a time over the ranks.
#[derive(Clone, Copy)]
pub struct Spread {
    pub min: u64,
    pub mean: u64,
    pub max: u64,
    /// The rank that has the maximum.
    pub slowest: u32,
}

impl Spread {
    /// Returns the percentage by which the maximum exceeds the mean.
    pub fn imbalance(&self) -> f64 {
        100.0 * (self.max - self.mean) as f64 / self.mean.max(1) as f64
    }
}

impl Profile {
    pub fn ranks(&self) -> Ranks {
        let by_pid: HashMap<u32, u32> =
            self.processes.iter().filter_map(|process| Some((process.pid, process.rank?))).collect();
        Ranks { all: by_pid.values().copied().collect(), by_pid }
    }
}

impl Ranks {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn rank_of(&self, pid: u32) -> Option<u32> {
        self.by_pid.get(&pid).copied()
    }

    /// Sums (PID, amount) pairs by rank. Processes without a rank are left out.
    pub fn sum_by_rank(&self, by_pid: impl IntoIterator<Item = (u32, u64)>) -> BTreeMap<u32, u64> {
        let mut sums: BTreeMap<u32, u64> = BTreeMap::new();
        for (rank, amount) in by_pid.into_iter().filter_map(|(pid, amount)| Some((self.rank_of(pid)?, amount))) {
            sums.entry(rank).and_modify(|sum| *sum = sum.saturating_add(amount)).or_insert(amount);
        }
        sums
    }

    /// Returns how (PID, amount) pairs are spread over the ranks, where a rank with no amount counts as zero. Returns
    /// `None` unless there are several ranks and at least one has an amount.
    pub fn spread(&self, by_pid: impl IntoIterator<Item = (u32, u64)>) -> Option<Spread> {
        let sums = self.sum_by_rank(by_pid);
        let (&slowest, &max) = sums.iter().max_by_key(|&(_, amount)| amount).filter(|_| self.len() > 1)?;
        let min = sums.values().copied().min().filter(|_| sums.len() == self.len()).unwrap_or(0);
        let mean = sums.values().map(|&amount| u128::from(amount)).sum::<u128>() / self.len() as u128;
        Some(Spread { min, mean: mean as u64, max, slowest })
    }
}
