//! `cargo xtask`: everything that a developer runs. Each command first installs what it needs.

mod bench;
#[path = "../bpf-build/src/cross.rs"]
mod cross;
mod dist;
mod setup;
mod vm;

use std::{env, error::Error, os::unix::process::CommandExt, process::Command};

use clap::{Parser, Subcommand};
use rprofd_tests::{Running, binary, compile, tools, workspace};
use xshell::{Shell, cmd};

use self::setup::Needs;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// Set up and built already; used after gaining root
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
    /// Check formatting and lints, of the eBPF programs too
    Lint,
    /// Run all tests, one at a time
    Test {
        /// Run only tests whose names contain one of these
        filters: Vec<String>,
        /// Run a subset on Debian's kernel under QEMU instead
        #[arg(long, conflicts_with = "filters")]
        vm: bool,
    },
    /// Build a Debian package and a tarball into target/dist
    Dist,
    /// Measure accuracy, speed and memory
    Bench(bench::Options),
}

fn main() {
    if let Err(error) = run(Arguments::parse()) {
        eprintln!("xtask: {error}");
        std::process::exit(1);
    }
}

fn run(Arguments { task, prepared }: Arguments) -> Result {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    // What cargo sets for this program would make an inner cargo think that build scripts are out of date.
    let cargo = || {
        let own = env::vars_os().map(|(name, _)| name).filter(|name| {
            ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        });
        own.fold(cmd!(shell, "cargo"), |command, name| command.env_remove(name))
    };
    let is_for_tests = matches!(task, Task::Test { .. });
    let build = |needs: Needs| -> Result {
        setup::install(&shell, needs)?;
        // The tests' own dependencies turn features on, so a build without them would be done over for the tests.
        let with_tests = is_for_tests.then_some(["--bins", "--tests"]);
        Ok(cargo().args(["build", "--release", "--locked", "--workspace"]).args(with_tests.iter().flatten()).run()?)
    };
    let build_then_become_root = |needs: Needs| -> Result {
        if !prepared {
            build(needs)?;
        }
        if setup::is_root() {
            return Ok(());
        }
        Err(Command::new("sudo")
            .arg("-E")
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .arg("--prepared")
            .exec()
            .into())
    };

    match task {
        Task::Setup => setup::install(&shell, Needs::Vm),
        Task::Build => build(Needs::Build),
        Task::Dist => if prepared { Ok(()) } else { build(Needs::Build) }.and_then(|()| dist::run(&shell)),
        Task::Demo => build_then_become_root(Needs::Demo).and_then(|()| demo()),
        Task::Bench(options) => build_then_become_root(Needs::Bench).map(|()| bench::run(&options)),
        Task::Lint => {
            setup::install(&shell, Needs::Lint)?;
            cargo().args(["fmt", "--all", "--check"]).run()?;
            let python = || cmd!(shell, "python3 -m").env("PYTHONPATH", tools::python_path());
            python().args(["ruff", "format", "--check"]).run()?;
            python().args(["ruff", "check"]).run()?;
            // The stub that grpcio generates has no annotations.
            python().args("mypy --strict --allow-untyped-calls --follow-imports=silent --cache-dir=target/mypy proto/examples".split(' ')).env("MYPYPATH", tools::generated()).run()?;
            // In this profile it shares build scripts and macros with the tests.
            cargo()
                .args(["clippy", "--release", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"])
                .run()?;
            let mut ebpf = cross::cargo("clippy", "rprofd-ebpf", &[])?;
            let passed = ebpf.args(["--", "-D", "warnings"]).current_dir(workspace()).status()?.success();
            if passed { Ok(()) } else { Err("the eBPF programs fail their lints".into()) }
        }
        Task::Test { vm: true, .. } => {
            build(Needs::Vm)?;
            let list =
                cargo().args("test --release --locked --workspace --no-run --message-format=json".split(' ')).read()?;
            let built: Vec<serde_json::Value> =
                list.lines().map(serde_json::from_str).collect::<std::result::Result<_, _>>()?;
            let program = |(name, filters)| {
                let test =
                    built.iter().find(|one| one["target"]["name"] == name && one["target"]["kind"][0] == "test")?;
                Some((test["executable"].as_str()?.into(), filters))
            };
            vm::run(
                &shell,
                &vm::SUBSET.into_iter().map(program).collect::<Option<Vec<_>>>().ok_or("a file of tests is missing")?,
            )
        }
        Task::Test { filters, .. } => {
            build(Needs::Test)?;
            let runner = (!setup::is_root()).then_some(("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E"));
            let test = cargo().args(["test", "--release", "--locked", "--workspace", "--no-fail-fast"]).envs(runner);
            let with_public_data = env::var_os("RPROFD_PUBLIC_DATA").map(|_| "--include-ignored");
            // Most tests measure time, so none may run beside another.
            Ok(test.args(["--", "--test-threads=1"]).args(with_public_data).args(filters).run()?)
        }
    }
}

fn demo() -> Result {
    let target = Running::spawn(Command::new(compile("causal/causal.cpp", "")).args(["rng", "70", "1e9", "1", "8e5"]));
    let profile = binary("rprofctl").with_file_name("demo.rprof");
    let _ = std::fs::remove_file(&profile);
    eprintln!("\nTwo threads meet at a barrier, and one has 30% less to do than the other. Running:\n");
    eprintln!("  rprofctl attach {} --causal --progress iteration -d 15s\n", target.pid());
    let mut attach = Command::new(binary("rprofctl"));
    attach
        .args(["attach", &target.pid().to_string(), "--causal", "--progress", "iteration", "-d", "15s", "-o"])
        .arg(&profile);
    if !attach.status()?.success() {
        return Err("the demo failed; `rprofctl doctor` shows what this host lacks".into());
    }
    let (shell, rprofctl, page) = (Shell::new()?, binary("rprofctl"), profile.with_extension("html"));
    cmd!(shell, "{rprofctl} report {profile} --format html -o {page}").quiet().run()?;
    eprintln!("\nFor the same in a browser, open {}", page.display());
    Ok(())
}
