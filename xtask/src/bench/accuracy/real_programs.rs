//! Real programs under load, to which a preloaded library adds a function whose length can be changed.

use rprofd_tests::preload::LoadedProgram;

use super::{Group, Options, Outcome, measure_undisturbed, record_around_truth};

const SPEEDUP: u32 = 50;
/// The length of one measurement of the truth, in seconds.
const WINDOW: f64 = 0.13;

pub struct RealProgram {
    pub name: &'static str,
    pub group: Group,
    is_held_out: bool,
    start: fn() -> LoadedProgram,
}

const fn held_out(name: &'static str, group: Group, start: fn() -> LoadedProgram) -> RealProgram {
    RealProgram { name, group, is_held_out: true, start }
}

pub const ALL: [RealProgram; 9] = [
    RealProgram {
        name: "redis-50-clients",
        group: Group::Real,
        is_held_out: false,
        start: || LoadedProgram::redis(50),
    },
    RealProgram { name: "redis-1-client", group: Group::Real, is_held_out: false, start: || LoadedProgram::redis(1) },
    held_out("nginx", Group::Real, LoadedProgram::nginx),
    held_out("memcached", Group::Real, LoadedProgram::memcached),
    held_out("postgres-reads", Group::Real, LoadedProgram::postgres),
    held_out("pigz", Group::Real, LoadedProgram::pigz),
    held_out("go-service", Group::Real, LoadedProgram::go_service),
    held_out("postgres-slow-flush", Group::Waits, LoadedProgram::postgres_with_slow_flush),
    held_out("go-lock-over-backend", Group::Waits, LoadedProgram::go_service_with_backend),
];

impl RealProgram {
    pub fn measure(&self, options: &Options) -> Outcome {
        let program = (self.start)();
        let LoadedProgram { selection, point, knob, .. } = &program;
        let select = selection.map(|code| format!("--select {code}")).unwrap_or_default();
        let attach = format!("{} --progress {point} {select} --speedups {SPEEDUP}", program.pids());
        measure_undisturbed(|| {
            let speedups = [(0, SPEEDUP)];
            let measured =
                record_around_truth(&attach, &speedups, options.seconds, |(_, faster)| knob.cost(faster, WINDOW));
            Outcome::new((self.name, self.group, self.is_held_out), &[&program.code()], &speedups, &measured)
        })
    }
}
