//! An `rprofd` on a socket of its own.

use std::{
    fs::{self, File},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{Running, binary, client::open_folder, eventually};

pub struct Service {
    pub daemon: Running,
    pub folder: TempDir,
}

fn spawn(wrapper: &[&str], folder: &Path) -> Running {
    let (socket, log) =
        (folder.join("socket"), File::options().create(true).append(true).open(folder.join("log")).unwrap());
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .arg(binary("rprofd"))
        .args(["--waive-yama", "--config", "rprofd.toml", "--socket"])
        .arg(&socket);
    let mut daemon = Running::spawn(command.current_dir(folder).stderr(log));
    eventually("the daemon listens", || {
        assert!(daemon.child.try_wait().unwrap().is_none(), "{}", fs::read_to_string(folder.join("log")).unwrap());
        UnixStream::connect(&socket).is_ok()
    });
    daemon
}

impl Service {
    /// `wrapper` is a command that starts the daemon, or empty.
    pub fn start(wrapper: &[&str]) -> Self {
        Self::configured(wrapper, "")
    }

    pub fn configured(wrapper: &[&str], config: &str) -> Self {
        let folder = open_folder();
        fs::write(folder.path().join("rprofd.toml"), config).unwrap();
        Self { daemon: spawn(wrapper, folder.path()), folder }
    }

    /// Waits for the daemon to end, and starts another in its place.
    pub fn restart(&mut self) {
        self.daemon.finish();
        self.daemon = spawn(&[], self.folder.path());
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// The option that names it.
    pub fn option(&self) -> String {
        format!("--socket {}", self.socket().display())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// A copy of `program` that any user can run.
    pub fn share(&self, program: &Path) -> PathBuf {
        let copy = self.folder.path().join(program.file_name().unwrap());
        if !copy.exists() {
            fs::copy(program, &copy).unwrap();
        }
        copy
    }
}
