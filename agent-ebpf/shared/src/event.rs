//! The events that the eBPF programs send to the daemon. Each begins with a [`Header`] that tells its type.
//! Times are in nanoseconds of the monotonic clock, and texts end at a zero byte.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{
    address::ModuleAddress,
    arch::{GeneralRegisters, PAGE_SIZE},
    memory::MAX_RANK,
    probe::Key,
    wait::WaitKey,
};

pub trait KernelEvent: FromBytes + Immutable + KnownLayout {
    /// The value of [`Header::kind`].
    const KIND: u32;
}

/// Set in the kind of each event that probes can send in floods. The daemon takes such events in batches.
pub const FREQUENT: u32 = 1 << 8;

macro_rules! event_kinds {
    ($($event:ident = $kind:expr,)*) => {$(
        impl KernelEvent for $event {
            const KIND: u32 = $kind;
        }
    )*};
}

// The only list of the events.
event_kinds! {
    StackSample = 1,
    BoundaryVisit = 2,
    CodeMapped = 3,
    NewMarkName = 4,
    MemorySample = 5,
    KernelStack = 24,
    NewKernelName = 25,
    TraceHit = FREQUENT | 6,
    KokkosEvent = FREQUENT | 7,
    AllocationStack = FREQUENT | 47,
    OpenClCall = FREQUENT | 8,
    OpenClEvent = 9,
    RunBoundary = FREQUENT | 10,
    StackSnapshot = FREQUENT | 11,
    AllocationEvent = FREQUENT | 12,
    ArrayDeclaration = FREQUENT | 13,
    ProcessForked = 14,
    ProcessExeced = 15,
    ProcessExited = 16,
    ProcessEntered = 48,
    WaitStack = 32,
    WaitObject = 33,
    WaitEnded = 34,
    RingNotice = 40,
    IntervalCrossed = FREQUENT | 41,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct Header {
    pub kind: u32,
    pub pid: u32,
}

/// The most frames that are kept of one stack. A deeper stack has [`ModuleAddress::OMITTED`] in its middle.
pub const MAX_FRAMES: usize = 256;
/// The size of the ring buffer of events, once it has grown.
pub const MAX_RING_BYTES: usize = 1 << 24;

/// A timer sample. In the ring buffer the [`StackFrames`] follow it, up to the outermost one that was found.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct StackSample {
    pub header: Header,
    pub tid: u32,
    /// The number of the syscall that the thread is in, or [`crate::wait::NO_SYSCALL`].
    pub syscall: u16,
    /// Non-zero if the thread is one with which a [driver runs commands](crate::device_clock::DeviceRole).
    pub is_on_device: u16,
    pub time: u64,
    /// The tracked [regions](crate::region) that the process is inside.
    pub open_regions: u64,
    /// The CPU time that the sample stands for.
    pub cpu_ns: u64,
}

/// The sampled instruction, then the last byte of each call instruction that led to it, and last
/// [`ModuleAddress::CUT`] if the walk did not reach the root.
pub type StackFrames = [ModuleAddress; MAX_FRAMES];

/// The kernel's frames of the [`StackSample`] that follows with the same thread and time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct KernelStack {
    pub header: Header,
    pub tid: u64,
    pub time: u64,
    /// The sampled instruction, then each return address, then zeros.
    pub frames: [u64; 48],
}

/// The visit of a progress point at which a measurement starts or ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct BoundaryVisit {
    pub header: Header,
    pub point: u64,
    /// The id of the experiment under way.
    pub experiment: u64,
    /// The real time, less the time spent outside the `--between` interval.
    pub time: u64,
    /// The local delay of the visiting thread. Its virtual time is `time` less this.
    pub local_delay: u64,
    /// The visits of the point so far, this one included.
    pub visits: u64,
    /// The [`crate::latency::InFlight`] sum of a latency point.
    pub in_flight: u64,
}

/// A process has mapped code, made memory executable, or moved a mapping to a fixed address.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct CodeMapped {
    pub header: Header,
}

/// The process in the header has started a child process, which has not run yet.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct ProcessForked {
    pub header: Header,
    pub child: u32,
    /// Non-zero if the child runs in its parent's memory, as after `vfork`.
    pub shares_memory: u32,
}

/// A process has replaced its program. The new one has not run yet.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct ProcessExeced {
    pub header: Header,
}

/// A process that was not in the recording has exec'd in the recorded cgroup.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct ProcessEntered {
    pub header: Header,
    /// Non-zero if the programs follow the process from now on, and have asked for it to be held.
    pub has_joined: u64,
}

/// The last thread of a process is exiting. Threads that exit at the same moment may each send this.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct ProcessExited {
    pub header: Header,
    pub time: u64,
    /// The status as `wait` reports it, which is zero for success.
    pub wait_status: u64,
}

/// A program has passed a name to its progress API for the first time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct NewMarkName {
    pub header: Header,
    pub key: Key,
}

/// A runtime has begun a kernel with this name for the first time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct NewKernelName {
    pub header: Header,
    /// The number by which samples refer to the kernel.
    pub number: u64,
    /// A [tagged key](crate::probe::tagged_key).
    pub key: Key,
}

/// The value of [`TraceHit::probe`] that says that the thread has exited.
pub const THREAD_EXIT: u32 = u32::MAX;

