//! Reads the kernel's `task_struct`, at the offsets that the daemon found for this kernel.

use aya_ebpf::{
    Global,
    bindings::pt_regs,
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_kernel, bpf_probe_read_user, generated},
};
use rprofd_shared::task::Offsets;

#[unsafe(no_mangle)]
static OFFSETS: Global<Offsets> =
    Global::new(Offsets { tid: 0, pid: 0, ptrace: 0, blocked: 0, sighand: 0, actions: 0, action_size: 0, handler: 0 });

/// Loads one field only. The verifier treats it as a constant.
macro_rules! offset {
    ($field:ident) => {{
        let offsets: *const Offsets = (&raw const OFFSETS).cast();
        // SAFETY: `Global` is a transparent wrapper, and the loader fills it before any program runs.
        unsafe { (&raw const (*offsets).$field).read_volatile() as usize }
    }};
}

#[derive(Clone, Copy)]
pub struct Task(pub *const u8);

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

/// Reads a number of the current task.
#[inline(always)]
pub fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and only integers are read.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

/// Reads a text of the current task. It is empty if the address is bad.
#[inline(always)]
pub fn read_text(into: &mut [u8], address: u64) {
    into[0] = 0;
    // A fault is slow.
    if address != 0 {
        // SAFETY: the helper writes no more than the size given.
        unsafe { generated::bpf_probe_read_user_str(into.as_mut_ptr().cast(), into.len() as u32, address as *const _) };
    }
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

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.field::<u32>(offset!(ptrace)) != 0
    }

    #[inline(always)]
    pub fn blocks(self, signal: u32) -> bool {
        self.field::<u64>(offset!(blocked)) >> (signal - 1) & 1 != 0
    }

    /// Whether `signal` has a handler, as opposed to its default action or being ignored.
    #[inline(always)]
    pub fn handles(self, signal: u32) -> Option<bool> {
        let action = offset!(actions) + (signal as usize - 1) * offset!(action_size) + offset!(handler);
        // SAFETY: the helper fails on a bad address.
        let read = |address: usize| unsafe { bpf_probe_read_kernel(address as *const usize) }.ok();
        Some(read(read(self.0 as usize + offset!(sighand))? + action)? > 1)
    }

    /// The registers with which it last entered the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> UserRegisters {
        // SAFETY: `self` points to a task.
        UserRegisters(unsafe { generated::bpf_task_pt_regs(self.0.cast_mut().cast()) } as *const pt_regs)
    }
}

#[derive(Clone, Copy)]
pub struct UserRegisters(pub *const pt_regs);

macro_rules! registers {
    ($($name:ident: $field:ident),*) => {
        impl UserRegisters {$(
            #[inline(always)]
            pub fn $name(self) -> u64 {
                // SAFETY: the verifier checks the access.
                unsafe { (&raw const (*self.0).$field).read_volatile() }
            }
        )*}
    };
}

registers!(ip: rip, sp: rsp, bp: rbp, syscall: orig_rax, flags: eflags, goroutine: r14, result: rax);
registers!(first_argument: rdi, second_argument: rsi, third_argument: rdx, fourth_argument: r10, fifth_argument: r8);
registers!(fourth_of_function: rcx, sixth_argument: r9);

impl UserRegisters {
    /// Tells apart the places in a thread's routine from which it enters the kernel.
    #[inline(always)]
    pub fn stretch(self) -> u64 {
        self.ip() << 16 ^ self.sp()
    }

    /// In the order of their encoding.
    #[inline(always)]
    pub fn store_all(self, into: &mut [u64; 16]) {
        macro_rules! store {
            ($($index:literal $field:ident)*) => {$(
                // SAFETY: the verifier checks the access.
                into[$index] = unsafe { (&raw const (*self.0).$field).read_volatile() };
            )*};
        }
        store!(0 rax 1 rcx 2 rdx 3 rbx 4 rsp 5 rbp 6 rsi 7 rdi 8 r8 9 r9 10 r10 11 r11 12 r12 13 r13 14 r14 15 r15);
    }

    /// Of a function, from one to six.
    #[inline(always)]
    pub fn argument(self, position: u64) -> u64 {
        // All are loaded, since the verifier allows no choice between pointers into the context.
        let (first, second, third) = (self.first_argument(), self.second_argument(), self.third_argument());
        let (fourth, fifth, sixth) = (self.fourth_of_function(), self.fifth_argument(), self.sixth_argument());
        match position {
            1 => first,
            2 => second,
            3 => third,
            4 => fourth,
            5 => fifth,
            _ => sixth,
        }
    }

    #[inline(always)]
    pub fn in_syscall(self) -> bool {
        self.syscall() as i64 >= 0
    }
}
