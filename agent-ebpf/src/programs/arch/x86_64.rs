//! The user-mode registers of a thread on x86-64.

use aya_ebpf::bindings::{bpf_perf_event_data, pt_regs};
use rprofd_shared::arch::GeneralRegisters;

use crate::programs::task::read_user;

/// Whether a perf sample interrupted user mode, as opposed to the kernel.
#[inline(always)]
pub fn sampled_user_mode(data: *const bpf_perf_event_data) -> bool {
    // SAFETY: the verifier checks accesses to the program's context.
    unsafe { (*data).regs.cs & 3 != 0 }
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

registers!(ip: rip, sp: rsp, bp: rbp, bx: rbx, syscall: orig_rax, flags: eflags, goroutine: r14, result: rax);
// Functions and syscalls take their arguments in the same registers, except for the fourth.
registers!(first_argument: rdi, second_argument: rsi, third_argument: rdx, fifth_argument: r8, sixth_argument: r9);
registers!(fourth_syscall_argument: r10, fourth_function_argument: rcx);

impl UserRegisters {
    /// Copies all general-purpose registers.
    #[inline(always)]
    pub fn store_all(self, into: &mut GeneralRegisters) {
        macro_rules! store {
            ($($index:literal $field:ident)*) => {$(
                // SAFETY: the verifier checks the access.
                into[$index] = unsafe { (&raw const (*self.0).$field).read_volatile() };
            )*};
        }
        store!(0 rax 1 rcx 2 rdx 3 rbx 4 rsp 5 rbp 6 rsi 7 rdi 8 r8 9 r9 10 r10 11 r11 12 r12 13 r13 14 r14 15 r15);
    }

    /// At the entry of a function: its integer argument at `position`, counted from one.
    #[inline(always)]
    pub fn argument(self, position: u64) -> u64 {
        // All registers are loaded, since the verifier allows no choice between pointers into the context.
        let (first, second, third) = (self.first_argument(), self.second_argument(), self.third_argument());
        let (fourth, fifth, sixth) = (self.fourth_function_argument(), self.fifth_argument(), self.sixth_argument());
        match position {
            1 => first,
            2 => second,
            3 => third,
            4 => fourth,
            5 => fifth,
            6 => sixth,
            _ => read_user(self.sp() + 8 * (position - 6)).unwrap_or(0),
        }
    }

    /// At the entry of a function: the address that it will return to, or zero if the stack cannot be read.
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        read_user(self.sp()).unwrap_or(0)
    }

    /// At the entry or the `ret` of a function: the stack pointer that the thread will have after the return.
    #[inline(always)]
    pub fn sp_after_return(self) -> u64 {
        self.sp() + 8
    }

    #[inline(always)]
    pub fn in_syscall(self) -> bool {
        self.syscall() as i64 >= 0
    }
}
