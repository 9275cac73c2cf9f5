//! The registers of a thread in a ptrace stop.

use libc::user_regs_struct;
use nix::{sys::ptrace, unistd::Pid};

const MAX_INSTRUCTION_LEN: u64 = 15;

#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    /// Waits until the stopped thread is off its CPU, and reads its registers. `None` if the thread is not stopped.
    pub fn read(tid: u32) -> Option<Self> {
        ptrace::getregs(Pid::from_raw(tid as i32)).ok().map(Self)
    }

    /// Gives a stopped thread these registers. That fails only if the thread has been killed.
    pub fn write(self, tid: u32) {
        let _ = ptrace::setregs(Pid::from_raw(tid as i32), self.0);
    }

    pub fn ip(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// The address of the [breakpoint](super::BREAKPOINT) that the thread has trapped at.
    pub fn breakpoint_address(&self) -> u64 {
        self.ip().wrapping_sub(1)
    }

    /// The address of the C library's control block for the thread.
    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The number of the syscall that the thread is leaving, if it entered the kernel by one.
    pub fn syscall(&self) -> Option<u64> {
        (self.0.orig_rax as i64 != -1).then_some(self.0.orig_rax)
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        let user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    pub fn syscall_result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Whether the thread has run nothing but the instruction at `ip`, which it reached with the stack pointer `sp`.
    /// `read_word` reads the thread's memory.
    pub fn is_just_after(&self, ip: u64, sp: u64, read_word: impl FnOnce(u64) -> Option<u64>) -> bool {
        let is_next = |address: u64| address.wrapping_sub(ip) <= MAX_INSTRUCTION_LEN;
        let has_pushed = self.sp() == sp.wrapping_sub(8);
        // A jump leaves the stack alone, and is taken to have happened if the thread is still in the same frame.
        self.syscall().is_none()
            && (self.sp() == sp || is_next(self.ip()) || (has_pushed && read_word(self.sp()).is_some_and(is_next)))
    }

    pub fn with_syscall_result(self, result: i64) -> Self {
        Self(user_regs_struct { rax: result as u64, ..self.0 })
    }

    pub fn with_ip_and_sp(self, rip: u64, rsp: u64) -> Self {
        Self(user_regs_struct { rip, rsp, ..self.0 })
    }
}
