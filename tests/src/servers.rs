//! Debian's own servers, unmodified, each on loopback with its usual load generator.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use nix::{sys::signal::Signal, unistd::User};
use tempfile::TempDir;

use crate::{Running, client::world_writable_folder, compile, eventually, sh};

/// Variables to add to the environment of a server.
pub type Environment = Vec<(String, String)>;

pub struct Server {
    pub process: Running,
    pub port: u16,
    folder: TempDir,
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn postgres_tools() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed; run `cargo xtask setup`");
    versions.flatten().map(|version| version.path().join("bin")).max().unwrap()
}

impl Server {
    fn start(folder: TempDir, environment: &Environment, command: impl FnOnce(u16) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let process =
            Running::spawn(command(port).envs(environment.clone()).current_dir(&folder).stderr(Stdio::null()));
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { process, port, folder }
    }

    pub fn redis() -> Self {
        Self::redis_with(&Environment::new())
    }

    pub fn redis_with(environment: &Environment) -> Self {
        Self::start(world_writable_folder(), environment, |port| {
            let mut server = command(&format!("redis-server --bind 127.0.0.1 --port {port} --logfile log --save"));
            server.arg("");
            server
        })
    }

    pub fn memcached() -> Self {
        Self::memcached_with(1, &Environment::new())
    }

    pub fn memcached_with(threads: u32, environment: &Environment) -> Self {
        Self::start(world_writable_folder(), environment, |port| {
            command(&format!("memcached -u nobody -l 127.0.0.1 -t {threads} -p {port}"))
        })
    }

    /// Starts nginx with one worker, which answers every request with a fixed text.
    pub fn nginx_with(environment: &Environment) -> Self {
        let folder = world_writable_folder();
        let prefix = folder.path().to_owned();
        Self::start(folder, environment, |port| {
            let temporary =
                ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map(|kind| format!("{kind}_temp_path {kind};"));
            let server = format!("server {{ listen 127.0.0.1:{port}; location / {{ return 200 hello; }} }}");
            let http = format!("access_log off; keepalive_requests 1000000000; {} {server}", temporary.concat());
            fs::write(prefix.join("nginx.conf"), format!("daemon off; pid pid; events {{}} http {{ {http} }}"))
                .unwrap();
            command(&format!("/usr/sbin/nginx -p {} -c nginx.conf -e stderr", prefix.display()))
        })
    }

    /// Starts `workloads/servers/service.go`, which is the one server here that is not Debian's.
    pub fn go_service(backend: Option<&Self>, environment: &Environment) -> Self {
        Self::start(world_writable_folder(), environment, |port| {
            let mut service = Command::new(compile("servers/service.go", ""));
            service.arg(port.to_string()).args(backend.map(|backend| backend.port.to_string()));
            service
        })
    }

    /// Starts PostgreSQL with no flushes, and creates the tables of pgbench.
    pub fn postgres() -> Self {
        Self::postgres_with("-F", &Environment::new())
    }

    pub fn postgres_with(options: &str, environment: &Environment) -> Self {
        let (folder, tools, user) =
            (world_writable_folder(), postgres_tools(), User::from_name("nobody").unwrap().unwrap());
        let as_nobody = |line: String| {
            let mut command = command(&format!("{}/{line}", tools.display()));
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("LC_ALL", "C");
            command
        };
        assert!(
            as_nobody("initdb -D data -U postgres -A trust -N".into())
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        let server = Self::start(folder, environment, |port| {
            as_nobody(format!("postgres -D data -h 127.0.0.1 -p {port} -k /tmp {options}"))
        });
        eventually("PostgreSQL is ready", || server.postgres_client("pg_isready").output().unwrap().status.success());
        assert!(server.postgres_client("pgbench -i").output().unwrap().status.success());
        server
    }

    pub fn postgres_client(&self, line: &str) -> Command {
        let mut client = command(&format!("{}/{line}", postgres_tools().display()));
        client.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        client
    }

    /// Starts an endless load, which ends with an error if any request fails.
    pub fn redis_benchmark(&self, options: &str) -> Running {
        Running::spawn(&mut command(&format!(
            "redis-benchmark -h 127.0.0.1 -p {} -n 2000000000 --csv {options}",
            self.port
        )))
    }

    /// Starts an endless HTTP load from one thread.
    pub fn wrk(&self, connections: u32) -> Running {
        Running::spawn(&mut command(&format!("wrk -t 1 -c {connections} -d 24h http://127.0.0.1:{}/", self.port)))
    }

    /// Starts an endless load on memcached, from 16 connections.
    pub fn memcaslap(&self) -> Running {
        Running::spawn(&mut command(&format!("memcaslap -s 127.0.0.1:{} -T 1 -c 16 -X 64 -t 24h", self.port)))
    }

    /// Reads one of the numbers in redis's `INFO`.
    pub fn redis_info(&self, key: &str) -> f64 {
        self.number(&format!("redis-cli -h 127.0.0.1 -p {} info | tr -d '\\r' | sed -n 's/^{key}://p'", self.port))
    }

    /// Runs a shell script, and returns the number that it prints.
    pub fn number(&self, script: &str) -> f64 {
        sh(self.folder.path(), script).trim().parse().unwrap()
    }
}

impl Drop for Server {
    /// Shuts the server down in order. PostgreSQL's children leave its process group, so killing the group would miss them.
    fn drop(&mut self) {
        self.process.signal(Signal::SIGINT);
        self.process.finish();
    }
}
