//! Which probes would kill a process that has a hardware shadow stack (Intel CET).
//!
//! The kernel has let programs enable a shadow stack since Linux 6.6. Until 6.11, a return probe replaced the return
//! address on only the normal stack. Until 7.2, a probed `call` pushed its return address on only the normal stack.
//! Either makes the next `ret` fault.

use std::{fs, sync::LazyLock};

use procfs::KernelVersion;

use crate::{arch, process::Process};

/// The kinds of probe that do not keep a shadow stack in step on some host.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ShadowStackHazards {
    /// A program can enable its shadow stack at any time, so no process of such a host gets a probe on a `call`.
    pub probed_calls: bool,
    pub return_probes: bool,
}

impl ShadowStackHazards {
    pub fn of_this_host() -> Self {
        static HAZARDS: LazyLock<ShadowStackHazards> = LazyLock::new(|| {
            ShadowStackHazards::of(fs::read_to_string("/proc/cpuinfo").ok().as_deref(), KernelVersion::current().ok())
        });
        *HAZARDS
    }

    /// Whatever is unknown is taken to be hazardous.
    fn of(cpuinfo: Option<&str>, kernel: Option<KernelVersion>) -> Self {
        let is_possible = cpuinfo.is_none_or(arch::offers_shadow_stacks);
        let is_before = |major, minor| kernel.is_none_or(|kernel| kernel < KernelVersion::new(major, minor, 0));
        Self { probed_calls: is_possible && is_before(7, 2), return_probes: is_possible && is_before(6, 11) }
    }

    /// Whether a return probe could kill `process`.
    pub fn forbids_return_probes_in(self, process: &Process) -> bool {
        self.return_probes
            && match (process.read("status"), process.read("environ")) {
                (Ok(status), Ok(environment)) => has_or_will_have_shadow_stack(&status, &environment),
                _ => true,
            }
    }
}

/// The loader of glibc enables a shadow stack if its tunables ask for one, which may be after the first probes are in.
fn has_or_will_have_shadow_stack(status: &str, environment: &str) -> bool {
    let mut tunables = environment.split('\0').filter_map(|entry| entry.strip_prefix("GLIBC_TUNABLES="));
    arch::has_shadow_stack(status) || tunables.any(|value| value.to_ascii_lowercase().contains("shstk"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hazards_follow_the_cpu_and_the_kernel() {
        let hazards = |cpuinfo, major, minor| {
            let found = ShadowStackHazards::of(Some(cpuinfo), Some(KernelVersion::new(major, minor, 3)));
            (found.probed_calls, found.return_probes)
        };
        let with_cet = "flags\t\t: fpu user_shstk ibt\n";
        assert_eq!(hazards(with_cet, 6, 10), (true, true));
        assert_eq!(hazards(with_cet, 6, 11), (true, false));
        assert_eq!(hazards(with_cet, 7, 1), (true, false));
        assert_eq!(hazards(with_cet, 7, 2), (false, false));
        assert_eq!(hazards("flags\t\t: fpu ibt\n", 6, 8), (false, false));
        assert_eq!(ShadowStackHazards::of(None, None), ShadowStackHazards { probed_calls: true, return_probes: true });
    }

    #[test]
    fn a_shadow_stack_is_foreseen_before_the_loader_enables_it() {
        let (with, without) = ("x86_Thread_features:\tshstk \n", "x86_Thread_features:\t\n");
        assert!(has_or_will_have_shadow_stack(with, ""));
        assert!(has_or_will_have_shadow_stack(without, "A=b\0GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK\0"));
        assert!(!has_or_will_have_shadow_stack(without, "A=shstk\0GLIBC_TUNABLES=glibc.malloc.check=1\0"));
    }
}
