//! Code that finds out, without coming to harm itself, whether the kernel's probes would harm a target.

use std::{
    arch::naked_asm,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{BREAKPOINT, SECCOMP_ARCH};

const ARCH_SHSTK_ENABLE: u32 = 0x5001;
const ARCH_SHSTK_DISABLE: u32 = 0x5002;
const ARCH_SHSTK_SHSTK: u32 = 1;
/// The syscall that the trampoline of a return probe makes, on kernels that have it.
const SYS_URETPROBE: i64 = 335;

/// The address of the `call` that needs a probe during [`probed_call_keeps_shadow_stack`].
pub fn trial_call_address() -> u64 {
    call_and_disable as *const () as u64
}

/// Whether the probed `call` pushes its return address on a shadow stack. False if that cannot be tried, because the
/// thread cannot enable a shadow stack or the probe is not there.
pub fn probed_call_keeps_shadow_stack() -> bool {
    // SAFETY: the address is that of this program's code, which is readable.
    let is_probed = unsafe { (trial_call_address() as *const u8).read_volatile() } == BREAKPOINT;
    is_probed && shadow_stack_growth() == size_of::<usize>()
}

/// Enables a shadow stack, makes one call, disables it, and returns by how much it has grown. No `ret` runs in between,
/// so nothing can fault. `rdssp` does nothing without a shadow stack. A thread that has one already gets zero.
#[unsafe(naked)]
extern "C" fn shadow_stack_growth() -> usize {
    naked_asm!(
        "xor r8d, r8d",
        "rdsspq r8",
        "test r8, r8",
        "jz 2f",
        "xor eax, eax",
        "ret",
        "2:",
        "mov eax, {arch_prctl}",
        "mov edi, {enable}",
        "mov esi, {feature}",
        "syscall",
        "rdsspq r8",
        "jmp {rest}",
        arch_prctl = const libc::SYS_arch_prctl,
        enable = const ARCH_SHSTK_ENABLE,
        feature = const ARCH_SHSTK_SHSTK,
        rest = sym call_and_disable,
    )
}

/// The second half of [`shadow_stack_growth`], which leaves the shadow stack's pointer in `r8`.
#[unsafe(naked)]
extern "C" fn call_and_disable() {
    naked_asm!(
        "call 2f",
        "ud2",
        "2:",
        "add rsp, 8",
        "xor edx, edx",
        "rdsspq rdx",
        "sub r8, rdx",
        "mov eax, {arch_prctl}",
        "mov edi, {disable}",
        "mov esi, {feature}",
        "syscall",
        "mov rax, r8",
        "ret",
        arch_prctl = const libc::SYS_arch_prctl,
        disable = const ARCH_SHSTK_DISABLE,
        feature = const ARCH_SHSTK_SHSTK,
    )
}

/// Whether the kernel has the syscall of return probes, and keeps it from seccomp filters. A child makes the syscall
/// under a filter that refuses it. If the syscall runs all the same, the kernel answers a stray caller with SIGILL.
pub fn return_probe_syscall_passes_seccomp() -> bool {
    extern "C" fn exit_with_success(_: libc::c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(0) }
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new([(SYS_URETPROBE, Vec::new())].into(), SeccompAction::Allow, refusal, SECCOMP_ARCH);
    let Ok(filter) = filter.and_then(BpfProgram::try_from) else { return false };
    // The child exits before it would run any program.
    let mut child = Command::new("/");
    // SAFETY: between the fork and its exit, the child makes only syscalls.
    unsafe {
        child.pre_exec(move || {
            libc::signal(libc::SIGILL, exit_with_success as *const () as libc::sighandler_t);
            if seccompiler::apply_filter(&filter).is_ok() {
                libc::syscall(SYS_URETPROBE);
            }
            libc::_exit(1)
        })
    };
    child.stdin(Stdio::null()).status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_of_a_call_returns_and_proves_nothing_without_its_probe() {
        assert!(matches!(shadow_stack_growth(), 0 | 8));
        assert!(!probed_call_keeps_shadow_stack());
    }
}
