//! A Java, a Node and a Python program, each with two functions of its own language that can really be made faster.

use rprofd_tests::{
    Running,
    runtimes::{DEBIAN_PYTHON, NODE_NAMES, POINT, java, node, perf_map_of, python},
};

use super::{Group, Options, Outcome, Speedup, measure_undisturbed, record_around_truth, shapes::cost};

const FUNCTIONS: [&str; 2] = ["first", "second"];
const SPEEDUPS: [Speedup; 4] = [(0, 20), (0, 60), (1, 20), (1, 60)];

pub struct ManagedProgram {
    pub name: &'static str,
    start: fn() -> Running,
}

pub const ALL: [ManagedProgram; 3] = [
    ManagedProgram { name: "java", start: || java("") },
    ManagedProgram { name: "node", start: || node(NODE_NAMES) },
    ManagedProgram { name: "python", start: || python(DEBIAN_PYTHON) },
];

impl ManagedProgram {
    pub fn measure(&self, options: &Options) -> Outcome {
        let mut target = (self.start)();
        let _perf_map = perf_map_of(&target);
        let attach = format!("{} --progress {POINT} --select first --select second --speedups 20,60", target.pid());
        measure_undisturbed(|| {
            let measured =
                record_around_truth(&attach, &SPEEDUPS, options.seconds, |speedup| cost(&mut target, speedup));
            Outcome::new((self.name, Group::Runtimes, true), &FUNCTIONS, &SPEEDUPS, &measured)
        })
    }
}
