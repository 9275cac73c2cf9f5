//! Proves to a local daemon that the kernel lets this client debug its targets, by holding their `/proc/PID/mem` open.
//! The daemon needs that from a client that may be in a sandbox. A file that cannot be opened is no error here, because
//! the daemon may not need it, and says so if it does.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    os::fd::AsRawFd,
};

use nix::unistd::geteuid;
use procfs::process::{Process, all_processes};
use rprofd_proto::v1::{RecordRequest, Selector};

use crate::{daemon::Daemon, target_files};

/// Open descriptors of the memory of processes, by process id. They must stay open until the daemon has answered.
#[derive(Default)]
pub struct Proofs(HashMap<u32, File>);

impl Proofs {
    pub fn for_process(daemon: &Daemon, pid: u32) -> Self {
        if can_use_proofs(daemon) { Self::open([pid]) } else { Self::default() }
    }

    /// Opens the memory of each process that `request` names or selects and, if it asks for them, of their descendants.
    pub fn for_recording(daemon: &Daemon, request: &RecordRequest) -> Self {
        if !can_use_proofs(daemon) {
            return Self::default();
        }
        let mut pids = request.selector.as_ref().map_or_else(|| request.pids.clone(), select);
        // A launcher has no children yet.
        if request.children && !request.launching {
            add_descendants(&mut pids);
        }
        Self::open(pids)
    }

    fn open(pids: impl IntoIterator<Item = u32>) -> Self {
        let open = |pid| Some((pid, File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok()?));
        Self(pids.into_iter().filter_map(open).collect())
    }

    /// The value for a request's `memory_descriptors`.
    pub fn descriptors(&self) -> BTreeMap<u32, u32> {
        self.0.iter().map(|(&pid, file)| (pid, file.as_raw_fd() as u32)).collect()
    }
}

/// Root needs no proof, and a descriptor means nothing on another host.
fn can_use_proofs(daemon: &Daemon) -> bool {
    daemon.host.is_none() && !geteuid().is_root()
}

fn own_processes() -> impl Iterator<Item = Process> {
    let is_own = |process: &Process| process.uid().is_ok_and(|uid| uid == geteuid().as_raw());
    all_processes().into_iter().flatten().flatten().filter(is_own)
}

/// Returns the user's processes that the daemon will find for `selector`.
fn select(Selector { command, variable, cgroup, unit, container }: &Selector) -> Vec<u32> {
    // Only the daemon resolves the name of a cgroup. The name's last part is in the path of each process that it finds.
    let name = [cgroup, unit, container].map(String::as_str).concat().to_lowercase();
    let last_part = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let may_be_in_cgroup = |process: &Process| {
        target_files::read_proc(process, "cgroup").is_some_and(|paths| paths.to_lowercase().contains(last_part))
    };
    let has_name = |process: &Process| {
        let first_word = process.cmdline().ok().and_then(|words| words.into_iter().next());
        first_word.is_some_and(|word| word.rsplit('/').next() == Some(command.trim()))
            || process.stat().is_ok_and(|stat| stat.comm == command.trim())
    };
    let has_variable = |process: &Process| {
        let (name, value) = variable.split_once('=').unwrap_or_default();
        process.environ().is_ok_and(|all| all.get(std::ffi::OsStr::new(name)).is_some_and(|found| found == value))
    };
    own_processes()
        .filter(|process| last_part.is_empty() || may_be_in_cgroup(process))
        .filter(|process| (command.is_empty() || has_name(process)) && (variable.is_empty() || has_variable(process)))
        .map(|process| process.pid as u32)
        .collect()
}

fn add_descendants(pids: &mut Vec<u32>) {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for stat in own_processes().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
    }
    let mut generation: HashSet<u32> = pids.iter().copied().collect();
    while !generation.is_empty() {
        generation = generation.iter().filter_map(|parent| children.remove(parent)).flatten().collect();
        pids.extend(&generation);
    }
}
