//! Keeps the members of a recording the same as the processes of a cgroup.
//!
//! The children of members join as in any recording. A process that enters from outside is reported by the eBPF
//! programs at its exec. Listings of the cgroup find the rest: processes that were moved in or out while they ran, and
//! all that enter a hierarchy of cgroup v1.

use std::{collections::BTreeSet, sync::Arc};

use rprofd_shared::event::ProcessEntered;

use super::{Recording, membership::Origin, selector};
use crate::{
    cgroup::{Cgroup, CgroupName},
    error::{Error, Result},
    process::Process,
    time::{MILLISECOND, SECOND, now},
    trust::Caller,
};

const MIN_LISTING_INTERVAL_NS: u64 = 100 * MILLISECOND;
const MAX_LISTING_INTERVAL_NS: u64 = SECOND;
/// Within those bounds, the time between two listings is this many times as long as the last one took.
const LISTING_IDLE_FACTOR: u64 = 50;
/// A recording with no duration ends once it has had no process for this long. A restart takes less.
const MAX_EMPTY_NS: u64 = 3 * SECOND;
/// The most cgroups that the error for an ambiguous name lists.
const MAX_LISTED_MATCHES: usize = 5;

pub struct RecordedCgroup {
    name: CgroupName,
    cgroup: Cgroup,
    /// The cgroup's id at the last listing.
    id: Option<u64>,
    next_listing_at: u64,
    /// The processes that listings pass over: those that cannot be traced, or that the tracer had to let go.
    skipped: BTreeSet<u32>,
    /// The members that the last listing lacked.
    missing: BTreeSet<u32>,
    /// Since when the recording has had no process.
    empty_since: Option<u64>,
}

/// Opens a process of a cgroup, unless it is no program, or is the client, the daemon, or a child of the daemon.
fn open_program(caller: &Caller, pid: u32) -> Option<Process> {
    let process = Process::open(pid).ok().filter(|process| process.require_user_program().is_ok())?;
    let is_child_of_daemon = process.proc.stat().ok()?.ppid as u32 == std::process::id();
    (!is_child_of_daemon && !caller.is_process(pid)).then_some(process)
}

impl RecordedCgroup {
    /// Finds the one cgroup that `name` stands for, among those that have a process which the caller may profile.
    pub fn find(caller: &Caller, name: CgroupName) -> Result<Self> {
        if selector::confinement(caller)?.is_some() {
            let reason = "your client is in a PID namespace of its own, from which the host's cgroups cannot be named";
            return Err(Error::Lacking(format!("{reason}; run it on the host, or give PIDs")));
        }
        let (groups, mut denial) = (Cgroup::find(&name), None);
        let exists = !groups.is_empty();
        let mut may_profile = |process: Process| match caller.authorise(&process) {
            Err(Error::Denied { reason, .. }) => {
                denial = Some(reason);
                false
            }
            verdict => verdict.is_ok(),
        };
        for mut group in groups {
            group.retain(|cgroup| {
                cgroup.pids().into_iter().filter_map(|pid| open_program(caller, pid)).any(&mut may_profile)
            });
            if group.len() > 1 {
                let folders = group.iter().take(MAX_LISTED_MATCHES).map(|cgroup| cgroup.folder.display().to_string());
                let (count, folders) = (group.len(), folders.collect::<Vec<_>>().join(", "));
                return Err(Error::Invalid(format!(
                    "{name} may be any of {count} cgroups, such as {folders}; name one"
                )));
            } else if let Some(cgroup) = group.pop() {
                let (skipped, missing) = Default::default();
                return Ok(Self { name, cgroup, id: None, next_listing_at: 0, skipped, missing, empty_since: None });
            }
        }
        Err(Error::NotFound(match (denial, &name) {
            (Some(reason), _) => format!("{name} has no process that you may profile; of one there, {reason}"),
            _ if exists => format!("{name} has no process to record"),
            (_, CgroupName::Path(_)) => format!("{name} does not exist; /proc/PID/cgroup has the path of a process's"),
            (_, CgroupName::Unit(_)) => format!("{name} has no cgroup, so it is not running"),
            (_, CgroupName::Container(_)) => {
                format!("{name} is not running; give its id as `docker ps` or `podman ps` shows it, and not its name")
            }
        }))
    }

    /// Keeps a process from being attached to again, until its next exec.
    pub fn skip(&mut self, pid: u32) {
        self.skipped.insert(pid);
    }

    /// Since when the recording has had no process, if it has none now.
    pub fn empty_since(&self) -> Option<u64> {
        self.empty_since
    }

    /// Whether the recording has had no process for so long that none is expected any more.
    pub fn has_ended(&self) -> bool {
        self.empty_since.is_some_and(|since| now() - since >= MAX_EMPTY_NS)
    }
}

impl Recording {
    /// Attaches to the processes that the cgroup has at the start, if the recording is of one.
    pub(super) fn attach_to_cgroup(&mut self, has_persistent_tracer: bool) -> Result<()> {
        let Some(RecordedCgroup { cgroup, .. }) = &self.cgroup else { return Ok(()) };
        // A process is held at its exec before it can be authorised, so only a recording of root's may do that. A
        // persistent tracer can hold only the threads that it has attached to.
        let uid = self.targets.caller.uid;
        if cgroup.is_v2() {
            self.kernel.watch_cgroup(cgroup.host_path().as_deref(), uid, uid == 0 && !has_persistent_tracer)?;
        }
        let mut failure = None;
        // A process may have forked before it was attached to, so the cgroup is listed twice.
        for _ in 0..2 {
            let listed = self.list_cgroup();
            for process in self.newcomers(&listed) {
                failure = self.admit(process).err().or(failure);
            }
        }
        match (self.targets.members.processes().len(), &self.cgroup) {
            (0, Some(RecordedCgroup { name, .. })) => {
                Err(failure.unwrap_or_else(|| Error::NotFound(format!("{name} has no process to record"))))
            }
            _ => Ok(()),
        }
    }

