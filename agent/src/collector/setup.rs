//! What a collector is built from. Each method hands out one narrow part of the recording.

use std::{cell::RefCell, os::fd::OwnedFd, rc::Rc, sync::Arc};

use aya::maps::{Map, MapError};
use rprofd_proto::v1::RecordRequest;
use rprofd_shared::{clock::SAMPLE_PERIOD, control::CollectorControl};

use super::{Collector, CollectorType, OfferKind, Offerer, Offers};
use crate::{
    error::{Error, Result},
    handle::Handle,
    kernel::{ControlSection, Kernel, ProgressCounters},
    output::{Runs, Sink, spans::Spans},
    probes::{
        Probes,
        spec::{Kind, Scheme},
    },
    tracer::{SamplingSwitch, ThreadHook, TracerHandle},
    trust::Account,
    virtual_clock::VirtualClock,
};

/// What the collectors together need of the recording.
pub struct Needs {
    /// Timer samples walk their stacks, and arrive as [`super::Event::Sample`].
    pub stacks: bool,
    /// A module's unwind rows are made when it is mapped. Otherwise they are made when a stack first reaches it, which
    /// costs the samples up to then.
    pub unwind_rows_early: bool,
    /// Frames in system libraries get their lines and inlined calls. The C library's debug info takes a tenth of a
    /// second and 30 MB to read, so without this only its symbols are read.
    pub system_source_lines: bool,
    /// The mean CPU time between two timer samples of a thread.
    pub sample_period_ns: u64,
    /// Each thread's period differs from the mean by up to this percentage, so that none falls in step with the program.
    pub sample_jitter_percent: u64,
    /// A thread that maps code is held until that code has its probes.
    pub hold_for_new_code: bool,
    /// Each thread has a sampling timer.
    pub timers: bool,
    /// The time that threads spend off the CPU is summed, and arrives as [`super::Event::Waits`].
    pub waits: bool,
    /// Every wait is followed. Without this, waits for a CPU are left out, and a thread's frequent waits are sampled.
    pub every_wait: bool,
    /// The time from each request on a connection until its reply is summed too, once a target waits in an event loop.
    pub replies: bool,
    /// Threads are paused, which takes a persistent tracer.
    pub pauses: bool,
    /// The longest that one pause or hold may keep a target waiting, or zero if the user has not said.
    pub max_pause_ns: u64,
    /// The time before collection begins, which is added to the recording's duration.
    pub start_delay_ns: u64,
    /// Called for each thread that joins the recording, and again after an exec.
    pub thread_hook: Option<ThreadHook>,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            stacks: false,
            unwind_rows_early: false,
            system_source_lines: false,
            sample_period_ns: SAMPLE_PERIOD,
            sample_jitter_percent: 1,
            hold_for_new_code: false,
            timers: false,
            waits: false,
            every_wait: false,
            replies: false,
            pauses: false,
            max_pause_ns: 0,
            start_delay_ns: 0,
            thread_hook: None,
        }
    }
}

pub struct Setup<'a> {
    pub request: &'a RecordRequest,
    /// The user who has sent the request.
    pub caller_uid: u32,
    pub probes: &'a mut Probes,
    pub sink: &'a mut Sink,
    pub needs: Needs,
    registry: &'a [CollectorType],
    kernel: &'a mut Kernel,
    tracer: &'a TracerHandle,
    handle: &'a Arc<Handle>,
    spans: Rc<RefCell<Spans>>,
    runs: Rc<Runs>,
    offers: Rc<Offers>,
}

