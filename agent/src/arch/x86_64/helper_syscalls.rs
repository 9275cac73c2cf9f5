//! The syscalls that an injection can cause in a target, which the target's seccomp filters must all allow.

use libc::{
    CLOCK_MONOTONIC, F_ADD_SEALS, F_SEAL_GROW, F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_WRITE, FUTEX_PRIVATE_FLAG,
    FUTEX_WAIT, FUTEX_WAKE, MADV_DONTFORK, MADV_DONTNEED, MADV_REMOVE, MADV_WIPEONFORK, MAP_ANONYMOUS, MAP_FIXED,
    MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, MFD_ALLOW_SEALING, MFD_CLOEXEC, PROT_EXEC, PROT_NONE, PROT_READ,
    PROT_WRITE,
};
use syscalls::Sysno;

/// `AUDIT_ARCH_X86_64`, by which a filter tells these syscalls from those of 32-bit code.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

pub struct Syscall {
    pub number: Sysno,
    /// The leading arguments. `None` stands for one that is not known beforehand, as do all that are left out.
    pub arguments: &'static [Option<u64>],
    /// Why there can be no injection if a filter does not allow the syscall, as a clause that follows "because".
    pub refusal: &'static str,
}

/// Lists syscalls as they are written in C, with `_` for an argument that is not known beforehand.
macro_rules! syscalls {
    (@argument _) => { None };
    (@argument $value:tt) => { Some($value as u64) };
    ($($name:ident($($argument:tt),*);)*) => {
        &[$(Syscall {
            number: Sysno::$name,
            arguments: &[$(syscalls!(@argument $argument)),*],
            refusal: concat!("its seccomp filter does not allow the helper's syscall ", stringify!($name)),
        }),*]
    };
}

const DATA: i32 = PROT_READ | PROT_WRITE;
const ZEROS: i32 = MAP_PRIVATE | MAP_ANONYMOUS;

/// What the [stub](super::stub) does to map a helper.
pub const OF_STUB: &[Syscall] = syscalls! {
    memfd_create(_, (MFD_CLOEXEC | MFD_ALLOW_SEALING));
    write();
    fcntl(_, F_ADD_SEALS, (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE));
    mmap(0, _, DATA, MAP_PRIVATE, _, 0);
    mmap(_, _, (PROT_READ | PROT_EXEC), (MAP_PRIVATE | MAP_FIXED), _, 0);
    close();
};

/// What every helper does for the ring in which it reports.
pub const OF_EVERY_HELPER: &[Syscall] = syscalls! {
    mmap(0, _, DATA, (ZEROS | MAP_NORESERVE), _, 0);
    mmap(0, _, DATA, (MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE), _, 0);
    madvise(_, _, MADV_WIPEONFORK);
    madvise(_, _, MADV_DONTFORK);
    madvise(_, _, MADV_REMOVE);
    clock_gettime(CLOCK_MONOTONIC);
};

/// What the OpenCL helper does besides.
pub const OF_OPENCL_HELPER: &[Syscall] = syscalls! {
    mprotect(_, _, DATA);
    mprotect(_, _, PROT_READ);
    futex(_, (FUTEX_WAIT | FUTEX_PRIVATE_FLAG));
    futex(_, (FUTEX_WAKE | FUTEX_PRIVATE_FLAG));
};

/// A runtime that reports to a helper allocates memory, takes locks and reads the clock where it otherwise would not.
/// These are the syscalls with which the C library does that.
pub const OF_C_LIBRARY: &[Syscall] = syscalls! {
    brk();
    mmap(0, _, DATA, ZEROS, _, 0);
    mmap(_, _, PROT_NONE, (ZEROS | MAP_NORESERVE), _, 0);
    mprotect(_, _, DATA);
    madvise(_, _, MADV_DONTNEED);
    munmap();
    futex(_, (FUTEX_WAIT | FUTEX_PRIVATE_FLAG));
    futex(_, (FUTEX_WAKE | FUTEX_PRIVATE_FLAG));
    clock_gettime();
};

#[cfg(test)]
mod tests {
    use super::*;

    /// The name and the value of each constant in `source` that is a decimal number.
    fn constants(source: &str) -> impl Iterator<Item = (&str, u64)> {
        source.lines().filter_map(|line| {
            let (name, value) = line.split_once("const ")?.1.split_once(": usize = ")?;
            Some((name, value.trim_end_matches(';').parse().ok()?))
        })
    }

    /// The stub and the helpers are assembled and compiled apart from the lists, so their sources are compared.
    #[test]
    fn the_lists_have_each_syscall_and_each_operation_that_the_stub_and_the_helpers_name() {
        let in_stub: Vec<_> = include_str!("stub.rs").split("libc::SYS_").skip(1).collect();
        for name in in_stub.iter().filter_map(|rest| rest.split(',').next()) {
            assert!(OF_STUB.iter().any(|syscall| syscall.number.name() == name), "{name}");
        }
        let listed = || OF_EVERY_HELPER.iter().chain(OF_OPENCL_HELPER);
        let numbers = constants(include_str!("../../../helper/src/arch/x86_64/syscall.rs"));
        let numbers: Vec<_> = numbers.filter(|&(name, _)| name != "PAGE_LEN").collect();
        for &(name, number) in &numbers {
            assert!(listed().any(|syscall| syscall.number.id() as u64 == number), "{name}");
        }
        assert!(in_stub.len() >= 5 && numbers.len() >= 5);
        for (name, value) in constants(include_str!("../../../helper/src/syscall.rs")) {
            for (prefix, number, index) in [("MADV_", Sysno::madvise, 2), ("FUTEX_", Sysno::futex, 1)] {
                let has_it = |syscall: &Syscall| syscall.number == number && syscall.arguments[index] == Some(value);
                assert!(!name.starts_with(prefix) || listed().any(has_it), "{name}");
            }
        }
    }
}