    /// Takes on the processes that have entered the cgroup and lets go of those that have left, if a listing is due.
    pub(super) fn follow_cgroup(&mut self) -> Result<()> {
        let Some(recorded) = &mut self.cgroup else { return Ok(()) };
        let (began, is_empty) = (now(), self.targets.members.processes().len() == 0);
        recorded.empty_since = is_empty.then(|| recorded.empty_since.unwrap_or(began));
        if began < recorded.next_listing_at {
            return Ok(());
        }
        let listed = self.list_cgroup();
        let mut cost_ns = now() - began;
        // The children of members join by their events, which tell more than a listing does.
        self.handle_all_events()?;
        let opened_at = now();
        let newcomers = self.newcomers(&listed);
        cost_ns += now() - opened_at;
        for process in newcomers {
            self.admit_late(process);
        }

        let Some(recorded) = &mut self.cgroup else { return Ok(()) };
        let interval = (LISTING_IDLE_FACTOR * cost_ns).clamp(MIN_LISTING_INTERVAL_NS, MAX_LISTING_INTERVAL_NS);
        recorded.next_listing_at = now() + interval;
        recorded.skipped.retain(|pid| listed.contains(pid));
        // One listing can miss a process that is new, or that moves between two cgroups below the recorded one.
        let members = self.targets.members.processes().map(|process| process.pid);
        let missing: BTreeSet<u32> = members.filter(|pid| !listed.contains(pid)).collect();
        let departed = &std::mem::take(&mut recorded.missing) & &missing;
        recorded.missing = missing;
        for pid in departed {
            self.tracer.detach(pid);
            self.handle_exit(pid, now(), false)?;
        }
        Ok(())
    }

    /// Takes on a process that has exec'd in the cgroup, and was not in the recording before.
    pub(super) fn handle_entry(&mut self, entry: &ProcessEntered) -> Result<()> {
        let (pid, has_joined) = (entry.header.pid, entry.has_joined != 0);
        // A listing may have found the process already.
        if self.targets.members.get(pid).is_some_and(|member| member.process.is_alive()) {
            return Ok(());
        }
        match open_program(&self.targets.caller, pid) {
            Some(_) if has_joined => return self.rejoin_or_skip(pid, Origin::Exec),
            Some(process) if self.may_profile(&process) => self.admit_late(process),
            Some(_) => {}
            None if self.targets.caller.is_process(pid) => self.tracer.detach(pid),
            None => self.sink.count_loss("process_missed"),
        }
        Ok(())
    }

    /// The processes that are in the cgroup now.
    fn list_cgroup(&mut self) -> BTreeSet<u32> {
        let Some(recorded) = &mut self.cgroup else { return BTreeSet::new() };
        // The programs may have learnt of a newer id, so the id is written only when it has changed here.
        if let Some(id) = recorded.cgroup.id().filter(|&id| recorded.id != Some(id)) {
            recorded.id = Some(id);
            self.kernel.control().cgroup.id.set(id);
        }
        recorded.cgroup.pids()
    }

    /// Opens those of the `listed` processes that should be members, and are not.
    fn newcomers(&mut self, listed: &BTreeSet<u32>) -> Vec<Process> {
        let Some(RecordedCgroup { skipped, .. }) = &self.cgroup else { return Vec::new() };
        let new: Vec<u32> =
            (listed - skipped).into_iter().filter(|&pid| self.targets.members.get(pid).is_none()).collect();
        let caller = Arc::clone(&self.targets.caller);
        new.into_iter()
            .filter_map(|pid| open_program(&caller, pid))
            .filter(|process| self.may_profile(process))
            .collect()
    }

    /// Authorises a process, and warns if it is left out. The warning names no process, since `/proc` may hide other
    /// users' processes from the caller. Each listing asks again, because a service may give up root without an exec.
    fn may_profile(&mut self, process: &Process) -> bool {
        let verdict = self.targets.caller.authorise(process);
        if let (Err(Error::Denied { reason, .. }), Some(RecordedCgroup { name, .. })) = (&verdict, &self.cgroup) {
            self.sink.warn("process_left_out", format!("you may not profile some process of {name}: {reason}"));
        }
        verdict.is_ok()
    }

    /// Attaches to an authorised process of the cgroup, and warns if that fails.
    fn admit(&mut self, process: Process) -> Result<()> {
        let pid = process.pid;
        let joined = self.require_room().and_then(|()| self.attach(Arc::new(process)));
        if !self.warn_if_left_out(&joined) {
            self.tracer.detach(pid);
            self.cgroup.iter_mut().for_each(|recorded| recorded.skip(pid));
        }
        joined
    }

    /// Like [`Self::admit`], for a process that has been running in the cgroup for a moment of the recording.
    fn admit_late(&mut self, process: Process) {
        let (pid, found_at) = (process.pid, now());
        match self.admit(process) {
            Ok(()) => self.await_probes(pid, None, found_at),
            Err(Error::NoProcess(_)) => self.sink.count_loss("process_missed"),
            Err(_) => {}
        }
    }
}
