//! The rules for which processes a caller other than root may profile. Such a caller must gain no access through the
//! daemon that a debugger would not give them. Whatever cannot be read or compared counts against the caller.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
};

use procfs::{FromBufRead, ProcError, ProcResult, process::Status};

use crate::process::Process;

/// The files in `/proc/PID` that hold security labels. The first is that of SELinux, or of the only module with labels.
const LABEL_FILES: [&str; 3] = ["attr/current", "attr/apparmor/current", "attr/smack/current"];

/// The attributes of a process that decide whom it may profile, and who may profile it.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// The real, effective, saved and file system user ids. `gids` has the group ids in the same order.
    uids: [u32; 4],
    gids: [u32; 4],
    pub groups: Vec<u32>,
    dumpable: bool,
    /// The permitted capabilities, as a bit mask.
    capabilities: u64,
    /// The inode number of the user namespace.
    user_namespace: u64,
    /// The contents of each of [`LABEL_FILES`], which are empty for a security module that is not active. `None` if a
    /// label cannot be read.
    security_labels: Option<Vec<Vec<u8>>>,
    /// The number of seccomp filters. Strict mode counts as one.
    seccomp_filters: u32,
    no_new_privileges: bool,
}

/// Reads one of [`LABEL_FILES`]. The label is empty if no active module provides it, and `None` if it is unreadable.
fn read_label(process: &Process, file: &str) -> Option<Vec<u8>> {
    let mut label = Vec::new();
    match process.open_file(file).map(|mut file| file.read_to_end(&mut label)) {
        Ok(Ok(_)) => Some(label),
        // The file is missing if the module is not built in, and gives `EINVAL` if the module is not active.
        Err(ProcError::NotFound(_)) => Some(Vec::new()),
        Ok(Err(error)) if error.raw_os_error() == Some(libc::EINVAL) => Some(Vec::new()),
        _ => None,
    }
}

impl Credentials {
    pub fn of(process: &Process) -> ProcResult<Self> {
        let text = process.read("status")?;
        let status = Status::from_buf_read(text.as_bytes())?;
        let filters = text.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok());
        let has_seccomp = status.seccomp.is_some_and(|mode| mode != 0);
        Ok(Self {
            uids: [status.ruid, status.euid, status.suid, status.fuid],
            gids: [status.rgid, status.egid, status.sgid, status.fgid],
            groups: status.groups,
            // The kernel gives the files of a process that is not dumpable to root.
            dumpable: process.open_file("status")?.metadata()?.uid() == status.euid,
            capabilities: status.capprm,
            user_namespace: process.open_file("ns/user")?.metadata()?.ino(),
            security_labels: LABEL_FILES.iter().map(|file| read_label(process, file)).collect(),
            seccomp_filters: filters.unwrap_or(0).max(has_seccomp.into()),
            no_new_privileges: status.nonewprivs != Some(0),
        })
    }

    /// Returns the credentials of a plain login of a user, with the user namespace and the security labels of `self`.
    pub fn for_login(self, uid: u32, gid: u32, groups: Vec<u32>) -> Self {
        let Self { user_namespace, security_labels, .. } = self;
        Self {
            uids: [uid; 4],
            gids: [gid; 4],
            groups,
            dumpable: true,
            user_namespace,
            security_labels,
            ..Self::default()
        }
    }

    /// Returns whether the process is or may be in a sandbox. `/proc` shows neither a Landlock domain nor what a
    /// seccomp filter forbids, but a process without privilege must set no-new-privs to enter either.
    pub fn may_be_sandboxed(&self) -> bool {
        self.seccomp_filters > 0 || self.no_new_privileges
    }

    pub fn has_readable_labels(&self) -> bool {
        self.security_labels.is_some()
    }

    /// Returns whether all four user ids are `uid`, and all four group ids are `gid`.
    fn has_only_ids(&self, uid: u32, gid: u32) -> bool {
        self.uids == [uid; 4] && self.gids == [gid; 4]
    }
}

/// Whom Yama lets a process without privilege debug.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum YamaScope {
    Anyone,
    Descendants,
    Nobody,
}

impl YamaScope {
    pub fn of_host() -> Self {
        Self::parse(fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope"))
    }

    fn parse(setting: io::Result<String>) -> Self {
        match setting.as_deref().map(str::trim) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Anyone,
            Ok("0") => Self::Anyone,
            Ok("1") => Self::Descendants,
            _ => Self::Nobody,
        }
    }
}

/// What is known about a caller and a target besides their credentials.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// The caller has passed a descriptor of the target's memory, and the target has not exec'd since.
    pub has_current_proof: bool,
    /// The caller has passed a descriptor for the target, or the target has inherited its sandbox from a process that
    /// has one or from the caller. Unlike a label, a sandbox is kept across exec.
    pub is_within_reach: bool,
    /// The target descends from the caller's process.
    pub is_descendant: bool,
}

