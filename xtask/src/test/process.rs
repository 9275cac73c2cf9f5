//! Runs one test in a process of its own.

use std::{
    io::{self, Read, Seek},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use super::suite::Test;
use crate::steal_time::StealMeter;

/// A test that takes longer than this is killed, and fails.
const TIMEOUT: &str = "300s";
/// The exit status with which `timeout` says that the time ran out.
const TIMED_OUT: i32 = 124;

/// One run of one test.
#[derive(Default)]
pub struct Attempt {
    pub has_passed: bool,
    pub duration: Duration,
    /// The host's steal time during the run.
    pub stolen_percent: f64,
    /// What the test and its children printed.
    pub output: String,
}

pub fn run(test: &Test) -> Attempt {
    let (began, meter) = (Instant::now(), StealMeter::start());
    let (has_passed, output) =
        execute(test).unwrap_or_else(|error| (false, format!("cannot run {}: {error}", test.program.display())));
    Attempt { has_passed, duration: began.elapsed(), stolen_percent: meter.stolen_percent(), output }
}

/// Returns whether the test has passed, and its output.
fn execute(test: &Test) -> io::Result<(bool, String)> {
    // The output goes to a file, because a pipe would stay open for as long as any stray child of the test lives.
    let mut log = tempfile::tempfile()?;
    let status = Command::new("timeout")
        .args(["--foreground", TIMEOUT])
        .arg(&test.program)
        .args(["--exact", &test.name, "--include-ignored"])
        .current_dir(&test.folder)
        .env("CARGO_MANIFEST_DIR", &test.folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .status()?;
    let mut bytes = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut bytes)?;
    let mut output = String::from_utf8_lossy(&bytes).into_owned();
    if status.code() == Some(TIMED_OUT) {
        output += &format!("\nkilled after {TIMEOUT}");
    }
    // A test program also succeeds when no test has the name that it was given.
    Ok((status.success() && output.contains("ok. 1 passed"), output))
}
