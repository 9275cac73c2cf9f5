//! `cargo xtask`: everything that a developer runs. Each command first installs what it needs.
//!
//! This crate is internal to the rprofd workspace, and is not published.

mod bench;
mod cargo;
#[path = "../bpf-build/src/cross.rs"]
mod cross;
mod demo;
mod dist;
mod fuzz;
mod lint;
mod setup;
mod steal_time;
mod test;

use std::{
    env,
    error::Error,
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use clap::{Parser, Subcommand};
use rprofd_tests::workspace;
use xshell::Shell;

use self::{cargo::cargo, setup::Needs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// Skip set-up and build; used after gaining root
    #[arg(long, hide = true, global = true)]
    prepared: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Install everything that the other commands need
    Setup,
    /// Build rprofd and rprofctl into target/release
    Build,
    /// Start a workload, attach to it, and print its causal profile
    Demo,
    /// Check formatting, lints and the structure of the modules, of the eBPF programs too
    Lint {
        /// Check only the structure, which needs no compiler
        #[arg(long)]
        structure: bool,
    },
    /// Run all tests: most of them in parallel, and then the timing tests alone
    Test(test::Options),
    /// Build a .deb, an .rpm and a tarball into target/dist
    Dist(dist::Options),
    /// Measure accuracy, speed and memory
    Bench(bench::Options),
    /// Fuzz the parsers of binaries and of profiles
    Fuzz(fuzz::Options),
}

impl Task {
    fn needs(&self) -> Needs {
        match self {
            Self::Build | Self::Lint { structure: true } => Needs::Build,
            Self::Dist(_) => Needs::Dist,
            Self::Demo => Needs::Demo,
            Self::Lint { structure: false } => Needs::Lint,
            Self::Test(options) => options.needs(),
            Self::Bench(_) => Needs::Bench,
            Self::Fuzz(_) => Needs::Fuzz,
            Self::Setup => Needs::Vm,
        }
    }

    fn needs_root(&self) -> bool {
        match self {
            Self::Demo | Self::Bench(_) => true,
            Self::Test(options) => !options.vm,
            Self::Setup | Self::Build | Self::Dist(_) | Self::Lint { .. } | Self::Fuzz(_) => false,
        }
    }
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error}");
        ExitCode::FAILURE
    })
}

fn run(Arguments { task, prepared }: Arguments) -> Result<ExitCode> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    if !prepared {
        setup::install(&shell, task.needs())?;
        match &task {
            Task::Setup | Task::Lint { .. } | Task::Fuzz(_) => {}
            Task::Test(options) => test::prepare(&shell, options)?,
            Task::Build | Task::Demo | Task::Dist(_) | Task::Bench(_) => {
                cargo(&shell, "build --release --locked --workspace").run()?
            }
        }
    }
    if task.needs_root() && !setup::is_root() {
        return Err(rerun_as_root(prepared)?.into());
    }
    match task {
        Task::Setup | Task::Build => {}
        Task::Demo => demo::run()?,
        Task::Dist(options) => dist::run(&shell, &options)?,
        Task::Bench(options) => bench::run(&options),
        Task::Fuzz(options) => fuzz::run(&shell, &options)?,
        Task::Lint { structure: true } => lint::check_structure()?,
        Task::Lint { structure: false } => lint::run(&shell)?,
        Task::Test(options) if options.vm => test::run_in_vm(&shell, &options)?,
        // The count of the tests is the last line, so a failure adds no message.
        Task::Test(options) => return Ok(if test::run(&options)? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
    Ok(ExitCode::SUCCESS)
}

/// Replaces this process with the same command under sudo, told that set-up and build are done. Returns only if that
/// fails, with the reason.
fn rerun_as_root(has_prepared_flag: bool) -> Result<io::Error> {
    let mut sudo = Command::new("sudo");
    sudo.arg("-E").arg(env::current_exe()?);
    if !has_prepared_flag {
        sudo.arg("--prepared");
    }
    Ok(sudo.args(env::args_os().skip(1)).exec())
}
