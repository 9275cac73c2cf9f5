//! Runs Debian's Coz, and computes its gains as its viewer does.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use rprofd_tests::{Running, sh, sleep, workspace};

/// The compiler flags that Coz needs: it reads neither DWARF 5 nor location views, and finds callers by frame pointers.
pub const FLAGS: &str = "-DMARKS_COZ -gdwarf-4 -gno-variable-location-views -fno-omit-frame-pointer";

pub fn version() -> String {
    sh(workspace(), "dpkg-query --show --showformat '${Version}' coz-profiler")
}

/// Starts `command` under Coz, which appends to `profile`.
pub fn start(profile: &Path, options: &str, command: &[&str]) -> Running {
    let mut coz = Command::new("coz");
    coz.args(["run", "--output"]).arg(profile).args(options.split_whitespace()).arg("---").args(command);
    let mut running = Running::spawn(coz.stderr(std::process::Stdio::null()));
    running.line();
    running
}

/// Runs `command` under Coz for `seconds`, and then lets it exit normally so that Coz writes its whole profile.
pub fn record(profile: &Path, options: &str, command: &[&str], seconds: f64) {
    let mut running = start(profile, options, command);
    sleep(seconds);
    running.finish();
}

/// Whether any sample of Coz fell in the selected line. If none did, Coz cannot see that code, and would not have
/// drawn a curve for it by itself.
fn has_sampled_its_selection(profile: &Path) -> bool {
    let text = fs::read_to_string(profile).unwrap_or_default();
    text.split_whitespace().filter_map(|field| field.strip_prefix("selected-samples=")).any(|count| count != "0")
}

/// Reads a profile of Coz. Returns, by line and speedup in percent, the time for each unit of progress, or the mean latency.
pub fn costs(profile: &Path) -> BTreeMap<(String, u32), f64> {
    let text = fs::read_to_string(profile).unwrap_or_default();
    let mut totals: BTreeMap<(String, u32), (f64, f64)> = BTreeMap::new();
    let mut experiment = None;
    for line in text.lines() {
        let field = |key: &str| line.split('\t').find_map(|part| part.strip_prefix(key)?.strip_prefix('='));
        let number = |key: &str| field(key)?.parse::<f64>().ok();
        if let (Some(code), Some(speedup), Some(duration)) = (field("selected"), number("speedup"), number("duration"))
        {
            experiment = Some(((code.to_owned(), (100.0 * speedup).round() as u32), duration));
        } else if let (Some((key, duration)), Some(units)) = (&experiment, number("delta").or(number("arrivals"))) {
            let total = totals.entry(key.clone()).or_default();
            *total = (total.0 + duration * number("difference").unwrap_or(1.0), total.1 + units);
        }
    }
    totals
        .into_iter()
        .filter(|(_, (time, units))| *time > 0.0 && *units > 0.0)
        .map(|(key, (time, units))| (key, time / units))
        .collect()
}

/// The gain at `speedup` in a profile of one line. Coz draws its speedups at random, so the gain is read off a line
/// through the origin and the experiments within 20 points of `speedup`. `None` if Coz has made no such experiment.
pub fn gain_near(profile: &Path, speedup: u32) -> Option<f64> {
    let costs: BTreeMap<u32, f64> = costs(profile).into_iter().map(|((_, percent), cost)| (percent, cost)).collect();
    let baseline = costs.get(&0).filter(|_| has_sampled_its_selection(profile))?;
    let near = costs.range(speedup.saturating_sub(20).max(1)..=speedup + 20);
    let (gains, percents) = near.fold((0.0, 0), |(gains, percents), (percent, cost)| {
        (gains + 100.0 - 100.0 * cost / baseline, percents + percent)
    });
    (percents > 0).then(|| gains * f64::from(speedup) / f64::from(percents))
}