/// Returns the reason why `caller`, who connected as `uid` and `gid`, may not profile `target`, or `None` if it may.
pub fn reason_to_deny(
    (uid, gid): (u32, u32),
    caller: &Credentials,
    target: &Credentials,
    yama: YamaScope,
    evidence: Evidence,
) -> Option<&'static str> {
    let has_group = |group: &u32| *group == gid || caller.groups.contains(group);
    let labels_are_readable = caller.has_readable_labels() && target.has_readable_labels();
    let yama_allows = match yama {
        YamaScope::Anyone => true,
        YamaScope::Descendants => evidence.is_descendant || evidence.is_within_reach,
        YamaScope::Nobody => false,
    };
    let rules = [
        (caller.has_only_ids(uid, gid) && caller.dumpable, "your client runs with changed privileges"),
        (target.uids == [uid; 4], "it belongs to another user"),
        (target.has_only_ids(uid, gid) && target.groups.iter().all(has_group), "it has a group that you lack"),
        (target.dumpable, "it is not dumpable"),
        (target.capabilities & !caller.capabilities == 0, "it holds a capability that you lack"),
        (target.user_namespace == caller.user_namespace, "it is in another user namespace"),
        (!labels_are_readable || target.security_labels == caller.security_labels, "it has another security label"),
        (
            labels_are_readable || evidence.has_current_proof,
            "its security label or yours cannot be read, and no open descriptor of its /proc/PID/mem was passed in \
             memory_descriptors since its last exec",
        ),
        // The kernel ignores seccomp when it opens a process's memory, so this rule holds even with a proof.
        (
            target.seccomp_filters >= caller.seccomp_filters && target.no_new_privileges >= caller.no_new_privileges,
            "you are in a tighter sandbox than it is",
        ),
        (
            !caller.may_be_sandboxed() || evidence.is_within_reach,
            "you have a seccomp filter or no-new-privs, so you may be in a sandbox that it is outside of; pass an \
             open descriptor of its /proc/PID/mem in memory_descriptors, as rprofctl does if the kernel lets it, or \
             connect from outside the sandbox",
        ),
        (yama_allows, "Yama forbids it, and rprofd was not started with --waive-yama"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Evidence = Evidence { has_current_proof: false, is_within_reach: false, is_descendant: false };
    const DESCENDANT: Evidence = Evidence { is_descendant: true, ..NONE };
    const INHERITED: Evidence = Evidence { is_within_reach: true, ..NONE };
    const PROOF: Evidence = Evidence { has_current_proof: true, ..INHERITED };

    fn plain() -> Credentials {
        let security_labels = Some(Vec::new());
        Credentials { uids: [7; 4], gids: [8; 4], dumpable: true, security_labels, ..Credentials::default() }
    }

    /// Whether access is given with no evidence, to a descendant, to a process within reach, and with a current proof.
    fn verdicts(caller: &Credentials, target: &Credentials, yama: YamaScope) -> [bool; 4] {
        [NONE, DESCENDANT, INHERITED, PROOF]
            .map(|evidence| reason_to_deny((7, 8), caller, target, yama, evidence).is_none())
    }

    #[test]
    fn each_difference_alone_is_enough_to_refuse_whatever_the_evidence() {
        assert_eq!(verdicts(&plain(), &plain(), YamaScope::Anyone), [true; 4]);
        let targets = [
            Credentials { uids: [7, 7, 0, 7], ..plain() },
            Credentials { gids: [8, 0, 8, 8], ..plain() },
            Credentials { groups: vec![4], ..plain() },
            Credentials { dumpable: false, ..plain() },
            Credentials { capabilities: 1, ..plain() },
            Credentials { user_namespace: 1, ..plain() },
            Credentials { security_labels: Some(vec!["other".into()]), ..plain() },
        ];
        for target in targets {
            assert_eq!(verdicts(&plain(), &target, YamaScope::Anyone), [false; 4], "{target:?}");
        }
        let callers = [
            Credentials { seccomp_filters: 1, ..plain() },
            Credentials { no_new_privileges: true, ..plain() },
            Credentials { uids: [7, 0, 0, 0], ..plain() },
        ];
        for caller in callers {
            assert_eq!(verdicts(&caller, &plain(), YamaScope::Anyone), [false; 4], "{caller:?}");
        }
    }

    #[test]
    fn sandboxes_that_look_alike_are_not_taken_to_be_the_same() {
        for both in [Credentials { seccomp_filters: 1, ..plain() }, Credentials { no_new_privileges: true, ..plain() }]
        {
            assert_eq!(verdicts(&both, &both, YamaScope::Anyone), [false, false, true, true], "{both:?}");
            assert_eq!(verdicts(&plain(), &both, YamaScope::Anyone), [true; 4], "{both:?}");
        }
    }

    #[test]
    fn an_unreadable_label_takes_a_current_proof() {
        let unreadable = Credentials { security_labels: None, ..plain() };
        for (caller, target) in [(&unreadable, &unreadable), (&unreadable, &plain()), (&plain(), &unreadable)] {
            assert_eq!(verdicts(caller, target, YamaScope::Anyone), [false, false, false, true]);
        }
    }

    #[test]
    fn each_setting_of_yama_is_obeyed_and_an_unknown_one_refuses() {
        let with = |setting| verdicts(&plain(), &plain(), YamaScope::parse(setting));
        assert_eq!(with(Err(io::ErrorKind::NotFound.into())), [true; 4]);
        assert_eq!(with(Ok("0\n".into())), [true; 4]);
        assert_eq!(with(Ok("1\n".into())), [false, true, true, true]);
        for setting in [Ok("2\n".into()), Ok("3\n".into()), Ok(String::new()), Err(io::ErrorKind::Other.into())] {
            assert_eq!(with(setting), [false; 4]);
        }
    }
}
