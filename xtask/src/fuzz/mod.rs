//! `cargo xtask fuzz`: runs the targets of `xtask/fuzz` under libFuzzer, and keeps each corpus in `target/fuzz`.

mod seed_profile;
mod seeds;

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use rprofd_tests::{binary, target_folder, workspace};
use xshell::{Shell, cmd};

use crate::{Result, cargo::cargo};

/// Limits for one input. An input is at most `MAX_INPUT_BYTES` long, so code that exceeds them has a fault.
const LIMITS: [&str; 2] = ["-timeout=10", "-rss_limit_mb=1024"];
const MAX_INPUT_BYTES: usize = 32 << 10;

#[derive(Args)]
pub struct Options {
    /// The parser to fuzz [default: each in turn]
    target: Option<Target>,
    /// How long to fuzz each target. With 0, its corpus is only run once
    #[arg(long, default_value_t = 10)]
    minutes: u32,
    /// A folder of more seeds, which is only read
    #[arg(long, value_name = "DIR")]
    seeds: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// ELF headers, notes, symbols and marks
    Elf,
    /// Building unwind tables, and stepping with them
    Unwind,
    /// The kernel's type information
    Btf,
    /// Profile files, as `rprofctl report` reads and renders them
    Profile,
    /// Profiles of Coz, likewise
    Coz,
}

pub fn run(shell: &Shell, options: &Options) -> Result {
    // With `--workspace`, cargo resolves features as the ordinary build does, and reuses its dependencies.
    cargo(shell, "build --release --locked --workspace --bin rprofd-fuzz --features rprofd-fuzz/libfuzzer")
        .env("RUSTC_WORKSPACE_WRAPPER", workspace().join("xtask/fuzz/instrument.sh"))
        .run()?;
    let more_seeds = options.seeds.as_deref().map(Path::canonicalize).transpose()?;
    let targets = options.target.as_ref().map_or(Target::value_variants(), std::slice::from_ref);
    for &target in targets {
        fuzz(shell, target, options.minutes, more_seeds.as_deref())?;
    }
    Ok(())
}

/// Fuzzes one target until the time is up, or until the first input that fails.
fn fuzz(shell: &Shell, target: Target, minutes: u32, more_seeds: Option<&Path>) -> Result {
    let value = target.to_possible_value().expect("no target is hidden");
    let name = value.get_name();
    let folder = |kind: &str| shell.create_dir(target_folder().join("fuzz").join(name).join(kind));
    let (corpus, seeds, failures) = (folder("corpus")?, folder("seeds")?, folder("failures")?);
    seeds::write(target, &seeds)?;

    // The report targets write a dozen files for each input, which is much faster in memory.
    let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let program = binary("rprofd-fuzz");
    let options = [
        if minutes == 0 { "-runs=0".to_owned() } else { format!("-max_total_time={}", 60 * u64::from(minutes)) },
        format!("-max_len={MAX_INPUT_BYTES}"),
        format!("-artifact_prefix={}/", failures.display()),
    ];
    // libFuzzer adds its new inputs to the first folder.
    cmd!(shell, "{program} {LIMITS...} {options...} -print_final_stats=1 {corpus} {seeds} {more_seeds...}")
        // Many inputs end in an error, and a backtrace for each would take longer than the parsing.
        .env("RUST_LIB_BACKTRACE", "0")
        .env("RPROFD_FUZZ_TARGET", name)
        .env("RPROFD_FUZZ_SCRATCH", scratch.path())
        .run()
        .map_err(|_| {
            let (failures, program) = (failures.display(), program.display());
            format!(
                "the target `{name}` failed, and its input is in {failures}. To run that input again:\n  \
                 RPROFD_FUZZ_TARGET={name} RPROFD_FUZZ_SCRATCH=$(mktemp -d) RUST_BACKTRACE=1 {program} INPUT"
            )
            .into()
        })
}
