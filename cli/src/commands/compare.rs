//! `rprofctl compare`: prints the differences between two profiles, and can fail on a slowdown.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};

use crate::{
    arguments::{Compare, TextOrJson},
    comparison::{self, Change, Comparison},
    formats::{json, text},
    profile::{Profile, Retention},
    terminal,
};

pub fn compare(Compare { before, after, format, all, fail_above, fail_if_slower }: Compare) -> Result<ExitCode> {
    let read = |path: PathBuf| {
        let mut profile = Profile::new(Retention { sample_times: true, ..Retention::TOTALS });
        profile.read(std::slice::from_ref(&path))?;
        for warning in profile.warnings() {
            terminal::print_diagnostic(format_args!("warning: {}: {}", path.display(), warning.message));
        }
        anyhow::Ok(profile)
    };
    let comparison = Comparison::new(&read(before)?, &read(after)?);
    for (category, name) in &comparison.missing {
        let kind = category.key;
        let remedy = if *category == comparison::POINT {
            "; it has stalled, or another was chosen and --progress should name it"
        } else {
            ""
        };
        terminal::print_diagnostic(format_args!(
            "warning: the second profile has no time for the {kind} `{name}`{remedy}"
        ));
    }
    ensure!(
        !comparison.overall.is_empty() || !comparison.parts.is_empty(),
        "the two profiles have nothing in common; record both with the same options"
    );
    terminal::print(match format {
        TextOrJson::Text => text::comparison::render(&comparison, all),
        TextOrJson::Json => json::comparison::render(&comparison),
    })?;
    let Some(limit) = fail_above.or(fail_if_slower) else { return Ok(ExitCode::SUCCESS) };
    ensure!(comparison.missing.is_empty(), "the second profile lacks a measure of speed that the first has");
    if fail_above.is_some() {
        fail_if_surely_slower(&comparison, limit)
    } else {
        fail_if_measured_slower(&comparison, limit)
    }
}

/// Judges the overall measures whose noise is known or, if there are none, the spans, calls and commands.
fn fail_if_surely_slower(comparison: &Comparison, limit: f64) -> Result<ExitCode> {
    let can_be_judged = |change: &&Change| change.is_duration() && change.margin().is_some();
    let mut judged: Vec<&Change> = comparison.overall.iter().filter(can_be_judged).collect();
    if judged.is_empty() {
        judged.extend(comparison.parts.iter().filter(can_be_judged));
    }
    let least = judged.iter().filter_map(|change| Some((change, change.least_percent(judged.len())?)));
    match least.max_by(|a, b| a.1.total_cmp(&b.1)) {
        None => bail!("the profiles measure no speed whose noise is known; use `bench`, --causal or --trace"),
        Some((worst, least)) if least > limit => {
            let (name, percent) = (&worst.name, worst.percent());
            bail!("{name} is {percent:.1}% slower, and surely {least:.1}%, which is more than {limit}%")
        }
        Some(_) => Ok(ExitCode::SUCCESS),
    }
}

fn fail_if_measured_slower(comparison: &Comparison, limit: f64) -> Result<ExitCode> {
    // The parts are judged only if there is no overall measure. CPU time is never judged, because a function's share of
    // CPU time says nothing about the program's speed.
    let judged = if comparison.overall.is_empty() { &comparison.parts } else { &comparison.overall };
    match judged.iter().filter(|change| !change.is_cpu_time()).max_by(|a, b| a.percent().total_cmp(&b.percent())) {
        None => bail!("neither profile measures speed; use `bench`, --causal or --trace"),
        Some(worst) if worst.percent() > limit => {
            bail!("{} is {:.1}% slower, which is more than {limit}%", worst.name, worst.percent())
        }
        Some(_) => Ok(ExitCode::SUCCESS),
    }
}
