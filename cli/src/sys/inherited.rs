//! Hands a command the signal dispositions, signal mask and standard descriptors that rprofctl was started with.
//!
//! Rust's runtime ignores SIGPIPE and opens closed standard descriptors before `main`, tokio installs handlers, and
//! glibc changes the two signals that it reserves. So the state is saved before any of them runs. Other descriptors and
//! resource limits need no care: rprofctl changes no limit, and opens every descriptor of its own as close-on-exec.

use std::{
    io,
    os::unix::process::CommandExt,
    process::Command,
    ptr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use libc::{c_int, c_long};

/// The kernel's set of signals, in which signal N is bit N - 1.
type SignalSet = u64;
/// The kernel's `struct sigaction`: the handler, then the flags, the restorer and the mask.
type Action = [usize; 4];

static IGNORED: AtomicU64 = AtomicU64::new(0);
static BLOCKED: AtomicU64 = AtomicU64::new(0);

// SAFETY: the C runtime calls each function in this section once before `main`, and `save` needs nothing of Rust's.
#[unsafe(link_section = ".init_array")]
#[used]
static SAVE_BEFORE_MAIN: extern "C" fn() = save;

fn bit(signal: c_int) -> SignalSet {
    1 << (signal - 1)
}

/// The signals whose disposition can be changed.
fn signals() -> impl Iterator<Item = c_int> {
    (1..=SignalSet::BITS as c_int).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal))
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns whether `signal` was ignored, and then ignores it or gives it its default action if `ignore` says so. The
/// syscall is raw, because glibc refuses the signals that it reserves.
fn swap_ignored(signal: c_int, ignore: Option<bool>) -> io::Result<bool> {
    let new: Option<Action> = ignore.map(|ignore| [if ignore { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: both actions outlive the call, and the new one names no code.
    check(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<SignalSet>()) })?;
    Ok(old[0] == libc::SIG_IGN)
}

/// Changes the calling thread's signal mask as `sigprocmask` does, and returns the earlier mask.
fn change_mask(how: c_int, set: SignalSet) -> io::Result<SignalSet> {
    let mut old: SignalSet = 0;
    // SAFETY: both sets outlive the call.
    check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, size_of_val(&set)) })?;
    Ok(old)
}

extern "C" fn save() {
    let ignored = signals().filter(|&signal| swap_ignored(signal, None).unwrap_or(false));
    IGNORED.store(ignored.map(bit).sum(), Relaxed);
    // rprofctl cannot wait for its children while SIGCHLD is ignored or blocked.
    let _ = swap_ignored(libc::SIGCHLD, Some(false));
    BLOCKED.store(change_mask(libc::SIG_UNBLOCK, bit(libc::SIGCHLD)).unwrap_or(0), Relaxed);

    // A closed standard descriptor gets a placeholder, as from Rust's runtime, but one that an exec closes again.
    for descriptor in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: the path is a C string. `open` takes the lowest free number, which is `descriptor`.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

fn restore() -> io::Result<()> {
    for signal in signals() {
        swap_ignored(signal, Some(IGNORED.load(Relaxed) & bit(signal) != 0))?;
    }
    change_mask(libc::SIG_SETMASK, BLOCKED.load(Relaxed))?;
    Ok(())
}

/// Makes `command` start with the signal dispositions and the signal mask that rprofctl was started with.
pub fn pass_to(command: &mut Command) {
    // SAFETY: `restore` only reads atomics and makes syscalls, so it can run between fork and exec.
    unsafe { command.pre_exec(restore) };
}
