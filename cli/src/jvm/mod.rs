//! Asks the JVMs of a recording for their perf maps, by which the daemon names compiled methods. A JVM writes its map
//! only when asked, so it is asked again while the recording runs.

mod attach;
mod perf_data;

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rprofd_proto::v1::{self, RecordRequest, record::Kind};

use self::attach::Jvm;
use crate::target_files;

/// A JVM compiles less as it warms up. The time between two requests is the time since the first, divided by this.
const INTERVAL_DIVISOR: u32 = 4;
const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// The time between two requests is also at least this many times as long as the last one took.
const IDLE_FACTOR: u32 = 30;
/// A process that has not loaded a JVM after this long is forgotten.
const MAX_START_UP: Duration = Duration::from_secs(10);

/// A process that is a JVM, or may yet become one.
struct Watched {
    jvm: Option<Jvm>,
    since: Instant,
    next_request: Instant,
}

impl Watched {
    fn new() -> Self {
        Self { jvm: None, since: Instant::now(), next_request: Instant::now() }
    }

    fn ask_if_due(&mut self, pid: u32) {
        let began = Instant::now();
        if began < self.next_request {
            return;
        }
        self.jvm = self.jvm.take().or_else(|| Jvm::find(pid));
        let took = self.jvm.as_mut().and_then(Jvm::write_perf_map).unwrap_or_default();
        let interval = (self.since.elapsed() / INTERVAL_DIVISOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next_request = Instant::now() + interval.max(took * IDLE_FACTOR);
    }
}

/// Asks the JVMs among the targets, from a thread that starts when the first JVM is seen and ends with this value.
#[derive(Default)]
pub struct PerfMapRequests {
    is_wanted: bool,
    /// The processes that the recording has announced while there was no thread.
    announced: Vec<v1::Process>,
    thread: Option<(Sender<v1::Process>, JoinHandle<()>)>,
}

impl PerfMapRequests {
    /// Asks the JVMs that `request` names, and waits for their maps, so that a selected method is known from the start.
    /// Nothing is ever asked unless `is_allowed` is set and the recording has stacks.
    pub fn start(request: &RecordRequest, is_allowed: bool) -> Self {
        let mut requests = Self { is_wanted: is_allowed && has_stacks(request), announced: Vec::new(), thread: None };
        let mut watched: BTreeMap<_, _> =
            request.pids.iter().filter(|_| requests.is_wanted).map(|&pid| (pid, Watched::new())).collect();
        watched.iter_mut().for_each(|(&pid, process)| process.ask_if_due(pid));
        watched.retain(|_, process| process.jvm.is_some());
        if !watched.is_empty() {
            requests.start_thread(watched);
        }
        requests
    }

    fn start_thread(&mut self, watched: BTreeMap<u32, Watched>) {
        let (sender, receiver) = mpsc::channel();
        self.thread = Some((sender, thread::spawn(move || keep_asking(watched, &receiver))));
    }

    /// Learns of new processes and of JVMs from the records of the recording.
    pub fn observe(&mut self, record: &Kind) {
        match record {
            _ if !self.is_wanted => {}
            Kind::Process(process) => self.announced.push(process.clone()),
            Kind::Module(module) if module.name == attach::LIBRARY && self.thread.is_none() => {
                self.start_thread(BTreeMap::new())
            }
            _ => {}
        }
        if let Some((sender, _)) = &self.thread {
            self.announced.drain(..).for_each(|process| drop(sender.send(process)));
        }
    }
}

impl Drop for PerfMapRequests {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn has_stacks(request: &RecordRequest) -> bool {
    request.sample.is_some() || request.causal.is_some() || request.off_cpu.is_some()
}

/// Asks the JVMs that `request` names once, and leaves their maps for a recording that goes on without the client.
pub fn ask_once(request: &RecordRequest) {
    for mut jvm in request.pids.iter().filter(|_| has_stacks(request)).filter_map(|&pid| Jvm::find(pid)) {
        jvm.write_perf_map();
    }
}

fn keep_asking(mut watched: BTreeMap<u32, Watched>, announced: &Receiver<v1::Process>) {
    loop {
        match announced.recv_timeout(MIN_INTERVAL / 4) {
            Ok(process) if target_files::find_announced(&process).is_some() => {
                watched.entry(process.pid).or_insert_with(Watched::new);
            }
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        watched.iter_mut().for_each(|(&pid, process)| process.ask_if_due(pid));
        watched.retain(|_, process| process.jvm.is_some() || process.since.elapsed() < MAX_START_UP);
    }
    watched.into_values().filter_map(|process| process.jvm).for_each(Jvm::clean_up);
}
