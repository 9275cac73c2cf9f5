//! Keeps the probes of a caller who is not root out of processes that have left the caller's reach.

use std::sync::Arc;

use crate::{probes::Revoker, process::Process, tracer::ProbeGuard, trust::Caller};

pub struct CallerGuard {
    pub caller: Arc<Caller>,
    pub revoker: Revoker,
}

impl ProbeGuard for CallerGuard {
    fn is_in_reach(&self, pid: u32) -> bool {
        Process::open(pid).and_then(|process| self.caller.authorise(&process)).is_ok()
    }

    fn revoke_probes(&self, pid: Option<u32>) {
        match pid {
            Some(pid) => self.revoker.revoke(pid),
            None => self.revoker.revoke_all(),
        }
    }
}
