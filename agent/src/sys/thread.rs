//! The scheduling class of the calling thread.

use std::io;

use super::checked;

/// Runs the thread ahead of all ordinary ones, or among them again.
pub fn set_real_time(on: bool) -> io::Result<()> {
    let (policy, sched_priority) = if on { (libc::SCHED_FIFO, 1) } else { (libc::SCHED_OTHER, 0) };
    let parameters = libc::sched_param { sched_priority };
    // SAFETY: the parameters outlive the call.
    checked(unsafe { libc::sched_setscheduler(0, policy, &raw const parameters) }.into()).map(drop)
}
