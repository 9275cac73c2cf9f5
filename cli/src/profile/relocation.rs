//! Rewrites the records of one host for a profile of several hosts: makes their ids and PIDs unique, and moves their
//! times onto the common clock.

/// The kernel's `PID_MAX_LIMIT`. Each host gets a range of this many PIDs in the profile.
const PIDS_PER_HOST: u32 = 1 << 22;
/// The PID ranges of this many hosts fit in 32 bits.
pub const MAX_HOSTS: u32 = 1000;

/// How the records of one host are rewritten. Each collector's module knows which of its fields to pass in.
pub struct Relocation {
    /// The host's name. Empty if the profile has only one host, whose records then stay as they are.
    pub host: String,
    /// The host's position among the hosts, which selects its range of PIDs.
    pub index: u32,
    /// An id becomes `id * id_stride + id_offset`, which interleaves the ids of hosts that record into one stream.
    pub id_stride: u32,
    pub id_offset: u32,
    /// How long after the earliest host this host began to record.
    pub shift_ns: u64,
}

impl Relocation {
    /// Makes ids unique among the hosts. Zero stays zero, because it means "none".
    pub fn ids<'a>(&self, ids: impl IntoIterator<Item = &'a mut u32>) {
        for id in ids.into_iter().filter(|id| **id != 0) {
            *id = id.wrapping_mul(self.id_stride).wrapping_add(self.id_offset);
        }
    }

    /// Moves process and thread ids into the host's range.
    pub fn pids<'a>(&self, pids: impl IntoIterator<Item = &'a mut u32>) {
        for pid in pids {
            *pid = pid.wrapping_add(self.index.wrapping_mul(PIDS_PER_HOST));
        }
    }

    /// Moves the 64-bit id of a thread or goroutine by the same amount as the host's PIDs.
    pub fn thread(&self, thread: &mut u64) {
        *thread = thread.wrapping_add(u64::from(self.index) * u64::from(PIDS_PER_HOST));
    }

    /// Moves times onto the common clock.
    pub fn times<'a>(&self, times: impl IntoIterator<Item = &'a mut u64>) {
        for time in times {
            *time = time.saturating_add(self.shift_ns);
        }
    }
}
