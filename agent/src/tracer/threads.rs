//! The threads of a recording: their entries in the eBPF programs' table, and their sampling timers.

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
};

use aya::maps::MapData;
use aya_obj::generated::BPF_NOEXIST;
use procfs::process::StatFlags;
use rprofd_shared::task::Thread;

use super::{Notice, Shared, ThreadHook, ThreadOptions};
use crate::{
    error::{Attempt, Error, Result},
    kernel::Kernel,
    process::Process,
    sys::perf::CpuTimer,
};

/// The timers of threads that have exited are closed whenever the number of timers has doubled and grown by this much.
const MIN_GROWTH_BETWEEN_SWEEPS: usize = 64;

struct Sampler {
    program: OwnedFd,
    periods: Range<u64>,
}

pub struct Threads {
    table: aya::maps::HashMap<MapData, u32, Thread>,
    /// `None` if threads get no timers.
    sampler: Option<Sampler>,
    hook: Option<ThreadHook>,
    timers: HashMap<u32, CpuTimer>,
    /// One timer for each CPU, in place of `timers`. Empty until [`Self::sample_by_cpu`].
    cpu_timers: Vec<CpuTimer>,
    /// The number of timers at which the next sweep is due.
    sweep_at: usize,
    /// The number of [`super::SamplingSwitch`]es that are on.
    switches_on: u32,
}

impl Threads {
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        let (table, sweep_at) = (kernel.take_map("THREADS")?, MIN_GROWTH_BETWEEN_SWEEPS);
        Ok(Self {
            table,
            sampler: None,
            hook: None,
            timers: HashMap::new(),
            cpu_timers: Vec::new(),
            sweep_at,
            switches_on: 0,
        })
    }

    pub fn configure(
        &mut self,
        kernel: &mut Kernel,
        ThreadOptions { sample_periods, hook }: ThreadOptions,
    ) -> Result<()> {
        if let Some(periods) = sample_periods {
            CpuTimer::open(0, periods.start).to("open a perf event for sampling")?;
            self.sampler = Some(Sampler { program: kernel.perf_event_program("sample")?, periods });
        }
        self.hook = hook;
        Ok(())
    }

    /// What the eBPF programs know of a thread, if it belongs to the recording.
    pub fn state(&self, tid: u32) -> Option<Thread> {
        self.table.get(&tid, 0).ok()
    }

    /// Puts a thread in the table, unless the eBPF programs have seen it start and done so already.
    pub fn insert(&mut self, tid: u32, pid: u32) {
        // The thread may have been asleep for long. If it is running, its next sample says so.
        let thread = Thread { state: Thread::ASLEEP, pid: pid.into(), ..Thread::default() };
        let _ = self.table.insert(tid, thread, BPF_NOEXIST.into());
    }

    /// Gives a thread its timer, in place of any that it had, and calls the hook.
    pub fn open_perf_events(&mut self, tid: u32) -> io::Result<()> {
        if let Some(hook) = &self.hook {
            hook(tid);
        }
        let Some(Sampler { program, periods }) = self.sampler.as_ref().filter(|_| self.cpu_timers.is_empty()) else {
            return Ok(());
        };
        self.timers.remove(&tid);
        // A period of its own keeps a thread's samples from falling in step with the program.
        let timer = match CpuTimer::open(tid, rand::random_range(periods.clone())) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
            timer => timer?,
        };
        timer.attach_program(program.as_fd())?;
        timer.set_enabled(self.switches_on > 0);
        self.timers.insert(tid, timer);
        if self.timers.len() >= self.sweep_at {
            self.timers.retain(|tid, _| self.table.get(tid, 0).is_ok());
            self.sweep_at = 2 * self.timers.len() + MIN_GROWTH_BETWEEN_SWEEPS;
        }
        Ok(())
    }

    /// Samples each CPU from now on, and closes the timers of the threads. Changes nothing if it fails.
    pub fn sample_by_cpu(&mut self) -> io::Result<()> {
        let Some(Sampler { program, periods }) = &self.sampler else { return Ok(()) };
        let open = |cpu: u32| {
            let timer = CpuTimer::open_on_cpu(cpu, rand::random_range(periods.clone()))?;
            timer.attach_program(program.as_fd()).map(|()| timer)
        };
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        self.cpu_timers = cpus.into_iter().map(open).collect::<io::Result<_>>()?;
        self.timers.clear();
        self.cpu_timers.iter().for_each(|timer| timer.set_enabled(self.switches_on > 0));
        Ok(())
    }

    pub fn count_sampling_switch(&mut self, on: bool) {
        self.switches_on = self.switches_on.saturating_add_signed(if on { 1 } else { -1 });
        self.timers.values().chain(&self.cpu_timers).for_each(|timer| timer.set_enabled(self.switches_on > 0));
    }

    /// Closes every timer, and opens no more.
    pub fn close_timers(&mut self) {
        self.sampler = None;
        self.timers.clear();
        self.cpu_timers.clear();
    }

    pub fn remove(&mut self, tid: u32) {
        let _ = self.table.remove(&tid);
        self.timers.remove(&tid);
    }

    pub fn remove_process(&mut self, pid: u32) {
        let entries = self.table.iter().flatten().filter(|(_, thread)| thread.pid == u64::from(pid));
        for tid in entries.map(|(tid, _)| tid).collect::<Vec<_>>() {
            self.remove(tid);
        }
    }
}

impl Shared {
    /// Opens the perf events of a thread that has joined or exec'd, and tells the recording if that fails.
    pub(super) fn open_perf_events(&self, tid: u32) {
        if let Err(error) = self.handle.threads().open_perf_events(tid) {
            self.notify(Notice::Unsampled(error));
        }
    }
}

/// Calls `add` with the ids of the threads of a process until no new ones turn up. A thread that has not been added yet
/// can start another, which only the next listing shows.
pub fn for_all_threads(process: &Process, mut add: impl FnMut(Vec<u32>) -> Result<()>) -> Result<()> {
    let mut seen = HashSet::new();
    loop {
        let tasks = process.proc.tasks().map_err(|_| Error::NoProcess(process.pid))?;
        let listed = tasks.flatten().map(|task| task.tid as u32).chain([process.pid]);
        let new: Vec<u32> = listed.filter(|&tid| seen.insert(tid)).collect();
        if new.is_empty() {
            return Ok(());
        }
        add(new)?;
    }
}

/// Adds every thread of a process to a recording that has no persistent tracer.
pub fn add_untraced(shared: &Shared, process: &Process) -> Result<()> {
    let is_running = |tid: u32| {
        let stat = process.proc.task_from_tid(tid as i32).and_then(|task| task.stat());
        stat.is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0)
    };
    for_all_threads(process, |tids| {
        // A thread that is in the table was started by one that had been added, and gets its perf events on demand.
        for tid in tids.into_iter().filter(|&tid| shared.handle.threads().state(tid).is_none()) {
            shared.handle.threads().insert(tid, process.pid);
            // The eBPF programs remove a thread as it exits, unless its exit had begun before it was in the table.
            if is_running(tid) {
                shared.open_perf_events(tid);
            } else if tid == process.pid && process.require_user_program().is_err() {
                shared.handle.threads().remove_process(tid);
                return Err(Error::NoProcess(tid));
            } else {
                shared.handle.threads().remove(tid);
            }
        }
        Ok(())
    })
}
