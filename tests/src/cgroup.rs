//! A cgroup of a test's own.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::sleep;

/// A new cgroup at the top of the hierarchy of cgroup v2. Dropping it kills its processes, and removes it.
pub struct Cgroup {
    pub folder: PathBuf,
    /// The cgroup's name, which no other on the host has.
    pub name: String,
}

/// Removes the cgroup at `folder` and those below it, and tells whether it is gone.
fn remove(folder: &Path) -> bool {
    let mut below = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    below.all(|entry| remove(&entry.path())) && (fs::remove_dir(folder).is_ok() || !folder.exists())
}

impl Cgroup {
    pub fn create() -> Self {
        let mounts = procfs::process::Process::myself().unwrap().mountinfo().unwrap();
        let mount = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").expect("cgroup v2 is mounted");
        let name = format!("rprofd-test-{:016x}", rand::random::<u64>());
        let folder = mount.mount_point.join(&name);
        fs::create_dir(&folder).unwrap();
        Self { folder, name }
    }

    /// The words that run a command in the cgroup at the path `below` this one. That cgroup is made if need be.
    pub fn wrapper(&self, below: &str) -> [String; 4] {
        let script = r#"mkdir -p "$0"; echo $$ > "$0/cgroup.procs"; exec "$@""#;
        ["sh", "-ec", script, self.folder.join(below).to_str().unwrap()].map(str::to_owned)
    }

    /// A command that enters the cgroup at the path `below` this one, and then execs `program`.
    pub fn command(&self, below: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("env");
        command.args(self.wrapper(below)).arg(program);
        command
    }

    /// Moves a running process into the cgroup at the path `below` this one.
    pub fn take(&self, below: &str, pid: u32) {
        fs::create_dir_all(self.folder.join(below)).unwrap();
        fs::write(self.folder.join(below).join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.join("cgroup.kill"), "1");
        // Killed processes take a moment to leave. A panic here could abort a test that is failing already.
        for _ in 0..500 {
            if remove(&self.folder) {
                return;
            }
            sleep(0.01);
        }
    }
}