impl<'a> Setup<'a> {
    pub fn new(
        (request, caller_uid): (&'a RecordRequest, u32),
        registry: &'a [CollectorType],
        kernel: &'a mut Kernel,
        probes: &'a mut Probes,
        sink: &'a mut Sink,
        tracer: &'a TracerHandle,
        handle: &'a Arc<Handle>,
    ) -> Self {
        let (spans, runs) = (Rc::default(), Rc::new(Runs::new(request.bench.as_ref())));
        Self {
            request,
            caller_uid,
            probes,
            sink,
            needs: Needs { max_pause_ns: request.max_pause_ns, ..Needs::default() },
            registry,
            kernel,
            tracer,
            handle,
            spans,
            runs,
            offers: Rc::default(),
        }
    }

    /// Builds the collectors that the request asks for.
    pub fn build_all(mut self) -> Result<(Vec<Box<dyn Collector>>, Needs)> {
        let mut collectors = Vec::new();
        for collector_type in self.registry {
            collectors.extend((collector_type.build)(&mut self)?);
        }
        if collectors.is_empty() {
            return Err(Error::Invalid("the request names no collector".to_owned()));
        }
        Ok((collectors, self.needs))
    }

    /// Whether the request names a point or a selection by `scheme`, for whichever collector.
    pub fn is_scheme_used(&self, scheme: &Scheme) -> bool {
        let between = self.request.between.iter().flat_map(|pair| [pair.begin.as_str(), pair.end.as_str()]);
        let named = self.registry.iter().flat_map(|collector_type| (collector_type.named_code)(self.request));
        let mut specs = named.chain(between).filter_map(|text| self.probes.parse(text).ok());
        specs.any(|spec| matches!(spec.kind, Kind::RuntimeName(used, _) if used.prefix == scheme.prefix))
    }

    /// The scheme whose regions a bare name may mean as well as a function: that of a runtime which is being recorded.
    pub fn default_region_scheme(&self) -> Option<&'static Scheme> {
        let mut schemes = self.registry.iter().filter_map(|collector_type| collector_type.scheme);
        schemes.find(|scheme| scheme.has_regions && (scheme.is_recorded)(self.request))
    }

    /// The means to offer candidates of `kind`. `None` unless the recording is causal, and has either selected one of that
    /// kind or selected nothing at all.
    pub fn offerer(&self, kind: &'static OfferKind) -> Option<Offerer> {
        let is_wanted = self.request.causal.as_ref()?.select.is_empty() || kind.is_selected_by(self.request);
        is_wanted.then(|| Offerer { kind, offers: Rc::clone(&self.offers) })
    }

    /// What the collectors offer, and every kind that one can offer.
    pub fn offers(&self) -> (Rc<Offers>, Vec<&'static OfferKind>) {
        (Rc::clone(&self.offers), self.registry.iter().filter_map(|collector_type| collector_type.offers).collect())
    }

    /// The collector's own part of the memory that is shared with the eBPF programs.
    pub fn control<T: CollectorControl>(&self) -> ControlSection<T> {
        self.kernel.section()
    }

    /// An eBPF map that belongs to the collector.
    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<T> {
        self.kernel.take_map(name)
    }

    /// The recording's virtual clock, which only one collector can own.
    pub fn take_virtual_clock(&mut self) -> Result<VirtualClock> {
        self.needs.pauses = true;
        VirtualClock::new(self.kernel, self.tracer.clone(), self.probes.measure_hit_cost()?.without_reporting())
    }

    /// Has the eBPF programs see the end of every syscall, which slows all syscalls on the host.
    pub fn require_syscall_hook(&mut self) {
        self.tracer.syscall_hook().request();
    }

    pub fn progress_counters(&self) -> ProgressCounters {
        ProgressCounters::new(self.kernel)
    }

    /// The eBPF program for a perf event of the collector's own, which drops samples outside the `--between` interval.
    pub fn take_sample_filter(&mut self) -> Result<OwnedFd> {
        self.kernel.perf_event_program("filter_sample")
    }

    pub fn sampling_switch(&mut self) -> SamplingSwitch {
        self.needs.timers = true;
        self.tracer.sampling_switch()
    }

    /// The source of a script's requests.
    pub fn handle(&self) -> Arc<Handle> {
        Arc::clone(self.handle)
    }

    /// The quotas of the user who is recording.
    pub fn account(&self) -> Arc<Account> {
        Arc::clone(self.sink.account())
    }

    /// The call tree, which all collectors of spans share.
    pub fn spans(&self) -> Rc<RefCell<Spans>> {
        Rc::clone(&self.spans)
    }

    pub fn runs(&self) -> Rc<Runs> {
        Rc::clone(&self.runs)
    }
}