/// A thread has passed a probe of the trace collector.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct TraceHit {
    pub header: Header,
    pub tid: u32,
    /// The id in the probe's cookie.
    pub probe: u32,
    /// The processor's flags, which tell where a conditional branch will go.
    pub flags: u32,
    /// Non-zero if the program was outside the `--between` interval.
    pub is_outside: u32,
    pub time: u64,
    /// The stack pointer. In a goroutine, whose stack can move, it counts from the top of the stack.
    pub sp: u64,
    /// The address of the goroutine's `g` structure; zero outside Go.
    pub goroutine: u64,
}

/// Kokkos has called its tool, or a probed region function.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct KokkosEvent {
    pub header: Header,
    pub tid: u32,
    /// One of the constants in [`crate::kokkos`].
    pub code: u32,
    pub from_helper: u32,
    /// Non-zero if the program was outside the `--between` interval.
    pub is_outside: u32,
    pub time: u64,
    pub size: u64,
    pub address: u64,
    pub label: [u8; 256],
    /// The memory space of an allocation, or the label of the source of a deep copy.
    pub detail: [u8; 64],
}

/// The top of the stack of a thread that allocates a Kokkos View with no label. The View's [`KokkosEvent`] follows.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct AllocationStack {
    pub header: Header,
    /// The address of the allocation.
    pub address: u64,
    pub ip: u64,
    pub registers: GeneralRegisters,
    /// From the page that the stack pointer is in.
    pub pages: [[u8; PAGE_SIZE]; 2],
}

/// An OpenCL call has returned.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct OpenClCall {
    pub header: Header,
    pub tid: u32,
    /// The id in the probe's cookie.
    pub function: u32,
    pub start: u64,
    pub end: u64,
    pub status: i32,
    /// Non-zero if the thread was held during the call, for the injection of the helper.
    pub was_held: u16,
    /// Non-zero if the program was outside the `--between` interval when the call began.
    pub is_outside: u16,
}

/// A reply of the OpenCL helper to its injection, or a probe's request for that helper.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct OpenClEvent {
    pub header: Header,
    pub tid: u32,
    /// One of the constants in [`crate::opencl`], which also say what `number` and `address` hold.
    pub code: u32,
    pub time: u64,
    pub number: u64,
    pub address: u64,
}

/// A notice about the [ring](crate::helper_ring) of a helper.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct RingNotice {
    pub header: Header,
    pub tid: u32,
    /// One of the codes in [`crate::helper_ring`], which also say what `number` and `address` hold.
    pub code: u32,
    /// The [role](crate::probe::Action) of the helper's probe.
    pub role: u64,
    pub time: u64,
    pub number: u64,
    pub address: u64,
}

/// The program has entered or left the `--between` interval. This is sent only once a helper has a ring.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct IntervalCrossed {
    pub header: Header,
    pub time: u64,
    pub is_outside: u64,
}

/// A thread has passed a point that begins or ends a run of a benchmark.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct RunBoundary {
    pub header: Header,
    pub time: u64,
    /// The parameter of the probe's action.
    pub parameter: u64,
}

/// A timer sample with the user-mode registers, from which the daemon works out the address that was accessed.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct MemorySample {
    pub header: Header,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
    pub ip: u64,
    pub in_kernel: u32,
    /// The CPU time that the sample stands for.
    pub cpu_ns: u32,
    /// The processor's flags in user mode.
    pub flags: u64,
    pub registers: GeneralRegisters,
}

/// A memory sample with a copy of the top of the stack, from the page that the stack pointer is in.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct StackSnapshot {
    pub sample: MemorySample,
    pub pages: [[u8; PAGE_SIZE]; 7],
}

/// Memory has been allocated, freed, mapped or unmapped.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct AllocationEvent {
    pub header: Header,
    pub tid: u32,
    /// One of the constants in [`crate::memory`].
    pub code: u32,
    pub time: u64,
    pub address: u64,
    pub size: u64,
    /// The return address of the call that made the allocation.
    pub site: u64,
}

/// The program has described an array by calling `Mitos_add_symbol`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct ArrayDeclaration {
    pub header: Header,
    pub time: u64,
    pub address: u64,
    pub element_bytes: u64,
    pub rank: u64,
    pub dimensions: [u64; MAX_RANK],
    pub name: [u8; 256],
}

/// A stack at which a thread has left its CPU or woken another, seen for the first time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct WaitStack {
    pub header: Header,
    pub id: u64,
    /// How many of the frames belong to the stack.
    pub depth: u64,
    pub frames: StackFrames,
}

/// A file or a socket address that a thread waits for, seen for the first time.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct WaitObject {
    pub header: Header,
    pub id: u64,
    /// One of the constants below, which also say which fields are filled in.
    pub kind: u32,
    pub detail: u32,
    pub address: [u32; 4],
    pub names: [[u8; Self::NAME_LEN]; 16],
}

impl WaitObject {
    /// The first `detail` of `names` are the parts of a path, from the file to the root. Some are empty.
    pub const PATH: u32 = 0;
    /// Like [`Self::PATH`], but the root was not reached.
    pub const PATH_TAIL: u32 = 1;
    /// `address` is an IPv6 address, and `detail` a port.
    pub const INTERNET_ADDRESS: u32 = 2;
    /// The first of `names` begins with a `sockaddr_un` of `detail` bytes.
    pub const UNIX_ADDRESS: u32 = 3;
    pub const NAME_LEN: usize = 112;
}

/// A thread has got a CPU, after it was blocked and then in the run queue.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct WaitEnded {
    pub header: Header,
    pub key: WaitKey,
    pub tid: u32,
    pub waker_tid: u32,
    pub time: u64,
    pub blocked_ns: u64,
    pub queued_ns: u64,
}
