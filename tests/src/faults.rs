//! The fault campaign. Each function takes the number or the duration of its trials. It panics if a target is harmed,
//! the daemon crashes, anything leaks, or a record that had been stored cannot be read.

use std::{
    fs,
    io::Write,
    os::unix::{fs::FileExt, net::UnixStream},
    process::Command,
    time::Instant,
};

use nix::sys::signal::Signal;
use prost::Message;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rprofd_proto::{
    file::Writer,
    v1::{Record, RecordRequest, profiler_client::ProfilerClient},
};

use crate::{
    Outcome, Report, Running, Service, Session, compile, compile_with_kokkos, eventually, read_records, rprofctl, sh,
    sleep,
};

/// A workload that checks its own results, the options that record it, and a question whose answer always begins with
/// the word `expected`.
struct CheckedTarget {
    target: Running,
    options: &'static str,
    question: &'static str,
    expected: String,
}

const TARGET_KINDS: usize = 6;

impl CheckedTarget {
    fn new(kind: usize) -> Self {
        let calls = || Running::start(compile("trace/calls.cpp", ""), "");
        let (target, options, question) = match kind % TARGET_KINDS {
            0 => (
                Running::start(compile_with_kokkos("kokkos/kernels.cpp", ""), "paced"),
                "--causal --progress kokkos:light -d 1h",
                "1",
            ),
            1 => (calls(), "--sample", "sealed 100000"),
            2 => (calls(), "--trace t_* --loops", "open 300"),
            3 => (Running::start(compile_with_kokkos("kokkos/kernels.cpp", ""), "busy"), "--kokkos", "tool"),
            4 => (Running::start(compile("opencl/queues.c", "-lOpenCL"), ""), "--opencl", "events 5"),
            _ => (
                Running::start(compile("opencl/queues.c", "-lOpenCL"), "unordered"),
                "--memory --opencl --sample",
                "gated 5",
            ),
        };
        let mut checked = Self { target, options, question, expected: String::new() };
        checked.expected = checked.answer();
        checked
    }

    fn answer(&mut self) -> String {
        self.target.ask(self.question).split(' ').next().unwrap().to_owned()
    }

    fn begin(&self, service: &Service) -> Session {
        Session::attach(self.target.pid(), &format!("{} {}", self.options, service.socket_option()))
    }

    #[track_caller]
    fn expect_working(&mut self) {
        let answer = self.answer();
        assert!(
            answer == self.expected || (self.question == "tool" && !answer.is_empty()),
            "{}: `{answer}`",
            self.options
        );
    }

    #[track_caller]
    fn expect_released(&mut self) {
        eventually("the target is released", || !self.target.is_traced() && !self.target.has_probes());
        self.expect_working();
    }
}

/// The numbers of the daemon's open file descriptors and of its threads.
fn open_resources(service: &Service) -> [usize; 2] {
    [service.daemon.process().fd_count().unwrap(), service.daemon.threads().len()]
}

fn resident_mb(process: &Running) -> u64 {
    process.process().status().unwrap().vmrss.unwrap() / 1024
}

#[track_caller]
fn expect_idle(service: &Service, before: [usize; 2]) {
    // The spool's folder stays open once it has been used.
    eventually("the daemon holds no more than before", || {
        open_resources(service)[0] <= before[0] + 1 && open_resources(service)[1] <= before[1]
    });
    assert!(!service.log().contains("panicked"), "{}", service.log());
}

/// Attaches and detaches `count` times. Returns the idle daemon's resident megabytes after a fifth of the cycles, and
/// after all of them.
pub fn attach_cycles(count: usize) -> [u64; 2] {
    let (service, mut early) = (Service::start(&[]), 0);
    let (mut checkeds, before): (Vec<_>, _) =
        ((0..TARGET_KINDS).map(CheckedTarget::new).collect(), open_resources(&service));
    for cycle in 0..count {
        let checked = &mut checkeds[cycle % TARGET_KINDS];
        let session = checked.begin(&service);
        checked.expect_working();
        assert_eq!(session.stop().report().ended, "stopped");
        checked.expect_released();
        expect_idle(&service, before);
        early = if cycle <= count / 5 { resident_mb(&service.daemon) } else { early };
    }
    [early, resident_mb(&service.daemon)]
}

