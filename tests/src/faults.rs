//! The fault campaign. Each part takes its size, and panics if a target is harmed, the daemon crashes, anything leaks,
//! or a record that had been stored cannot be read.

use std::{
    fs,
    io::Write,
    os::unix::{fs::FileExt, net::UnixStream},
    path::Path,
    process::Command,
    time::Instant,
};

use nix::sys::signal::Signal;
use prost::Message;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rprofd_proto::{
    file::{Reader, Writer},
    v1::{Record, RecordRequest, profiler_client::ProfilerClient},
};

use crate::{
    Outcome, Report, Running, Service, Session, compile, compile_with_kokkos, eventually, pause, rprofctl, sh,
};

/// A program that checks itself, a collector for it, and a question whose answer begins alike each time.
struct Subject {
    target: Running,
    options: &'static str,
    question: &'static str,
    expected: String,
}

const KINDS: usize = 6;

impl Subject {
    fn new(kind: usize) -> Self {
        let calls = || Running::start(compile("trace/calls.cpp", ""), "");
        let (target, options, question) = match kind % KINDS {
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
        let mut subject = Self { target, options, question, expected: String::new() };
        subject.expected = subject.answer();
        subject
    }

    fn answer(&mut self) -> String {
        self.target.ask(self.question).split(' ').next().unwrap().to_owned()
    }

    fn begin(&self, service: &Service) -> Session {
        Session::begun(self.target.pid(), &format!("{} {}", self.options, service.option()))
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
    fn expect_free(&mut self) {
        eventually("it is let go", || !self.target.is_traced() && !self.target.has_probes());
        self.expect_working();
    }
}

/// The daemon's descriptors and threads.
fn holdings(service: &Service) -> [usize; 2] {
    [service.daemon.process().fd_count().unwrap(), service.daemon.threads().len()]
}

fn resident_mb(process: &Running) -> u64 {
    process.process().status().unwrap().vmrss.unwrap() / 1024
}

#[track_caller]
fn expect_idle(service: &Service, before: [usize; 2]) {
    // The spool's folder stays open once it has been used.
    eventually("the daemon holds no more than before", || {
        holdings(service)[0] <= before[0] + 1 && holdings(service)[1] <= before[1]
    });
    assert!(!service.log().contains("panicked"), "{}", service.log());
}

/// Attaches and detaches. Returns the idle daemon's megabytes after a fifth of the cycles, and after all.
pub fn cycles(count: usize) -> [u64; 2] {
    let (service, mut early) = (Service::start(&[]), 0);
    let (mut subjects, before): (Vec<_>, _) = ((0..KINDS).map(Subject::new).collect(), holdings(&service));
    for cycle in 0..count {
        let subject = &mut subjects[cycle % KINDS];
        let session = subject.begin(&service);
        subject.expect_working();
        assert_eq!(session.stop().report().ended, "stopped");
        subject.expect_free();
        expect_idle(&service, before);
        early = if cycle <= count / 5 { resident_mb(&service.daemon) } else { early };
    }
    [early, resident_mb(&service.daemon)]
}

fn records(profile: &Path) -> Vec<Record> {
    let Ok(mut reader) = fs::File::open(profile).map_err(Into::into).and_then(Reader::new) else { return Vec::new() };
    std::iter::from_fn(|| reader.read().unwrap()).collect()
}

/// Kills the daemon, the client or the target at a random moment, which may be during the attach.
pub fn kills(count: usize, seed: u64) {
    let (mut random, mut service) = (StdRng::seed_from_u64(seed), Service::start(&[]));
    let (mut subjects, before): (Vec<_>, _) = ((0..KINDS).map(Subject::new).collect(), holdings(&service));
    for round in 0..count {
        let (kind, victim, delay) =
            (random.random_range(0..KINDS), round % 3, random.random_range(0.0..1.2f64).powi(2));
        let subject = &mut subjects[kind];
        let session =
            Session::start(&format!("attach {} {} {}", subject.target.pid(), subject.options, service.option()), &[]);
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < delay {
            subject.expect_working();
        }
        let stored = records(&session.profile());
        subject.target.tell(subject.question);
        [&service.daemon, &session.client, &subject.target][victim].signal(Signal::SIGKILL);
        if victim == 2 {
            // Only its parent can make it go.
            subject.target.finish();
        }
        let outcome = session.finish();
        assert!(
            records(&outcome.profile()).starts_with(&stored) && (stored.is_empty() || outcome.report().version == 1)
        );
        match victim {
            2 => *subject = Subject::new(kind),
            _ => assert!(!subject.target.line().is_empty(), "{}", subject.options),
        }
        subject.expect_free();
        if victim == 0 {
            service.restart();
        }
        expect_idle(&service, before);
    }
}

/// The client's disk and the spool's are both full after 64 KiB.
pub fn full_disk() {
    let small = "mkdir -p socket.spool; mount -t tmpfs -o size=64k,mode=700 none socket.spool; exec \"$@\"";
    let service = Service::start(&["unshare", "--mount", "sh", "-c", small, "sh"]);
    let (mut subject, before) = (Subject::new(2), holdings(&service));
    let id = service.detach(0, &subject.target, "--trace t_sealed --overhead-budget 0");
    eventually("the recording ends", || {
        subject.target.ask("sealed 20000").contains(' ') && !subject.target.is_traced()
    });
    assert!(service.client(0, &format!("fetch {id}")).finish().succeeded().report().warns("cut_short"));

    let words = format!(
        "attach {} --trace t_sealed --overhead-budget 0 {} -o socket.spool/profile",
        subject.target.pid(),
        service.option()
    );
    let mut command = Command::new("unshare");
    let session = Session::with(
        command.args(["--mount", "sh", "-c", small, "sh"]).arg(crate::binary("rprofctl")).args(words.split(' ')),
    );
    eventually("it has begun", || subject.target.has_probes());
    pause(0.2);
    subject.target.ask("sealed 50000");
    session.client.signal(Signal::SIGINT);
    let outcome = session.finish();
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("No space left") && outcome.stdout.contains("t_sealed"),
        "{outcome:?}"
    );
    subject.expect_free();
    expect_idle(&service, before);
}

/// Runs `count` detached recordings at once for `seconds`. Returns the daemon's megabytes at a fifth of that, and at the end.
pub fn at_once(count: usize, seconds: f64) -> [u64; 2] {
    let service = Service::start(&[]);
    let (mut subjects, before): (Vec<_>, _) = ((0..count).map(Subject::new).collect(), holdings(&service));
    let ids: Vec<u64> = subjects.iter().map(|subject| service.detach(0, &subject.target, subject.options)).collect();
    let sizes = [0.2, 0.8].map(|part| {
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < part * seconds {
            subjects.iter_mut().for_each(Subject::expect_working);
            pause(0.05);
        }
        resident_mb(&service.daemon)
    });
    for (id, subject) in ids.into_iter().zip(&mut subjects) {
        service.client(0, &format!("stop {id}")).finish().succeeded();
        subject.expect_free();
        assert_eq!(
            Report::parse(&service.client(0, &format!("fetch {id} --format json")).finish().succeeded().stdout).ended,
            "stopped"
        );
    }
    expect_idle(&service, before);
    sizes
}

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
    let (original, before) = (compile("memory/objects.cpp", ""), holdings(&service));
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
        let session =
            Session::begun(target.pid(), &format!("--causal --mode line --sample --memory {}", service.option()));
        assert_eq!(target.ask_numbers("members").len(), 2);
        assert!(target.finish().success());
        expect_no_crash(&session.finish());
        expect_idle(&service, before);
    }
}

