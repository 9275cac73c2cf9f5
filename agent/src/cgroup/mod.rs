//! Finds cgroups, and lists their processes. Both cgroup v2 and the hierarchies of cgroup v1 are read, since a host may
//! have either or both.

mod name;

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use procfs::process::MountInfo;

pub use self::name::CgroupName;

/// The kernel gives its first cgroup namespace this fixed inode.
const HOST_CGROUP_NAMESPACE: u64 = 0xefff_fffb;
/// Where the hierarchies are mounted, by convention.
const USUAL_MOUNT_POINT: &str = "/sys/fs/cgroup";
/// The most cgroups that one search or one listing visits. Any user with a delegated cgroup can make more.
const MAX_VISITED: usize = 100_000;

/// One mounted hierarchy of cgroups.
#[derive(Clone)]
struct Hierarchy {
    mount_point: PathBuf,
    /// The path of the cgroup that is at the mount point.
    root: PathBuf,
    is_v2: bool,
}

/// The mounted hierarchies: that of cgroup v2, then that of systemd, and then those of single controllers.
fn hierarchies() -> Vec<Hierarchy> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| MountInfo::from_line(line).ok());
    let mut mounts: Vec<_> = mounts.filter(|mount| ["cgroup", "cgroup2"].contains(&mount.fs_type.as_str())).collect();
    mounts
        .sort_by_key(|mount| (mount.fs_type != "cgroup2", !mount.super_options.contains_key("name"), mount.root.len()));
    let hierarchy = |MountInfo { mount_point, root, fs_type, .. }| Hierarchy {
        mount_point,
        root: root.into(),
        is_v2: fs_type == "cgroup2",
    };
    mounts.into_iter().map(hierarchy).collect()
}

/// Calls `enter` with `top` and with each folder below it. A folder for which `enter` returns false is not gone into.
fn walk(top: &Path, mut enter: impl FnMut(&Path) -> bool) {
    let mut pending = vec![top.to_owned()];
    for _ in 0..MAX_VISITED {
        let Some(folder) = pending.pop() else { return };
        // A folder has two links, and one more for each folder in it. That saves reading the many files of a leaf.
        if enter(&folder) && fs::metadata(&folder).is_ok_and(|folder| folder.nlink() != 2) {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        }
    }
}

/// A cgroup by its path. The cgroup may be removed and made anew at any time.
pub struct Cgroup {
    hierarchy: Hierarchy,
    pub folder: PathBuf,
}

impl Cgroup {
    /// The cgroups that `name` may stand for, in groups of equally good matches, with the best group first.
    pub fn find(name: &CgroupName) -> Vec<Vec<Self>> {
        let hierarchies = hierarchies();
        let CgroupName::Path(path) = name else {
            return hierarchies.iter().flat_map(|hierarchy| Self::search(hierarchy, name)).collect();
        };
        let at = |hierarchy: &Hierarchy, path: &Path, top: &Path| {
            let folder = hierarchy.mount_point.join(path.strip_prefix(top).ok()?);
            folder.is_dir().then(|| vec![Self { hierarchy: hierarchy.clone(), folder }])
        };
        // The path is that of a folder, or else one as in `/proc/PID/cgroup`. On a hybrid host, the usual mount point
        // only has the hierarchies' mount points in it.
        let as_folder = hierarchies.iter().filter_map(|hierarchy| at(hierarchy, path, &hierarchy.mount_point));
        let path = Path::new("/").join(path.strip_prefix(USUAL_MOUNT_POINT).unwrap_or(path));
        let found: Vec<_> = as_folder.collect();
        match found.is_empty() {
            true => hierarchies.iter().filter_map(|hierarchy| at(hierarchy, &path, "/".as_ref())).collect(),
            false => found,
        }
    }

    /// The cgroups of one hierarchy that are named for a unit or a container, grouped as by [`Self::find`].
    fn search(hierarchy: &Hierarchy, name: &CgroupName) -> Vec<Vec<Self>> {
        let mut found = Vec::new();
        walk(&hierarchy.mount_point, |folder| {
            let distance = folder.strip_prefix(&hierarchy.mount_point).ok().and_then(|path| name.distance(path));
            found.extend(distance.map(|distance| (distance, folder.to_owned())));
            distance.is_none()
        });
        found.sort();
        let cgroup = |(_, folder): &(_, PathBuf)| Self { hierarchy: hierarchy.clone(), folder: folder.clone() };
        found.chunk_by(|one, other| one.0 == other.0).map(|group| group.iter().map(cgroup).collect()).collect()
    }

    /// The ids of the processes in the cgroup and in all cgroups below it.
    pub fn pids(&self) -> BTreeSet<u32> {
        let mut pids = BTreeSet::new();
        walk(&self.folder, |folder| {
            let listing = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(listing.lines().filter_map(|line| line.parse::<u32>().ok()));
            true
        });
        pids
    }

    pub fn is_v2(&self) -> bool {
        self.hierarchy.is_v2
    }

    /// The id by which eBPF programs know the cgroup, if it exists now and is in cgroup v2.
    pub fn id(&self) -> Option<u64> {
        fs::metadata(&self.folder).ok().filter(|_| self.is_v2()).map(|folder| folder.ino())
    }

    /// The path from the root of the hierarchy. A daemon in a cgroup namespace of its own cannot tell that.
    pub fn host_path(&self) -> Option<PathBuf> {
        let below_mount = self.folder.strip_prefix(&self.hierarchy.mount_point).ok()?;
        let is_on_host = fs::metadata("/proc/self/ns/cgroup").ok()?.ino() == HOST_CGROUP_NAMESPACE;
        is_on_host.then(|| self.hierarchy.root.join(below_mount).components().collect())
    }
}