/// Kills the daemon, the client or the target at a random moment, which may be during the attach.
pub fn random_kills(count: usize, seed: u64) {
    let (mut random, mut service) = (StdRng::seed_from_u64(seed), Service::start(&[]));
    let (mut checkeds, before): (Vec<_>, _) =
        ((0..TARGET_KINDS).map(CheckedTarget::new).collect(), open_resources(&service));
    for round in 0..count {
        let (kind, victim, delay) =
            (random.random_range(0..TARGET_KINDS), round % 3, random.random_range(0.0..1.2f64).powi(2));
        let checked = &mut checkeds[kind];
        let session = Session::start(
            &format!("attach {} {} {}", checked.target.pid(), checked.options, service.socket_option()),
            &[],
        );
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < delay {
            checked.expect_working();
        }
        let stored = read_records(&session.profile());
        checked.target.tell(checked.question);
        [&service.daemon, &session.client, &checked.target][victim].signal(Signal::SIGKILL);
        if victim == 2 {
            // The killed target stays a zombie, and the recording goes on, until its parent waits for it.
            checked.target.finish();
        }
        let outcome = session.finish();
        assert!(
            read_records(&outcome.profile()).starts_with(&stored)
                && (stored.is_empty() || outcome.report().version == 1)
        );
        match victim {
            2 => *checked = CheckedTarget::new(kind),
            _ => assert!(!checked.target.line().is_empty(), "{}", checked.options),
        }
        checked.expect_released();
        if victim == 0 {
            service.restart();
        }
        expect_idle(&service, before);
    }
}

/// Records to a spool, and then to a client's file, on a file system that is full after 64 KiB.
pub fn full_disk() {
    let small = "mkdir -p socket.spool; mount -t tmpfs -o size=64k,mode=700 none socket.spool; exec \"$@\"";
    let service = Service::start(&["unshare", "--mount", "sh", "-c", small, "sh"]);
    let (mut checked, before) = (CheckedTarget::new(2), open_resources(&service));
    let id = service.detach(0, &checked.target, "--trace t_sealed --overhead-budget 0");
    eventually("the recording ends", || {
        checked.target.ask("sealed 20000").contains(' ') && !checked.target.has_probes()
    });
    assert!(service.client(0, &format!("fetch {id}")).finish().succeeded().report().warns("cut_short"));

    let words = format!(
        "attach {} --trace t_sealed --overhead-budget 0 {} -o socket.spool/profile",
        checked.target.pid(),
        service.socket_option()
    );
    let mut command = Command::new("unshare");
    let session = Session::with(
        command.args(["--mount", "sh", "-c", small, "sh"]).arg(crate::binary("rprofctl")).args(words.split(' ')),
    );
    eventually("the probes are in place", || checked.target.has_probes());
    sleep(0.2);
    checked.target.ask("sealed 50000");
    session.client.signal(Signal::SIGINT);
    let outcome = session.finish();
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("No space left") && outcome.stdout.contains("t_sealed"),
        "{outcome:?}"
    );
    checked.expect_released();
    expect_idle(&service, before);
}

/// Runs `count` detached recordings at once for `seconds`. Returns the daemon's resident megabytes after a fifth of
/// that time, and at the end.
pub fn concurrent_recordings(count: usize, seconds: f64) -> [u64; 2] {
    let service = Service::start(&[]);
    let (mut checkeds, before): (Vec<_>, _) = ((0..count).map(CheckedTarget::new).collect(), open_resources(&service));
    let ids: Vec<u64> = checkeds.iter().map(|checked| service.detach(0, &checked.target, checked.options)).collect();
    let sizes = [0.2, 0.8].map(|part| {
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < part * seconds {
            checkeds.iter_mut().for_each(CheckedTarget::expect_working);
            sleep(0.05);
        }
        resident_mb(&service.daemon)
    });
    for (id, checked) in ids.into_iter().zip(&mut checkeds) {
        service.client(0, &format!("stop {id}")).finish().succeeded();
        checked.expect_released();
        assert_eq!(
            Report::parse(&service.client(0, &format!("fetch {id} --format json")).finish().succeeded().stdout).ended,
            "stopped"
        );
    }
    expect_idle(&service, before);
    sizes
}

/// Overwrites random bytes, mostly with boundary values.
fn mutate(bytes: &mut [u8], random: &mut StdRng) {
    for _ in 0..random.random_range(1..=1 + bytes.len().min(2000) / 50) {
        let (any, at) = (random.random(), random.random_range(0..bytes.len()));
        bytes[at] = *[0, 1, 0x7f, 0x80, 0xff, any].choose(random).unwrap();
    }
}

#[track_caller]
fn expect_no_crash(outcome: &Outcome) {
    assert!(
        matches!(outcome.status, Some(0..=2))
            && !["panicked", "hit a bug"].iter().any(|sign| outcome.stderr.contains(sign)),
        "{outcome:?}"
    );
}