/// Damages the records inside a profile, whose checksums are then made right again.
pub fn mutated_profiles(count: usize, seed: u64) {
    let (mut random, mut subject) = (StdRng::seed_from_u64(seed), Subject::new(4));
    let session = Session::begun(
        subject.target.pid(),
        "--causal --progress opencl:light --sample --trace host_work --trace-queue --memory",
    );
    subject.target.ask("host 400");
    let outcome = session.stop();
    let (originals, damaged) = (records(&outcome.profile()), outcome.folder.path().join("damaged"));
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

/// Sends damaged requests, each for a process of its own whatever else it says, and then bytes that are no requests.
pub fn mutated_requests(count: usize, seed: u64) {
    let (mut random, service, mut subject) = (StdRng::seed_from_u64(seed), Service::start(&[]), Subject::new(2));
    let (before, pids) = (holdings(&service), vec![subject.target.pid()]);
    let (text, mut sound) = (|word: &str| vec![word.to_owned()], RecordRequest::default());
    let causal = sound.causal.insert(Default::default());
    (causal.progress, causal.select, causal.speedups, causal.max_pause_ns) =
        (text("t_open"), text("calls.cpp:9"), vec![50], 5_000_000);
    sound.trace.insert(Default::default()).functions = text("t_[a-z]*");
    sound.memory.insert(Default::default()).arrays.push(rprofd_proto::v1::memory_options::Array {
        name: "array".into(),
        address: 4096,
        element_bytes: 8,
        dimensions: vec![4, 4],
    });
    (sound.sample, sound.opencl, sound.kokkos) =
        (Some(Default::default()), Some(Default::default()), Some(Default::default()));
    let mutants = std::iter::repeat_with(|| {
        let mut bytes = sound.encode_to_vec();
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
            subject.expect_free();
        }
    });
    for _ in 0..count {
        let noise: Vec<u8> =
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".iter().copied().chain((0..200).map(|_| random.random())).collect();
        let _ = UnixStream::connect(service.socket()).unwrap().write_all(&noise);
    }
    expect_idle(&service, before);
}
