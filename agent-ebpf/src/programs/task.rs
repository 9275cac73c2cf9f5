//! The current task and its memory, and the kernel's `task_struct` at the offsets that the daemon found for this kernel.

use aya_ebpf::{
    Global,
    bindings::pt_regs,
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_kernel, bpf_probe_read_user, generated},
    programs::BtfTracePointContext,
};
use rprofd_shared::task::Offsets;

use super::arch::UserRegisters;

#[unsafe(no_mangle)]
static OFFSETS: Global<Offsets> = Global::new(Offsets {
    tid: 0,
    pid: 0,
    ptrace: 0,
    blocked: 0,
    pending: 0,
    shared_pending: 0,
    sighand: 0,
    signal: 0,
    mm: 0,
    exit_code: 0,
    state_at_switch: 0,
    thread_pointer: 0,
    live_threads: 0,
    actions: 0,
    action_size: 0,
    handler: 0,
});

/// Loads one field of [`OFFSETS`], which the verifier then treats as a constant.
macro_rules! offset {
    ($field:ident) => {{
        let offsets: *const Offsets = (&raw const OFFSETS).cast();
        // SAFETY: `Global` is a transparent wrapper, and the loader fills it before any program runs.
        unsafe { (&raw const (*offsets).$field).read_volatile() as usize }
    }};
}

#[derive(Clone, Copy)]
pub struct Task(pub *const u8);

/// The monotonic clock, in nanoseconds.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_get_prandom_u32() }
}

#[inline(always)]
pub fn current_tid() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
pub fn current_cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current_pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// Reads an integer from the current task's memory.
#[inline(always)]
pub fn read_user<T>(address: u64) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and only integers are read.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

/// Reads a C string from the current task's memory. The string is empty if the address is bad.
#[inline(always)]
pub fn read_user_string(into: &mut [u8], address: u64) {
    into[0] = 0;
    // A null pointer is skipped, because the fault that it causes is slow.
    if address != 0 {
        // SAFETY: the helper writes no more than the size given.
        unsafe { generated::bpf_probe_read_user_str(into.as_mut_ptr().cast(), into.len() as u32, address as *const _) };
    }
}

#[inline(always)]
fn read_kernel<T>(address: usize) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and only integers are read.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { generated::bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    fn field<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the verifier checks the access against the kernel's BTF.
        unsafe { self.0.add(offset).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.field(offset!(tid))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.field(offset!(pid))
    }

    /// At `sched_switch`: the kernel's state of this task, which leaves its CPU. It is zero if the task stays runnable.
    #[inline(always)]
    pub fn state_at_switch(self, context: &BtfTracePointContext) -> u32 {
        let was_preempted = context.arg::<u64>(0) as u8 != 0;
        match offset!(state_at_switch) {
            _ if was_preempted => 0,
            0 => context.arg(3),
            offset => self.field(offset),
        }
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.field::<u32>(offset!(ptrace)) != 0
    }

    #[inline(always)]
    pub fn blocks_signal(self, signal: u32) -> bool {
        self.field::<u64>(offset!(blocked)) >> (signal - 1) & 1 != 0
    }

    /// The lowest signal that is pending for the task or its process, and that the task does not block.
    #[inline(always)]
    pub fn next_signal(self) -> Option<u32> {
        let shared: u64 =
            read_kernel(read_kernel::<usize>(self.0 as usize + offset!(signal))? + offset!(shared_pending))?;
        let signals = (shared | self.field::<u64>(offset!(pending))) & !self.field::<u64>(offset!(blocked));
        (signals != 0).then(|| signals.trailing_zeros() + 1)
    }

    /// The task's action for `signal`: zero for the default, one to ignore it, and otherwise the address of a handler.
    #[inline(always)]
    pub fn signal_action(self, signal: u32) -> Option<usize> {
        let action = offset!(actions) + (signal as usize - 1) * offset!(action_size) + offset!(handler);
        read_kernel(read_kernel::<usize>(self.0 as usize + offset!(sighand))? + action)
    }

    /// Whether `signal` has a handler, as opposed to its default action or being ignored.
    #[inline(always)]
    pub fn has_signal_handler(self, signal: u32) -> Option<bool> {
        Some(self.signal_action(signal)? > 1)
    }

    #[inline(always)]
    pub fn shares_memory_with(self, other: Self) -> bool {
        // A comparison of two `Option`s would read a register that the verifier of Linux 6.1 takes to be unset.
        let memory = |task: Self| read_kernel::<usize>(task.0 as usize + offset!(mm)).unwrap_or(0);
        memory(self) == memory(other)
    }

    /// Whether every thread of the task's process has begun to exit.
    #[inline(always)]
    pub fn is_process_exiting(self) -> bool {
        let signal = read_kernel::<usize>(self.0 as usize + offset!(signal));
        signal.and_then(|signal| read_kernel::<u32>(signal + offset!(live_threads))) == Some(0)
    }

    /// The status of an exiting task, as `wait` reports it.
    #[inline(always)]
    pub fn exit_code(self) -> u32 {
        self.field(offset!(exit_code))
    }

    /// The address of the task's thread-local storage, which is also its `pthread_t`.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        self.field(offset!(thread_pointer))
    }

    /// The registers with which the task last entered the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> UserRegisters {
        // SAFETY: `self` points to a task.
        UserRegisters(unsafe { generated::bpf_task_pt_regs(self.0.cast_mut().cast()) } as *const pt_regs)
    }
}
