//! A Slurm cluster of two nodes on a [`Network`]. The controller and the user's commands run in the client's namespace.

use std::{fs, path::PathBuf, process::Command};

use crate::{Cgroup, Running, eventually, network::Network};

/// Nothing but the test can reach these namespaces, so the cluster does without authentication.
const SETTINGS: &str = "
ClusterName=test
SlurmctldHost=control(10.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation=FOLDER/state
SlurmctldPidFile=FOLDER/control.pid
SlurmctldLogFile=FOLDER/control.log
SlurmdSpoolDir=FOLDER/spool-%n
SlurmdPidFile=FOLDER/%n.pid
SlurmdLogFile=FOLDER/%n.log
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=host0 NodeAddr=10.0.0.2 CPUs=2
NodeName=host1 NodeAddr=10.0.1.2 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
";

pub struct Slurm {
    /// Holds every process of Slurm and of its jobs, so that none outlives the test.
    cgroup: Cgroup,
    daemons: Vec<Running>,
    pub network: Network,
}

impl Slurm {
    pub fn start() -> Self {
        let mut slurm = Self { cgroup: Cgroup::create(), daemons: Vec::new(), network: Network::create() };
        let folder = slurm.network.folder.path().display().to_string();
        fs::write(slurm.settings(), SETTINGS.replace("FOLDER", &folder)).unwrap();
        for (holder, (name, daemon)) in
            [("control", "slurmctld"), ("host0", "slurmd"), ("host1", "slurmd")].into_iter().enumerate()
        {
            let mut command = slurm.enter(holder);
            let script = format!("hostname {name}; exec {daemon} -D 2> /dev/null");
            slurm.daemons.push(Running::spawn(command.args(["unshare", "--uts", "sh", "-c", &script])));
        }
        eventually("both nodes are idle", || {
            slurm.command("sinfo --noheader --format %D%T").output().unwrap().stdout == b"2idle\n"
        });
        slurm
    }

    fn settings(&self) -> PathBuf {
        self.network.folder.path().join("slurm.conf")
    }

    fn enter(&self, holder: usize) -> Command {
        let mut command = self.cgroup.command("", "nsenter");
        command.args(["-n", "-t", &self.network.holders[holder].pid().to_string()]).env("SLURM_CONF", self.settings());
        command
    }

    /// A command on the cluster's login node. `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.enter(0);
        command.args(words.split_whitespace());
        command
    }
}
