//! The ways to name a cgroup, and what systemd and the container runtimes call the cgroups that they make.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use crate::error::{Error, Result};

/// The kinds of systemd unit that can have processes.
const UNIT_SUFFIXES: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];
/// What runtimes put before the id of a container, in the name of its cgroup.
const RUNTIME_PREFIXES: [&str; 9] =
    ["docker-", "libpod-", "crio-", "cri-containerd-", "nerdctl-", "crun-", "runc-", "lxc.payload.", "machine-"];
/// The number of hexadecimal digits in the full id of a container.
const ID_DIGITS: usize = 64;

#[derive(Debug, PartialEq)]
pub enum CgroupName {
    /// An absolute path with no `..` in it.
    Path(PathBuf),
    /// The name of a systemd unit, with its suffix.
    Unit(String),
    /// The id of a container, or the first digits of it.
    Container(String),
}

impl CgroupName {
    /// Takes a folder's path, or a path as in `/proc/PID/cgroup`, where it follows `0::`.
    pub fn path(text: &str) -> Result<Self> {
        let path = Path::new("/").join(text.trim().trim_start_matches("0::"));
        if text.trim().is_empty() || path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::Invalid(
                "give the path of a cgroup from the root of its hierarchy, with no `..`".into(),
            ));
        }
        Ok(Self::Path(path))
    }

    /// A name with no suffix is that of a service, as for `systemctl`.
    pub fn unit(text: &str) -> Self {
        let name = text.trim();
        let has_suffix = UNIT_SUFFIXES.iter().any(|suffix| name.to_ascii_lowercase().ends_with(suffix));
        Self::Unit(if has_suffix { name.to_owned() } else { format!("{name}.service") })
    }

    /// Kubernetes puts the name of the runtime before an id, as in `containerd://`.
    pub fn container(text: &str) -> Result<Self> {
        match text.trim().rsplit("://").next() {
            Some(id) if !id.is_empty() => Ok(Self::Container(id.to_owned())),
            _ => Err(Error::Invalid("the id of the container is empty".into())),
        }
    }

    /// How well the cgroup at `path` matches a unit or a container: the lower, the better. `None` if it does not match.
    pub(super) fn distance(&self, path: &Path) -> Option<(usize, bool)> {
        let name = path.file_name()?.to_str()?;
        match self {
            Self::Path(_) => None,
            Self::Unit(unit) => {
                // systemd puts an underscore before a name that could be taken for a file of a controller.
                let name = name.strip_prefix('_').unwrap_or(name);
                // The host's own unit comes before one of a user's manager, or of a systemd in a container.
                let owners = path.parent()?.iter().filter(|part| !part.as_encoded_bytes().ends_with(b".slice"));
                name.eq_ignore_ascii_case(unit).then(|| (owners.count(), name != unit))
            }
            Self::Container(wanted) => {
                let id = container_id(name)?;
                let is_full_id = id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
                let is_prefix = is_full_id && id.starts_with(&wanted.to_ascii_lowercase());
                (is_prefix || id == wanted).then_some((0, id != wanted))
            }
        }
    }
}

/// The id of the container that a cgroup of this name would belong to. `None` for a unit that is no container's.
fn container_id(name: &str) -> Option<&str> {
    // containerd may put the slice and its own name first, with colons between them.
    let name = name.rsplit(':').next()?;
    let stem = name.strip_suffix(".scope").unwrap_or(name);
    let is_unit = |name: &str| UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    match RUNTIME_PREFIXES.iter().find_map(|prefix| stem.strip_prefix(prefix)) {
        Some(id) => Some(id).filter(|id| !is_unit(id)),
        None => Some(name).filter(|name| !is_unit(name)),
    }
}

impl fmt::Display for CgroupName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => write!(formatter, "the cgroup {}", path.display()),
            Self::Unit(unit) => write!(formatter, "the unit {unit}"),
            Self::Container(id) => write!(formatter, "the container {id}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_found_under_the_name_that_each_runtime_gives_it() {
        let id = "c0ffee12".repeat(8);
        let matches = |text: &str, path: &str| {
            CgroupName::container(text).unwrap().distance(path.replace("ID", &id).as_ref()).is_some()
        };
        let paths = [
            "docker/ID",
            "system.slice/docker-ID.scope",
            "machine.slice/libpod-ID.scope",
            "libpod_parent/libpod-ID",
            "kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
            "kubepods.slice/kubepods-pod1.slice/crio-ID.scope",
            "system.slice/kubepods-pod1.slice:cri-containerd:ID",
        ];
        for path in paths {
            assert!([&id, "c0", " C0FFEE12c0ff\r\n", "containerd://c0ffee"].iter().all(|text| matches(text, path)));
            assert!(!matches("0ffee", path), "{path}");
        }
        assert!(matches("web", "web") && matches("web", "lxc.payload.web") && matches("web", "crun-web.scope"));
        for path in ["libpod-conmon-ID.scope", "crio-conmon-ID.scope", "cron.service", "c.scope", "cache"] {
            assert!(!matches("c", path), "{path}");
        }
    }

    #[test]
    fn a_unit_of_the_host_comes_before_one_of_a_user_or_a_container() {
        let distance = |text: &str, path: &str| CgroupName::unit(text).distance(path.as_ref());
        assert_eq!(distance(" web ", "system.slice/web.service"), Some((0, false)));
        assert_eq!(distance("db@1", "system.slice/system-db.slice/db@1.service"), Some((0, false)));
        assert_eq!(distance("CPU.Service", "system.slice/_cpu.service"), Some((0, true)));
        assert_eq!(distance("web", "user.slice/user@7.service/app.slice/web.service"), Some((1, false)));
        assert_eq!(distance("web", "system.slice/web.socket"), None);
    }

    #[test]
    fn a_path_cannot_lead_out_of_its_hierarchy() {
        assert_eq!(CgroupName::path("0::/a/b/\n").unwrap(), CgroupName::path("a/b").unwrap());
        assert!(CgroupName::path("/a/../..").is_err() && CgroupName::path(" ").is_err());
    }
}
