//! The ptrace calls that nix lacks or, for real-time signals, cannot express.

use std::{io, mem};

use super::checked;

#[derive(Clone, Copy, Debug)]
pub enum WaitStatus {
    Exited,
    /// A signal-delivery stop: the thread is about to be given this signal.
    Signal(i32),
    /// A `PTRACE_EVENT_*`, with the signal that comes with it.
    Event(i32, i32),
}

fn waitid(kind: libc::idtype_t, id: u32, flags: i32) -> io::Result<Option<(u32, WaitStatus)>> {
    let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        checked(libc::waitid(kind, id, &raw mut info, flags).into())?;
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let status_of_wait = match (code, status >> 8) {
        (libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED, _) => WaitStatus::Exited,
        (_, 0) => WaitStatus::Signal(status),
        (_, event) => WaitStatus::Event(event, status & 0xff),
    };
    Ok((tid != 0).then_some((tid, status_of_wait)))
}

/// The next wait status of the calling thread's tracees. The status is left in place, so that the signal of a stop is
/// still delivered should the daemon die now.
pub fn peek(block: bool) -> io::Result<Option<(u32, WaitStatus)>> {
    waitid(libc::P_ALL, 0, libc::WNOWAIT | if block { 0 } else { libc::WNOHANG })
}

/// Takes the wait status of `tid`, and with it any signal. Tells whether the status is an exit.
pub fn consume(tid: u32) -> bool {
    matches!(waitid(libc::P_PID, tid, libc::WNOHANG), Ok(Some((_, WaitStatus::Exited))))
}

/// A request fails only if the thread has been killed, and then its exit is reported next.
fn request(request: libc::c_uint, tid: u32, data: i32) {
    // SAFETY: none of the requests below takes a pointer.
    unsafe { libc::ptrace(request, tid, 0usize, data as usize) };
}

/// Lets a stopped thread go on, with `signal` unless that is zero.
pub fn resume(tid: u32, signal: i32) {
    request(libc::PTRACE_CONT, tid, signal);
}

/// Leaves a thread stopped for job control, so that SIGCONT wakes it as usual.
pub fn listen(tid: u32) {
    request(libc::PTRACE_LISTEN, tid, 0);
}

pub fn interrupt(tid: u32) {
    request(libc::PTRACE_INTERRUPT, tid, 0);
}

/// Lets go of a stopped thread, which goes on with `signal` unless that is zero.
pub fn detach(tid: u32, signal: i32) {
    request(libc::PTRACE_DETACH, tid, signal);
}

/// Reads a word of a stopped thread's memory.
pub fn read_word(tid: u32, address: u64) -> Option<u64> {
    nix::sys::ptrace::read(nix::unistd::Pid::from_raw(tid as i32), address as _).ok().map(|word| word as u64)
}

/// Whether the signal of a thread's signal-delivery stop was sent by the kernel, and not by a process.
pub fn is_signal_from_kernel(tid: u32) -> bool {
    nix::sys::ptrace::getsiginfo(nix::unistd::Pid::from_raw(tid as i32))
        .is_ok_and(|info| info.si_code == libc::SI_KERNEL)
}
