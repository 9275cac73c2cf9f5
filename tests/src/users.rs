//! Runs workloads and clients as users other than root. These users need no entry in the password file.

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use crate::{Running, Service, Session, binary, compile};

pub const ALICE: u32 = 61_001;
pub const BOB: u32 = 61_002;

pub fn as_user(uid: u32, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.uid(uid).gid(uid);
    command
}

impl Service {
    /// Builds the workload `name`, and starts it as the user `uid`.
    pub fn workload(&self, uid: u32, name: &str) -> Running {
        Running::ready(&mut as_user(uid, &self.public_copy(&compile(name, ""))))
    }

    /// Starts `rprofctl` as the user `uid`, connected to this daemon.
    pub fn client(&self, uid: u32, words: &str) -> Session {
        Session::with(
            as_user(uid, &self.public_copy(&binary("rprofctl")))
                .args(format!("{} {words}", self.socket_option()).split_whitespace()),
        )
    }

    /// Starts a detached recording, and returns its id.
    #[track_caller]
    pub fn detach(&self, uid: u32, target: &Running, options: &str) -> u64 {
        self.client(uid, &format!("attach {} --detach {options}", target.pid()))
            .finish()
            .succeeded()
            .stdout
            .trim()
            .parse()
            .unwrap()
    }

    /// The id and the state of each recording that `uid` sees.
    pub fn recordings(&self, uid: u32) -> Vec<(u64, String)> {
        let all: Vec<serde_json::Value> =
            serde_json::from_str(&self.client(uid, "recordings --format json").finish().succeeded().stdout).unwrap();
        all.iter().map(|one| (one["id"].as_u64().unwrap(), one["state"].as_str().unwrap().to_owned())).collect()
    }
}
