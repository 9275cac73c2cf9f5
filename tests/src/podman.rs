//! Containers of podman and crun, from an image that is built on the spot. Nothing is pulled, and the host's own
//! containers, images and settings are left alone.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::{Cgroup, Running, client::world_writable_folder, sh};

const IMAGE: &str = "localhost/rprofd-test";

/// crun refuses a hybrid hierarchy, so podman gets namespaces in which the test's cgroup is all of cgroup v2. It also
/// gets its own folders for what it keeps outside its storage.
const NAMESPACES: &str = "
    for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
    mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/podman; echo $$ > /sys/fs/cgroup/podman/cgroup.procs
    echo ready; exec cat";

pub struct Podman {
    /// The process that keeps the namespaces alive.
    holder: Running,
    cgroup: Cgroup,
    _folder: TempDir,
}

impl Podman {
    /// Builds the image from the folder `image`, which `script` fills in a working folder of its own.
    pub fn with_image(script: &str) -> Self {
        let (cgroup, folder) = (Cgroup::create(), world_writable_folder());
        let mut unshare = cgroup.command("", "unshare");
        let holder = Running::ready(unshare.args(["--cgroup", "--mount", "--net", "sh", "-ec", NAMESPACES]));
        sh(folder.path(), &format!("mkdir -m 755 image; {script}; tar -C image -cf image.tar .; rm -r image"));
        let archive = folder.path().join("image.tar");
        let podman = Self { holder, cgroup, _folder: folder };
        podman.output(&format!("import --quiet {} {IMAGE}", archive.display()));
        podman
    }

    /// The command `podman` with `words`, which are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.cgroup.command("podman", "nsenter");
        command.args(["--cgroup", "--mount", "--net", "--target", &self.holder.pid().to_string()]);
        command.args("podman --runtime crun --cgroup-manager cgroupfs --events-backend none".split(' '));
        command.args(words.split_whitespace());
        command
    }

    #[track_caller]
    fn output(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "podman {words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Starts a workload in a container with mount, PID and user namespaces of its own, under podman's default seccomp
    /// profile. Returns podman's process, which passes input and output on, and the short id of the container.
    pub fn run(&self, options: &str, workload: &str) -> (Running, String) {
        let isolation = "--pull never --network none --uidmap 0:200000:65536";
        // The test's cgroup has no controllers, and podman's default limits may be above what the host allows.
        let limits = "--cgroups no-conmon --pids-limit 0 --ulimit nofile=1024:1024 --ulimit nproc=1024:1024";
        let running =
            Running::ready(&mut self.command(&format!("run -i {isolation} {limits} {options} {IMAGE} {workload}")));
        let found = self.output("ps --latest --format {{.ID}},{{.Pid}}");
        let (id, pid) = found.split_once(',').unwrap();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        assert!(["Seccomp:\t2", "Uid:\t200000", &format!("NSpid:\t{pid}\t1")].iter().all(|line| status.contains(line)));
        (running, id.to_owned())
    }
}
