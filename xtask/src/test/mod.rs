//! `cargo xtask test`: builds the tests, and runs each tier in its own way. `docs/testing.md` describes the tiers.

mod previous_release;
mod process;
mod schedule;
mod suite;
mod summary;
mod vm;

use std::{env, num::NonZero, thread};

use clap::Args;
use rprofd_tests::runtimes;
use xshell::Shell;

use self::{
    suite::{Suite, Test, Tier},
    summary::Summary,
};
use crate::{Result, setup::Needs};

/// Many tests mostly wait, so the CPUs stay busy only with more tests than CPUs.
const JOBS_PER_CPU: usize = 2;
/// Each end-to-end test has its own daemon, and some have a browser or an MPI job, so memory limits their number.
const MAX_DEFAULT_JOBS: usize = 12;

#[derive(Args)]
pub struct Options {
    /// Run only tests whose names contain one of these
    filters: Vec<String>,
    /// Leave out the slow tests and the timing tests
    #[arg(long)]
    quick: bool,
    /// How many tests may run at once; timing tests always run alone [default: twice the CPUs, at most 12]
    #[arg(long, short)]
    jobs: Option<NonZero<usize>>,
    /// Run a subset, and the tests of the installed packages, on Debian's kernel and systemd under QEMU instead
    #[arg(long, conflicts_with_all = ["quick", "jobs"])]
    pub vm: bool,
}

impl Options {
    pub fn needs(&self) -> Needs {
        if self.vm { Needs::Vm } else { Needs::Test }
    }

    fn selects(&self, test: &Test) -> bool {
        let label = test.label();
        let matches = self.filters.is_empty() || self.filters.iter().any(|filter| label.contains(filter));
        matches && (!self.quick || test.tier() == Tier::Quick)
    }

    fn jobs(&self) -> usize {
        let cpus = thread::available_parallelism().map_or(1, NonZero::get);
        self.jobs.map_or((JOBS_PER_CPU * cpus).min(MAX_DEFAULT_JOBS), NonZero::get)
    }
}

/// Does the part that needs cargo, and so must run as the user: builds and lists the tests, and runs the doc tests.
pub fn prepare(shell: &Shell, options: &Options) -> Result {
    let mut suite = Suite::build(shell)?;
    if !options.vm {
        suite.run_doc_tests(shell, &options.filters)?;
    }
    suite.save()
}

/// Runs the subset for the VM, of the tests that [`prepare`] has listed.
pub fn run_in_vm(shell: &Shell, options: &Options) -> Result {
    vm::run(shell, &Suite::load()?.tests, |test| options.selects(test))
}

/// Runs the tests that [`prepare`] has listed, and returns whether none has failed. Most of them need root.
pub fn run(options: &Options) -> Result<bool> {
    let suite = Suite::load()?;
    let has_public_data = env::var_os("RPROFD_PUBLIC_DATA").is_some();
    let has_conda = runtimes::CONDA_PYTHONS.iter().all(|release| runtimes::conda_python_folder(release).exists())
        && rprofd_tests::opencl::conda_folder().exists();
    let reason_to_skip = |test: &Test| match () {
        () if test.name.contains("guest::") => Some("it runs only with --vm"),
        () if test.name.contains("opt_in::") => options.filters.is_empty().then_some("no filter names it"),
        () if test.name.contains("conda::") => (!has_conda).then_some("micromamba is not installed"),
        () => (test.is_ignored && !has_public_data).then_some("RPROFD_PUBLIC_DATA is not set"),
    };
    let selected = suite.tests.iter().filter(|test| options.selects(test));
    let (skipped, runnable): (Vec<&Test>, Vec<&Test>) = selected.partition(|test| reason_to_skip(test).is_some());
    let (timing, mut parallel): (Vec<&Test>, Vec<&Test>) =
        runnable.iter().partition(|test| test.tier() == Tier::Timing);
    // A slow test that started last would run on after all the others had ended.
    parallel.sort_by_key(|test| test.tier() != Tier::Slow);

    let with_reason = |test: &&Test| format!("{}, because {}", test.label(), reason_to_skip(test).unwrap_or_default());
    let mut summary = Summary::new(suite.doc_tests, skipped.iter().map(with_reason).collect());
    schedule::run_in_parallel(&parallel, options.jobs(), &mut summary);
    schedule::run_alone(&timing, process::run, &mut summary);
    if summary.is_empty() {
        return Err("no test matches".into());
    }
    print!("{summary}");
    Ok(summary.is_success())
}
