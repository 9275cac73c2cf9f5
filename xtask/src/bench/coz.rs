//! Runs Debian's Coz, and works its gains out as its viewer does.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use rprofd_tests::{Running, pause, sh, workspace};

/// It reads neither newer debug info nor location views, and finds callers by frame pointers.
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

/// Runs it for `seconds`, and ends it in good order so that it writes all that it has.
pub fn record(profile: &Path, options: &str, command: &[&str], seconds: f64) {
    let mut running = start(profile, options, command);
    pause(seconds);
    running.finish();
}

/// If not, it cannot see that code, and would have drawn no curve for it unless told to.
pub fn has_sampled_its_selection(profile: &Path) -> bool {
    let text = fs::read_to_string(profile).unwrap_or_default();
    text.split_whitespace().filter_map(|field| field.strip_prefix("selected-samples=")).any(|count| count != "0")
}

/// By line and speedup in percent: the time for each unit of progress, or the mean latency.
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
