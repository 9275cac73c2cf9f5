//! Real programs under load, each with the knob of `workloads/servers/knob.c`, by which a function that has been added
//! to the program is really made faster.

use std::{
    fs::Permissions,
    os::unix::fs::{FileExt, PermissionsExt},
    process::Command,
    time::Instant,
};

use tempfile::NamedTempFile;

use crate::{
    Running, compile, eventually,
    servers::{Environment, Server},
    sh, sleep, target_folder,
};

/// The file that a program and its driver share.
pub struct Knob {
    file: NamedTempFile,
    library: NamedTempFile,
}

impl Knob {
    fn new() -> Self {
        let [file, library] = ["knob", "libknob"].map(|name| NamedTempFile::with_prefix(name).unwrap());
        // Servers give up root, and may not be able to read the build folder.
        std::fs::copy(compile("servers/knob.c", "-shared -fPIC"), &library).unwrap();
        file.as_file().set_len(16).unwrap();
        file.as_file().set_permissions(Permissions::from_mode(0o666)).unwrap();
        Self { file, library }
    }

    /// The environment of a program that gets the library. `settings` are its other variables, as in `SLOWS=write`.
    fn environment(&self, settings: &str) -> Environment {
        let path = |file: &NamedTempFile| file.path().display().to_string();
        let settings = settings.split(' ').filter_map(|setting| setting.split_once('='));
        let fixed = [("KNOB_FILE".to_owned(), path(&self.file)), ("LD_PRELOAD".to_owned(), path(&self.library))];
        settings.map(|(name, value)| (format!("KNOB_{name}"), value.to_owned())).chain(fixed).collect()
    }

    fn visits(&self) -> f64 {
        let mut word = [0; 8];
        self.file.as_file().read_exact_at(&mut word, 8).unwrap();
        u64::from_ne_bytes(word) as f64
    }

    /// The seconds for each visit over `seconds`, while the added function is `faster` by this percentage.
    pub fn cost(&self, faster: u32, seconds: f64) -> f64 {
        let turn = |faster: u32| self.file.as_file().write_all_at(&u64::from(faster).to_ne_bytes(), 0).unwrap();
        turn(faster);
        sleep(0.02);
        let (visits, began) = (self.visits(), Instant::now());
        sleep(seconds);
        let cost = began.elapsed().as_secs_f64() / (self.visits() - visits);
        turn(0);
        cost
    }
}

/// A program at work. The fields are dropped in this order, so the load ends before its server.
pub struct LoadedProgram {
    load: Running,
    servers: Vec<Server>,
    pub knob: Knob,
    /// What to give `--select` for the code whose time the knob changes, and `--progress` for what the knob counts.
    /// With no `selection`, the knob changes the time of the backend's replies.
    pub selection: Option<&'static str>,
    pub point: &'static str,
}

impl LoadedProgram {
    fn new(knob: Knob, servers: Vec<Server>, load: Running) -> Self {
        let before = knob.visits();
        eventually("the load has begun", || knob.visits() > before + 100.0);
        Self { load, servers, knob, selection: Some("added"), point: "counted" }
    }

    /// The processes to record: the load, and the first server.
    pub fn pids(&self) -> String {
        let server = self.servers.first().map(|server| server.process.pid());
        server.into_iter().chain([self.load.pid()]).map(|pid| pid.to_string()).collect::<Vec<_>>().join(" ")
    }

    /// The `code` that a report gives to what the knob changes.
    pub fn code(&self) -> String {
        self.selection.map_or_else(|| format!("127.0.0.1:{}", self.servers[1].port), str::to_owned)
    }

    pub fn server_pid(&self) -> String {
        self.servers[0].process.pid().to_string()
    }

    pub fn redis(clients: u32) -> Self {
        let knob = Knob::new();
        let server = Server::redis_with(&knob.environment("SLOWS=write COUNTS=write WORK_US=10"));
        let load = server.redis_benchmark(&format!("-t get -c {clients}"));
        Self::new(knob, vec![server], load)
    }

    pub fn nginx() -> Self {
        let knob = Knob::new();
        let server = Server::nginx_with(&knob.environment("SLOWS=writev COUNTS=writev WORK_US=15"));
        let load = server.wrk(32);
        Self::new(knob, vec![server], load)
    }

    /// memcached with four threads.
    pub fn memcached() -> Self {
        let knob = Knob::new();
        let server = Server::memcached_with(4, &knob.environment("SLOWS=sendmsg COUNTS=sendmsg WORK_US=15"));
        let load = server.memcaslap();
        Self::new(knob, vec![server], load)
    }

    /// PostgreSQL under four clients that only read.
    pub fn postgres() -> Self {
        Self::pgbench("SLOWS=send WORK_US=50", "-F", "-S -c 4")
    }

    /// PostgreSQL under eight clients that write, with a wait added to each flush of the write-ahead log.
    pub fn postgres_with_slow_flush() -> Self {
        Self::pgbench("SLOWS=fdatasync WAIT_US=3000", "", "-c 8")
    }

    fn pgbench(settings: &str, server_options: &str, load_options: &str) -> Self {
        let knob = Knob::new();
        let server = Server::postgres_with(server_options, &knob.environment(&format!("COUNTS=send {settings}")));
        let load = Running::spawn(&mut server.postgres_client(&format!("pgbench -n -T 100000 {load_options}")));
        Self::new(knob, vec![server], load)
    }

    /// pigz on two threads, with work added to the thread that writes.
    pub fn pigz() -> Self {
        let (knob, input) = (Knob::new(), target_folder().join("workloads/numbers.txt"));
        sh(&target_folder(), &format!("seq 4000000 > '{}'", input.display()));
        let mut pigz = Command::new("sh");
        pigz.args(["-c", r#"exec pigz -c -1 -p 2 "$@" > /dev/null"#, "sh"]).args([&input; 5000]);
        let program = Running::spawn(pigz.envs(knob.environment("SLOWS=write COUNTS=write WORK_US=700")));
        Self::new(knob, Vec::new(), program)
    }

    pub fn go_service() -> Self {
        let knob = Knob::new();
        let server = Server::go_service(None, &knob.environment("COUNTS=requests WORK_US=30"));
        let load = server.wrk(16);
        Self { selection: Some("main.added"), point: "main.counted", ..Self::new(knob, vec![server], load) }
    }

    /// A Go service that holds a lock while it calls a backend. The knob shortens the backend's delay.
    pub fn go_service_with_backend() -> Self {
        let knob = Knob::new();
        let backend = Server::go_service(None, &knob.environment("WAIT_US=5000"));
        let server = Server::go_service(Some(&backend), &knob.environment("COUNTS=requests"));
        let load = server.wrk(16);
        Self { selection: None, point: "main.counted", ..Self::new(knob, vec![server, backend], load) }
    }
}
