//! The rules for which processes a caller other than root may profile. Such a caller must gain no access through the
//! daemon that a debugger would not give them.

use std::os::unix::fs::MetadataExt;

use procfs::{FromBufRead, ProcResult, process::Status};

use crate::process::Process;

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
    /// The label that a security module, such as SELinux or AppArmor, has given the process.
    security_label: String,
    seccomp_filters: u32,
    no_new_privileges: bool,
}

impl Credentials {
    pub fn of(process: &Process) -> ProcResult<Self> {
        let text = process.read("status")?;
        let status = Status::from_buf_read(text.as_bytes())?;
        let filters = text.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok());
        Ok(Self {
            uids: [status.ruid, status.euid, status.suid, status.fuid],
            gids: [status.rgid, status.egid, status.sgid, status.fgid],
            groups: status.groups,
            // The kernel gives the files of a process that is not dumpable to root.
            dumpable: process.proc.open_relative("status")?.metadata()?.uid() == status.euid,
            capabilities: status.capprm,
            user_namespace: process.proc.open_relative("ns/user")?.metadata()?.ino(),
            security_label: process.read("attr/current").unwrap_or_default(),
            seccomp_filters: filters.unwrap_or(0),
            no_new_privileges: status.nonewprivs == Some(1),
        })
    }

    /// Returns the credentials of a plain login of a user, with the user namespace and the security label of `self`.
    pub fn for_login(self, uid: u32, gid: u32, groups: Vec<u32>) -> Self {
        let Self { user_namespace, security_label, .. } = self;
        Self {
            uids: [uid; 4],
            gids: [gid; 4],
            groups,
            dumpable: true,
            user_namespace,
            security_label,
            ..Self::default()
        }
    }

    /// Returns whether all four user ids are `uid`, and all four group ids are `gid`.
    fn has_only_ids(&self, uid: u32, gid: u32) -> bool {
        self.uids == [uid; 4] && self.gids == [gid; 4]
    }
}

/// Returns the reason why `caller`, who connected as `uid` and `gid`, may not profile `target`, or `None` if it may.
pub fn reason_to_deny(uid: u32, gid: u32, caller: &Credentials, target: &Credentials) -> Option<&'static str> {
    let has_group = |group: &u32| *group == gid || caller.groups.contains(group);
    let rules = [
        (caller.has_only_ids(uid, gid) && caller.dumpable, "your client runs with changed privileges"),
        (target.uids == [uid; 4], "it belongs to another user"),
        (target.has_only_ids(uid, gid) && target.groups.iter().all(has_group), "it has a group that you lack"),
        (target.dumpable, "it is not dumpable"),
        (target.capabilities & !caller.capabilities == 0, "it holds a capability that you lack"),
        (target.user_namespace == caller.user_namespace, "it is in another user namespace"),
        (target.security_label == caller.security_label, "it has another security label"),
        (
            target.seccomp_filters >= caller.seccomp_filters && target.no_new_privileges >= caller.no_new_privileges,
            "you are in a tighter sandbox than it is",
        ),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_alone_is_enough_to_refuse() {
        let plain = || Credentials { uids: [7; 4], gids: [8; 4], dumpable: true, ..Credentials::default() };
        assert_eq!(reason_to_deny(7, 8, &plain(), &plain()), None);
        let targets = [
            Credentials { uids: [7, 7, 0, 7], ..plain() },
            Credentials { gids: [8, 0, 8, 8], ..plain() },
            Credentials { groups: vec![4], ..plain() },
            Credentials { dumpable: false, ..plain() },
            Credentials { capabilities: 1, ..plain() },
            Credentials { user_namespace: 1, ..plain() },
            Credentials { security_label: "other".into(), ..plain() },
        ];
        for target in targets {
            assert!(reason_to_deny(7, 8, &plain(), &target).is_some(), "{target:?}");
        }
        let callers = [
            Credentials { seccomp_filters: 1, ..plain() },
            Credentials { no_new_privileges: true, ..plain() },
            Credentials { uids: [7, 0, 0, 0], ..plain() },
        ];
        for caller in callers {
            assert!(reason_to_deny(7, 8, &caller, &plain()).is_some(), "{caller:?}");
        }
    }
}
