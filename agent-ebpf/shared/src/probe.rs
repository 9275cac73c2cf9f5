//! What a probe does when it is hit. A uprobe's cookie has its [`Action`] in the low bits, and an id in the high half.

/// Tells apart the marks or named events that share one probed function: a name, cut to 63 bytes and padded with zeros.
pub type Key = [u8; 64];

/// Set in the cookie of a progress point's probe if the kernel single-steps the probed instruction.
pub const SINGLE_STEPPED: u64 = 1 << 16;
/// Set in the cookie of a progress point's probe if the probed module has Go code.
pub const IN_GO_MODULE: u64 = 1 << 17;
/// In the cookie of a probe on a timed call, the bits from this one up to the id hold the distance in words from the
/// stack pointer to the call's canonical frame address.
pub const FRAME_WORDS_SHIFT: u32 = 18;
pub const MAX_FRAME_WORDS: u64 = (1 << (32 - FRAME_WORDS_SHIFT)) - 1;

/// A role in the high byte, and a parameter of that role in the low byte. Zero does nothing.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Action(pub u16);

impl Action {
    pub const NONE: Self = Self(0);

    /// Visits the throughput point whose index is the parameter.
    pub const PROGRESS: u8 = 1;
    /// Begins a request of the latency point whose index is the parameter.
    pub const BEGIN: u8 = 2;
    /// Ends a request of the latency point whose index is the parameter.
    pub const END: u8 = 3;
    /// Enters the `--between` interval.
    pub const ENTER_INTERVAL: u8 = 4;
    /// Leaves the `--between` interval.
    pub const LEAVE_INTERVAL: u8 = 5;
    /// Does the action that is bound to the string that the first argument points to.
    pub const BY_NAME: u8 = 6;
    /// Does the action that is bound to the [`object_key`] of the first argument.
    pub const BY_OBJECT: u8 = 7;
    /// Reports a [`crate::event::TraceHit`]. The parameter is the probe's generation, and [`crate::trace::IN_GO`].
    pub const TRACE: u8 = 8;
    /// Holds the thread for the daemon. The parameter is the [reason](crate::task::Thread::hold_reason).
    pub const HOLD: u8 = 9;
    /// Reports a [`crate::event::KokkosEvent`]. The parameter is the event's code where the probe is on a function of
    /// Kokkos itself, and zero where it is in the helper.
    pub const KOKKOS: u8 = 10;
    /// Notes the start of an OpenCL call. [`crate::opencl`] has the bits of the parameter.
    pub const ENTER_OPENCL_CALL: u8 = 11;
    /// Reports an [`crate::event::OpenClCall`]. [`crate::opencl`] has the bits of the parameter.
    pub const LEAVE_OPENCL_CALL: u8 = 12;
    /// Reports an [`crate::event::OpenClEvent`] of the helper.
    pub const OPENCL: u8 = 13;
    /// Reports a [`crate::event::RunBoundary`] of a benchmark.
    pub const RUN_BOUNDARY: u8 = 14;
    /// Notes the start of an allocator's function. [`crate::memory`] has the values of the parameter.
    pub const ENTER_ALLOCATOR: u8 = 15;
    /// Reports the block that an allocator's function returns.
    pub const LEAVE_ALLOCATOR: u8 = 16;
    /// Counts a call of the function that serves as the point whose index is the parameter.
    pub const CALL_OF_POINT: u8 = 17;
    /// Begins a *timed call*: a call that is a request of the latency point whose index is the parameter. For this role
    /// and the next two, the probe's id has the [bits](crate::arch::branch_flags_bit) of the flags with which the
    /// probed instruction ends the call.
    pub const ENTER_TIMED_CALL: u8 = 18;
    /// Notes that a timed call may jump back to its own start.
    pub const RESTART_TIMED_CALL: u8 = 19;
    /// May end a timed call.
    pub const LEAVE_TIMED_CALL: u8 = 20;

    pub fn new(role: u8, parameter: u8) -> Self {
        Self(u16::from_be_bytes([role, parameter]))
    }

    #[inline(always)]
    pub fn role(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// Whether a probe with this action may be a visit of a point.
    pub fn may_reach_point(self) -> bool {
        (Self::PROGRESS..=Self::BY_OBJECT).contains(&self.role()) || self.is_in_timed_call()
    }

    #[inline(always)]
    pub fn is_in_timed_call(self) -> bool {
        (Self::ENTER_TIMED_CALL..=Self::LEAVE_TIMED_CALL).contains(&self.role())
    }

    #[inline(always)]
    pub fn parameter(self) -> u8 {
        self.0 as u8
    }
}

/// What a [`Key`] is bound to: an action in the low bits and, in the high half, the bit of a tracked region.
#[derive(Clone, Copy, Default)]
pub struct Binding(pub u64);

impl Binding {
    pub fn new(action: Action, region_bit: u32) -> Self {
        Self(u64::from(region_bit) << 32 | u64::from(action.0))
    }

    #[inline(always)]
    pub fn action(self) -> Action {
        Action(self.0 as u16)
    }

    #[inline(always)]
    pub fn region_bit(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The key of a static object, by its distance from the probe, which is the same wherever the module is loaded.
#[inline(always)]
pub fn object_key(object: u64, probe: u64) -> Key {
    let mut key: Key = [0; 64];
    // The key cannot equal that of a name, since no name has anything after a leading zero.
    key[8..16].copy_from_slice(&object.wrapping_sub(probe).to_ne_bytes());
    key
}

/// The key of a name that a program passes to its progress API.
pub fn name_key(name: &[u8]) -> Key {
    let (mut key, len) = ([0; 64], name.len().min(63));
    key[..len].copy_from_slice(&name[..len]);
    key
}

/// The key of a name that a runtime reports: the runtime's `tag`, and the first 62 bytes of the name.
pub fn tagged_key(tag: u8, name: &[u8]) -> Key {
    let (mut key, len) = ([0; 64], name.len().min(62));
    key[0] = tag;
    key[1..=len].copy_from_slice(&name[..len]);
    key
}
