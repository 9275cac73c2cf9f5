//! The runs of a benchmark. Collectors label what they see with the number of the run in which it began.

use std::cell::Cell;

use rprofd_proto::v1::{BenchOptions, Run, record::Kind};

use super::Sink;

/// Several collectors share this. Times count from the start of the recording.
#[derive(Default)]
pub struct Runs {
    /// The numbers of dry runs and of measured runs that are wanted. `None` if the recording is no benchmark.
    wanted: Option<(u32, u32)>,
    begun: Cell<u32>,
    ended: Cell<u32>,
    /// When the run under way began.
    current_start: Cell<Option<u64>>,
    /// Whether asynchronous work that began in a run has yet to end.
    pub has_pending_work: Cell<bool>,
}

impl Runs {
    pub fn new(options: Option<&BenchOptions>) -> Self {
        Self { wanted: options.map(|options| (options.dry_runs, options.runs)), ..Self::default() }
    }

    fn is_dry(&self) -> bool {
        self.wanted.is_some_and(|(dry, _)| self.ended.get() < dry)
    }

    pub fn are_over(&self) -> bool {
        self.wanted.is_some_and(|(dry, measured)| self.ended.get() >= dry + measured)
    }

    /// The run number for something that began at `time`, which is zero outside a benchmark. `None` if it began in no
    /// measured run, and so is not to be recorded.
    pub fn number_at(&self, time: u64) -> Option<u32> {
        let is_measured = self.current_start().is_some_and(|start| start <= time) && !self.is_dry();
        (self.wanted.is_none() || is_measured).then_some(self.begun.get())
    }

    /// When the run under way began, if there is one.
    pub fn current_start(&self) -> Option<u64> {
        self.current_start.get()
    }

    /// Begins a run and returns true, unless one is under way or all are over.
    pub fn begin(&self, time: u64) -> bool {
        let begins = self.current_start().is_none() && !self.are_over();
        if begins {
            self.current_start.set(Some(time));
            self.begun.update(|begun| begun + 1);
        }
        begins
    }

    /// Ends the run under way, if there is one, and sends its record.
    pub fn end(&self, time: u64, sink: &mut Sink) {
        let Some(start_ns) = self.current_start.take() else { return };
        let (number, dry) = (self.begun.get(), self.is_dry());
        sink.send(Kind::Run(Run { number, dry, start_ns, duration_ns: time.saturating_sub(start_ns) }));
        self.ended.update(|ended| ended + 1);
    }

    /// Discards the run under way, which will never end.
    pub fn abandon(&self) {
        self.current_start.set(None);
    }

    /// A message that says how many runs were made, if that is fewer than were wanted.
    pub fn describe_shortfall(&self) -> Option<String> {
        let (dry, measured) = self.wanted.filter(|_| !self.are_over())?;
        Some(format!("the recording ended after {} of {measured} runs", self.ended.get().saturating_sub(dry)))
    }
}
