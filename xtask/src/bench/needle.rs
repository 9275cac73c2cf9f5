//! How soon each profiler names the one function of 30 that matters, and then keeps naming it.

use std::{collections::BTreeMap, path::Path, time::Instant};

use rprofd_tests::{Report, Running, Session, compile, line_of, sleep};

use super::{Options, coz, heading};

const SOURCE: &str = "shapes/needle.c";
const OUR_SECONDS: f64 = 20.0;
const COZ_SECONDS: f64 = 60.0;
const RUNS: usize = 3;

/// Asks twice a second whether the answer so far is right, and returns the time from which it stayed right.
fn right_since(seconds: f64, mut is_right: impl FnMut() -> bool) -> String {
    let (began, mut since) = (Instant::now(), None);
    while began.elapsed().as_secs_f64() < seconds {
        sleep(0.5);
        since = is_right().then(|| since.unwrap_or(began.elapsed().as_secs_f64()));
    }
    since.map_or(format!("not in {seconds} s"), |since| format!("{since:.1} s"))
}

fn run_rprofd() -> String {
    let target = Running::start(compile(SOURCE, ""), "");
    let session = Session::start(&format!("attach {} --causal -d 1h", target.pid()), &[]);
    // The program's sleep rightly ranks above every function. Coz sees no waits, so only functions are compared.
    let is_right = |report: Report| {
        report
            .causal
            .curves
            .iter()
            .find(|curve| curve.resource != "wait")
            .is_some_and(|best| best.code == "step_17" && best.verdict == "gain")
    };
    right_since(OUR_SECONDS, || session.profile().exists() && is_right(Report::of(&session.profile())))
}

/// The line in a profile of Coz with the steepest slope, among those with a baseline and at least two other speedups.
fn steepest(profile: &Path) -> Option<String> {
    let costs = coz::costs(profile);
    let mut curves: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for ((line, speedup), cost) in costs.iter().filter(|((_, speedup), _)| *speedup > 0) {
        let baseline = costs.get(&(line.clone(), 0));
        curves.entry(line).or_default().extend(baseline.map(|baseline| (f64::from(*speedup), 1.0 - cost / baseline)));
    }
    let slope = |curve: &[(f64, f64)]| {
        curve.iter().map(|(x, y)| x * y).sum::<f64>() / curve.iter().map(|(x, _)| x * x).sum::<f64>()
    };
    let drawn = curves.into_iter().filter(|(_, curve)| curve.len() >= 2);
    drawn.max_by(|a, b| slope(&a.1).total_cmp(&slope(&b.1))).map(|(line, _)| line.to_owned())
}

fn run_coz() -> String {
    let (program, profile, needle) =
        (compile(SOURCE, coz::FLAGS), tempfile::NamedTempFile::new().unwrap(), line_of(SOURCE, "STEP(17"));
    let _running = coz::start(profile.path(), "", &[program.to_str().unwrap()]);
    let time = right_since(COZ_SECONDS, || steepest(profile.path()).is_some_and(|line| line.ends_with(&needle)));
    assert!(!coz::costs(profile.path()).is_empty(), "Coz made no experiment, so there is nothing to compare");
    time
}

pub fn run(options: &Options) {
    heading(&["Profiler", "Time to name it, in each run"]);
    println!("| rprofd | {} |", [(); RUNS].map(|()| run_rprofd()).join(", "));
    if !options.no_coz {
        println!("| Coz {} | {} |", coz::version(), [(); RUNS].map(|()| run_coz()).join(", "));
    }
}
