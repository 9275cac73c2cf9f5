//! An `rprofd` on a socket of its own.

use std::{
    fs::{self, File},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{Running, binary, client::world_writable_folder, eventually};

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
    /// Starts a daemon with the default settings. `wrapper` is a command that in turn runs the daemon, or is empty.
    pub fn start(wrapper: &[&str]) -> Self {
        Self::configured(wrapper, "")
    }

    /// Starts a daemon with `config` as the text of its configuration file.
    pub fn configured(wrapper: &[&str], config: &str) -> Self {
        let folder = world_writable_folder();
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

    /// The `--socket` option that makes a client use this daemon.
    pub fn socket_option(&self) -> String {
        format!("--socket {}", self.socket().display())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Copies `program` to where any user can run it, and returns the path of the copy.
    pub fn public_copy(&self, program: &Path) -> PathBuf {
        let copy = self.folder.path().join(program.file_name().unwrap());
        if !copy.exists() {
            fs::copy(program, &copy).unwrap();
        }
        copy
    }
}
