//! What a probe does when it is hit. A uprobe carries this in the low bits of its cookie, and a number in the high half.

/// Tells apart the marks that share one probed function: a name, cut to 63 bytes and padded with zeros.
pub type Key = [u8; 64];

/// A role in the high byte and a point's index in the low one. Zero does nothing.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Action(pub u16);

impl Action {
    pub const PROGRESS: u8 = 1;
    pub const BEGIN: u8 = 2;
    pub const END: u8 = 3;
    pub const OPEN_GATE: u8 = 4;
    pub const CLOSE_GATE: u8 = 5;
    /// The real action is looked up by the string that the first argument points to.
    pub const BY_NAME: u8 = 6;
    /// The real action is looked up by [`object_key`] of the first argument.
    pub const BY_OBJECT: u8 = 7;
    /// Reports the hit. In place of a point it has its generation, and [`Self::IN_GO`].
    pub const TRACE: u8 = 8;
    /// Stops the thread and hands it to the recording.
    pub const SUMMON: u8 = 9;
    /// The helper reports an event of Kokkos. With an event in place of the point, this is Kokkos's own function.
    pub const KOKKOS: u8 = 10;
    /// An OpenCL call begins. In place of a point it has [`Self::STATUS_ARGUMENT`] and [`Self::ENQUEUES`].
    pub const ENTER_CALL: u8 = 11;
    /// It returns. In place of a point it has [`Self::RETURNS_HANDLE`].
    pub const LEAVE_CALL: u8 = 12;
    /// The helper reports an event of OpenCL.
    pub const OPENCL: u8 = 13;
    /// Reports a bound of a benchmark's run.
    pub const RUN: u8 = 14;
    /// One of the functions in [`crate::memory`] begins, or returns.
    pub const ENTER_ALLOCATOR: u8 = 15;
    pub const LEAVE_ALLOCATOR: u8 = 16;

    pub const IN_GO: u8 = 0x80;
    /// The position, from one, of the argument that says where to put the status. Zero for none.
    pub const STATUS_ARGUMENT: u8 = 0x0f;
    pub const ENQUEUES: u8 = 0x10;
    pub const RETURNS_HANDLE: u8 = 1;

    pub fn new(role: u8, point: u8) -> Self {
        Self(u16::from_be_bytes([role, point]))
    }

    #[inline(always)]
    pub fn role(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    pub fn point(self) -> u8 {
        self.0 as u8
    }
}

/// The sets in which tracing probes are replaced.
pub const SHARDS: usize = 32;

/// Neighbours share a shard, since they tend to be dropped together.
#[inline(always)]
pub fn shard_of(number: u32) -> usize {
    number as usize / 512 % SHARDS
}

/// The key of a static object. Its distance from the probe is the same wherever the module is loaded.
#[inline(always)]
pub fn object_key(object: u64, probe: u64) -> Key {
    let mut key: Key = [0; 64];
    // No name has anything after a leading zero.
    key[8..16].copy_from_slice(&object.wrapping_sub(probe).to_ne_bytes());
    key
}

/// The first byte of the key of a Kokkos label, and of an OpenCL kernel. The name follows.
pub const LABEL: u8 = 1;
pub const KERNEL: u8 = 2;

/// The key of a Kokkos label.
pub fn label_key(label: &[u8]) -> Key {
    tagged_key(LABEL, label)
}

/// It has the first 62 bytes of `label`.
pub fn tagged_key(tag: u8, label: &[u8]) -> Key {
    let (mut key, len) = ([0; 64], label.len().min(62));
    key[0] = tag;
    key[1..=len].copy_from_slice(&label[..len]);
    key
}