/// Damages the parts of a program that it does not need to run: its debug info, its symbols and its section table.
pub fn mutated_binaries(count: usize, seed: u64) {
    let (mut random, service) = (StdRng::seed_from_u64(seed), Service::start(&[]));
    let (original, before) = (compile("memory/objects.cpp", ""), open_resources(&service));
    let script =
        format!("readelf -SW {} | sed -n 's/.*\\.comment *PROGBITS *0* \\([0-9a-f]*\\) .*/\\1/p'", original.display());
    let unloaded = u64::from_str_radix(sh(service.folder.path(), &script).trim(), 16).unwrap() as usize;
    for round in 0..count {
        let (mut bytes, copy) = (fs::read(&original).unwrap(), service.folder.path().join("damaged"));
        let start = if round % 3 == 0 { bytes.len() - 8000 } else { random.random_range(unloaded..bytes.len()) };
        mutate(&mut bytes[start..], &mut random);
        fs::copy(&original, &copy).unwrap();
        fs::OpenOptions::new().write(true).open(&copy).unwrap().write_all_at(&bytes, 0).unwrap();
        let mut target = Running::start(&copy, "");
        let session = Session::attach(
            target.pid(),
            &format!("--causal --mode line --sample --memory {}", service.socket_option()),
        );
        assert_eq!(target.ask_numbers("members").len(), 2);
        assert!(target.finish().success());
        expect_no_crash(&session.finish());
        expect_idle(&service, before);
    }
}

/// Damages the records inside a profile, whose checksums are then made right again.
pub fn mutated_profiles(count: usize, seed: u64) {
    let (mut random, mut checked) = (StdRng::seed_from_u64(seed), CheckedTarget::new(4));
    let session = Session::attach(
        checked.target.pid(),
        "--causal --progress opencl:light --sample --trace host_work --trace-queue --memory",
    );
    checked.target.ask("host 400");
    let outcome = session.stop();
    let (originals, damaged) = (read_records(&outcome.profile()), outcome.folder.path().join("damaged"));
    let formats = ["text", "json", "html", "coz", "perfetto", "timemory", "pprof", "folded", "mitos -o folder"];
    for format in formats.iter().cycle().take(count) {
        let mut writer = Writer::new(fs::File::create(&damaged).unwrap()).unwrap();
        for record in &originals {
            let mutant = |_| {
                let mut bytes = record.encode_to_vec();
                let start = random.random_range(0..bytes.len());
                mutate(&mut bytes[start..(start + 40).min(record.encoded_len())], &mut random);
                Record::decode(&*bytes).ok()
            };
            writer.write(&(0..2).find_map(mutant).unwrap_or(record.clone())).unwrap();
        }
        expect_no_crash(&rprofctl(&format!("report {} --format {format}", damaged.display()), &[]));
    }
}

/// Sends damaged requests, and then bytes that are no requests at all. The target of each request is reset to the test's
/// own workload, so that no damage can aim it at another process.
pub fn mutated_requests(count: usize, seed: u64) {
    let (mut random, service, mut checked) = (StdRng::seed_from_u64(seed), Service::start(&[]), CheckedTarget::new(2));
    let (before, pids) = (open_resources(&service), vec![checked.target.pid()]);
    let (text, mut valid) = (|word: &str| vec![word.to_owned()], RecordRequest::default());
    let causal = valid.causal.insert(Default::default());
    (causal.progress, causal.select, causal.speedups, causal.max_pause_ns) =
        (text("t_open"), text("calls.cpp:9"), vec![50], 5_000_000);
    valid.trace.insert(Default::default()).functions = text("t_[a-z]*");
    valid.memory.insert(Default::default()).arrays.push(rprofd_proto::v1::memory_options::Array {
        name: "array".into(),
        address: 4096,
        element_bytes: 8,
        dimensions: vec![4, 4],
    });
    (valid.sample, valid.opencl, valid.kokkos) =
        (Some(Default::default()), Some(Default::default()), Some(Default::default()));
    let mutants = std::iter::repeat_with(|| {
        let mut bytes = valid.encode_to_vec();
        mutate(&mut bytes, &mut random);
        RecordRequest::decode(&*bytes).ok()
    });
    let mutants: Vec<RecordRequest> = mutants.flatten().take(count).collect();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut client = ProfilerClient::connect(format!("unix:{}", service.socket().display())).await.unwrap();
        for mutant in mutants {
            let mut request = RecordRequest { pids: pids.clone(), selector: None, duration_ns: 10_000_000, ..mutant };
            request.causal.iter_mut().for_each(|causal| causal.wait_ns = causal.wait_ns.min(1_000_000));
            let record = async {
                let mut stream = client.record(request.clone()).await?.into_inner();
                while stream.message().await?.is_some() {}
                Ok::<_, tonic::Status>(())
            };
            let code = record.await.err().map(|status| status.code());
            assert!(!matches!(code, Some(tonic::Code::Internal | tonic::Code::Unknown)), "{request:?}");
            checked.expect_released();
        }
    });
    for _ in 0..count {
        let noise: Vec<u8> =
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".iter().copied().chain((0..200).map(|_| random.random())).collect();
        let _ = UnixStream::connect(service.socket()).unwrap().write_all(&noise);
    }
    expect_idle(&service, before);
}
