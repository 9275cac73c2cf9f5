//! The runs of a benchmark. Collectors mark what they see with the run that it began in.

use rprofd_proto::v1::{BenchOptions, Run, record::Kind};

use super::Sink;

/// Times count from the start of the recording.
#[derive(Default)]
pub struct Runs {
    /// The dry runs and the measured ones that are wanted. `None` if this is no benchmark.
    wanted: Option<(u32, u32)>,
    begun: u32,
    ended: u32,
    /// When the run under way began.
    open: Option<u64>,
    /// Whether something that began in a run has yet to end.
    pub has_stragglers: bool,
}

impl Runs {
    pub fn new(options: Option<&BenchOptions>) -> Self {
        Self { wanted: options.map(|options| (options.dry_runs, options.runs)), ..Self::default() }
    }

    fn is_dry(&self) -> bool {
        self.wanted.is_some_and(|(dry, _)| self.ended < dry)
    }

    pub fn are_over(&self) -> bool {
        self.wanted.is_some_and(|(dry, measured)| self.ended >= dry + measured)
    }

    /// The number for what began at `time`, which is zero outside a benchmark. `None` if it is not to be recorded.
    pub fn at(&self, time: u64) -> Option<u32> {
        let is_measured = self.open.is_some_and(|start| start <= time) && !self.is_dry();
        (self.wanted.is_none() || is_measured).then_some(self.begun)
    }

    pub fn opened_at(&self) -> Option<u64> {
        self.open
    }

    /// Tells whether a run has begun. None does while another is under way.
    pub fn begin(&mut self, time: u64) -> bool {
        let begins = self.open.is_none() && !self.are_over();
        if begins {
            (self.open, self.begun) = (Some(time), self.begun + 1);
        }
        begins
    }

    pub fn end(&mut self, time: u64, sink: &mut Sink) {
        let Some(start_ns) = self.open.take() else { return };
        let (number, dry) = (self.begun, self.is_dry());
        sink.send(Kind::Run(Run { number, dry, start_ns, duration_ns: time.saturating_sub(start_ns) }));
        self.ended += 1;
    }

    /// The run under way will never end.
    pub fn abandon(&mut self) {
        self.open = None;
    }

    pub fn shortfall(&self) -> Option<String> {
        let (dry, measured) = self.wanted.filter(|_| !self.are_over())?;
        Some(format!("the recording ended after {} of {measured} runs", self.ended.saturating_sub(dry)))
    }
}
