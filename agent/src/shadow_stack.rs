//! Which probes would kill a process that has a hardware shadow stack (Intel CET).
//!
//! On some kernels, a return probe replaces the return address on only the normal stack (mended in Linux 6.11), or a probed
//! `call` pushes its return address on only the normal stack (mended in 7.2). Either makes the next `ret` fault.
//! Distributions backport both shadow stacks and these fixes, so each fix is looked for in the kernel itself.

use std::{fs, sync::LazyLock};

use crate::{
    arch::{self, hazard_trials},
    kernel::{Kernel, features},
    process::Process,
};

/// The function with which the kernel gives a return probe's address to the shadow stack.
const RETURN_PROBE_FIX: &str = " shstk_update_last_frame";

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
            let cpuinfo = fs::read_to_string("/proc/cpuinfo").ok();
            ShadowStackHazards::of(cpuinfo.as_deref(), try_probed_call, || features::has_function(RETURN_PROBE_FIX))
        });
        *HAZARDS
    }

    /// Whatever is unknown is taken to be hazardous. The fixes are looked for only on a host that has shadow stacks.
    fn of(cpuinfo: Option<&str>, has_call_fix: fn() -> Option<bool>, has_return_fix: fn() -> Option<bool>) -> Self {
        let is_possible = cpuinfo.is_none_or(arch::offers_shadow_stacks);
        Self {
            probed_calls: is_possible && has_call_fix() != Some(true),
            return_probes: is_possible && has_return_fix() != Some(true),
        }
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

/// Whether a probed `call` in the daemon's own code keeps a shadow stack in step. `None` if no probe can be placed.
fn try_probed_call() -> Option<bool> {
    let (_kernel, program) = Kernel::load(Default::default()).ok()?;
    let _links = program.attach_to_self(&[hazard_trials::trial_call_address()]).ok()?;
    Some(hazard_trials::probed_call_keeps_shadow_stack())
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
    fn a_hazard_is_assumed_unless_the_cpu_or_a_fix_rules_it_out() {
        let hazards = |cpuinfo, has_call_fix: fn() -> Option<bool>, has_return_fix: fn() -> Option<bool>| {
            let found = ShadowStackHazards::of(cpuinfo, has_call_fix, has_return_fix);
            (found.probed_calls, found.return_probes)
        };
        let with_cet = Some("flags\t\t: fpu user_shstk ibt\n");
        assert_eq!(hazards(with_cet, || Some(false), || Some(false)), (true, true));
        assert_eq!(hazards(with_cet, || Some(false), || Some(true)), (true, false));
        assert_eq!(hazards(with_cet, || Some(true), || Some(true)), (false, false));
        assert_eq!(hazards(Some("flags\t\t: fpu ibt\n"), || None, || None), (false, false));
        assert_eq!(hazards(None, || None, || None), (true, true));
    }

    #[test]
    fn the_trial_of_a_probed_call_runs_and_proves_nothing_without_a_shadow_stack() {
        let has_fix = try_probed_call().unwrap();
        assert!(!has_fix || arch::offers_shadow_stacks(&fs::read_to_string("/proc/cpuinfo").unwrap()));
    }

    #[test]
    fn a_shadow_stack_is_foreseen_before_the_loader_enables_it() {
        let (with, without) = ("x86_Thread_features:\tshstk \n", "x86_Thread_features:\t\n");
        assert!(has_or_will_have_shadow_stack(with, ""));
        assert!(has_or_will_have_shadow_stack(without, "A=b\0GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK\0"));
        assert!(!has_or_will_have_shadow_stack(without, "A=shstk\0GLIBC_TUNABLES=glibc.malloc.check=1\0"));
    }
}
